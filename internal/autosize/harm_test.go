package autosize

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var small = backend{best: 4, hold: 10 * ms, shape: "sagging", spread: "even"}

func TestItSettlesNearTheKneeWhereMoreWouldGainNothing(t *testing.T) {
	for _, best := range []int{3, 10, 50} {
		w := newWorld(1, backend{best: best, hold: 20 * ms, shape: "flat", spread: "even"})
		p, _ := w.settled()
		for range 50 {
			w.run(100 * ms)
			assert.InDelta(t, best, p.limit, 1+0.4*float64(best))
		}
	}
}

var carriedLoads = map[string]func(*pool){
	"a few arrivals":    func(p *pool) { p.arrivals(0.05 * p.capacity()) },
	"half the capacity": func(p *pool) { p.arrivals(0.5 * p.capacity()) },
	"many arrivals":     func(p *pool) { p.arrivals(0.7 * p.capacity()) },
	"callers in a loop": func(p *pool) { p.callers(p.best * 2 / 3) },
}

func TestALoadThatANewPoolCanCarryHardlyWaits(t *testing.T) {
	for name, load := range carriedLoads {
		for i, spread := range plain.spreads {
			for _, hold := range []time.Duration{10 * ms, 200 * ms} {
				w := newWorld(uint64(i), backend{best: 20, hold: hold, shape: "flat", spread: spread})
				p := w.pool(200)
				load(p)
				w.measure(600 * hold)
				assert.Less(t, p.wait(0.99), hold, "%s, %s", name, spread)
			}
		}
	}
}

func TestALoadThatTheBackendCanCarryHardlyWaits(t *testing.T) {
	for name, load := range carriedLoads {
		t.Run(name, func(t *testing.T) {
			// The score is the share of callers who wait for less than a hold.
			judge(t, 0.99, []size{{5, 5 * ms}, {20, 200 * ms}, {100, 20 * ms}}, func(w *world) float64 {
				p := w.pool(200)
				load(p)
				w.run(max(5*sec, 150*w.hold))
				w.measure(max(600*w.hold, seconds(10000/w.capacity())))
				slices.Sort(p.waits)
				quick, _ := slices.BinarySearch(p.waits, w.hold)
				if share := float64(quick) / float64(len(p.waits)); share >= 0.99 || !w.collapses(load) {
					return share
				}
				return 1
			})
		})
	}
}

// collapses reports whether the same callers would have filled a pool of fixed size.
func (w *world) collapses(load func(*pool)) bool {
	p := newWorld(w.seed, w.backend).fixedPool(200)
	load(p)
	p.run(w.now)
	return len(p.queue) > 0 || p.wait(1) > 0
}

func TestACarriedLoadWhoseHoldsGrowHardlyWaits(t *testing.T) {
	w := newWorld(1, backend{best: 100, hold: 10 * ms, shape: "flat", spread: "even"})
	p := w.pool(200)
	p.arrivals(1000)
	w.run(5 * sec)
	w.hold *= 4
	w.measure(30 * sec)
	assert.Less(t, p.wait(0.99), w.hold)
	assert.Equal(t, 200, p.limit)
}

func TestABurstAfterAQuietHourIsNotThrottled(t *testing.T) {
	w := newWorld(1, small)
	p, stop := w.settled()
	stop()
	w.run(time.Hour)
	p.callers(100)
	assert.Equal(t, 100, p.open)
}

func TestSmallBurstsDoNotKeepAnOldLimitInPlace(t *testing.T) {
	for _, gap := range []time.Duration{410 * ms, 1300 * ms, 5 * sec} {
		w := newWorld(1, small)
		p, stop := w.settled()
		stop()
		w.best = 100
		for range 300 {
			w.run(gap)
			for range 12 {
				p.do(func() {})
			}
		}
		w.run(gap)
		p.callers(100)
		assert.Equal(t, 100, p.open, gap)
	}
}

// formerLives are what a pool may have been doing when long or nested loans begin.
var formerLives = map[string]func(w *world) *pool{
	"in a new pool": func(w *world) *pool { return w.pool(1000) },
	"after a crowd": func(w *world) *pool {
		p, stop := w.settled()
		stop()
		for p.open > 0 {
			w.run(w.hold)
		}
		return p
	},
}

