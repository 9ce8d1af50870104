package keyed_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/keyed"
)

func TestEachKeyHasItsOwnResourcesAndLimit(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		a, b := r.cycle("a"), r.cycle("b")
		assert.NotSame(t, a, b)

		held := r.take("a")
		defer held.Release()
		assert.Same(t, a, held.Value())
		_, err := r.AcquireWith(t.Context(), "a", cistern.FailFast())
		assert.ErrorIs(t, err, cistern.ErrExhausted)
		assert.ErrorContains(t, err, `pool "db[a]"`)
		assert.ErrorIs(t, r.DoWith(t.Context(), "a", cistern.Timeout(ms), nothing), cistern.ErrTimeout)
		assert.Same(t, b, r.cycle("b"))
	})
}

func TestNewRefusesBadSettings(t *testing.T) {
	fake := &ct.Fake{}
	for want, c := range map[string]config{
		"Config.MaxSize is negative":                       {MaxSize: -1},
		"Config.MinIdle is negative":                       {MinIdle: -1},
		"Config.MinIdle (11) is above Config.MaxSize (10)": {MinIdle: 11},
		"Config.Quota is below 1":                          {Quota: cistern.NewQuota(0)},
	} {
		_, err := keyed.New(func(int) factory { return fake.Factory() }, c)
		assert.ErrorContains(t, err, want)
	}
	_, err := keyed.New[int, int](nil, config{})
	assert.ErrorContains(t, err, "the factory function is missing")
}

func TestDoReturnsTheFunctionsErrorAndDestroysTheResource(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		assert.Same(t, errBoom, r.Do(t.Context(), "a", func(*ct.Resource) error { return errBoom }))
		assert.Equal(t, 2, r.cycle("a").ID)
	})
}

func TestAFailingKeyLeavesTheOthersAlone(t *testing.T) {
	for name, quota := range map[string]*cistern.Quota{"no quota": nil, "a quota": cistern.NewQuota(3)} {
		t.Run(name, func(t *testing.T) {
			var log strings.Builder
			scenario(t, config{Quota: quota, Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(t *testing.T, r *rig) {
				r.fake("bad").On(ct.OpNew, ct.Fail(errBoom))
				start := time.Now()
				for range 1000 {
					err := r.Do(t.Context(), "bad", nothing)
					require.ErrorIs(t, err, errBoom)
					require.ErrorContains(t, err, "db[bad]")
					r.take("good").Discard()
					sleep(ms)
				}
				assert.Equal(t, time.Second, time.Since(start), "somebody waited")
				assert.Less(t, r.fake("bad").Calls(ct.OpNew), 15, "the backoff did not hold")
			})
			assert.Equal(t, 1, strings.Count(log.String(), "pool=db[bad]"))
		})
	}
}

func TestAnEndedContextMakesNoPool(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		_, err := r.Acquire(within(t, 0), "a")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.True(t, os.IsTimeout(err))
		assert.ErrorContains(t, err, "db[a]")
		assert.Empty(t, r.asked)
		assert.EqualValues(t, 1, r.Stats().Deadlines)
	})
}

func TestInvalidateReplacesOneKeysResources(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		a, b := r.cycle("a"), r.cycle("b")
		r.Invalidate("a")
		r.Invalidate("unknown")
		assert.NotSame(t, a, r.cycle("a"))
		assert.Same(t, b, r.cycle("b"))
		assert.Equal(t, []string{"a", "b"}, r.keys())
	})
}

func TestRemoveForgetsAKeyAtOnce(t *testing.T) {
	scenario(t, config{MinIdle: 2}, func(t *testing.T, r *rig) {
		r.cycle("a")
		r.cycle("b")
		require.NoError(t, r.Remove(t.Context(), "a"))
		require.NoError(t, r.Remove(t.Context(), "unknown"))
		assert.Zero(t, r.fake("a").Live())
		assert.Equal(t, []string{"b"}, r.keys())

		r.cycle("a")
		assert.Equal(t, 2, r.asked["a"])
		assert.EqualValues(t, 3, r.Stats().Acquired)
	})
}

func TestARemovedKeyIsClosedUntilItsLastLoanEnds(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		held := r.take("a")
		waiter := r.queue("a")
		err := r.Remove(within(t, time.Second), "a")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "open loans: 1")
		assert.ErrorIs(t, <-waiter, cistern.ErrClosed)
		assert.ErrorIs(t, <-r.queue("a"), cistern.ErrClosed)
		assert.Len(t, r.Loans(), 1)

		held.Release()
		synctest.Wait()
		assert.Empty(t, r.keys())
		r.cycle("a")
		assert.Equal(t, 1, r.fake("a").Peak())
	})
}

func TestCloseEndsEveryKeyAtOnce(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		for _, key := range []string{"a", "b", "c"} {
			r.fake(key).On(ct.OpDestroy, ct.Delay(time.Second))
			r.cycle(key)
		}
		start := time.Now()
		require.NoError(t, r.Close(t.Context()))
		assert.Equal(t, time.Second, time.Since(start))

		for _, key := range []string{"a", "new"} {
			var refusal *cistern.AcquireError
			require.ErrorAs(t, r.Do(t.Context(), key, nothing), &refusal)
			assert.ErrorIs(t, refusal, cistern.ErrClosed)
			assert.Equal(t, "db["+key+"]", refusal.Pool)
		}
		s := r.Stats()
		assert.True(t, s.Closed)
		assert.EqualValues(t, 2, s.Failed)
		assert.Empty(t, r.keys())
	})
}

func TestCloseIsBoundedAndNamesTheKeysWithOpenLoans(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		for i := range 12 {
			defer r.take(fmt.Sprint(i)).Release()
		}
		waiter := r.queue("11")
		err := r.Close(within(t, time.Second))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, `pool "db[0]": Close`)
		assert.ErrorContains(t, err, "keyed_test.go")
		assert.ErrorContains(t, err, "and 2 more keys")
		assert.ErrorIs(t, <-waiter, cistern.ErrClosed)
	})
}

func TestCloseWaitsForTheObserverOfAnEmptyKey(t *testing.T) {
	slow := cistern.Observer{Destroyed: func(cistern.DestroyEvent) { time.Sleep(time.Minute) }}
	scenario(t, config{Observer: slow}, func(t *testing.T, r *rig) {
		start := time.Now()
		r.take("a").Discard()
		sleep(10 * time.Second)
		assert.Empty(t, r.keys())
		require.NoError(t, r.Close(t.Context()))
		assert.Equal(t, time.Minute, time.Since(start))
	})
}
