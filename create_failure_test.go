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

func TestOneFailedCreateFailsOneCallerAndDelaysNobody(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		for range 3 {
			a, b, c := r.take(), r.queue(), r.queue()
			r.fake.Next(ct.OpNew, ct.Fail(errBoom))
			a.Discard()
			assert.True(t, c.served())
			require.ErrorIs(t, b.wait().err, errBoom)
			c.Release()
		}
		assert.Equal(t, 7, r.fake.Calls(ct.OpNew))
	})
}

func TestAnOutageIsReportedNotHammered(t *testing.T) {
	for _, failsAfter := range []time.Duration{0, 100 * ms, time.Second} {
		scenario(t, config{}, func(t *testing.T, r *rig) {
			start, tries := time.Now(), make(chan time.Duration, 1000)
			const outage = 10 * time.Second
			r.fake.On(ct.OpNew, func(ctx context.Context) error {
				if time.Since(start) >= outage {
					return nil
				}
				tries <- time.Since(start)
				return ct.Delay(failsAfter).Then(ct.Fail(errBoom))(ctx)
			})
			together.Run(20, func(int) {
				for {
					var err error
					took := timed(func() { err = r.Do(t.Context(), use) })
					if err == nil {
						return
					}
					assert.ErrorIs(t, err, errBoom)
					assert.LessOrEqual(t, took, 2*failsAfter+10*ms)
					time.Sleep(5 * ms)
				}
			})
			assert.LessOrEqual(t, time.Since(start), outage+250*ms)
			assert.LessOrEqual(t, len(tries), 80)
			for last := <-tries; len(tries) > 0; {
				next := <-tries
				assert.True(t, next-last <= 250*ms || last < failsAfter, "no try from %v to %v", last, next)
				last = next
			}
			assert.Len(t, r.log.with("creating a resource failed"), 1)
		})
	}
}

func TestACallerTurnedAwayInABackoffCausesARetry(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		for range 20 {
			require.ErrorIs(t, r.queue().wait().err, errBoom)
			sleep(90 * ms)
		}
		require.ErrorIs(t, r.queue().wait().err, errBoom)
		require.ErrorIs(t, r.queue().wait().err, errBoom)
		r.fake.On(ct.OpNew, nil)
		sleep(250 * ms)
		assert.Equal(t, 1, r.fake.Live())
	}, always(ct.OpNew, ct.Fail(errBoom)))
}

func TestTheRefillBacksOffAndRecovers(t *testing.T) {
	scenario(t, config{MinIdle: 1}, func(t *testing.T, r *rig) {
		require.ErrorIs(t, r.queue().wait().err, errBoom)
		sleep(time.Minute)
		assert.Less(t, r.fake.Calls(ct.OpNew), 30)
		c := r.queue().wait()
		require.ErrorIs(t, c.err, errBoom)
		assert.Zero(t, c.took)
		r.fake.On(ct.OpNew, nil)
		sleep(5 * time.Second)
		assert.Equal(t, 1, r.fake.Live())
	}, always(ct.OpNew, ct.Fail(errBoom)))
}

func TestRetriesThatHangDoNotStopTheRetrying(t *testing.T) {
	scenario(t, config{MaxSize: 100}, func(t *testing.T, r *rig) {
		r.fake.Next(ct.OpNew, ct.Fail(errBoom), ct.Fail(errBoom))
		for range 50 {
			r.queue()
			sleep(100 * ms)
		}
		r.fake.On(ct.OpNew, nil)
		sleep(250 * ms)
		assert.Positive(t, r.fake.Live())
	}, always(ct.OpNew, ct.Hang()))
}

func TestRetriesForSeveralCallersFollowThePausesWhileTheyHang(t *testing.T) {
	scenario(t, config{MaxSize: 1, RetryCreates: true, Strategy: cistern.Block()}, func(t *testing.T, r *rig) {
		r.fake.Next(ct.OpNew, ct.Fail(errBoom), ct.Fail(errBoom))
		step, open := r.gate()
		r.fake.On(ct.OpNew, step)
		callers := r.queueN(3)
		require.NoError(t, r.Resize(3))
		for i, pause := range []time.Duration{10 * ms, 20 * ms, 40 * ms} {
			sleep(pause - 1)
			assert.Equal(t, i, r.fake.Running(ct.OpNew))
			sleep(1)
			assert.Equal(t, i+1, r.fake.Running(ct.OpNew))
		}
		open()
		for _, c := range callers {
			assert.True(t, c.served())
		}
	})
}

