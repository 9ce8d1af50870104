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

func TestShutdownServesThoseWhoWaitAndNobodyElse(t *testing.T) {
	scenario(t, config{MaxSize: 2}, func(t *testing.T, r *rig) {
		together.Run(11, func(i int) {
			if i < 10 {
				assert.NoError(t, r.Do(t.Context(), holdFor(100*ms)))
				return
			}
			time.Sleep(ms)
			time.AfterFunc(ms, func() {
				assert.ErrorIs(t, r.Do(t.Context(), use), cistern.ErrClosed)
				assert.True(t, r.Stats().Closed)
			})
			assert.Equal(t, 549*ms, timed(func() { assert.NoError(t, r.Shutdown(t.Context())) }))
			assert.Zero(t, r.fake.Live())
		})
	}, always(ct.OpNew, ct.Delay(50*ms)))
}

func TestAShutdownThatRunsOutOfTimeIsAClose(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		r.take()
		c := r.queue()
		require.ErrorContains(t, r.Shutdown(within(t, time.Second)), "open loans: 1")
		require.ErrorIs(t, c.wait().err, cistern.ErrClosed)
		assert.Equal(t, time.Second, c.took)
	})
}

func TestRotateGivesEveryResourceAnEqualShare(t *testing.T) {
	for name, option := range map[string]option{"plain": noValidate, "checks": always(ct.OpValidate, ct.Delay(ms)), "resets": withReset} {
		for _, interval := range []time.Duration{ms, 30 * ms, 400 * ms} {
			for _, minIdle := range []int{0, 2} {
				scenario(t, config{Rotate: true, MinIdle: minIdle}, func(t *testing.T, r *rig) {
					r.fill(5)
					shares, size := map[int]int{}, r.fake.Live()
					for range 200 * size {
						shares[r.cycle().ID]++
						sleep(interval)
					}
					require.Len(t, shares, size)
					for _, share := range shares {
						assert.InDelta(t, 200, share, 20, "%s, each %v: %v", name, interval, shares)
					}
				}, option)
			}
		}
	}
}
