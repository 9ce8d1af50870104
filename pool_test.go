package cistern_test

import (
	"context"
	"math"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/internal/together"
)

func TestNewDoesNoWorkUntilAsked(t *testing.T) {
	scenario(t, config{MaxSize: math.MaxInt}, func(t *testing.T, r *rig) {
		sleep(time.Hour)
		assert.Zero(t, r.fake.Calls(ct.OpNew))
		r.traffic(ms, 10*ms)
		assert.Equal(t, 1, r.fake.Calls(ct.OpNew))
	})
}

func TestTheLimitCountsCreatesInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, open := ct.Gate()
		r := newRig(t, config{MaxSize: 2, MinIdle: 2}, always(ct.OpNew, gate))
		callers := r.queueN(50)
		assert.Equal(t, 2, r.fake.Calls(ct.OpNew))
		open()
		for _, c := range callers {
			require.NoError(t, c.wait().err)
			c.Release()
		}
		assert.Equal(t, 2, r.fake.Peak())
	})
}

func TestTheLimitCountsDestroysInFlight(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		open := r.gateNext(ct.OpDestroy)
		assert.Zero(t, timed(r.take().Discard))

		c := r.queue().wait()
		require.ErrorIs(t, c.err, cistern.ErrTimeout)
		assert.Equal(t, 5*time.Second, c.took)

		c = r.call(t.Context(), cistern.Block())
		sleep(time.Minute)
		assert.Equal(t, 1, r.Stats().Stuck)
		assert.Equal(t, 1, r.fake.Calls(ct.OpNew))
		open()
		assert.True(t, c.served())
		assert.Zero(t, r.Stats().Stuck)
	})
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

func TestTryAcquireReadiesOneForNextTime(t *testing.T) {
	for _, after := range []time.Duration{time.Second, cistern.Always} {
		scenario(t, config{MaxSize: 3, ValidateAfter: after}, func(t *testing.T, r *rig) {
			missThenHit := func() loan {
				for range 10 {
					_, ok := r.TryAcquire()
					require.False(t, ok)
				}
				sleep(ms)
				l, ok := r.TryAcquire()
				require.True(t, ok)
				return l
			}
			missThenHit().Release()
			assert.Equal(t, 1, r.fake.Calls(ct.OpNew))
			sleep(2 * time.Second)
			missThenHit().Release()
			assert.Equal(t, 1, r.fake.Calls(ct.OpValidate))
			assert.Equal(t, 1, r.fake.Calls(ct.OpNew))
		}, always(ct.OpNew, ct.Delay(ms)), always(ct.OpValidate, ct.Delay(ms)))
	}
}

func TestTryAcquireLooksPastAStaleResource(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		want := r.staleAndFresh()
		r.Stats()
		l, ok := r.TryAcquire()
		require.True(t, ok)
		defer l.Release()
		assert.Same(t, want, l.Value())
	})
}

func TestTryAcquireSeesAReturnToAnExhaustedPool(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		l := r.take()
		for range 3 {
			_, ok := r.TryAcquire()
			require.False(t, ok)
			l.Release()
			l, ok = r.TryAcquire()
			require.True(t, ok)
		}
		l.Release()
	})
}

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

func TestResizeUpServesWaiters(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		r.take()
		callers := r.queueN(2)
		require.NoError(t, r.Resize(3))
		assert.True(t, callers[0].served())
		assert.True(t, callers[1].served())
		require.NoError(t, r.Resize(503))
		r.hasCapacity(500)
	})
}

func TestResizeDownSparesLoans(t *testing.T) {
	scenario(t, config{MaxSize: 6}, func(t *testing.T, r *rig) {
		r.fill(6)
		loans := r.takeN(4)
		require.NoError(t, r.Resize(2))
		c := r.queue()
		assert.Equal(t, 4, r.fake.Live())
		loans[0].Release()
		loans[1].Release()
		assert.True(t, c.waiting())
		assert.Equal(t, 2, r.fake.Live())
		loans[2].Release()
		assert.True(t, c.served())
	})
}

func TestResizeToZeroPauses(t *testing.T) {
	scenario(t, config{MinIdle: 3}, func(t *testing.T, r *rig) {
		require.NoError(t, r.Warm(t.Context()))
		require.NoError(t, r.Resize(0))
		require.ErrorContains(t, r.queue().wait().err, "paused")
		assert.Zero(t, r.fake.Live())

		c := r.queue()
		require.NoError(t, r.Resize(2))
		assert.True(t, c.served())
		assert.Equal(t, 2, r.fake.Live(), "MinIdle applies as far as the size allows")
		assert.Equal(t, 2, r.Stats().MinIdle)

		require.ErrorContains(t, r.Resize(-1), "MaxSize")
		assert.Equal(t, 2, r.Stats().MaxSize)
	})
}

func TestInvalidateCoversEveryState(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.fill(1)
		held, idle := r.take(), r.take()
		open := r.gateNext(ct.OpNew)
		require.Error(t, r.call(within(t, ms), nil).wait().err)
		idle.Release()

		r.Invalidate()
		synctest.Wait()
		assert.Equal(t, 1, r.fake.Live())
		assert.False(t, held.Value().Destroyed())
		open()
		held.Release()
		synctest.Wait()
		assert.Zero(t, r.fake.Live())
		assert.Equal(t, 4, r.cycle().ID)
	})
}

