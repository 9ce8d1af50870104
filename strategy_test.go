package cistern_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/internal/together"
)

func TestStrategiesOnAnExhaustedPool(t *testing.T) {
	for name, tc := range map[string]struct {
		strategy cistern.Strategy
		took     time.Duration
		cause    error
	}{
		"default":         {nil, 5 * time.Second, cistern.ErrTimeout},
		"block":           {cistern.Block(), time.Hour, context.DeadlineExceeded},
		"timeout":         {cistern.Timeout(time.Second), time.Second, cistern.ErrTimeout},
		"timeout of zero": {cistern.Timeout(0), 0, cistern.ErrExhausted},
		"fail fast":       {cistern.FailFast(), 0, cistern.ErrExhausted},
		"no waiters":      {cistern.MaxWaiters(0, cistern.Block()), 0, cistern.ErrExhausted},
		"nil inside":      {cistern.Shed(cistern.MaxWaiters(1, nil)), 5 * time.Second, cistern.ErrTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			for _, perCall := range []bool{false, true} {
				c, forCall := config{MaxSize: 1, Strategy: tc.strategy}, cistern.Strategy(nil)
				if perCall {
					c.Strategy, forCall = nil, tc.strategy
				}
				scenario(t, c, func(t *testing.T, r *rig) {
					require.NoError(t, r.Warm(t.Context()))
					r.take()
					got := r.call(within(t, time.Hour), forCall).wait()
					assert.Equal(t, tc.took, got.took)
					var failure *cistern.AcquireError
					require.ErrorAs(t, got.err, &failure)
					assert.Equal(t, tc.cause, failure.Cause)
					require.ErrorIs(t, got.err, cistern.ErrExhausted)
				})
			}
		})
	}
}

func TestFailFastWaitsForACreateWhileThereIsRoom(t *testing.T) {
	scenario(t, config{MaxSize: 2, Strategy: cistern.FailFast()}, func(t *testing.T, r *rig) {
		callers := r.queueN(3)
		require.ErrorIs(t, callers[2].wait().err, cistern.ErrExhausted)
		assert.Zero(t, callers[2].took)
		require.NoError(t, callers[0].wait().err)
		require.NoError(t, callers[1].wait().err)
	}, always(ct.OpNew, ct.Delay(time.Second)))
}

func TestFailFastNeverSeesASweepAsExhaustion(t *testing.T) {
	scenario(t, config{MaxSize: 1, Strategy: cistern.FailFast(), KeepAlive: 10 * ms, MaxLifetime: 100 * ms}, func(t *testing.T, r *rig) {
		r.traffic(10*ms, 10*time.Second)
		assert.Greater(t, r.fake.Calls(ct.OpDestroy), 50)
	}, always(ct.OpValidate, ct.Delay(5*ms)), always(ct.OpDestroy, ct.Delay(5*ms)))
}

func TestMaxWaitersHoldsUnderARush(t *testing.T) {
	scenario(t, config{MaxSize: 1, Strategy: cistern.MaxWaiters(5, cistern.Timeout(time.Second))}, func(t *testing.T, r *rig) {
		r.take()
		together.Run(200, func(int) {
			_, err := r.Acquire(t.Context())
			assert.Error(t, err)
		})
		assert.EqualValues(t, 5, r.Stats().Timeouts)
		assert.EqualValues(t, 195, r.Stats().Rejected)
	})
}

func TestTheStrategyIsAskedOnceAndOnlyWhenNothingIsReady(t *testing.T) {
	scenario(t, config{MaxSize: 2}, func(t *testing.T, r *rig) {
		for _, l := range r.takeN(2) {
			time.AfterFunc(100*ms, l.Release)
		}
		sleep(100 * ms)
		asked := make(chan cistern.Load, 10)
		spy := strategyFunc(func(_ context.Context, load cistern.Load) time.Duration {
			asked <- load
			return cistern.Never
		})
		first := r.call(t.Context(), spy)
		r.call(t.Context(), spy)
		assert.Empty(t, asked)

		c := r.call(t.Context(), spy)
		r.call(t.Context(), spy)
		first.Discard()
		assert.True(t, c.served())
		require.Len(t, asked, 2)
		assert.Equal(t, cistern.Load{Exhausted: true, ExpectedWait: 50 * ms, ExpectedHold: 100 * ms}, <-asked)
		assert.Equal(t, cistern.Load{Waiting: 1, Exhausted: true, ExpectedWait: 100 * ms, ExpectedHold: 100 * ms}, <-asked)
	})
}

