package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
)

var (
	ten     = setup{size: 10}
	fastest = contenders[:3] // cistern, puddle and Vitess

	errUnexpected = errors.New("the benchmark does not measure what it says")
)

func expect(ok bool) error {
	if !ok {
		return errUnexpected
	}
	return nil
}

// hold borrows a resource until the benchmark ends.
func hold(b *testing.B, use use) {
	held := make(chan error)
	go func() { held <- use(b.Context(), func(*conn) { held <- nil; <-b.Context().Done() }) }()
	require.NoError(b, <-held)
	b.Cleanup(func() { require.NoError(b, <-held) })
}

// background repeats fn on its own goroutine until the benchmark ends.
func background(b *testing.B, fn func()) {
	var wg sync.WaitGroup
	wg.Go(func() {
		for b.Context().Err() == nil {
			fn()
		}
	})
	b.Cleanup(wg.Wait)
}

// BenchmarkCalls is each way to borrow, on a pool of 10.
func BenchmarkCalls(b *testing.B) {
	measure(b, "do", "cistern", func(b *testing.B) {
		p := ten.cistern(b)
		settle(b, 1, useOf(p), nil)
		spread(b, 1, func(ctx context.Context) error { return p.Do(ctx, func(*conn) error { return nil }) })
	})
	versus(b, "do", fastest[1:], ten, cycles(1, func(*conn) {}))

	for _, name := range []string{"try-hit", "try-miss"} {
		hit := name == "try-hit"
		measure(b, name, "cistern", func(b *testing.B) {
			p := setup{size: 1}.cistern(b)
			if settle(b, 1, useOf(p), nil); !hit {
				hold(b, useOf(p))
			}
			spread(b, 1, func(context.Context) error {
				r, ok := p.TryAcquire()
				r.Release()
				return expect(ok == hit)
			})
		})
		measure(b, name, "puddle", func(b *testing.B) {
			p := newPuddle(b, 1, ten.connect)
			r, err := p.Acquire(b.Context())
			require.NoError(b, err)
			if hit {
				r.Release()
			} else {
				defer r.Release()
			}
			spread(b, 1, func(ctx context.Context) error {
				r, err := p.TryAcquire(ctx)
				if err == nil {
					r.Release()
				}
				return expect((err == nil) == hit)
			})
		})
	}

	// A strategy is asked only when callers wait, so that is where it costs.
	for _, s := range []struct {
		name string
		cistern.Strategy
	}{
		{"block", cistern.Block()},
		{"timeout", cistern.Timeout(time.Minute)},
		{"max-waiters", cistern.MaxWaiters(100, nil)},
		{"shed", cistern.Shed(nil)},
	} {
		versus(b, "exhausted-"+s.name, fastest[:1], setup{size: 10, strategy: s.Strategy}, cycles(64, yield))
	}
	versus(b, "ready-fail-fast", fastest[:1], setup{size: 10, strategy: cistern.FailFast()}, cycles(1, nil))
}

// BenchmarkFailures is an acquire that fails, with its error.
func BenchmarkFailures(b *testing.B) {
	fails := func(goroutines int, limit func(context.Context) (context.Context, context.CancelFunc)) func(*testing.B, use) {
		return func(b *testing.B, use use) {
			hold(b, use)
			spread(b, goroutines, func(ctx context.Context) error {
				ctx, cancel := limit(ctx)
				defer cancel()
				return expect(use(ctx, nil) != nil)
			})
		}
	}
	asItIs := func(ctx context.Context) (context.Context, context.CancelFunc) { return ctx, func() {} }

	for _, waiters := range []int{10, 100_000} {
		name := fmt.Sprint("refusal-behind-", waiters)
		measure(b, name, "cistern", func(b *testing.B) {
			p := setup{size: 1, strategy: cistern.MaxWaiters(waiters, cistern.Block())}.cistern(b)
			refusals(b, useOf(p), waiters, func() int { return p.Stats().Waiting })
		})
		measure(b, name, "vitess", func(b *testing.B) {
			p := setup{size: 1, maxWaiters: waiters}.vitess()
			b.Cleanup(p.Close)
			refusals(b, setup{}.useOfVitess(p), waiters, func() int { return int(p.Metrics.WaitCount()) })
		})
	}
	versus(b, "refusal", fastest[:1], setup{size: 1, strategy: cistern.FailFast()}, fails(1, asItIs))
	versus(b, "strategy-timeout", fastest[:1], setup{size: 1, strategy: cistern.Timeout(50 * time.Microsecond)}, fails(1000, asItIs))
	versus(b, "context-timeout", fastest, setup{size: 1}, fails(1000, func(ctx context.Context) (context.Context, context.CancelFunc) {
		return context.WithTimeout(ctx, 50*time.Microsecond)
	}))
	ended, cancel := context.WithCancel(b.Context())
	cancel()
	versus(b, "ended-context", fastest, setup{size: 1}, fails(1, func(context.Context) (context.Context, context.CancelFunc) { return asItIs(ended) }))
}

