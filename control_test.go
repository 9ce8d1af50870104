package cistern_test

import (
	"context"
	"sync"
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

func TestWarm(t *testing.T) {
	for minIdle, want := range map[int]int{0: 1, 3: 3, 25: 25} {
		scenario(t, config{MaxSize: 30, MinIdle: minIdle}, func(t *testing.T, r *rig) {
			require.NoError(t, r.Warm(t.Context()))
			assert.Equal(t, want, r.fake.Live())
			assert.Zero(t, timed(func() { require.NoError(t, r.Warm(t.Context())) }))
			sleep(time.Second)
			assert.Equal(t, want, r.fake.Calls(ct.OpNew))
		}, always(ct.OpNew, ct.Delay(50*ms)))
	}
}

func TestWarmSaysWhyItFailed(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		for range 5 {
			require.ErrorIs(t, r.Warm(t.Context()), errBoom)
		}
		r.fake.On(ct.OpNew, ct.Hang())
		require.ErrorIs(t, r.Warm(within(t, time.Second)), context.DeadlineExceeded)
		time.AfterFunc(time.Second, func() { _ = r.Close(ended()) })
		require.ErrorIs(t, r.Warm(t.Context()), cistern.ErrClosed)
	}, always(ct.OpNew, ct.Fail(errBoom)))
}

func TestWarmDoesNotCountAnInvalidatedLoan(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.take()
		r.fake.On(ct.OpNew, ct.Fail(errBoom))
		r.Invalidate()
		require.ErrorIs(t, r.Warm(t.Context()), errBoom)
	})
}

func TestRefreshMakesTheNewBeforeItRetiresTheOld(t *testing.T) {
	scenario(t, config{MaxSize: 10}, func(t *testing.T, r *rig) {
		r.fill(4)
		held := r.take()
		var traffic sync.WaitGroup
		traffic.Go(func() {
			assert.Equal(t, 200*ms, timed(func() { arrivals(ms, 201*ms, func(time.Duration) { r.cycle() }) }))
		})
		assert.Equal(t, 100*ms, timed(func() { require.NoError(t, r.Refresh(t.Context())) }))
		traffic.Wait()
		assert.False(t, held.Value().Destroyed())
		held.Release()
		for _, l := range r.takeN(4) {
			assert.Greater(t, l.Value().ID, 4)
		}
		synctest.Wait()
		assert.EqualValues(t, 4, r.Stats().DestroyedBy[cistern.ReasonRefreshed])
		assert.Equal(t, 8, r.fake.Calls(ct.OpNew))
	}, always(ct.OpNew, ct.Delay(100*ms)))
}

func TestAFailedRefreshLeavesTheOldInService(t *testing.T) {
	for size, left := range map[int]int{10: 4, 5: 4, 4: 3} {
		scenario(t, config{MaxSize: size}, func(t *testing.T, r *rig) {
			r.fill(4)
			r.fake.On(ct.OpNew, ct.Delay(10*ms).Then(ct.Fail(errBoom)))
			for range 3 {
				require.ErrorIs(t, r.Refresh(t.Context()), errBoom)
				sleep(time.Second)
			}
			assert.Equal(t, left, r.fake.Live())
			assert.Zero(t, timed(func() { r.takeN(left) }))
		})
	}
}

func TestRefreshReplacesAFullPoolThatIsBusyOrHeld(t *testing.T) {
	for _, callers := range []int{0, 40} {
		scenario(t, config{MaxSize: 20}, func(t *testing.T, r *rig) {
			r.fill(20)
			held := r.take()
			r.fake.On(ct.OpNew, ct.Delay(50*ms))
			var refreshed atomic.Bool
			together.Run(callers+1, func(i int) {
				if i == 0 {
					assert.Less(t, timed(func() { assert.NoError(t, r.Refresh(t.Context())) }), 2*time.Second)
					refreshed.Store(true)
				}
				for !refreshed.Load() {
					assert.Less(t, timed(func() { assert.NoError(t, r.Do(t.Context(), holdFor(ms))) }), 5*ms)
				}
			})
			held.Release()
			for _, l := range r.takeN(20) {
				assert.Greater(t, l.Value().ID, 20)
			}
			assert.Equal(t, 20, r.fake.Peak())
		})
	}
}

func TestRefreshEndsWithItsContextOrThePool(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		require.NoError(t, r.Refresh(t.Context()), "there is nothing to replace")
		r.cycle()
		r.fake.On(ct.OpNew, ct.Hang())
		require.ErrorIs(t, r.Refresh(within(t, time.Second)), context.DeadlineExceeded)
		assert.Equal(t, 1, r.cycle().ID)
		require.NoError(t, r.Close(t.Context()))
		require.ErrorIs(t, r.Refresh(t.Context()), cistern.ErrClosed)
	})
}

