package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/internal/together"
)

// A scenario plays a bad day against a pool and returns its figures by unit.
type scenario func(s *stage) map[string]float64

var scenarios = []struct {
	name string
	play scenario
}{
	{"spike", spike}, {"cold-ramp", coldRamp}, {"rollover", rollover},
	{"failover", failover}, {"outage", outage}, {"overload", overload},
}

// BenchmarkLoad plays each scenario on the real clock.
func BenchmarkLoad(b *testing.B) {
	for _, scenario := range scenarios {
		for _, c := range contenders[:4] {
			b.Run("case="+scenario.name+"/pool="+c.name, func(b *testing.B) {
				for unit, figure := range scenario.play(&stage{TB: b, pool: c, sizes: 1, times: 1}) {
					b.ReportMetric(figure, unit)
				}
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}

// TestLoad plays them on synctest's clock, as they are and with sizes or times
// changed tenfold, to show that cistern's behaviour is not fitted to one scale.
// Figures in milliseconds are scaled back, so the same limits apply throughout.
func TestLoad(t *testing.T) {
	for _, scale := range []struct{ sizes, times float64 }{{1, 1}, {10, 1}, {0.1, 1}, {1, 10}, {1, 0.1}} {
		atMost := map[string]float64{
			"p99-wait-ms": 30, "created": 10, "all-served-ms": 115, "stalls": 0, "first-good-ms": 250,
			"dead-lent": 0, "creates": 100, "recovery-ms": 275 / scale.times, "wasted-%": 5,
		}
		if scale.sizes > 1 {
			atMost["all-served-ms"] = 215 // two more rounds of the slow start
		}
		if scale.times > 1 {
			atMost["creates"] = 120 // a try in each 200 ms of an outage ten times as long
		}
		for _, scenario := range scenarios {
			t.Run(fmt.Sprintf("%s/sizes×%v/times×%v", scenario.name, scale.sizes, scale.times), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					figures := scenario.play(&stage{TB: t, pool: contenders[0], sizes: scale.sizes, times: scale.times})
					t.Log(figures)
					for unit, figure := range figures {
						assert.LessOrEqual(t, figure, atMost[unit], unit)
					}
				})
			})
		}
	}
}

// A stage is a pool over a simulated backend, at some scale.
type stage struct {
	testing.TB
	pool         contender
	sizes, times float64
	backend      ct.Fake // scripts and counts the creates
	use          use
}

func (s *stage) size(n int) int { return max(1, int(float64(n)*s.sizes)) }

func (s *stage) ms(n float64) time.Duration {
	return time.Duration(n * s.times * float64(time.Millisecond))
}

func (s *stage) inMs(d time.Duration) float64 { return float64(d) / float64(s.ms(1)) }

// open starts the pool, and returns the resources that it leaves idle.
func (s *stage) open(setup setup, warm int, create time.Duration) (idle []*conn) {
	var mu sync.Mutex
	setup.dial = func(ctx context.Context) (*conn, error) {
		if _, err := s.backend.New(ctx); err != nil {
			return nil, err
		}
		mu.Lock()
		defer mu.Unlock()
		c := &conn{}
		idle = append(idle, c)
		return c, nil
	}
	s.backend.On(ct.OpNew, ct.Delay(create))
	s.use = s.pool.open(s, setup)
	fill(s, s.use, warm)
	mu.Lock()
	defer mu.Unlock()
	return slices.Clone(idle)
}

// hold makes one loan, and returns how long its acquire and its release took.
func (s *stage) hold(d time.Duration) (acquire, release time.Duration) {
	start := time.Now()
	assert.NoError(s, s.use(s.Context(), func(*conn) {
		acquire = time.Since(start)
		time.Sleep(d)
		start = time.Now()
	}))
	return acquire, time.Since(start)
}

// rush has n callers arrive at once, and returns their waits in rising order.
func (s *stage) rush(n int, hold time.Duration) []time.Duration {
	waits := make([]time.Duration, n)
	together.Run(n, func(i int) { waits[i], _ = s.hold(hold) })
	slices.Sort(waits)
	return waits
}

func p99(sorted []time.Duration) time.Duration { return sorted[len(sorted)*99/100] }

func spike(s *stage) map[string]float64 {
	n, warm := s.size(50), s.size(5)
	s.open(setup{size: n}, warm, s.ms(150))
	waits := s.rush(n, s.ms(2))
	return map[string]float64{"p99-wait-ms": s.inMs(p99(waits)), "created": float64(s.backend.Calls(ct.OpNew) - warm)}
}

func coldRamp(s *stage) map[string]float64 {
	s.open(setup{size: s.size(50)}, 0, s.ms(50))
	return map[string]float64{"all-served-ms": s.inMs(slices.Max(s.rush(s.size(50), s.ms(500))))}
}

// rollover counts the acquires and releases over 10 ms in three and a half lifetimes.
func rollover(s *stage) map[string]float64 {
	s.open(setup{size: s.size(20), lifetime: s.ms(1000)}, s.size(4), s.ms(50))
	var stalls atomic.Int64
	start := time.Now()
	together.Run(s.size(4), func(int) {
		for time.Since(start) < s.ms(3500) {
			if acquire, release := s.hold(s.ms(1)); max(acquire, release) > s.ms(10) {
				stalls.Add(1)
			}
		}
	})
	return map[string]float64{"stalls": float64(stalls.Load())}
}

func failover(s *stage) map[string]float64 {
	for _, c := range s.open(setup{size: s.size(20), checkTimeout: s.ms(200)}, s.size(20), s.ms(10)) {
		c.dead.Store(true)
	}
	figures := map[string]float64{"dead-lent": 0}
	start := time.Now()
	assert.NoError(s, s.use(s.Context(), func(c *conn) {
		figures["first-good-ms"] = s.inMs(time.Since(start))
		if c.dead.Load() {
			figures["dead-lent"]++
		}
	}))
	return figures
}

func outage(s *stage) map[string]float64 {
	s.open(setup{size: s.size(10)}, 0, 0)
	var failed atomic.Int64
	back := time.Now().Add(s.ms(2000))
	s.backend.On(ct.OpNew, func(context.Context) error {
		if time.Now().Before(back) {
			failed.Add(1)
			return errors.New("connection refused")
		}
		return nil
	})
	together.Run(s.size(20), func(int) {
		for s.use(s.Context(), nil) != nil {
			time.Sleep(s.ms(1))
		}
	})
	return map[string]float64{"creates": float64(failed.Load()), "recovery-ms": s.inMs(time.Since(back))}
}

// overload returns the share of the pool's time that did not go to requests that
// finished by their deadline, once the queue has had 200 ms to build up.
func overload(s *stage) map[string]float64 {
	size, hold := s.size(4), s.ms(5)
	s.open(setup{size: size, strategy: cistern.Shed(cistern.Block())}, size, 0)
	start := time.Now()
	from, to := s.ms(200), s.ms(2200)
	var useful atomic.Int64
	var requests sync.WaitGroup
	for due := time.Duration(0); due < to; due += hold / time.Duration(2*size) {
		time.Sleep(due - time.Since(start))
		requests.Go(func() {
			ctx, cancel := context.WithTimeout(s.Context(), s.ms(50))
			defer cancel()
			_ = s.use(ctx, func(*conn) { // a refusal or a timeout shows as waste
				began := time.Since(start)
				if time.Sleep(hold); ctx.Err() == nil {
					useful.Add(int64(max(0, min(to, time.Since(start))-max(from, began))))
				}
			})
		})
	}
	requests.Wait()
	return map[string]float64{"wasted-%": 100 - 100*float64(useful.Load())/float64(size)/float64(to-from)}
}
