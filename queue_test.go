package cistern_test

import (
	"context"
	"log/slog"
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
		r.staleAndFresh()
		r.Stats()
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
