package cistern_test

import (
	"context"
	"log/slog"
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
)

func TestCallersAreServedInOrderOfArrival(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		r.cycle()
		holder := r.take()
		for i, c := range r.queueN(20) {
			if i%2 == 0 {
				holder.Release()
			} else {
				holder.Discard()
			}
			_, barged := r.TryAcquire()
			require.False(t, barged)
			r.queue()
			require.True(t, c.served(), "caller %d", i)
			holder = c.loan
		}
	})
}

func TestANewcomerCannotTakeWhatAWaiterIsOwed(t *testing.T) {
	scenario(t, config{MaxSize: 2}, func(t *testing.T, r *rig) {
		r.fill(2)
		sleep(time.Second)
		r.gateNext(ct.OpValidate)
		first := r.queue()
		_, barged := r.TryAcquire()
		assert.False(t, barged)
		second := r.call(t.Context(), cistern.FailFast())
		assert.True(t, first.served())
		assert.True(t, second.waiting(), "there is room for it, now that the first has left the queue")
	})
}

func TestDiscardsServeWaitersAtOnce(t *testing.T) {
	scenario(t, config{MaxSize: 2}, func(t *testing.T, r *rig) {
		holders, callers := r.takeN(2), r.queueN(3)
		holders[0].Discard()
		holders[1].Discard()
		assert.True(t, callers[0].served())
		assert.True(t, callers[1].served())
		assert.True(t, callers[2].waiting())
		callers[0].Release()
		assert.True(t, callers[2].served())
	})
}

func TestAReleaseRacingAnAcquireAlwaysWakesIt(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		for range 5000 {
			l, err := r.Acquire(t.Context())
			require.NoError(t, err)
			go l.Release()
			require.Zero(t, timed(func() { r.cycle() }))
		}
	})
}

func TestACancelRacingAReleaseLosesNothing(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		for round := range 500 {
			ctx, cancel := context.WithCancel(t.Context())
			a, b, c := r.take(), r.call(ctx, nil), r.queue()
			if round%2 == 0 {
				cancel()
				a.Release()
				require.ErrorIs(t, b.wait().err, context.Canceled)
			} else {
				go cancel()
				a.Release()
				b.wait().Release()
			}
			require.True(t, c.served())
			c.Release()
		}
		assert.Equal(t, 1, r.fake.Calls(ct.OpNew))
	})
}

func TestAWaiterTakesWhicheverComesFirst(t *testing.T) {
	scenario(t, config{MaxSize: 2}, func(t *testing.T, r *rig) {
		a := r.take()
		open := r.gateNext(ct.OpNew)
		b := r.queue()
		a.Release()
		require.True(t, b.served())
		assert.Equal(t, 1, b.Value().ID)
		open()
		synctest.Wait()
		assert.Equal(t, 1, r.Stats().Idle)
	})
}

func TestEachWaiterLeavesAtItsOwnTime(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		r.take()
		for range 2 { // the second round reuses the first's waiters
			callers := map[time.Duration]*caller{}
			for _, d := range []time.Duration{30 * ms, 10 * ms, time.Minute, 20 * ms, 1} {
				callers[d] = r.call(t.Context(), cistern.Timeout(d))
			}
			callers[5*time.Second] = r.call(within(t, time.Hour), nil)
			callers[7*ms] = r.call(within(t, 7*ms), nil)
			for d, c := range callers {
				require.Error(t, c.wait().err)
				assert.Equal(t, d, c.took)
			}
		}
	})
}

func TestACallerLeavesOnTimeWhateverTheFactoryDoes(t *testing.T) {
	for op := range ct.OpDestroy + 1 {
		scenario(t, config{MaxSize: 1, ValidateAfter: cistern.Always}, func(t *testing.T, r *rig) {
			l := r.take()
			r.gateNext(op)
			if op == ct.OpNew || op == ct.OpDestroy {
				assert.Zero(t, timed(l.Discard))
			} else {
				assert.Zero(t, timed(l.Release))
			}
			assert.Equal(t, 20*ms, r.call(within(t, 20*ms), cistern.Block()).wait().took)
			assert.Equal(t, 2*time.Second, r.call(t.Context(), cistern.Timeout(2*time.Second)).wait().took)
			assert.Equal(t, 1, r.fake.Peak())
		}, withReset)
	}
}

