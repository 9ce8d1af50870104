package cistern_test

import (
	"bytes"
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

func TestIdleResourcesGoWithinATenthOfTheLimit(t *testing.T) {
	for _, limit := range []time.Duration{100 * ms, time.Second, 10 * time.Minute} {
		scenario(t, config{IdleTimeout: limit}, func(t *testing.T, r *rig) {
			r.fill(5)
			sleep(limit - 1)
			assert.Equal(t, 5, r.fake.Live())
			sleep(limit/10 + 1)
			assert.Zero(t, r.fake.Live())
		})
	}
}

func TestIdleTimeCountsFromTheReleaseOfASampledOutLoan(t *testing.T) {
	for _, hold := range []time.Duration{0, 30 * ms, 700 * ms, 5 * time.Second} {
		scenario(t, config{IdleTimeout: time.Second}, func(t *testing.T, r *rig) {
			r.traffic(1, 500)
			l := r.take()
			sleep(hold)
			l.Release()
			sleep(time.Second - 1)
			assert.Equal(t, 1, r.fake.Live())
			sleep(100 * ms)
			assert.Zero(t, r.fake.Live())
		})
	}
}

func TestThePoolShrinksToWhatTheTrafficNeeds(t *testing.T) {
	for name, c := range map[string]config{
		"plain":      {},
		"MinIdle":    {MinIdle: 2},
		"keep-alive": {KeepAlive: 200 * ms, ValidateAfter: 120 * ms},
		"Always":     {ValidateAfter: cistern.Always},
	} {
		t.Run(name, func(t *testing.T) {
			c.IdleTimeout = time.Second
			scenario(t, c, func(t *testing.T, r *rig) {
				r.fill(10)
				for range 40 {
					r.traffic(50*ms, 50*ms)
					r.Stats() // watching the pool must not change it
				}
				assert.Equal(t, 1+c.MinIdle, r.fake.Live())
				r.traffic(50*ms, 10*time.Second)
				assert.Equal(t, 10, r.fake.Calls(ct.OpNew))
			})
		})
	}
}

func TestMinIdleIsKeptBeyondTheLoans(t *testing.T) {
	scenario(t, config{MaxSize: 5, MinIdle: 2}, func(t *testing.T, r *rig) {
		require.NoError(t, r.Warm(t.Context()))
		for _, want := range []int{3, 4, 5, 5} {
			r.cycle()
			r.take()
			synctest.Wait()
			assert.Equal(t, want, r.fake.Live())
		}
	})
}

func TestMinIdleNeitherChurnsNorLags(t *testing.T) {
	scenario(t, config{MaxSize: 2, MinIdle: 2, IdleTimeout: time.Second}, func(t *testing.T, r *rig) {
		sleep(time.Minute)
		assert.Equal(t, 2, r.fake.Calls(ct.OpNew))
		r.take().Discard()
		synctest.Wait()
		assert.Equal(t, 3, r.fake.Calls(ct.OpNew))
		assert.Equal(t, 2, r.fake.Live())
	})
}

func TestLifetimeIsKeptWithAWaiterAlwaysQueued(t *testing.T) {
	scenario(t, config{MaxSize: 1, MaxLifetime: time.Second}, func(t *testing.T, r *rig) {
		for l := r.take(); l.Value().ID < 5; {
			require.Less(t, time.Since(l.CreatedAt()), time.Second)
			next := r.queue()
			sleep(300 * ms)
			require.False(t, l.Value().Destroyed())
			l.Release()
			l = next.wait().loan
		}
	})
}

func TestLifetimesAreSpreadBelowTheLimit(t *testing.T) {
	const life = 10 * time.Second
	for _, busy := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			start, ends := time.Now(), make(chan time.Duration, 1000)
			r := newRig(t, config{MaxSize: 100, MaxLifetime: life}, always(ct.OpDestroy, func(context.Context) error {
				ends <- time.Since(start)
				return nil
			}))
			for r.fill(100); time.Since(start) < life; sleep(50 * ms) {
				if busy {
					r.fill(100)
				}
			}
			require.Len(t, ends, 100)
			first, last := <-ends, time.Duration(0)
			for len(ends) > 0 {
				last = <-ends
			}
			assert.GreaterOrEqual(t, first, life*9/10)
			assert.Greater(t, last-first, life/25)
		})
	}
}

func TestBusyResourcesAreReplacedBeforeTheyExpire(t *testing.T) {
	scenario(t, config{MaxSize: 20, MaxLifetime: time.Second}, func(t *testing.T, r *rig) {
		r.rush(4, ms)
		for range 5000 {
			require.Zero(t, r.rush(4, ms))
		}
		assert.LessOrEqual(t, r.fake.Peak(), 8)
		sleep(2 * time.Second)
		assert.Zero(t, r.fake.Live(), "what nobody borrows is not replaced")
	}, always(ct.OpNew, ct.Delay(50*ms)))
}

