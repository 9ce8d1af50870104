package cistern_test

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

func TestACreateOutlivesItsCallers(t *testing.T) {
	for _, scale := range []time.Duration{ms / 10, ms, 10 * ms} {
		scenario(t, config{}, func(t *testing.T, r *rig) {
			for range 4 {
				c := r.call(within(t, 20*scale), nil).wait()
				require.ErrorIs(t, c.err, context.DeadlineExceeded)
				assert.Equal(t, 20*scale, c.took)
			}
			assert.Equal(t, 20*scale, timed(func() { r.cycle() }))
			assert.Equal(t, 1, r.fake.Calls(ct.OpNew))
		}, always(ct.OpNew, ct.Delay(100*scale)))
	}
}

func TestAHangingCreateDoesNotHoldUpLaterCallers(t *testing.T) {
	for _, honoursContext := range []bool{true, false} {
		for _, firstStays := range []bool{true, false} {
			scenario(t, config{MaxSize: 4}, func(t *testing.T, r *rig) {
				if honoursContext {
					r.fake.Next(ct.OpNew, ct.Hang())
				} else {
					r.gateNext(ct.OpNew)
				}
				if first := r.call(within(t, 100*ms), nil); !firstStays {
					first.wait()
				}
				for _, c := range r.queueN(2) {
					require.NoError(t, c.wait().err)
					assert.Less(t, c.took, 1100*ms)
				}
			})
		}
	}
}

func TestASlowFactoryIsNotAskedTwiceForOneCaller(t *testing.T) {
	scenario(t, config{Strategy: cistern.Block()}, func(t *testing.T, r *rig) {
		for _, c := range r.queueN(5) {
			require.NoError(t, c.wait().err)
		}
		assert.Equal(t, 5, r.fake.Calls(ct.OpNew))
	}, always(ct.OpNew, ct.Delay(20*time.Second)))
}

func TestTheRefillCountsItsOwnCreates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, open := ct.Gate()
		defer open()
		r := newRig(t, config{MinIdle: 5, IdleTimeout: ms}, always(ct.OpNew, gate))
		sleep(time.Hour)
		assert.Equal(t, 5, r.fake.Calls(ct.OpNew))
	})
}

func TestTheRefillStartsSlowly(t *testing.T) {
	scenario(t, config{MaxSize: 100, MinIdle: 100}, func(t *testing.T, r *rig) {
		for synctest.Wait(); r.fake.Live() < 100; sleep(50 * ms) {
			require.Equal(t, 10, r.fake.Running(ct.OpNew))
		}
	}, always(ct.OpNew, ct.Delay(50*ms)))
}

func TestASpikeIsServedByWhatExists(t *testing.T) {
	scenario(t, config{MaxSize: 50}, func(t *testing.T, r *rig) {
		r.fill(5)
		r.fake.On(ct.OpNew, ct.Delay(150*ms))
		assert.Equal(t, 18*ms, r.rush(50, 2*ms))
		sleep(time.Second)
		assert.Equal(t, 5+10, r.fake.Calls(ct.OpNew))
	})
}

func TestLastingDemandWidensTheSlowStartOnlyWhileItLasts(t *testing.T) {
	scenario(t, config{MaxSize: 50}, func(t *testing.T, r *rig) {
		for range 2 {
			assert.Equal(t, 100*ms, r.rush(50, 500*ms))
			for _, l := range r.takeN(50) {
				l.Discard()
			}
			synctest.Wait()
		}
	}, always(ct.OpNew, ct.Delay(50*ms)))
}

func TestMaxConcurrentCreatesIsAFixedCap(t *testing.T) {
	for limit, want := range map[int]time.Duration{2: 25 * 50 * ms, 50: 50 * ms} {
		scenario(t, config{MaxSize: 50, MaxConcurrentCreates: limit}, func(t *testing.T, r *rig) {
			assert.Equal(t, want, r.rush(50, time.Minute))
		}, always(ct.OpNew, ct.Delay(50*ms)))
	}
}