// Each hook reads the stats, and the first call of one of them blocks.
func TestUserCodeRunsOutsideTheLock(t *testing.T) {
	hooks := []string{"New", "Validate", "Reusable", "Reset", "Destroy", "strategy", "logger", "Acquired", "Released", "Created", "Destroyed", "Leaked"}
	for _, blocked := range hooks {
		t.Run(blocked, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var r *rig
				var reached atomic.Bool
				gate, open := ct.Gate()
				defer open()
				hook := func(name string) {
					r.Stats()
					if name == blocked && !reached.Swap(true) {
						_ = gate(t.Context())
					}
				}
				r = newRig(t, config{
					ValidateAfter: cistern.Always,
					LeakThreshold: 50 * ms,
					Strategy:      strategyFunc(func(context.Context, cistern.Load) time.Duration { hook("strategy"); return time.Minute }),
					Logger:        slog.New(hookHandler{slog.DiscardHandler, func() { hook("logger") }}),
					Observer: cistern.Observer{
						Acquired:  func(context.Context, cistern.AcquireEvent) { hook("Acquired") },
						Released:  func(cistern.ReleaseEvent) { hook("Released") },
						Created:   func(cistern.CreateEvent) { hook("Created") },
						Destroyed: func(cistern.DestroyEvent) { hook("Destroyed") },
						Leaked:    func(cistern.LeakEvent) { hook("Leaked") },
					},
					MaxUses: 2,
				}, withReset, func(r *rig, f *factory) {
					f.Reusable = func(*ct.Resource, error) bool { hook("Reusable"); return true }
					for op, name := range []string{"New", "Validate", "Reset", "Destroy"} {
						r.fake.On(ct.Op(op), func(context.Context) error { hook(name); return nil })
					}
				})
				var served atomic.Int32
				for range 8 {
					go func() {
						_ = r.Do(t.Context(), func(*ct.Resource) error { served.Add(1); time.Sleep(100 * ms); return nil })
					}()
					sleep(2 * time.Second)
				}
				assert.True(t, reached.Load())
				assert.GreaterOrEqual(t, served.Load(), int32(7))
			})
		})
	}
}

type hookHandler struct {
	slog.Handler
	hook func()
}

func (hookHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h hookHandler) Handle(context.Context, slog.Record) error {
	h.hook()
	return nil
}

func TestAReleaseServesACallerWhoseValidationHangs(t *testing.T) {
	scenario(t, config{MaxSize: 2}, func(t *testing.T, r *rig) {
		r.staleAndFresh()
		l, ok := r.TryAcquire()
		require.True(t, ok)
		r.gateNext(ct.OpValidate)
		c := r.queue()
		l.Release()
		assert.True(t, c.served())
	})
}

func TestAStaleReleaseIsValidatedForACallerWhoseValidationHangs(t *testing.T) {
	scenario(t, config{MaxSize: 2}, func(t *testing.T, r *rig) {
		r.fill(2)
		l := r.take()
		sleep(2 * time.Second)
		r.gateNext(ct.OpValidate)
		c := r.queue()
		l.Release()
		assert.True(t, c.served())
	})
}

func TestALoanAllocatesNothing(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector makes sync.Pool drop items")
	}
	for name, c := range map[string]config{"defaults": {}, "Rotate": {Rotate: true}, "LeakThreshold": {LeakThreshold: time.Hour}} {
		pool, err := cistern.New(new(ct.Fake).Factory(), c)
		require.NoError(t, err)
		ctx := t.Context()
		assert.Zero(t, testing.AllocsPerRun(10_000, func() {
			l, _ := pool.Acquire(ctx)
			_ = pool.Do(ctx, func(*ct.Resource) error { return nil })
			l.Release()
		}), name)
		require.NoError(t, pool.Close(ctx))
	}
}

func TestAWaitAllocatesNothing(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector makes sync.Pool drop items")
	}
	pool, err := cistern.New(new(ct.Fake).Factory(), config{MaxSize: 1, ValidateAfter: cistern.Never})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		for pool.Do(ctx, use) == nil {
			runtime.Gosched()
		}
	}()
	assert.Zero(t, testing.AllocsPerRun(5000, func() { _ = pool.Do(ctx, use) }))
	assert.Greater(t, pool.Stats().Waited, int64(1000))
	stop()
	require.NoError(t, pool.Close(t.Context()))
}

// timelyWork is a loan that is cut short by its context, which destroys the resource.
func (r *rig) timelyWork(deadline time.Duration, hold func() time.Duration) error {
	ctx, cancel := context.WithTimeout(r.t.Context(), deadline)
	defer cancel()
	return r.Do(ctx, func(*ct.Resource) error { return ct.Delay(hold())(ctx) })
}