func TestShedRefusesOnlyWhoCannotFinish(t *testing.T) {
	scenario(t, config{MaxSize: 1, Strategy: cistern.Shed(cistern.Block())}, func(t *testing.T, r *rig) {
		l := r.take()
		require.ErrorIs(t, r.call(within(t, 100*ms), nil).wait().err, context.DeadlineExceeded, "no hold time is known yet")
		l.Release()

		r.take()
		hopeless := r.call(within(t, 150*ms), nil)
		require.False(t, hopeless.waiting())
		require.ErrorIs(t, hopeless.err, cistern.ErrExhausted)
		assert.True(t, r.call(within(t, 300*ms), nil).waiting())
		assert.False(t, r.call(within(t, 300*ms), nil).waiting())
		assert.True(t, r.queue().waiting(), "no deadline")
	})
}

func TestShedSpendsAnOverloadedPoolOnTimelyWork(t *testing.T) {
	scenario(t, config{MaxSize: 4, Strategy: cistern.Shed(cistern.Block())}, func(t *testing.T, r *rig) {
		const hold, arrivals = 5 * ms, 3200 // two seconds at twice the capacity
		var inTime atomic.Int32
		together.Run(arrivals, func(i int) {
			time.Sleep(time.Duration(i) * hold / 8)
			ctx := within(t, 50*ms)
			_ = r.Do(ctx, func(*ct.Resource) error {
				if time.Sleep(hold + time.Duration(i%5-2)*ms/4); ctx.Err() == nil {
					inTime.Add(1)
				}
				return nil
			})
		})
		assert.Greater(t, inTime.Load(), int32(arrivals/2*95/100))
	})
}

func TestAPanickingStrategyOrObserverCostsNothing(t *testing.T) {
	var explode atomic.Bool
	observer := cistern.Observer{Acquired: func(context.Context, cistern.AcquireEvent) {
		if explode.Swap(false) {
			panic("observer")
		}
	}}
	scenario(t, config{MaxSize: 1, Observer: observer}, func(t *testing.T, r *rig) {
		for _, servedMeanwhile := range []bool{false, true} {
			l := r.take()
			assert.PanicsWithValue(t, "strategy", func() {
				_, _ = r.AcquireWith(t.Context(), strategyFunc(func(context.Context, cistern.Load) time.Duration {
					if servedMeanwhile {
						l.Release()
					}
					panic("strategy")
				}))
			})
			l.Release()
			r.hasCapacity(1)
		}
		explode.Store(true)
		assert.PanicsWithValue(t, "observer", func() { r.cycle() })
		r.hasCapacity(1)
	})
}

func TestOneLongLoanDoesNotMakeShedRefuseAnIdlePool(t *testing.T) {
	scenario(t, config{Strategy: cistern.Shed(nil)}, func(t *testing.T, r *rig) {
		r.rush(1, time.Minute)
		require.NoError(t, r.Do(within(t, time.Second), use), "it waits only for a validation")
	}, always(ct.OpValidate, ct.Delay(ms)))
}

func TestOneLongLoanDoesNotMakeShedRefuseAnEmptyPool(t *testing.T) {
	scenario(t, config{Strategy: cistern.Shed(nil)}, func(t *testing.T, r *rig) {
		r.rush(1, time.Minute)
		for range 5 {
			sleep(15 * time.Minute)
			together.Run(3, func(int) { assert.NoError(t, r.Do(within(t, time.Second), holdFor(ms))) })
		}
	}, always(ct.OpNew, ct.Delay(10*ms)))
}

func TestTheExpectedWaitCountsAllThatKeepsAResourceBusy(t *testing.T) {
	slow := ct.Delay(9 * ms)
	for name, tc := range map[string]struct {
		config  config
		options []option
	}{
		"resets":  {config{}, []option{withReset, always(ct.OpReset, slow)}},
		"checks":  {config{ValidateAfter: cistern.Always}, []option{always(ct.OpValidate, slow)}},
		"creates": {config{MaxUses: 1}, []option{always(ct.OpNew, slow)}},
	} {
		t.Run(name, func(t *testing.T) {
			tc.config.MaxSize = 2
			scenario(t, tc.config, func(t *testing.T, r *rig) {
				arrivals(2*ms, 500*ms, func(at time.Duration) {
					var told time.Duration
					spy := strategyFunc(func(_ context.Context, l cistern.Load) time.Duration { told = l.ExpectedWait; return cistern.Never })
					if took := timed(func() { assert.NoError(t, r.DoWith(t.Context(), spy, holdFor(ms))) }); at > 200*ms {
						assert.InEpsilon(t, took, told, 0.25)
					}
				})
			}, tc.options...)
		})
	}
}