// refusals times callers who are turned away from behind n others. In cistern,
// each joins the queue and leaves it again.
func refusals(b *testing.B, use use, n int, waiting func() int) {
	hold(b, use)
	for range n {
		background(b, func() { _ = use(b.Context(), nil) })
	}
	for waiting() < n {
		time.Sleep(time.Millisecond)
	}
	runtime.GC()
	spread(b, 1, func(ctx context.Context) error { return expect(use(ctx, nil) != nil) })
}

// BenchmarkFeatures is one acquire and release with one more thing switched on.
func BenchmarkFeatures(b *testing.B) {
	type factory = cistern.Factory[*conn]
	nothing := func(context.Context, *conn) error { return nil }
	with := func(name string, f factory, c cistern.Config) {
		f.New = ten.connect
		measure(b, name, "cistern", func(b *testing.B) { cycles(1, nil)(b, useOf(newCistern(b, f, c))) })
	}
	with("reusable", factory{Reusable: func(*conn, error) bool { return true }}, cistern.Config{})
	versus(b, "reusable", contenders[2:4], ten, cycles(1, nil)) // they always ask IsClosed and IsValid
	with("validate", factory{Validate: nothing}, cistern.Config{})
	with("observer", factory{}, cistern.Config{Observer: cistern.Observer{
		Acquired: func(context.Context, cistern.AcquireEvent) {},
		Released: func(cistern.ReleaseEvent) {},
	}})
	with("leak-threshold", factory{}, cistern.Config{LeakThreshold: time.Minute})

	// Each under a time limit: inline for the peers, on the pool's goroutine for cistern.
	checked := setup{size: 10, checkTimeout: time.Second}
	versus(b, "validate-always", contenders[:4], checked, cycles(1, nil))
	with("reset", factory{Reset: nothing}, cistern.Config{})
	versus(b, "reset", contenders[3:4], checked, cycles(1, nil))
}

// BenchmarkShapes is one acquire and release in other patterns of use.
func BenchmarkShapes(b *testing.B) {
	for _, size := range []int{1, 1000, 100_000} {
		versusLenders(b, fmt.Sprint("pool-of-", size), size, func(b *testing.B, p lender) {
			p.warm(b, size)
			p.holdMany(b, 1)
		})
	}
	for _, n := range []int{10, 1000, 100_000} {
		versusLenders(b, fmt.Sprint("holding-", n), n, func(b *testing.B, p lender) { p.holdMany(b, n) })
	}
	versusLenders(b, "release-elsewhere", 200, func(b *testing.B, p lender) { p.releaseElsewhere(b) })
	versus(b, "200-yielding-in-500", fastest, setup{size: 500}, func(b *testing.B, use use) {
		fill(b, use, 200)
		cycles(200, yield)(b, use)
	})
	versus(b, "pool-of-1-for-64", fastest, setup{size: 1}, cycles(64, nil))
	versus(b, "10000-waiting", fastest, ten, cycles(10_000, yield))
	versus(b, "frequent-gc", fastest, ten, func(b *testing.B, use use) {
		background(b, func() { runtime.GC(); time.Sleep(time.Millisecond) })
		cycles(1, nil)(b, use)
	})

	type large [4096]byte
	connect := func(context.Context) (large, error) { return large{}, nil }
	measure(b, "4-KiB-value", "cistern", func(b *testing.B) {
		cisternBorrower(newCistern(b, cistern.Factory[large]{New: connect}, cistern.Config{})).holdMany(b, 1)
	})
	measure(b, "4-KiB-value", "puddle", func(b *testing.B) { puddleBorrower(newPuddle(b, 10, connect)).holdMany(b, 1) })
}