func TestAStallDoesNotOutlastItsCause(t *testing.T) {
	scenario(t, config{MaxSize: 10}, func(t *testing.T, r *rig) {
		start, from, to := time.Now(), 2*time.Second, 4*time.Second
		arrivals(20*ms/7, 10*time.Second, func(at time.Duration) {
			err := r.timelyWork(500*ms, func() time.Duration {
				if now := time.Since(start); now >= from && now < to {
					return to - now + 20*ms
				}
				return 20 * ms
			})
			assert.True(t, err == nil || time.Since(start) < to+2*time.Second, "the caller of %v: %v", at, err)
		})
	}, always(ct.OpNew, ct.Delay(200*ms)))
}

func TestAnOverloadedPoolWorksForThoseWhoCanStillUseTheAnswer(t *testing.T) {
	for _, deadline := range []time.Duration{8 * ms, 50 * ms, 500 * ms} {
		scenario(t, config{MaxSize: 4}, func(t *testing.T, r *rig) {
			var timely atomic.Int64
			arrivals(5*ms/8, 2*time.Second, func(time.Duration) {
				if r.timelyWork(deadline, func() time.Duration { return 5 * ms }) == nil {
					timely.Add(1)
				}
			})
			assert.Greater(t, timely.Load(), int64(1600*95/100), deadline)
		})
	}
}

func TestACallerWhoseTimeIsNearlyUpLetsOthersGoFirst(t *testing.T) {
	for left, keepsTurn := range map[time.Duration]bool{5 * ms: false, 100 * ms: true} {
		scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
			for _, hold := range append(slices.Repeat([]time.Duration{10 * ms}, 20), time.Minute) {
				r.rush(1, hold)
			}
			l, first := r.take(), r.call(within(t, time.Second), nil)
			second := r.queue()
			sleep(time.Second - left)
			l.Release()
			require.Equal(t, keepsTurn, first.served())
			if !keepsTurn {
				second.wait().Release()
				assert.True(t, first.served(), "nobody else wants it")
			}
		})
	}
}

// A stallingContext blocks in its methods once it is told to.
type stallingContext struct {
	context.Context
	stalls *atomic.Bool
	gate   ct.Step
}

func (c stallingContext) stall() {
	if c.stalls.Load() {
		_ = c.gate(c.Context)
	}
}

func (c stallingContext) Err() error                  { c.stall(); return c.Context.Err() }
func (c stallingContext) Done() <-chan struct{}       { c.stall(); return c.Context.Done() }
func (c stallingContext) Value(key any) any           { c.stall(); return c.Context.Value(key) }
func (c stallingContext) Deadline() (time.Time, bool) { c.stall(); return c.Context.Deadline() }

func TestAContextThatBlocksHoldsUpOnlyItsCaller(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		gate, _ := r.gate()
		ctx := stallingContext{within(t, time.Second), new(atomic.Bool), gate}
		l := r.take()
		r.call(ctx, nil)
		ctx.stalls.Store(true)
		c := r.queue()
		sleep(time.Second)
		l.Release()
		assert.True(t, c.served())
	})
}

func TestATimeoutIsNeverEarlyWithTheOldTimers(t *testing.T) {
	t.Setenv("GODEBUG", "asynctimerchan=1")
	pool := ct.New(t, new(ct.Fake).Factory(), config{MaxSize: 1})
	for range 200 {
		l, err := pool.AcquireWith(t.Context(), cistern.Block())
		require.NoError(t, err)
		time.AfterFunc(100*time.Microsecond, l.Release)
		nearly, _ := pool.AcquireWith(t.Context(), cistern.Timeout(100*time.Microsecond))
		time.AfterFunc(100*time.Microsecond, nearly.Release)
		require.NoError(t, pool.DoWith(t.Context(), cistern.Timeout(time.Hour), use))
	}
}

func TestAnEndedContextTakesNothing(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		for idle := range 2 {
			_, err := r.Acquire(ended())
			require.ErrorIs(t, err, context.Canceled)
			require.ErrorIs(t, r.Do(ended(), func(*ct.Resource) error { return errBoom }), context.Canceled)
			require.ErrorIs(t, r.Warm(ended()), context.Canceled)
			synctest.Wait()
			assert.Equal(t, idle, r.fake.Calls(ct.OpNew))
			r.cycle()
		}
	})
}
