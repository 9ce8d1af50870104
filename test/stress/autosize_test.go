package stress

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

func TestAutoSizeFindsTheBestSizeWithAnySettings(t *testing.T) {
	for name, c := range map[string]cistern.Config{
		"defaults":   {},
		"Block":      {Strategy: cistern.Block()},
		"FailFast":   {Strategy: cistern.FailFast()},
		"MaxWaiters": {Strategy: cistern.MaxWaiters(5, nil)},
		"Shed":       {Strategy: cistern.Shed(nil)},
		"Timeout":    {Strategy: cistern.Timeout(100 * ms)},
		"MinIdle":    {MinIdle: 50},
		"Rotate":     {Rotate: true},
	} {
		t.Run(name, func(t *testing.T) {
			onKneeServer(t, 6, 40*ms, func(t *testing.T, s *kneeServer) {
				p, _ := s.tuned(c)
				time.Sleep(10 * time.Second)
				assert.Greater(t, s.share(p), 0.8)
				assert.Less(t, p.Stats().Limit, 15)
				assert.GreaterOrEqual(t, p.Stats().Idle, c.MinIdle)
			})
		})
	}
}

// The search was not tuned on these curves.
func TestAutoSizeFindsTheBestSizeOfOtherBackends(t *testing.T) {
	for shape, output := range map[string]func(x float64) float64{
		"a tax on each loan": func(x float64) float64 { return 1 / (0.85 + 0.15*x) },
		"a plateau":          func(x float64) float64 { return min(1, 3/x) },
		"a bend":             func(x float64) float64 { return 1 / (1 + (x-1)*(x-1)/4) },
	} {
		for callers, load := range map[string]func(*autoPool){
			"few callers":  func(p *autoPool) { p.loop(25, p.use) },
			"many callers": func(p *autoPool) { p.loop(300, p.use) },
			"arrivals":     func(p *autoPool) { p.arrivals(1.5) },
			"a rush":       func(p *autoPool) { p.arrivals(0.2); time.Sleep(30 * time.Second); p.arrivals(1.3) },
		} {
			for _, parts := range []int{1, 4} {
				t.Run(fmt.Sprintf("%s, %s, %d parts", shape, callers, parts), func(t *testing.T) {
					onKneeServer(t, 10, 50*ms, func(t *testing.T, s *kneeServer) {
						s.output, s.parts = output, parts
						p := s.pool(cistern.Config{})
						load(p)
						time.Sleep(20 * time.Second)
						assert.Greater(t, s.share(p), 0.8)
					})
				})
			}
		}
	}
}

func TestAutoSizeCountsMissesOfTryAcquireAsDemand(t *testing.T) {
	onKneeServer(t, 20, 40*ms, func(t *testing.T, s *kneeServer) {
		p := s.pool(cistern.Config{})
		p.loop(400, func(context.Context) error {
			loan, ok := p.TryAcquire()
			if !ok {
				return cistern.ErrExhausted
			}
			defer loan.Release()
			return s.work(nil)
		})
		time.Sleep(20 * time.Second)
		assert.Greater(t, s.share(p), 0.8)
		assert.Less(t, p.Stats().Limit, 40)
	})
}

func TestANewAutoSizePoolDoesNotRefuseACarriedLoad(t *testing.T) {
	onKneeServer(t, 50, 40*ms, func(t *testing.T, s *kneeServer) {
		p := s.pool(cistern.Config{Strategy: cistern.FailFast()})
		p.loop(30, func(ctx context.Context) error {
			err := p.use(ctx)
			assert.NoError(t, err)
			return err
		})
		assert.Greater(t, s.share(p), 0.5)
	})
}

func TestAutoSizeFollowsTheBackend(t *testing.T) {
	onKneeServer(t, 3, 20*ms, func(t *testing.T, s *kneeServer) {
		p, _ := s.tuned(cistern.Config{})
		for _, best := range []int64{30, 3} {
			s.best.Store(best)
			time.Sleep(20 * time.Second)
			assert.Greater(t, s.share(p), 0.8, "at a best size of %d", best)
		}
		assert.Zero(t, p.fake.Calls(ct.OpDestroy), "probing destroyed resources")
	})
}

func TestAutoSizeLetsTheSurplusExpire(t *testing.T) {
	onKneeServer(t, 60, 25*ms, func(t *testing.T, s *kneeServer) {
		p := s.pool(cistern.Config{IdleTimeout: 20 * time.Second})
		p.loop(100, p.use)
		time.Sleep(time.Second)
		require.Greater(t, p.fake.Live(), 50)
		s.best.Store(5)
		time.Sleep(90 * time.Second)
		assert.Less(t, p.fake.Live(), 10)
	})
}