func TestPingProvesThatTheBackendAnswersNow(t *testing.T) {
	for name, option := range map[string]option{"Validate": withReset, "no Validate": noValidate} {
		t.Run(name, func(t *testing.T) {
			scenario(t, config{}, func(t *testing.T, r *rig) {
				for i := range 5 {
					require.NoError(t, r.Ping(t.Context()))
					sleep(ms)
					assert.Equal(t, i+1, r.fake.Calls(ct.OpNew)+r.fake.Calls(ct.OpValidate))
					assert.Equal(t, 1, r.fake.Live())
				}
				r.fake.KillAll(false)
				require.NoError(t, r.Ping(t.Context()), "a new one works")

				r.fill(3)
				r.fake.KillAll(true)
				r.fake.On(ct.OpNew, ct.Fail(errBoom))
				assert.LessOrEqual(t, timed(func() { require.Error(t, r.Ping(within(t, 100*ms))) }), 100*ms)
				require.ErrorIs(t, r.Ping(t.Context()), errBoom)
			}, option)
		})
	}
}

func TestPingFailsOnAnExhaustedPool(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		r.take()
		require.ErrorIs(t, r.Ping(t.Context()), cistern.ErrExhausted)
	})
}

func TestPingDoesNotWaitForACheckThatIgnoresItsContext(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.cycle()
		r.gateNext(ct.OpValidate)
		assert.Equal(t, time.Second, timed(func() { assert.NoError(t, r.Ping(within(t, time.Hour))) }))

		r.gateNext(ct.OpValidate)
		time.AfterFunc(ms, func() { _ = r.Close(ended()) })
		assert.Equal(t, ms, timed(func() { assert.ErrorIs(t, r.Ping(within(t, time.Hour)), cistern.ErrClosed) }))
	})
}

func TestPingsLoanEndsWithReusableAsAnyOther(t *testing.T) {
	open := 0
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.cycle()
		require.NoError(t, r.Ping(t.Context()))
		assert.Zero(t, open)
	}, func(_ *rig, f *factory) {
		f.Prepare = func(context.Context, *ct.Resource) error { open++; return nil }
		f.Reusable = func(*ct.Resource, error) bool { open--; return true }
	})
}

func TestPausingThePoolDoesNotPassAPing(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.cycle()
		r.fake.On(ct.OpNew, ct.Delay(time.Second).Then(ct.Fail(errBoom)))
		time.AfterFunc(ms, func() { assert.NoError(t, r.Resize(0)) })
		require.ErrorIs(t, r.Ping(t.Context()), errBoom)
	}, noValidate)
}

func TestAnEarlierCreateThatHangsHoldsUpNoWarmRefreshOrPing(t *testing.T) {
	for name, call := range map[string]func(*rig, context.Context) error{"Refresh": (*rig).Refresh, "Ping": (*rig).Ping} {
		for _, size := range []int{2, 10} {
			scenario(t, config{MaxSize: size}, func(t *testing.T, r *rig) {
				held := r.take()
				r.fake.Next(ct.OpNew, ct.Hang())
				r.call(within(t, ms), nil).wait()
				held.Release()
				assert.Zero(t, timed(func() { assert.NoError(t, call(r, t.Context())) }), "%s, size %d", name, size)
			}, noValidate)
		}
	}
	for _, c := range []config{{}, {MaxSize: 2}, {MinIdle: 3}, {MinIdle: 10, MaxSize: 30}} {
		scenario(t, c, func(t *testing.T, r *rig) {
			for range 2 {
				require.ErrorIs(t, r.Warm(within(t, 2*time.Second)), context.DeadlineExceeded)
			}
			r.fake.On(ct.OpNew, ct.Delay(10*ms))
			assert.NoError(t, r.Warm(within(t, time.Second)), "MinIdle %d, MaxSize %d", c.MinIdle, c.MaxSize)
		}, always(ct.OpNew, ct.Hang()))
	}
}

func TestWarmDoesNotAskASlowFactoryTwice(t *testing.T) {
	scenario(t, config{MinIdle: 3}, func(t *testing.T, r *rig) {
		assert.Equal(t, 15*time.Second, timed(func() { assert.NoError(t, r.Warm(t.Context())) }))
		assert.Equal(t, 3, r.fake.Calls(ct.OpNew))
	}, always(ct.OpNew, ct.Delay(15*time.Second)))
}

func TestShutdownServesAWaiterWhoseFirstResourceIsBroken(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		held, waiter := r.take(), r.queue()
		done := make(chan error)
		go func() { done <- r.Shutdown(t.Context()) }()
		synctest.Wait()
		held.Value().Kill(false)
		held.Release()
		assert.NoError(t, waiter.wait().err)
		waiter.Release()
		assert.NoError(t, <-done)
	}, brokenIfDead(ms))
}

func TestShutdownLendsNothingToANewcomerWhileAWaiterPrepares(t *testing.T) {
	for _, rotate := range []bool{false, true} {
		scenario(t, config{MaxSize: 2, Rotate: rotate}, func(t *testing.T, r *rig) {
			held, waiter := r.takeN(2), r.queue()
			done := make(chan error, 1)
			go func() { done <- r.Shutdown(t.Context()) }()
			synctest.Wait()
			held[0].Release()
			held[1].Release()
			require.ErrorIs(t, r.queue().wait().err, cistern.ErrClosed)
			require.NoError(t, waiter.wait().err)
			waiter.Release()
			assert.NoError(t, <-done)
		}, withPrepare(func(context.Context, *ct.Resource) error { time.Sleep(ms); return nil }))
	}
}
