package autosize

import (
	"testing"
	"time"
)

func TestItFindsTheBestSize(t *testing.T) {
	sizes := []size{{2, ms}, {3, 20 * ms}, {5, 2 * ms}, {2, 200 * ms}, {8, 200 * ms}, {16, 10 * ms}, {30, 20 * ms}, {60, 50 * ms}, {150, 40 * ms}, {150, 200 * ms}}
	judge(t, 0.8, sizes, func(w *world) float64 {
		w.settled()
		return w.share()
	})
}

func TestItFindsTheBestSizeForAnyCallers(t *testing.T) {
	for name, load := range map[string]func(p *pool){
		"a few too many": func(p *pool) { p.callers(p.best*3/2 + 1) },
		"a thousand":     func(p *pool) { p.callers(1000) },
		"one by one": func(p *pool) {
			for range p.crowd() {
				p.callers(1)
				p.run(p.hold / 50)
			}
		},
		"at twice the capacity": func(p *pool) { p.strategy = bounded; p.arrivals(2 * p.capacity()) },
		"after a light load": func(p *pool) {
			p.arrivals(0.2 * p.capacity())
			p.run(time.Minute)
			p.strategy = bounded
			p.arrivals(1.5 * p.capacity())
		},
		"with FailFast":   func(p *pool) { p.strategy = failFast; p.callers(40 * p.best) },
		"with TryAcquire": func(p *pool) { p.strategy = tries; p.callers(40 * p.best) },
	} {
		t.Run(name, func(t *testing.T) {
			judge(t, 0.8, []size{{6, 20 * ms}, {20, 100 * ms}}, func(w *world) float64 {
				load(w.pool(1000))
				w.run(max(20*sec, 300*w.hold))
				return w.share()
			})
		})
	}
}

func TestItFollowsATenfoldChangeWithinTwentySeconds(t *testing.T) {
	change := func(from, to int) func(*world) float64 {
		return func(w *world) float64 {
			best := w.best
			w.best = from * best
			w.pool(1000).callers(30 * best)
			w.run(8 * sec)
			w.best = to * best
			w.run(20 * sec)
			return w.share()
		}
	}
	t.Run("up", func(t *testing.T) { judge(t, 0.8, []size{{2, 10 * ms}, {5, 20 * ms}}, change(1, 10)) })
	t.Run("down", func(t *testing.T) {
		judge(t, 0.8, []size{{2, 5 * ms}, {3, 8 * ms}, {6, 15 * ms}}, change(10, 1))
	})
}

func TestEightPoolsShareABackend(t *testing.T) {
	for name, gap := range map[string]time.Duration{"started together": 0, "started one by one": 3100 * ms} {
		t.Run(name, func(t *testing.T) {
			judge(t, 0.8, []size{{16, 10 * ms}, {40, 20 * ms}, {100, 100 * ms}}, func(w *world) float64 {
				for range 8 {
					p := w.pool(200)
					p.skew = time.Duration(w.random.Int64N(int64(20 * ms)))
					p.callers(60)
					w.run(gap)
				}
				w.run(max(40*sec, 1000*w.hold))
				share, done, least := w.measure(max(10*sec, 300*w.hold)), 0, w.pools[0].done
				for _, p := range w.pools {
					done, least = done+p.done, min(least, p.done)
				}
				if 3*8*least < done {
					return 0 // a pool has under a third of an equal share
				}
				return share
			})
		})
	}
}

func TestItKeepsUpWithANeighbourOfFixedSize(t *testing.T) {
	judge(t, 0.85, []size{{16, 10 * ms}, {24, 20 * ms}}, func(w *world) float64 {
		done := func(w *world, open func(*world, int) *pool) float64 {
			w.fixedPool(2 * w.best).callers(2 * w.best)
			p := open(w, 4*w.best)
			p.callers(w.crowd())
			w.run(30 * sec)
			w.measure(30 * sec)
			return float64(p.done)
		}
		return done(w, (*world).pool) / done(newWorld(w.seed, w.backend), (*world).fixedPool)
	})
}