func TestOneBadAddressInThreeFailsNobody(t *testing.T) {
	for _, create := range []time.Duration{50 * ms, 3 * time.Second} {
		for _, size := range []int{3, 10, 100} {
			scenario(t, config{MaxSize: size, Strategy: cistern.Block()}, func(_ *testing.T, r *rig) {
				r.rush(100, 5*ms)
			}, always(ct.OpNew, every(3, ct.Delay(ms).Then(ct.Fail(errBoom)), ct.Delay(create))))
		}
	}
}

// admits is a server that refuses more than n connections.
func admits(n int) option {
	return func(r *rig, f *factory) {
		var open atomic.Int64
		f.New = func(ctx context.Context) (*ct.Resource, error) {
			if open.Add(1) > int64(n) {
				open.Add(-1)
				return nil, ct.Delay(ms).Then(ct.Fail(errBoom))(ctx)
			}
			time.Sleep(5 * ms)
			return r.fake.New(context.WithoutCancel(ctx))
		}
		f.Destroy = func(ctx context.Context, v *ct.Resource) error {
			defer open.Add(-1)
			return r.fake.Destroy(ctx, v)
		}
	}
}

func TestAServersLimitBelowTheSizeFailsNobody(t *testing.T) {
	scenario(t, config{MaxSize: 20}, func(t *testing.T, r *rig) {
		r.rush(30, 20*ms)
		arrivals(3*ms, 3*time.Second, func(time.Duration) { assert.NoError(t, r.Do(t.Context(), holdFor(21*ms))) })
		assert.Less(t, r.Stats().CreateFailures, int64(50))
	}, admits(10))
}

func TestAtAServersLimitADiscardIsReplacedAtOnce(t *testing.T) {
	scenario(t, config{MaxSize: 20, Strategy: cistern.Block()}, func(t *testing.T, r *rig) {
		took := timed(func() {
			together.Run(100, func(int) {
				assert.Equal(t, ct.ErrDead, r.Do(t.Context(), func(*ct.Resource) error { time.Sleep(20 * ms); return ct.ErrDead }))
			})
		})
		assert.Less(t, took, 100/2*30*ms)
		assert.Less(t, r.Stats().CreateFailures, int64(200))
	}, admits(2))
}

func TestWhileAResourceCanComeBackCallersWaitForIt(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		l := r.take()
		r.fake.On(ct.OpNew, ct.Fail(errBoom))
		for strategy, want := range map[cistern.Strategy]time.Duration{cistern.Timeout(time.Second): time.Second, cistern.Block(): 5 * time.Second} {
			c := r.call(t.Context(), strategy).wait()
			require.ErrorIs(t, c.err, errBoom)
			assert.InDelta(t, want+100*ms, c.took, float64(100*ms))
		}
		c := r.queue()
		sleep(4 * time.Second)
		l.Release()
		assert.True(t, c.served())
	})
}

func TestRetryCreatesWaitsThroughAnOutage(t *testing.T) {
	scenario(t, config{RetryCreates: true}, func(t *testing.T, r *rig) {
		patient, hasty := r.call(t.Context(), cistern.Block()), r.queue().wait()
		require.ErrorIs(t, hasty.err, cistern.ErrTimeout)
		require.ErrorIs(t, hasty.err, errBoom)
		sleep(time.Minute)
		assert.Less(t, r.fake.Calls(ct.OpNew), 5*65+20)
		r.fake.On(ct.OpNew, nil)
		sleep(250 * ms)
		assert.True(t, patient.served())
	}, always(ct.OpNew, ct.Fail(errBoom)))
}

func TestACreateThatTidiesUpKeepsItsOwnError(t *testing.T) {
	for _, tidying := range []time.Duration{20 * ms, 400 * ms} {
		scenario(t, config{CreateTimeout: time.Second}, func(t *testing.T, r *rig) {
			c := r.queue().wait()
			require.ErrorIs(t, c.err, errBoom)
			require.ErrorContains(t, c.err, "CreateTimeout")
			assert.Equal(t, time.Second+tidying, c.took)
			assert.Empty(t, r.log.with("ignores"))
		}, always(ct.OpNew, func(ctx context.Context) error { <-ctx.Done(); time.Sleep(tidying); return errBoom }))
	}
}

func TestABackendThatBreaksEverythingCausesNoFloodOfCreates(t *testing.T) {
	scenario(t, config{MaxSize: 100, MinIdle: 50}, func(t *testing.T, r *rig) {
		arrivals(20*ms, 10*time.Second, func(time.Duration) {
			assert.Equal(t, errBoom, r.Do(t.Context(), func(*ct.Resource) error { return errBoom }))
		})
		assert.LessOrEqual(t, r.fake.Calls(ct.OpNew), 500+10*50)
	}, always(ct.OpValidate, ct.Fail(errBoom)))
}

