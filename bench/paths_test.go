package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/jackc/puddle/v2"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/together"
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
		spread(b, 1, func(ctx context.Context) error { return p.Do(ctx, func(*conn) error { return nil }) })
	})
	versus(b, "do", fastest[1:], ten, cycles(1, func(*conn) {}))

	for _, name := range []string{"try-hit", "try-miss"} {
		hit := name == "try-hit"
		measure(b, name, "cistern", func(b *testing.B) {
			p := setup{size: 1}.cistern(b)
			if fill(b, useOf(p), 1); !hit {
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
			p := setup{size: 1}.vitess(uint(waiters))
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

// BenchmarkRecorded is a loan that records its stack and hold time, with default
// settings. A thousand resources take turns, so that each is lent under 10,000
// times a second. The cost depends on the borrower's stack, up to 8 frames.
func BenchmarkRecorded(b *testing.B) {
	const size = 1000
	recorded := func(name string, run func(*testing.B, *cistern.Pool[*conn])) {
		measure(b, name, "cistern", func(b *testing.B) {
			p := setup{size: size}.cistern(b)
			cisternBorrower(p).warm(b, size)
			b.ResetTimer()
			run(b, p)
			b.StopTimer()
			s := p.Stats()
			require.Equal(b, s.Acquired, s.HoldTime.Count(), "some loans were not recorded")
		})
	}
	recorded("3-frames", func(b *testing.B, p *cistern.Pool[*conn]) {
		ctx, loans := b.Context(), make([]cistern.Pooled[*conn], size)
		var wg sync.WaitGroup
		wg.Go(func() {
			for left := b.N; left > 0; left -= size {
				for i := range min(left, size) {
					loans[i], _ = p.Acquire(ctx)
				}
				for _, l := range loans {
					l.Release()
				}
			}
		})
		wg.Wait()
	})
	recorded("8-frames", func(b *testing.B, p *cistern.Pool[*conn]) { cisternBorrower(p).holdMany(b, size) })
}

// A borrower is a pool whose loans can be kept and ended elsewhere.
type borrower[L any] struct {
	acquire          func(context.Context) (L, error)
	release, discard func(L)
}

func cisternBorrower[T any](p *cistern.Pool[T]) borrower[cistern.Pooled[T]] {
	return borrower[cistern.Pooled[T]]{p.Acquire, cistern.Pooled[T].Release, cistern.Pooled[T].Discard}
}

func puddleBorrower[T any](p *puddle.Pool[T]) borrower[*puddle.Resource[T]] {
	return borrower[*puddle.Resource[T]]{p.Acquire, (*puddle.Resource[T]).Release, (*puddle.Resource[T]).Destroy}
}

func vitessBorrower(p *vitessPool) borrower[vitessLoan] {
	return borrower[vitessLoan]{
		func(ctx context.Context) (vitessLoan, error) { return p.Get(ctx, nil) },
		vitessLoan.Recycle,
		func(l vitessLoan) { l.Close(); l.Recycle() },
	}
}

// A lender is a borrower of any kind of loan.
type lender interface {
	warm(b *testing.B, n int)
	holdMany(b *testing.B, n int)
	releaseElsewhere(b *testing.B)
	discardAll(b *testing.B, n int)
}

func versusLenders(b *testing.B, name string, size int, run func(*testing.B, lender)) {
	s := setup{size: size}
	measure(b, name, "cistern", func(b *testing.B) { run(b, cisternBorrower(s.cistern(b))) })
	measure(b, name, "puddle", func(b *testing.B) { run(b, puddleBorrower(newPuddle(b, size, s.connect))) })
	measure(b, name, "vitess", func(b *testing.B) {
		p := s.vitess(0)
		b.Cleanup(p.Close)
		run(b, vitessBorrower(p))
	})
}

func (p borrower[L]) must(b *testing.B) L {
	l, err := p.acquire(b.Context())
	if err != nil {
		b.Fatal(err)
	}
	return l
}

// lap borrows len(loans) resources and then releases them.
func (p borrower[L]) lap(b *testing.B, loans []L) {
	for i := range loans {
		loans[i] = p.must(b)
	}
	for _, l := range loans {
		p.release(l)
	}
}

func (p borrower[L]) warm(b *testing.B, n int) { p.lap(b, make([]L, n)) }

func (p borrower[L]) holdMany(b *testing.B, n int) {
	loans := make([]L, n)
	p.lap(b, loans)
	b.ResetTimer()
	for left := b.N; left > 0; left -= n {
		p.lap(b, loans[:min(left, n)])
	}
}

func (p borrower[L]) releaseElsewhere(b *testing.B) {
	loans := make(chan L, 100)
	together.Run(2, func(i int) {
		if i == 0 {
			for l := range loans {
				p.release(l)
			}
			return
		}
		defer close(loans)
		for range b.N {
			loans <- p.must(b)
		}
	})
}

func (p borrower[L]) discardAll(b *testing.B, n int) {
	loans := make([]L, n)
	for left := b.N; left > 0; left -= n {
		p.lap(b, loans[:min(left, n)])
		for range min(left, n) {
			p.discard(p.must(b))
		}
	}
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
