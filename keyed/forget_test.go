package keyed_test

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/internal/together"
)

func TestAKeyIsForgottenWhenItIsEmptyAndUnused(t *testing.T) {
	scenario(t, config{IdleTimeout: time.Minute}, func(t *testing.T, r *rig) {
		r.cycle("idle")
		defer r.take("lent").Release()
		r.take("discarded").Discard()
		_ = r.fake("detached").Destroy(t.Context(), r.take("detached").Detach())
		sleep(2 * time.Second)
		assert.Equal(t, []string{"idle", "lent"}, r.keys())
		sleep(2 * time.Minute)
		assert.Equal(t, []string{"lent"}, r.keys())

		r.cycle("idle")
		assert.Equal(t, map[string]int{"idle": 2, "lent": 1, "discarded": 1, "detached": 1}, r.asked)
		assert.EqualValues(t, 1, r.statsOf("idle").Acquired)
		assert.EqualValues(t, 4, r.Stats().HoldTime.Count())
	})
}

func TestAKeyStaysWhileACallerWaitsOrAFactoryCallRuns(t *testing.T) {
	scenario(t, config{Quota: cistern.NewQuota(2), Strategy: cistern.Block()}, func(t *testing.T, r *rig) {
		stuck, finish := ct.Gate()
		r.fake("destroying").Next(ct.OpDestroy, stuck)
		r.take("destroying").Discard()
		r.fake("creating").Next(ct.OpNew, stuck)
		assert.Error(t, r.Do(within(t, ms), "creating", nothing))
		waiter := r.queue("waiting")
		sleep(time.Hour)
		assert.Equal(t, []string{"creating", "destroying", "waiting"}, r.keys())

		finish()
		assert.NoError(t, <-waiter)
		sleep(time.Hour)
		assert.Empty(t, r.keys())
	})
}

func TestAFailingKeyStaysForAWhileWithNoGoroutine(t *testing.T) {
	for _, minIdle := range []int{0, 2} {
		scenario(t, config{MinIdle: minIdle}, func(t *testing.T, r *rig) {
			const keys = 300
			goroutines := runtime.NumGoroutine()
			for i := range keys {
				r.fake(fmt.Sprint(i)).On(ct.OpNew, ct.Delay(time.Microsecond).Then(ct.Fail(errBoom)))
				require.ErrorIs(t, r.Do(t.Context(), fmt.Sprint(i), nothing), errBoom)
			}
			for range 14 {
				sleep(time.Second)
				assert.Equal(t, "boom", r.statsOf("0").LastError)
			}
			assert.Len(t, r.keys(), keys)
			assert.Less(t, runtime.NumGoroutine(), goroutines+5) // the runtime's own may be running
			sleep(2 * time.Second)
			assert.Empty(t, r.keys())
		})
	}
}

func TestMinIdleHoldsForEachKeyThatHasAResource(t *testing.T) {
	for _, maxSize := range []int{1, 3} {
		scenario(t, config{MinIdle: 1, MaxSize: maxSize}, func(t *testing.T, r *rig) {
			assert.Zero(t, r.Stats().Total)
			r.cycle("kept")
			r.cycle("gone")
			r.fake("gone").On(ct.OpNew, ct.Hang())
			sleep(2 * time.Hour) // past several lifetimes
			assert.Equal(t, []string{"kept"}, r.keys())
			assert.Equal(t, 1, r.fake("kept").Live())
		})
	}
}

func TestMinIdleKeepsNoKeyThatTheQuotaHasEmptied(t *testing.T) {
	scenario(t, config{MinIdle: 2, Quota: cistern.NewQuota(4)}, func(t *testing.T, r *rig) {
		for i := range 100 {
			r.cycle(fmt.Sprint(i))
			sleep(ms)
		}
		sleep(time.Minute)
		assert.Equal(t, []string{"96", "97", "98", "99"}, r.keys())
		assert.Less(t, r.Stats().Created, int64(105))
	})
}

func TestAFloodOfKeysLeavesFewEmptyPools(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		for i := range 1000 {
			r.take(fmt.Sprint(i)).Discard()
			sleep(time.Microsecond)
		}
		assert.Less(t, len(r.keys()), 300)
		assert.EqualValues(t, 1000, r.Stats().Destroyed)
	})
}

// A stallingContext holds its caller up in Err, which a key's pool asks first.
type stallingContext struct {
	context.Context
	stall time.Duration
	calls atomic.Int64
}

func (c *stallingContext) Err() error {
	if c.calls.Add(1) == 1 {
		time.Sleep(c.stall)
	}
	return c.Context.Err()
}

func TestACallerWhoReachesAForgottenPoolIsServedUnseen(t *testing.T) {
	var events, failures atomic.Int64
	observer := cistern.Observer{Acquired: func(_ context.Context, e cistern.AcquireEvent) {
		if events.Add(1); e.Err != nil {
			failures.Add(1)
		}
	}}
	scenario(t, config{MaxSize: 1, Observer: observer}, func(t *testing.T, r *rig) {
		r.take("a").Discard()
		together.Run(6, func(i int) {
			ctx := &stallingContext{Context: t.Context(), stall: 2 * time.Second}
			if i%2 == 0 {
				assert.NoError(t, r.Do(ctx, "a", nothing))
			} else if l, err := r.Acquire(ctx, "a"); assert.NoError(t, err) {
				l.Release()
			}
		})
		s := r.Stats()
		assert.Equal(t, []int64{7, 7, 7, 0}, []int64{s.Acquired, s.WaitTime.Count(), events.Load(), failures.Load()})
		assert.Equal(t, 2, r.asked["a"])
		assert.Equal(t, 1, r.fake("a").Peak())
	})
}

func TestAKeyIsNotForgottenUnderACallerWhoIsStillInside(t *testing.T) {
	slow := cistern.Observer{Acquired: func(context.Context, cistern.AcquireEvent) { time.Sleep(time.Minute) }}
	scenario(t, config{Observer: slow}, func(t *testing.T, r *rig) {
		r.fake("a").On(ct.OpNew, ct.Fail(errBoom))
		result := r.queue("a")
		sleep(50 * time.Second)
		assert.Equal(t, []string{"a"}, r.keys())
		assert.ErrorIs(t, <-result, errBoom)
		sleep(2 * time.Second)
		assert.Empty(t, r.keys())
	})
}