func TestKeepAliveValidatesIdleResourcesWithoutKeepingThem(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.fill(3)
		r.take()
		sleep(2*time.Minute - 1)
		assert.Zero(t, r.fake.Calls(ct.OpValidate))
		sleep(7 * time.Minute)
		assert.Equal(t, 2*4, r.fake.Calls(ct.OpValidate))
		sleep(2 * time.Minute)
		assert.Equal(t, 1, r.fake.Live())
	})
}

func TestALeakIsLoggedOnceAndAgainOnItsReturn(t *testing.T) {
	leaks := make(chan cistern.LeakEvent, 10)
	observer := cistern.Observer{Leaked: func(e cistern.LeakEvent) { leaks <- e }}
	for _, busyBefore := range []time.Duration{0, 500} {
		scenario(t, config{LeakThreshold: time.Second, Observer: observer}, func(t *testing.T, r *rig) {
			r.cycle()
			sleep(time.Minute)
			r.traffic(1, busyBefore)
			l, site := r.take(), here()
			sleep(time.Second - 1)
			assert.Empty(t, r.log.with(""))
			sleep(100 * ms)
			assert.Len(t, r.log.with(site), 1)
			r.traffic(time.Second, time.Minute)
			assert.Len(t, r.log.with(""), 1)
			assert.False(t, l.Value().Destroyed())

			l.Release()
			r.fill(2)
			assert.Len(t, r.log.with(site), 2)
			assert.Len(t, r.log.with("came back"), 1)
			assert.EqualValues(t, 1, r.Stats().Leaked)
		})
		require.Len(t, leaks, 1)
		assert.Contains(t, (<-leaks).Loan.Stack, "housekeeper_test.go")
	}
}

func TestAFreshLoanIsNotMistakenForAnOldOne(t *testing.T) {
	scenario(t, config{MaxSize: 1, ReclaimAfter: 100 * ms}, func(t *testing.T, r *rig) {
		for range 100 {
			r.rush(1, 99*ms)
			r.rush(2, 99*ms)
		}
		assert.Zero(t, r.Stats().Leaked)
	})
}

func TestReclaimReplacesAnOverdueResource(t *testing.T) {
	scenario(t, config{MaxSize: 1, ReclaimAfter: time.Second}, func(t *testing.T, r *rig) {
		l, site := r.take(), here()
		c := r.queue().wait()
		require.NoError(t, c.err)
		assert.InDelta(t, 1050*ms, c.took, float64(50*ms))
		assert.True(t, l.Value().Destroyed(), "Value does not panic: the holder has not ended the loan")
		assert.Len(t, r.log.with(site), 1)

		l.Release()
		l.Discard()
		assert.Len(t, r.log.with("came back"), 1)
		assert.Panics(t, func() { l.Value() })
		s := r.Stats()
		assert.Equal(t, []int64{1, 1, 1}, []int64{s.Leaked, s.Reclaimed, s.Destroyed})
		assert.Equal(t, 1, s.InUse)

		require.NoError(t, r.Close(t.Context()), "reclaiming goes on while Close waits")
		assert.True(t, c.Detach().Destroyed())
	})
}

func TestALeakRightAfterALongLoanIsSeen(t *testing.T) {
	scenario(t, config{LeakThreshold: time.Second}, func(t *testing.T, r *rig) {
		for leaks := range int64(5) {
			l := r.take()
			sleep(1100 * ms)
			require.Equal(t, leaks+1, r.Stats().Leaked)
			l.Release()
		}
	}, noValidate)
}

func TestALoanThatIsEndingIsNotReclaimed(t *testing.T) {
	scenario(t, config{ReclaimAfter: time.Second}, func(t *testing.T, r *rig) {
		assert.False(t, r.cycle().Destroyed())
		assert.Zero(t, r.Stats().Reclaimed)
	}, func(_ *rig, f *factory) {
		f.Reusable = func(*ct.Resource, error) bool { time.Sleep(time.Minute); return true }
	})
}

func TestAnIdlePoolWithNothingDueRunsNothing(t *testing.T) {
	housekeepers := func() int {
		stacks := make([]byte, 1<<20)
		return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte(").housekeep("))
	}
	scenario(t, config{MinIdle: 2, IdleTimeout: ms, LeakThreshold: ms, MaxLifetime: cistern.Never}, func(t *testing.T, r *rig) {
		for range 2 {
			r.fill(5)
			assert.Equal(t, 1, housekeepers())
			sleep(time.Minute)
			assert.Zero(t, housekeepers())
			assert.Equal(t, 2, r.fake.Live())
		}
	}, noValidate)
}
