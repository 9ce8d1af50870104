package stress

import (
	"context"
	"math"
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

	output func(x float64) float64 // its share of the best throughput, at x times the best loans
	parts  int                     // a loan's work is done in so many parts, each at the speed of its moment
}

// onKneeServer runs test on synctest's clock.
func onKneeServer(t *testing.T, best int64, hold time.Duration, test func(*testing.T, *kneeServer)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := &kneeServer{t: t, hold: hold, dice: newDice(1, 1), parts: 1}
		s.output = func(x float64) float64 { return math.Pow(x, -0.4) }
		s.best.Store(best)
		test(t, s)
	})
}

func (s *kneeServer) work(*ct.Resource) error {
	s.active.Add(1)
	defer s.active.Add(-1)
	part := float64(s.hold) * (0.8 + 0.4*s.dice.fraction()) / float64(s.parts)
	for range s.parts {
		x := max(1, float64(s.active.Load())/float64(s.best.Load()))
		time.Sleep(time.Duration(part * x / s.output(x)))
	}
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

// arrivals sends callers at random until the test ends, at a share of what the server can do.
func (p *autoPool) arrivals(share float64) {
	s := p.server
	gap := float64(s.hold) / float64(s.best.Load()) / share
	var callers sync.WaitGroup
	callers.Go(func() {
		for ctx := s.t.Context(); ctx.Err() == nil; {
			time.Sleep(time.Duration(-math.Log(1-s.dice.fraction()) * gap))
			callers.Go(func() {
				if p.use(ctx) == nil {
					p.done.Add(1)
				}
			})
		}
	})
	s.t.Cleanup(callers.Wait)
}

func (p *autoPool) use(ctx context.Context) error { return p.Do(ctx, p.server.work) }

// tuned returns a pool that 100 callers have used for ten seconds, and still do.
func (s *kneeServer) tuned(c cistern.Config) (p *autoPool, stop func()) {
	p = s.pool(c)
	stop = p.loop(100, p.use)
	time.Sleep(10 * time.Second)
	return p, stop
}
