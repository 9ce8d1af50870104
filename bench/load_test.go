package bench

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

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
	{"stall", stall}, {"hanging-creates", hangingCreates}, {"server-limit", serverLimit},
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
			"last-failure-ms": 2000, "failed-%": 5, "served-again-ms": 10 + 3000/scale.times, "refused-callers": 0,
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

// traffic sends a request with a time limit in each interval, whether or not the
// earlier ones have been answered, and returns when all have been.
func (s *stage) traffic(interval, total, limit time.Duration, request func(context.Context)) {
	var requests sync.WaitGroup
	start := time.Now()
	for due := time.Duration(0); due < total; due += interval {
		time.Sleep(due - time.Since(start))
		requests.Go(func() {
			ctx, cancel := context.WithTimeout(s.Context(), limit)
			defer cancel()
			request(ctx)
		})
	}
	requests.Wait()
}

func p99(sorted []time.Duration) time.Duration { return sorted[len(sorted)*99/100] }