func TestEightAutoSizePoolsShareABackend(t *testing.T) {
	onKneeServer(t, 24, 40*ms, func(t *testing.T, s *kneeServer) {
		var pools []*autoPool
		for range 8 {
			p := s.pool(cistern.Config{})
			p.loop(40, p.use)
			pools = append(pools, p)
			time.Sleep(330 * ms)
		}
		time.Sleep(time.Minute)
		assert.Greater(t, s.share(pools...), 0.8)
		for _, p := range pools {
			assert.Greater(t, p.done.Load(), int64(24*10*time.Second/s.hold/8/3))
		}
	})
}

func TestAutoSizeWorksWithinAQuota(t *testing.T) {
	for _, quota := range []int{8, 100} {
		t.Run(fmt.Sprint(quota), func(t *testing.T) {
			onKneeServer(t, 8, 40*ms, func(t *testing.T, s *kneeServer) {
				c := cistern.Config{Quota: cistern.NewQuota(quota)}
				a, _ := s.tuned(c)
				b, _ := s.tuned(c)
				time.Sleep(10 * time.Second)
				assert.Greater(t, s.share(a, b), 0.8)
				assert.Greater(t, 5*b.done.Load(), a.done.Load())
			})
		})
	}
}

func TestAutoSizeFollowsResize(t *testing.T) {
	onKneeServer(t, 10, 40*ms, func(t *testing.T, s *kneeServer) {
		p, _ := s.tuned(cistern.Config{})
		for _, size := range []int{3, 0} {
			require.NoError(t, p.Resize(size))
			assert.Equal(t, size, p.Stats().Limit)
			time.Sleep(time.Second)
			assert.InDelta(t, float64(size)/10, s.share(p), 0.04)
		}
		require.NoError(t, p.Resize(math.MaxInt))
		time.Sleep(20 * time.Second)
		assert.Greater(t, s.share(p), 0.8)
	})
}

func TestAutoSizeLetsACarriedLoadThrough(t *testing.T) {
	onKneeServer(t, 50, 40*ms, func(t *testing.T, s *kneeServer) {
		p, waits := s.pool(cistern.Config{}), make([]time.Duration, 8000)
		var callers sync.WaitGroup
		for i := range waits {
			time.Sleep(time.Duration(-math.Log(1-s.dice.fraction()) * float64(2*ms)))
			callers.Go(func() {
				start := time.Now()
				assert.NoError(t, p.Do(t.Context(), func(r *ct.Resource) error {
					waits[i] = time.Since(start)
					return s.work(r)
				}))
			})
		}
		callers.Wait()
		slices.Sort(waits)
		assert.Less(t, waits[len(waits)*99/100], s.hold)
	})
}

func TestAutoSizeDoesNotHoldUpLongLoansOrALaterBurst(t *testing.T) {
	for quiet, longest := range map[time.Duration]time.Duration{0: time.Second, time.Hour: 0} {
		t.Run(fmt.Sprint("after ", quiet), func(t *testing.T) {
			onKneeServer(t, 4, 40*ms, func(t *testing.T, s *kneeServer) {
				p, stop := s.tuned(cistern.Config{})
				stop()
				time.Sleep(quiet)
				start := time.Now()
				for range 50 {
					ct.Borrow(t, p.Pool)
				}
				assert.LessOrEqual(t, time.Since(start), longest+100*ms)
			})
		})
	}
}

func TestAutoSizeDoesNotDeadlockNestedLoans(t *testing.T) {
	onKneeServer(t, 30, 50*ms, func(t *testing.T, s *kneeServer) {
		p := s.pool(cistern.Config{Strategy: cistern.Timeout(2 * time.Second)})
		p.loop(30, func(ctx context.Context) error {
			return p.Do(ctx, func(*ct.Resource) error { return p.use(ctx) })
		})
		time.Sleep(15 * time.Second)
		assert.Greater(t, s.share(p), 0.8)
		assert.Zero(t, p.Stats().Timeouts)
	})
}

func TestAutoSizeDoesNotCountFailuresAsWork(t *testing.T) {
	onKneeServer(t, 6, 40*ms, func(t *testing.T, s *kneeServer) {
		p := s.pool(cistern.Config{})
		p.loop(150, func(ctx context.Context) error {
			return p.Do(ctx, func(r *ct.Resource) error {
				if s.active.Load() < s.best.Load() {
					return s.work(r)
				}
				time.Sleep(s.hold / 4)
				return errBackend
			})
		})
		time.Sleep(20 * time.Second)
		assert.Greater(t, s.share(p), 0.8)
		assert.Less(t, p.Stats().Limit, 15)
	})
}

func TestAnErrorShowsAutoSizesLimit(t *testing.T) {
	onKneeServer(t, 4, 40*ms, func(t *testing.T, s *kneeServer) {
		p, _ := s.tuned(cistern.Config{})
		ctx, cancel := context.WithTimeout(t.Context(), ms)
		defer cancel()
		var refusal *cistern.AcquireError
		require.ErrorAs(t, p.use(ctx), &refusal)
		assert.InDelta(t, 4, refusal.Limit, 2)
		assert.ErrorContains(t, refusal, fmt.Sprint("AutoSize's limit is ", refusal.Limit))
	})
}