func TestASecondOfHangingCreatesDoesNotShutThePool(t *testing.T) {
	for _, c := range []config{{MaxSize: 100}, {MaxSize: 10}, {MaxSize: 2}, {MaxSize: 100, MaxConcurrentCreates: 5}} {
		for _, invalidated := range []bool{false, true} {
			scenario(t, c, func(t *testing.T, r *rig) {
				if invalidated {
					r.cycle()
					r.Invalidate()
				}
				r.fake.On(ct.OpNew, ct.Hang())
				time.AfterFunc(time.Second, func() { r.fake.On(ct.OpNew, ct.Delay(10*ms)) })
				arrivals(50*ms, 5*time.Second, func(at time.Duration) {
					took := timed(func() { assert.NoError(t, r.Do(t.Context(), use)) })
					assert.True(t, at+took < 2500*ms || took <= 10*ms, "the caller of %v waited %v", at, took)
				})
			})
		}
	}
}

func TestACreateThatAlwaysTakesLongStillSucceeds(t *testing.T) {
	for _, size := range []int{1, 2, 10, 100} {
		scenario(t, config{MaxSize: size}, func(t *testing.T, r *rig) {
			arrivals(50*ms, 20*time.Second, func(at time.Duration) {
				assert.True(t, r.Do(t.Context(), use) == nil || at <= 10*time.Second, "the caller of %v", at)
			})
		}, always(ct.OpNew, ct.Delay(15*time.Second)))
	}
}

func TestALoneCallerGetsAFreshAttemptWhenACreateIsUnusuallySlow(t *testing.T) {
	scenario(t, config{Strategy: cistern.Block()}, func(t *testing.T, r *rig) {
		r.take()
		r.fake.Next(ct.OpNew, ct.Hang(), ct.Hang())
		r.fake.Next(ct.OpNew, ct.Hang())
		assert.Less(t, timed(func() { r.take() }), 3100*ms)
	}, always(ct.OpNew, ct.Delay(10*ms)))
}

func TestHangingCreatesMakeWayTogetherOnceALaterOneSucceeds(t *testing.T) {
	scenario(t, config{MaxSize: 30, Strategy: cistern.Block()}, func(t *testing.T, r *rig) {
		r.fake.On(ct.OpNew, ct.Hang())
		arrivals(100*ms, 5*time.Second, func(time.Duration) { _, _ = r.Acquire(within(t, 4*time.Second)) })
		require.Equal(t, 30, r.fake.Running(ct.OpNew))
		r.fake.On(ct.OpNew, ct.Delay(500*ms))
		assert.Less(t, r.rush(29, time.Minute), 3500*ms)
		assert.Len(t, r.log.with("still hanging"), 1)
	})
}

func TestAResourceThatKeepsItsContextDoesNotKeepTheRequest(t *testing.T) {
	pool := ct.New(t, cistern.Factory[context.Context]{New: func(ctx context.Context) (context.Context, error) { return ctx, nil }}, config{})
	request := new([1 << 10]byte)
	collected := weak.Make(request)
	require.NoError(t, pool.Do(context.WithValue(t.Context(), key{}, request), func(context.Context) error { return nil }))
	assert.Eventually(t, func() bool { runtime.GC(); return collected.Value() == nil }, 10*time.Second, ms)
}

func TestTheRefillDoesNotCountOnHangingCreatesOnceALaterOneSucceeds(t *testing.T) {
	for _, size := range []int{10, 5} { // in the smaller pool, they also have to make room
		scenario(t, config{MaxSize: size, MinIdle: 3}, func(t *testing.T, r *rig) {
			sleep(2 * time.Second)
			r.fake.On(ct.OpNew, nil)
			r.take()
			sleep(ms)
			assert.Equal(t, 3, r.Stats().Idle)
		}, always(ct.OpNew, ct.Hang()))
	}
}

