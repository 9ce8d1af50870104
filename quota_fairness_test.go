package cistern_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

// keepBusy starts callers who borrow in a loop, until stop is called or the test ends.
func (r *rig) keepBusy(callers int, hold time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for ctx.Err() == nil {
				if r.Do(ctx, holdFor(hold)) != nil {
					time.Sleep(100 * ms)
				}
			}
		})
	}
	stop = func() { cancel(); wg.Wait() }
	r.later(stop)
	return stop
}

// longestWait borrows at each interval for the given time, one loan after another.
func (r *rig) longestWait(interval, total time.Duration) (longest time.Duration) {
	r.t.Helper()
	for range total / interval {
		longest = max(longest, timed(func() { r.cycle() }))
		time.Sleep(interval)
	}
	return longest
}

func TestBusyPoolsSettleOnEqualSharesAndStopMoving(t *testing.T) {
	for name, options := range map[string][]option{"plain": nil, "with Reset": {withReset}} {
		t.Run(name, func(t *testing.T) {
			sharing(t, 10, func(t *testing.T, q *commons) {
				var pools []*rig
				var stops []func()
				for i, callers := range []int{100, 10, 5} {
					pools = append(pools, q.pool(fmt.Sprint(i), config{}, options...))
					stops = append(stops, pools[i].keepBusy(callers, 20*ms))
					sleep(time.Second)
				}
				var before []cistern.Stats
				for _, p := range pools {
					before = append(before, p.Stats())
				}
				sleep(15 * time.Second)
				for i, p := range pools {
					assert.InDelta(t, 3.5, p.Stats().Total, 0.5)
					assert.Equal(t, before[i].Created, p.Stats().Created)
				}

				stops[1]()
				stops[2]()
				sleep(300 * ms)
				assert.Equal(t, 10, pools[0].Stats().Total)
			})
		})
	}
}

func TestMorePoolsThanPlacesTakeTurns(t *testing.T) {
	sharing(t, 1, func(t *testing.T, q *commons) {
		pools := []*rig{q.pool("a", config{}), q.pool("b", config{}), q.pool("c", config{})}
		for i, p := range pools {
			p.keepBusy(1+5*i, 2*ms)
		}
		sleep(6 * time.Second)
		for _, p := range pools {
			s := p.Stats()
			assert.InDelta(t, 900, s.Acquired, 100, "a third of the 3,000 that one resource could serve")
			assert.Less(t, s.WaitTime.Quantile(1), 300*ms)
		}
	})
}

func TestAQuietPoolKeepsItsPlaceBesideABusyOne(t *testing.T) {
	for name, callers := range map[string]int{"with a queue": 50, "with none": 4} {
		t.Run(name, func(t *testing.T) {
			sharing(t, 4, func(t *testing.T, q *commons) {
				q.pool("busy", config{}).keepBusy(callers, 20*ms)
				sleep(time.Second)
				quiet := q.pool("quiet", config{})
				assert.LessOrEqual(t, quiet.longestWait(100*ms, 15*time.Second), 20*ms+moveTime)
				assert.LessOrEqual(t, quiet.fake.Calls(ct.OpNew), 3)
			})
		})
	}
}

func TestCallersWhoDoNotWaitAreNotStarvedByABusyPool(t *testing.T) {
	for name, borrow := range map[string]func(*rig) bool{
		"FailFast":   func(r *rig) bool { return r.DoWith(r.t.Context(), cistern.FailFast(), holdFor(ms)) == nil },
		"TryAcquire": func(r *rig) bool { l, ok := r.TryAcquire(); l.Release(); return ok },
	} {
		t.Run(name, func(t *testing.T) {
			sharing(t, 4, func(t *testing.T, q *commons) {
				q.pool("busy", config{}).keepBusy(20, 20*ms)
				impatient, served := q.pool("impatient", config{}, noValidate), 0
				for range 100 {
					if sleep(100 * ms); borrow(impatient) {
						served++
					}
				}
				assert.GreaterOrEqual(t, served, 95)
			})
		})
	}
}

func TestInteractiveWorkUsesAllThatCappedBatchWorkDoesNot(t *testing.T) {
	sharing(t, 10, func(t *testing.T, q *commons) {
		batch, web := q.pool("batch", config{MaxSize: 4, Strategy: cistern.Block()}), q.pool("web", config{})
		stopWeb := web.keepBusy(30, 10*ms)
		sleep(time.Second)
		assert.Equal(t, 10, web.Stats().Total)

		stopBatch := batch.keepBusy(50, 3*time.Second)
		sleep(time.Second)
		assert.Equal(t, []int{4, 6}, []int{batch.Stats().InUse, web.Stats().Total})
		stopWeb()
		assert.Zero(t, web.longestWait(100*ms, 5*time.Second))

		stopBatch()
		sleep(time.Second)
		assert.Less(t, web.rush(10, time.Second), 2*moveTime)
		assert.Zero(t, web.Stats().Timeouts)
	})
}

