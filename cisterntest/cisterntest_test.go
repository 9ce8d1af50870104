package cisterntest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A spy is a test whose failures are collected.
type spy struct {
	testing.TB
	cleanups []func()
	failures []string
}

func (s *spy) Cleanup(fn func()) { s.cleanups = append(s.cleanups, fn) }
func (s *spy) Errorf(format string, args ...any) {
	s.failures = append(s.failures, fmt.Sprintf(format, args...))
}
func (s *spy) Fatalf(format string, args ...any) { s.Errorf(format, args...) }

func (s *spy) end() []string {
	for _, fn := range slices.Backward(s.cleanups) {
		fn()
	}
	return s.failures
}

func spied(t *testing.T, test func(*testing.T, *spy, *ct.Fake, *cistern.Pool[*ct.Resource])) {
	synctest.Test(t, func(t *testing.T) {
		s, fake := &spy{TB: t}, &ct.Fake{}
		test(t, s, fake, ct.New(s, fake.Factory(), cistern.Config{}))
	})
}

func forgetful(t *testing.T, pool *cistern.Pool[*ct.Resource]) {
	_, err := pool.Acquire(t.Context())
	require.NoError(t, err)
}

func TestEachOpenLoanFailsTheTestWithItsStack(t *testing.T) {
	spied(t, func(t *testing.T, s *spy, _ *ct.Fake, pool *cistern.Pool[*ct.Resource]) {
		for range 1000 { // busy enough to be sampled in an ordinary pool
			require.NoError(t, pool.Do(t.Context(), func(*ct.Resource) error { return nil }))
		}
		forgetful(t, pool)
		forgetful(t, pool)
		require.Len(t, s.end(), 2)
		assert.Contains(t, s.failures[0], "cisterntest_test.forgetful")
	})
}

func TestALoanThatEndsWithTheTestIsNoLeak(t *testing.T) {
	spied(t, func(t *testing.T, s *spy, fake *ct.Fake, pool *cistern.Pool[*ct.Resource]) {
		fake.On(ct.OpDestroy, ct.Delay(2*time.Second))
		loan, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		time.AfterFunc(100*time.Millisecond, loan.Release)
		assert.Empty(t, s.end())
		assert.Zero(t, fake.Live())
	})
}

func TestAStuckDestroyFailsTheTestWithoutHangingIt(t *testing.T) {
	spied(t, func(t *testing.T, s *spy, fake *ct.Fake, pool *cistern.Pool[*ct.Resource]) {
		gate, open := ct.Gate()
		defer open()
		fake.On(ct.OpDestroy, gate)
		require.NoError(t, pool.Warm(t.Context()))
		require.Len(t, s.end(), 1)
		assert.Contains(t, s.failures[0], "1 destroying")
	})
}

func TestCloseNamesALeakOnceTheOtherResourcesAreGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fake ct.Fake
		fake.On(ct.OpDestroy, ct.Delay(9500*time.Millisecond))
		pool, start := ct.New(t, fake.Factory(), cistern.Config{}), time.Now()
		leaked, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		require.NoError(t, pool.Do(t.Context(), func(*ct.Resource) error { return nil }))

		err = ct.Close(t.Context(), pool)
		assert.ErrorContains(t, err, "never released")
		assert.ErrorContains(t, err, t.Name())
		assert.Equal(t, 1, fake.Live())
		assert.Equal(t, 10*time.Second, time.Since(start))

		leaked.Release()
		assert.NoError(t, ct.Close(t.Context(), pool))
		assert.Zero(t, fake.Live())
	})
}

func TestCloseLeavesAStuckDestroyWhenItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fake ct.Fake
		gate, open := ct.Gate()
		defer open()
		fake.On(ct.OpDestroy, gate)
		pool := ct.New(t, fake.Factory(), cistern.Config{})
		require.NoError(t, pool.Warm(t.Context()))

		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		err := ct.Close(ctx, pool)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "1 destroying")
	})
}

func TestABadSettingFailsTheTest(t *testing.T) {
	s := &spy{TB: t}
	ct.New(s, new(ct.Fake).Factory(), cistern.Config{MinIdle: -1})
	require.Len(t, s.end(), 1)
	assert.Contains(t, s.failures[0], "MinIdle")
}

func TestTheFakeFollowsItsScript(t *testing.T) {
	var fake ct.Fake
	once, always := errors.New("once"), errors.New("always")
	fake.On(ct.OpNew, ct.Fail(always))
	fake.Next(ct.OpNew, ct.Fail(once), nil)
	for _, want := range []error{once, nil, always, always} {
		_, err := fake.New(t.Context())
		assert.Equal(t, want, err)
	}
	assert.Equal(t, []int{4, 0, 1, 2}, []int{fake.Calls(ct.OpNew), fake.Running(ct.OpNew), fake.Live(), fake.Peak()})
}

func TestTheLedgerCatchesMisuse(t *testing.T) {
	for want, misuse := range map[string]func(*ct.Fake, *ct.Resource){
		"in use: true":    func(f *ct.Fake, r *ct.Resource) { r.Enter(); _ = f.Validate(t.Context(), r) },
		"destroyed: true": func(f *ct.Fake, r *ct.Resource) { _, _ = f.Destroy(t.Context(), r), f.Destroy(t.Context(), r) },
	} {
		var fake ct.Fake
		r, err := fake.New(t.Context())
		require.NoError(t, err)
		require.NoError(t, fake.Err())
		misuse(&fake, r)
		require.ErrorContains(t, fake.Err(), want)
	}
}