func TestStuckCreatesHoldUpTheRefillOnlyUntilALaterOneSucceeds(t *testing.T) {
	scenario(t, config{MinIdle: 2}, func(t *testing.T, r *rig) {
		sleep(time.Hour)
		assert.Equal(t, 2, r.Stats().Stuck, "the refill does not fill the pool with them")
		r.fake.On(ct.OpNew, nil)
		r.take()
		synctest.Wait()
		assert.Equal(t, 2, r.Stats().Idle)
	}, func(r *rig, _ *factory) {
		stuck, _ := r.gate()
		r.fake.On(ct.OpNew, stuck)
	})
}

func TestASlowFactoryGetsItsChanceBesideHangingCreates(t *testing.T) {
	for size, create := range map[int]time.Duration{2: 2500 * ms, 3: 1600 * ms, 4: 1600 * ms, 5: 2500 * ms, 10: 2500 * ms} {
		for hanging := 1; hanging < size; hanging++ {
			scenario(t, config{MaxSize: size}, func(t *testing.T, r *rig) {
				r.fake.Next(ct.OpNew, slices.Repeat([]ct.Step{ct.Hang()}, hanging)...)
				arrivals(100*ms, 10*time.Second, func(at time.Duration) {
					err := r.Do(within(t, time.Second), holdFor(ms))
					assert.True(t, at < 6*time.Second || err == nil, "%d of %d hang, at %v: %v", hanging, size, at, err)
				})
			}, always(ct.OpNew, ct.Delay(create)))
		}
	}
}

func TestSuccessorsThatHangCauseNoCreateAtEachChange(t *testing.T) {
	scenario(t, config{MaxSize: 20, MaxUses: 1, Strategy: cistern.Block()}, func(t *testing.T, r *rig) {
		r.cycle()
		r.fake.On(ct.OpNew, ct.Delay(40*ms))
		r.takeN(3)
		sleep(50 * ms)
		r.fake.On(ct.OpNew, ct.Hang())
		for r.queue().served() { // each loan orders a successor, and the last caller waits
			continue
		}
		sleep(1100 * ms)
		creates := r.fake.Calls(ct.OpNew)
		for range 5 {
			r.Stats()
			sleep(0)
		}
		assert.Equal(t, creates, r.fake.Calls(ct.OpNew))
	})
}

func TestCreatesCaughtInAStallDoNotMakeThePoolPatient(t *testing.T) {
	scenario(t, config{MaxSize: 100, Strategy: cistern.Block()}, func(t *testing.T, r *rig) {
		r.take()
		over := time.Now().Add(8 * time.Second)
		r.fake.On(ct.OpNew, func(ctx context.Context) error {
			if left := time.Until(over); left > 0 {
				return ct.Delay(left + left/1000)(ctx) // the latest is answered first
			}
			return ct.Hang()(ctx)
		})
		arrivals(200*ms, 7*time.Second, func(time.Duration) { r.take() })
		sleep(time.Second)
		r.fake.On(ct.OpNew, nil)
		r.takeN(r.Stats().Idle)
		r.fake.Next(ct.OpNew, ct.Hang())
		assert.Less(t, timed(func() { r.take() }), 3*time.Second)
	})
}

func TestResourcesThatServeOneLoanAreCreatedAsFastAsThePoolAllows(t *testing.T) {
	scenario(t, config{MaxSize: 100, MaxUses: 1, Strategy: cistern.Block()}, func(t *testing.T, r *rig) {
		var created atomic.Int64
		r.fake.On(ct.OpNew, func(ctx context.Context) error { // no two end together
			return ct.Delay(200*ms + time.Duration(created.Add(1)*37%100)*ms)(ctx)
		})
		assert.Less(t, r.rush(2000, ms), 6*time.Second, "100 creates at once would take 5 s")
	})
}
