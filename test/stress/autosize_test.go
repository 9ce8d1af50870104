package stress

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

// A kneeServer does best loans at once at full speed, and gets less done with more.
type kneeServer struct {
	t            *testing.T
	hold         time.Duration
	dice         *dice
	best, active atomic.Int64
}

// onKneeServer runs test on synctest's clock.
func onKneeServer(t *testing.T, best int64, hold time.Duration, test func(*testing.T, *kneeServer)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := &kneeServer{t: t, hold: hold, dice: newDice(1, 1)}
		s.best.Store(best)
		test(t, s)
	})
}

func (s *kneeServer) work(*ct.Resource) error {
	crowding := max(1, float64(s.active.Add(1))/float64(s.best.Load()))
	defer s.active.Add(-1)
	time.Sleep(time.Duration(float64(s.hold) * (0.8 + 0.4*s.dice.fraction()) * math.Pow(crowding, 1.4)))
	return nil
}

// share returns the work that the pools do in the next ten seconds, as a share of the best possible.
func (s *kneeServer) share(pools ...*autoPool) (share float64) {
	for _, p := range pools {
		p.done.Store(0)
	}
	time.Sleep(10 * time.Second)
	for _, p := range pools {
		share += float64(p.done.Load()) / 10 * s.hold.Seconds() / float64(s.best.Load())
	}
	return share
}

type autoPool struct {
	*cistern.Pool[*ct.Resource]
	server *kneeServer
	fake   ct.Fake
	done   atomic.Int64
}

func (s *kneeServer) pool(c cistern.Config) *autoPool {
	c.MaxSize, c.AutoSize = 200, true
	p := &autoPool{server: s}
	var err error
	p.Pool, err = cistern.New(p.fake.Factory(), c)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { assert.NoError(s.t, p.Close(context.Background())) })
	return p
}

// loop has n callers call fn until stop is called or the test ends. They pause after an error.
func (p *autoPool) loop(n int, fn func(context.Context) error) (stop func()) {
	var stopped atomic.Bool
	var callers sync.WaitGroup
	for range n {
		callers.Go(func() {
			for !stopped.Load() {
				ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
				if fn(ctx) == nil {
					p.done.Add(1)
				} else {
					time.Sleep(between(p.server.dice, p.server.hold, 10*p.server.hold))
				}
				cancel()
			}
		})
	}
	stop = func() { stopped.Store(true); callers.Wait() }
	p.server.t.Cleanup(stop)
	return stop
}

func (p *autoPool) use(ctx context.Context) error { return p.Do(ctx, p.server.work) }

// tuned returns a pool that 100 callers have used for ten seconds, and still do.
func (s *kneeServer) tuned(c cistern.Config) (p *autoPool, stop func()) {
	p = s.pool(c)
	stop = p.loop(100, p.use)
	time.Sleep(10 * time.Second)
	return p, stop
}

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
