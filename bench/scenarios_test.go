package bench

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/internal/together"
)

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
	s.open(setup{size: s.size(20), lifetime: s.ms(1000), minConns: 2 * s.size(4)}, s.size(4), s.ms(50))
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
	s.open(setup{size: size, maxWaiters: 4 * size}, size, 0)
	start := time.Now()
	from, to := s.ms(200), s.ms(2200)
	var useful atomic.Int64
	s.traffic(hold/time.Duration(2*size), to, s.ms(50), func(ctx context.Context) {
		_ = s.use(ctx, func(*conn) { // a refusal or a timeout shows as waste
			began := time.Since(start)
			if time.Sleep(hold); ctx.Err() == nil {
				useful.Add(int64(max(0, min(to, time.Since(start))-max(from, began))))
			}
		})
	})
	return map[string]float64{"wasted-%": 100 - 100*float64(useful.Load())/float64(size)/float64(to-from)}
}

// stall has the backend answer no query for 2 s, at 70% load. A query that runs
// out of time spoils its resource. The figures are of the 6 s that follow.
func stall(s *stage) map[string]float64 {
	size, hold := s.size(10), s.ms(20)
	s.open(setup{size: size, maxWaiters: 10 * size}, size, s.ms(200))
	interval, after := hold*10/time.Duration(7*size), s.ms(6000)
	from := time.Now().Add(s.ms(500))
	to := from.Add(s.ms(2000))
	var mu sync.Mutex
	var sent, failed float64
	var lastFailure time.Duration
	s.traffic(interval, time.Until(to)+after, s.ms(500), func(ctx context.Context) {
		late, answered := time.Now().After(to), false
		_ = s.use(ctx, func(c *conn) {
			query := hold
			if time.Now().After(from) {
				query += max(0, time.Until(to))
			}
			answered = ct.Delay(query)(ctx) == nil
			c.spoilt = !answered
		})
		mu.Lock()
		defer mu.Unlock()
		if late {
			sent++
		}
		if late && !answered {
			failed++
		}
		if !answered {
			lastFailure = max(lastFailure, min(after, time.Since(to)))
		}
	})
	return map[string]float64{"last-failure-ms": s.inMs(lastFailure), "failed-%": 100 * failed / sent}
}

// hangingCreates has every create that starts in the first second hang until its
// context ends. The other pools give a dial the 5 s that each caller has.
// A pool that never serves again is given the time at which the callers stop.
func hangingCreates(s *stage) map[string]float64 {
	limit := s.ms(5000)
	s.open(setup{size: max(2, s.size(10)), dialTimeout: limit}, 0, 0) // cistern never cuts the oldest create short
	back := time.Now().Add(s.ms(1000))
	s.backend.On(ct.OpNew, func(ctx context.Context) error {
		if time.Now().Before(back) {
			return ct.Hang()(ctx)
		}
		return ct.Delay(s.ms(10))(ctx)
	})
	servedAgain := sync.OnceValue(func() time.Duration { return time.Since(back) })
	s.traffic(s.ms(50/s.sizes), max(s.ms(6000), 5*time.Second), limit, func(ctx context.Context) {
		_ = s.use(ctx, func(*conn) { servedAgain() })
	})
	return map[string]float64{"served-again-ms": s.inMs(servedAgain())}
}

// serverLimit has a server admit half of what the pool may open. A burst of three
// times that many callers is followed by a load that fits.
func serverLimit(s *stage) map[string]float64 {
	admits, hold := s.size(10), s.ms(20)
	s.open(setup{size: 2 * admits}, 0, 0)
	var asked, refused atomic.Int64
	s.backend.On(ct.OpNew, ct.Delay(s.ms(5)).Then(func(context.Context) error {
		if asked.Add(1) > int64(admits) { // no pool closes one in this time
			return errors.New("too many connections")
		}
		return nil
	}))
	request := func(ctx context.Context) {
		if s.use(ctx, func(*conn) { time.Sleep(hold) }) != nil {
			refused.Add(1)
		}
	}
	var burst sync.WaitGroup
	for range 3 * admits {
		burst.Go(func() { request(s.Context()) })
	}
	s.traffic(hold*10/time.Duration(7*admits), s.ms(2000), s.ms(5000), request)
	burst.Wait()
	return map[string]float64{"refused-callers": float64(refused.Load())}
}
