package cistern_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/internal/together"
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

type key struct{}

func TestACreatesContextKeepsValuesAndOutlivesSuccess(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		made := make(chan context.Context, 2)
		r.fake.On(ct.OpNew, func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			assert.Equal(t, 30*time.Second, time.Until(deadline))
			child, cancel := context.WithCancel(ctx)
			t.Cleanup(cancel)
			made <- child
			return ct.Delay(time.Second)(ctx)
		})
		for i := range 2 {
			r.call(context.WithValue(within(t, ms), key{}, i), nil)
		}
		sleep(time.Minute)
		require.NoError(t, r.Close(t.Context()))
		for i := range 2 {
			ctx := <-made
			assert.Equal(t, i, ctx.Value(key{}))
			require.NoError(t, ctx.Err())
			require.NoError(t, context.Cause(ctx))
			_, limited := ctx.Deadline()
			assert.False(t, limited)
		}
	})
}

func TestEachCallEndsAtItsOwnLimit(t *testing.T) {
	c := config{CreateTimeout: 3 * time.Second, CheckTimeout: 2 * time.Second, DestroyTimeout: 7 * time.Second, ValidateAfter: cistern.Always}
	for op, limit := range []time.Duration{c.CreateTimeout, c.CheckTimeout, c.CheckTimeout, c.DestroyTimeout} {
		scenario(t, c, func(t *testing.T, r *rig) {
			took := make(chan time.Duration, 1)
			r.fake.Next(ct.Op(op), func(ctx context.Context) error {
				child, cancel := context.WithCancel(ctx)
				defer cancel()
				took <- timed(func() { <-child.Done() })
				assert.ErrorIs(t, child.Err(), context.DeadlineExceeded)
				return ctx.Err()
			})
			r.queue().wait().Release()
			r.queue().wait().Discard()
			assert.Equal(t, limit, <-took)
		}, withReset)
	}
}

func TestALateResourceIsLentOnlyIfItsContextIsAlive(t *testing.T) {
	for watched, wantID := range map[bool]int{false: 1, true: 2} {
		scenario(t, config{MaxSize: 1, CreateTimeout: time.Second}, func(t *testing.T, r *rig) {
			r.fake.Next(ct.OpNew, func(ctx context.Context) error {
				if watched {
					ctx.Done()
				}
				time.Sleep(time.Minute)
				return nil
			})
			require.ErrorIs(t, r.queue().wait().err, context.DeadlineExceeded)
			assert.Equal(t, 1, r.Stats().Stuck)
			require.ErrorContains(t, r.queue().wait().err, "stuck")
			sleep(time.Minute)
			assert.Equal(t, wantID, r.cycle().ID)
			assert.Equal(t, 1, r.fake.Peak())
		})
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

func TestASlowResetDoesNotHoldUpCallersWhileThereIsRoom(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.fake.Next(ct.OpReset, ct.Delay(ms), ct.Hang())
		first := r.cycle()
		assert.Same(t, first, r.cycle(), "a quick reset is worth waiting for")
		assert.LessOrEqual(t, timed(func() { r.cycle() }), 10*ms)
	}, withReset)
}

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

func TestInABackoffCallersWaitForAResourceThatCanComeBack(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		l := r.take()
		r.fake.On(ct.OpNew, ct.Fail(errBoom))
		require.ErrorIs(t, r.queue().wait().err, errBoom)
		require.ErrorIs(t, r.queue().wait().err, errBoom)
		c := r.queue()
		sleep(ms)
		l.Release()
		assert.True(t, c.served())
	})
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

// rush has n callers arrive at once, and returns the longest wait.
func (r *rig) rush(n int, hold time.Duration) time.Duration {
	waits := make([]time.Duration, n)
	together.Run(n, func(i int) {
		waits[i] = timed(func() {
			assert.NoError(r.t, r.Do(r.t.Context(), func(*ct.Resource) error { time.Sleep(hold); return nil }))
		}) - hold
	})
	return slices.Max(waits)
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

func TestAPanicOrGoexitInTheFactoryCostsNoCapacity(t *testing.T) {
	for name, crash := range map[string]func(){"panicked": func() { panic(errBoom) }, "Goexit": runtime.Goexit} {
		for _, function := range []string{"New", "Validate", "Reset", "Destroy", "Reusable"} {
			t.Run(function+" "+name, func(t *testing.T) {
				var crashed atomic.Bool
				maybeCrash := func(in string) {
					if in == function && !crashed.Swap(true) {
						crash()
					}
				}
				scenario(t, config{MaxSize: 1, ValidateAfter: cistern.Always}, func(t *testing.T, r *rig) {
					first := r.queue().wait()
					together.Run(1, func(int) { first.Release() })
					second := r.take()
					if function != "New" && function != "Destroy" {
						assert.Equal(t, 2, second.Value().ID)
					}
					second.Discard()
					r.hasCapacity(1)

					if function == "New" {
						require.ErrorContains(t, first.err, "factory_test.go")
						assert.Equal(t, name == "panicked", errors.Is(first.err, errBoom))
					}
					if function != "Reusable" || name != "Goexit" {
						lines := r.log.with("Factory." + function)
						require.Len(t, lines, 1)
						assert.Contains(t, lines[0], name)
						assert.Contains(t, lines[0], "factory_test.go")
					}
				}, withReset, func(r *rig, f *factory) {
					f.Reusable = func(*ct.Resource, error) bool { maybeCrash("Reusable"); return true }
					for op, in := range []string{"New", "Validate", "Reset", "Destroy"} {
						r.fake.On(ct.Op(op), func(context.Context) error { maybeCrash(in); return nil })
					}
				})
			})
		}
	}
}

type (
	errorCloser   struct{ closes *int }
	plainCloser   struct{ closes *int }
	contextCloser struct{ closes *int }
)

func (c errorCloser) Close() error                      { *c.closes++; return nil }
func (c plainCloser) Close()                            { *c.closes++ }
func (c contextCloser) Close(ctx context.Context) error { *c.closes++; return ctx.Err() }

func openAndClose[T any](t *testing.T, v T) {
	pool := ct.New(t, cistern.Factory[T]{New: func(context.Context) (T, error) { return v, nil }}, config{})
	require.NoError(t, pool.Warm(t.Context()))
	require.NoError(t, pool.Close(t.Context()))
}

func TestDestroyDefaultsToTheResourcesOwnClose(t *testing.T) {
	var closes int
	openAndClose(t, errorCloser{&closes})
	openAndClose(t, plainCloser{&closes})
	openAndClose(t, contextCloser{&closes})
	openAndClose(t, "has no Close")
	assert.Equal(t, 3, closes)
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