func TestLongLoansWaitForASecondAtMost(t *testing.T) {
	for name, live := range formerLives {
		for _, hold := range []time.Duration{ms, 10 * ms, 200 * ms} {
			p := live(newWorld(1, backend{best: 4, hold: hold, shape: "sagging", spread: "even"}))
			var loop func()
			loop = func() { p.acquire(func(end func(bool)) { p.after(time.Minute, func() { end(true); loop() }) }) }
			for range 20 {
				loop()
			}
			p.measure(time.Hour)
			assert.LessOrEqual(t, p.wait(1), 1200*ms, "%s, with holds of %v", name, hold)
		}
	}
}

func TestLongLoansBehindACrowdWaitForASecondAtMost(t *testing.T) {
	w := newWorld(1, small)
	p, _ := w.settled()
	for range 30 {
		p.acquire(func(func(bool)) {})
	}
	w.measure(2 * sec)
	assert.Greater(t, p.open, 30)
	assert.Less(t, p.wait(1), 1500*ms, "which includes a turn in the queue")
}

func TestNestedLoansWaitForAboutASecondAtMost(t *testing.T) {
	for name, live := range formerLives {
		var longest []time.Duration
		// The order in which callers arrive decides whether a loan that is let past can end.
		for seed := range uint64(30) {
			w := newWorld(seed, backend{best: 4, hold: 50 * ms, shape: "flat", spread: "even"})
			p := live(w)
			w.best = 100
			var loop func()
			loop = func() {
				p.acquire(func(end func(bool)) {
					p.after(time.Duration(w.random.IntN(20)), func() { p.do(func() { end(true); loop() }) })
				})
			}
			for range 20 {
				w.after(time.Duration(w.random.IntN(1+5*int(seed))), loop)
			}
			assert.Greater(t, w.measure(10*sec), 0.7*20/100, "%s, seed %d", name, seed)
			assert.Less(t, p.wait(1), 2*sec, "a second after some loans have flowed, %s, seed %d", name, seed)
			longest = append(longest, p.wait(1))
		}
		slices.Sort(longest)
		assert.Less(t, longest[len(longest)/2], 1200*ms, name)
	}
}

func TestASilentBackendIsNotGivenTheWholeCrowd(t *testing.T) {
	w := newWorld(1, backend{best: 40, hold: 15 * ms, shape: "thrashing", spread: "constant", service: sliced})
	p, _ := w.settled()
	w.best = 4 // no loan ends for a second and a half
	for range 50 {
		w.run(100 * ms)
		assert.Less(t, p.open, 60)
	}
	w.run(15 * sec)
	assert.Greater(t, w.share(), 0.8)
}

func TestLoansThatNeverEndLeaveRoomForTheRest(t *testing.T) {
	w := newWorld(1, small)
	p, _ := w.settled()
	for range 20 {
		p.acquire(func(func(bool)) {})
	}
	w.run(30 * sec)
	assert.Greater(t, w.share(), 0.8)
}

func TestLoansThatFailQuicklyAreNotWorkDone(t *testing.T) {
	w := newWorld(1, backend{best: 10, hold: 100 * ms, shape: "flat", spread: "even"})
	w.reject = func() bool { return w.active >= w.best }
	p := w.pool(1000)
	p.callers(200)
	w.run(30 * sec)
	assert.Greater(t, w.share(), 0.8)
	assert.Less(t, p.limit, 20)
}

func TestItRecovers(t *testing.T) {
	outage := func(p *pool) {
		p.reject = func() bool { return true }
		p.run(3 * sec)
		p.reject = nil
	}
	for name, trouble := range map[string]func(p *pool, stop func()){
		"from an outage":                  func(p *pool, _ func()) { outage(p) },
		"from errors that it cannot see":  func(p *pool, _ func()) { p.hidesErrors = true; outage(p) },
		"from a stall":                    func(p *pool, _ func()) { p.stalled = true; p.run(5 * sec); p.stalled = false },
		"from the wall clock going back":  func(p *pool, _ func()) { p.skew, p.best = -time.Hour-123*ms, 2*p.best },
		"from the wall clock going ahead": func(p *pool, _ func()) { p.skew, p.best = 99*time.Hour+377*ms, 2*p.best },
		"from a quiet hour":               func(p *pool, stop func()) { stop(); p.run(time.Hour); p.callers(p.crowd()) },
		"from a pause":                    func(p *pool, _ func()) { p.resize(0); p.run(time.Minute); p.resize(1000) },
	} {
		t.Run(name, func(t *testing.T) {
			judge(t, 0.8, []size{{8, 20 * ms}}, func(w *world) float64 {
				p, stop := w.settled()
				trouble(p, stop)
				w.run(20 * sec)
				return w.share()
			})
		})
	}
}
