package cisterntest_test

import (
	"context"
	"errors"
	"log"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

// A timedSpy is a test that runs under go test's -timeout.
type timedSpy struct {
	spy
	deadline time.Time
}

func (s *timedSpy) Deadline() (time.Time, bool) { return s.deadline, true }

// A detachedSpy stands for a test in an example, which is given none.
type detachedSpy struct{ spy }

func (*detachedSpy) Helper()                  {}
func (*detachedSpy) Context() context.Context { return context.Background() }

func runAsTest(test func(testing.TB)) {
	var s detachedSpy
	test(&s)
	if failures := s.end(); failures != nil {
		log.Fatal(failures)
	}
}

func TestBorrowHoldsThroughSubtestsAndLaterCleanups(t *testing.T) {
	pool := ct.New(t, new(ct.Fake).Factory(), cistern.Config{})
	held := func(t *testing.T) { assert.Len(t, pool.Loans(), 1) }
	t.Run("borrower", func(t *testing.T) {
		assert.Equal(t, 1, ct.Borrow(t, pool).ID)
		t.Cleanup(func() { held(t) })
		t.Run("paused until its parent returns", func(t *testing.T) {
			t.Parallel()
			held(t)
		})
	})
	assert.Empty(t, pool.Loans())
}

func TestBorrowWaitsWhateverThePoolsStrategy(t *testing.T) {
	for _, strategy := range []cistern.Strategy{nil, cistern.FailFast(), cistern.MaxWaiters(0, nil)} {
		synctest.Test(t, func(t *testing.T) {
			pool, start := ct.New(t, new(ct.Fake).Factory(), cistern.Config{MaxSize: 1, Strategy: strategy}), time.Now()
			other := &spy{TB: t}
			first := ct.Borrow(other, pool)
			time.AfterFunc(20*time.Minute, func() { other.end() })
			assert.Same(t, first, ct.Borrow(t, pool))
			assert.Equal(t, 20*time.Minute, time.Since(start))
		})
	}
}

func TestBorrowWorksInACleanup(t *testing.T) {
	var fake ct.Fake
	pool := ct.New(t, fake.Factory(), cistern.Config{})
	t.Run("borrower", func(t *testing.T) { t.Cleanup(func() { ct.Borrow(t, pool) }) })
	assert.Equal(t, 1, fake.Live())
	assert.Empty(t, pool.Loans())
}

func hog(t *testing.T, pool *cistern.Pool[*ct.Resource]) { func() { ct.Borrow(t, pool) }() }

func TestBorrowFailsJustBeforeTheTimeoutAndNamesTheHolder(t *testing.T) {
	for timeout, wait := range map[time.Duration]time.Duration{10 * time.Minute: 590 * time.Second, 10 * time.Second: 9 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			pool, start := ct.New(t, new(ct.Fake).Factory(), cistern.Config{MaxSize: 1}), time.Now()
			hog(t, pool)
			s := &timedSpy{spy{TB: t}, start.Add(timeout)}
			assert.Nil(t, ct.Borrow(s, pool))
			assert.Equal(t, wait, time.Since(start))
			assert.Nil(t, ct.Borrow(s, pool))
			assert.Equal(t, wait, time.Since(start), "the rest of the time is for cleaning up")
			require.Len(t, s.end(), 2)
			assert.Contains(t, s.failures[0], "-timeout is near")
			assert.Contains(t, s.failures[0], t.Name())
			assert.Contains(t, s.failures[1], t.Name())
		})
	}
}

func TestBorrowFailsTheTestWithTheFactorysError(t *testing.T) {
	spied(t, func(t *testing.T, s *spy, fake *ct.Fake, pool *cistern.Pool[*ct.Resource]) {
		fake.On(ct.OpNew, ct.Fail(errors.New("no such template")))
		ct.Borrow(s, pool)
		require.Len(t, s.end(), 1)
		assert.Contains(t, s.failures[0], "no such template")
	})
}
