package autosize

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var small = backend{best: 4, hold: 10 * ms, shape: "sagging", spread: "even"}

func TestItSettlesNearTheKneeWhereMoreWouldGainNothing(t *testing.T) {
	for _, best := range []int{3, 10, 50} {
		w, p, _ := settled(1, backend{best: best, hold: 20 * ms, shape: "flat", spread: "even"})
		for range 50 {
			w.run(100 * ms)
			assert.InDelta(t, best, p.limit, 1+0.4*float64(best))
		}
	}
}

func TestALoadThatTheBackendCanCarryHardlyWaits(t *testing.T) {
	for name, load := range map[string]func(*pool){
		"a few arrivals":    func(p *pool) { p.arrivals(0.05 * p.capacity()) },
		"many arrivals":     func(p *pool) { p.arrivals(0.7 * p.capacity()) },
		"callers in a loop": func(p *pool) { p.callers(p.best * 2 / 3) },
	} {
		for i, spread := range spreads {
			for _, hold := range []time.Duration{10 * ms, 200 * ms} {
				w := newWorld(uint64(i), backend{best: 20, hold: hold, shape: "flat", spread: spread})
				p := w.pool(200)
				load(p)
				w.measure(600 * hold)
				if !knownMisses[w.backend] {
					assert.Less(t, p.wait(0.99), hold, "%s, %s", name, spread)
				}
			}
		}
	}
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
	w, p, stop := settled(1, small)
	stop()
	w.run(time.Hour)
	p.callers(100)
	assert.Equal(t, 100, p.open)
}

func TestLongLoansWaitForASecondAtMost(t *testing.T) {
	for name, open := range map[string]func() *pool{
		"in a new pool": func() *pool { return newWorld(1, small).pool(1000) },
		"in a tuned pool": func() *pool {
			w, p, stop := settled(1, small)
			stop()
			w.run(sec)
			return p
		},
	} {
		p := open()
		var loop func()
		loop = func() { p.acquire(func(end func(bool)) { p.after(10*sec, func() { end(true); loop() }) }) }
		for range 30 {
			loop()
		}
		p.measure(5 * time.Minute)
		assert.LessOrEqual(t, p.wait(1), sec, name)
	}
}

func TestNestedLoansWaitForAboutASecondAtMost(t *testing.T) {
	// The order in which callers arrive decides whether a loan that is let past can end.
	for seed := range uint64(30) {
		w := newWorld(seed, backend{best: 100, hold: 50 * ms, shape: "flat", spread: "even"})
		p := w.pool(1000)
		var loop func()
		loop = func() {
			p.acquire(func(end func(bool)) {
				p.after(time.Duration(w.random.IntN(20)), func() { p.do(func() { end(true); loop() }) })
			})
		}
		for range 20 {
			w.after(time.Duration(w.random.IntN(1+5*int(seed))), loop)
		}
		assert.Greater(t, w.measure(10*sec), 0.7*20/w.hold.Seconds(), "seed %d", seed)
		assert.Less(t, p.wait(1), 2*sec, "seed %d", seed)
	}
}

func TestLoansThatNeverEndLeaveRoomForTheRest(t *testing.T) {
	w, p, _ := settled(1, small)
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
			judge(t, 0.8, []size{{8, 20 * ms}}, func(seed uint64, b backend) float64 {
				w, p, stop := settled(seed, b)
				trouble(p, stop)
				w.run(20 * sec)
				return w.share()
			})
		})
	}
}