func TestInvalidateDoesNotWaitForAnOldCreate(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.fake.Next(ct.OpNew, ct.Delay(ms).Then(ct.Fail(errBoom)), ct.Delay(10*ms))
		c := r.queue()
		r.Invalidate()
		require.NoError(t, c.wait().err, "the old credentials' error is nobody's")
		assert.Equal(t, 10*ms, c.took)
	})
}

func TestCloseNamesWhatItLeft(t *testing.T) {
	scenario(t, config{MaxSize: 3}, func(t *testing.T, r *rig) {
		leaked, site := r.take(), here()
		r.gateNext(ct.OpDestroy)
		r.take().Discard()
		r.fake.On(ct.OpNew, ct.Hang())
		c := r.queue()

		var err error
		assert.Equal(t, 100*ms, timed(func() { err = r.Close(within(t, 100*ms)) }))
		require.ErrorIs(t, c.wait().err, cistern.ErrClosed)
		assert.Zero(t, c.took)
		assert.Zero(t, r.fake.Running(ct.OpNew))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "open loans: 1")
		require.ErrorContains(t, err, site)
		require.ErrorContains(t, err, "1 destroying")

		v := leaked.Value()
		assert.False(t, v.Destroyed())
		leaked.Release()
		synctest.Wait()
		assert.True(t, v.Destroyed())
	})
}

func TestCloseWaitsForLoansAndDestroys(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.fill(5)
		time.AfterFunc(time.Second, r.take().Release)
		assert.Equal(t, 2*time.Second, timed(func() { require.NoError(t, r.Close(t.Context())) }))
		assert.Zero(t, r.fake.Live())

		require.NoError(t, r.Close(ended()))
		_, err := r.Acquire(t.Context())
		require.ErrorIs(t, err, cistern.ErrClosed)
		require.ErrorIs(t, r.Resize(1), cistern.ErrClosed)
		_, ok := r.TryAcquire()
		assert.False(t, ok)
		r.Invalidate()
		assert.Equal(t, 5, r.fake.Calls(ct.OpNew))
	}, always(ct.OpDestroy, ct.Delay(time.Second)))
}

func TestCloseCancelsChecks(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.cycle()
		assert.Zero(t, timed(func() { require.NoError(t, r.Close(t.Context())) }))
		assert.Empty(t, r.log.with(""))
	}, withReset, always(ct.OpReset, ct.Hang()))
}

func TestCloseWaitsForTheObserver(t *testing.T) {
	slow := cistern.Observer{Destroyed: func(cistern.DestroyEvent) { time.Sleep(time.Second) }}
	scenario(t, config{Observer: slow}, func(t *testing.T, r *rig) {
		r.cycle()
		assert.Equal(t, time.Second, timed(func() { require.NoError(t, r.Close(t.Context())) }))
	})
}

// The bubble itself fails the test if a goroutine is left.
func TestALoanThatNeverReturnsKeepsNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, err := cistern.New(new(ct.Fake).Factory(), config{LeakThreshold: time.Hour})
		require.NoError(t, err)
		_, err = pool.Acquire(t.Context())
		require.NoError(t, err)
		require.Error(t, pool.Close(within(t, ms)))
	})
}

func TestADestroyAfterCloseIsStillTimeLimited(t *testing.T) {
	scenario(t, config{DestroyTimeout: time.Second}, func(t *testing.T, r *rig) {
		l := r.take()
		require.Error(t, r.Close(within(t, ms)))
		sleep(time.Minute)
		l.Release()
		sleep(time.Second)
		assert.Zero(t, r.fake.Live())
	}, always(ct.OpDestroy, ct.Hang()))
}

func TestCloseTwiceAtOnceUnderTraffic(t *testing.T) {
	for range 50 {
		scenario(t, config{MaxSize: 4}, func(t *testing.T, r *rig) {
			together.Run(12, func(i int) {
				for n := 0; i >= 2 || n < 100; n++ {
					if err := r.Do(t.Context(), use); err != nil {
						assert.ErrorIs(t, err, cistern.ErrClosed)
						return
					}
				}
				assert.NoError(t, r.Close(t.Context()))
				assert.Zero(t, r.fake.Live())
			})
		})
	}
}

func use(v *ct.Resource) error {
	v.Enter()
	defer v.Leave()
	runtime.Gosched()
	return nil
}

// Outside a bubble, so that the check in TestMain covers the real runtime too.
func TestAThousandPoolsLeaveNothing(t *testing.T) {
	var fake ct.Fake
	for range 1000 {
		pool, err := cistern.New(fake.Factory(), config{MinIdle: 2})
		require.NoError(t, err)
		require.NoError(t, pool.Do(t.Context(), use))
		require.NoError(t, pool.Close(t.Context()))
	}
	assert.Zero(t, fake.Live())
	goleak.VerifyNone(t)
}