func TestNobodyIsTurnedAwayWhileAnEarlierCreateMayStillSucceed(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.fake.Next(ct.OpNew, ct.Delay(800*ms))
		r.fake.On(ct.OpNew, ct.Delay(ms).Then(ct.Fail(errBoom)))
		require.Error(t, r.Do(within(t, ms), holdFor(ms)))
		arrivals(50*ms, 700*ms, func(time.Duration) { assert.NoError(t, r.Do(t.Context(), holdFor(ms))) })
	}, noValidate)
}

func TestOldCreatesThatTimeOutStartNoBackoff(t *testing.T) {
	scenario(t, config{MaxSize: 20, CreateTimeout: 5 * time.Second}, func(t *testing.T, r *rig) {
		r.fake.On(ct.OpNew, ct.Hang())
		together.Run(3, func(int) { assert.Error(t, r.Do(within(t, ms), holdFor(0))) })
		r.fake.On(ct.OpNew, ct.Delay(100*ms))
		sleep(2 * time.Second)
		r.take()
		sleep(3 * time.Second)
		require.EqualValues(t, 3, r.Stats().CreateFailures)
		assert.Equal(t, 100*ms, r.rush(5, time.Minute))
	})
}

func TestAStallDoesNotOutlastItsCauseAfterVeryShortLoans(t *testing.T) {
	scenario(t, config{MaxSize: 4}, func(t *testing.T, r *rig) {
		require.NoError(t, r.Do(t.Context(), holdFor(ms/100)))
		var lateSuccesses atomic.Int64
		arrivals(10*ms, 10*time.Second, func(at time.Duration) { // twice the capacity
			ctx, hold := within(t, 800*ms), 80*ms
			if at < 2*time.Second {
				hold = time.Hour
			}
			if r.Do(ctx, func(*ct.Resource) error { return ct.Delay(hold)(ctx) }) == nil && at >= 5*time.Second {
				lateSuccesses.Add(1)
			}
		})
		assert.Greater(t, lateSuccesses.Load(), int64(230), "there is room for 250")
	}, always(ct.OpNew, ct.Delay(50*ms)))
}

func TestABackoffEndsThoughThePoolNeverRegainsItsOldSize(t *testing.T) {
	scenario(t, config{MaxSize: 10, MaxUses: 1}, func(t *testing.T, r *rig) {
		held := r.takeN(2)
		r.fake.On(ct.OpNew, ct.Delay(ms).Then(ct.Fail(errBoom)))
		require.Error(t, r.Do(within(t, 100*ms), holdFor(0)))
		r.fake.On(ct.OpNew, ct.Delay(20*ms))
		for _, l := range held {
			l.Release()
		}
		arrivals(7*ms, 3*time.Second, func(at time.Duration) {
			took := timed(func() { assert.NoError(t, r.Do(t.Context(), holdFor(0))) })
			assert.True(t, at < 2*time.Second || took <= 20*ms, "at %v, a caller waits %v", at, took)
		})
	})
}

func TestShedForgetsWhatReplacementsCostOnceTheyAreOver(t *testing.T) {
	scenario(t, config{MaxSize: 1, Strategy: cistern.Shed(nil)}, func(t *testing.T, r *rig) {
		first, second := r.take(), r.queue()
		first.Discard()
		second.wait().Release()
		var refused atomic.Int64
		arrivals(30*ms, 6*time.Second, func(at time.Duration) {
			together.Run(2, func(int) {
				if r.Do(within(t, 100*ms), holdFor(10*ms)) != nil && at > 2*time.Second {
					refused.Add(1)
				}
			})
		})
		assert.Zero(t, refused.Load())
	}, noValidate, always(ct.OpNew, ct.Delay(2*time.Second)))
}

func TestAnOverdueCreateFromBeforeAnInvalidateFailsNobody(t *testing.T) {
	for name, end := range map[string]ct.Step{
		"it succeeds": ct.Fail(nil),
		"it fails":    ct.Fail(errBoom),
		"it sticks":   func(context.Context) error { time.Sleep(time.Minute); return nil },
	} {
		scenario(t, config{MaxSize: 1, CreateTimeout: time.Second, Strategy: cistern.Block()}, func(t *testing.T, r *rig) {
			r.fake.Next(ct.OpNew, func(ctx context.Context) error { time.Sleep(1100 * ms); return end(ctx) })
			c := r.queue()
			sleep(1050 * ms)
			r.Invalidate()
			assert.NoError(t, r.Warm(t.Context()), name)
			assert.NoError(t, c.wait().err, name)
		})
	}
}