func TestRefreshGetsThroughABusyQuota(t *testing.T) {
	for _, rivals := range []int{0, 10} {
		sharing(t, 4, func(t *testing.T, q *commons) {
			a := q.pool("a", config{})
			a.keepBusy(10, 20*ms)
			q.pool("b", config{}).keepBusy(rivals, 20*ms)
			sleep(time.Second)
			old := a.fake.Calls(ct.OpNew)
			require.NoError(t, a.Refresh(within(t, 2*time.Second)))
			assert.Greater(t, a.cycle().ID, old)
		})
	}
}

func TestShedRefusesCallersWhomTheQuotaWouldMakeLate(t *testing.T) {
	sharing(t, 2, func(t *testing.T, q *commons) {
		r := q.pool("a", config{Strategy: cistern.Shed(nil)})
		var timely atomic.Int64
		arrivals(5*ms, 5*time.Second, func(time.Duration) {
			ctx := within(t, 200*ms)
			if r.Do(ctx, holdFor(20*ms)) == nil && ctx.Err() == nil {
				timely.Add(1)
			}
		})
		s := r.Stats()
		assert.Greater(t, timely.Load(), int64(450))
		assert.Greater(t, s.Rejected, 3*s.Canceled)
	})
}

func TestAHangingBackendStarvesNobody(t *testing.T) {
	sharing(t, 10, func(t *testing.T, q *commons) {
		q.pool("hanging", config{}, always(ct.OpNew, ct.Hang())).keepBusy(100, ms)
		sleep(ms)
		healthy := q.pool("healthy", config{})
		assert.Less(t, healthy.rush(9, 2*time.Second), 1100*ms)

		healthy.keepBusy(30, 100*ms)
		before := healthy.Stats().Acquired
		sleep(100 * time.Second)
		assert.Greater(t, healthy.Stats().Acquired-before, int64(8000), "of the 10,000 that the whole quota could serve")
	})
}

func TestMoreHangingPoolsThanPlacesStarveNobody(t *testing.T) {
	sharing(t, 8, func(t *testing.T, q *commons) {
		for i := range 20 {
			q.pool(fmt.Sprint("hanging", i), config{}, always(ct.OpNew, ct.Hang())).keepBusy(2, ms)
		}
		sleep(5 * time.Second)
		assert.Less(t, q.pool("healthy", config{}).longestWait(500*ms, 100*time.Second), 1100*ms)
	})
}

func TestAPoolRecoversFromHangingCreatesInAFullQuota(t *testing.T) {
	for _, rivals := range []int{0, 20} {
		sharing(t, 4, func(t *testing.T, q *commons) {
			r := q.pool("a", config{}, always(ct.OpNew, ct.Hang()))
			r.keepBusy(10, 20*ms)
			q.pool("b", config{}).keepBusy(rivals, 20*ms)
			sleep(7 * time.Second)
			r.fake.On(ct.OpNew, ct.Delay(10*ms))
			sleep(3 * time.Second)
			assert.Positive(t, r.Stats().Acquired)
		})
	}
}

func TestASlowCreateSucceedsBesideABusyPool(t *testing.T) {
	for _, size := range []int{1, 4} {
		sharing(t, size, func(t *testing.T, q *commons) {
			q.pool("busy", config{}).keepBusy(20, 50*ms)
			sleep(time.Second)
			slow := q.pool("slow", config{Strategy: cistern.Block()}, always(ct.OpNew, ct.Delay(15*time.Second)))
			assert.Less(t, timed(func() { slow.cycle() }), 16*time.Second)
		})
	}
}

func TestAPoolWhoseDestroysHangIsTheLastToBeAsked(t *testing.T) {
	sharing(t, 8, func(t *testing.T, q *commons) {
		q.pool("hanging", config{}, always(ct.OpDestroy, ct.Hang())).fill(5)
		q.pool("healthy", config{}).fill(3)
		taker := q.pool("taker", config{})
		assert.Equal(t, time.Second+moveTime, timed(func() { taker.take() }))
		assert.Equal(t, 2*moveTime, timed(func() { taker.takeN(2) }))
	})
}
