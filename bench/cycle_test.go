package bench

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cistern/cistern/internal/together"
)

// versus runs one case for each pool, back to back, under names that benchstat
// can put side by side.
func versus(b *testing.B, name string, pools []contender, s setup, run func(*testing.B, use)) {
	for _, c := range pools {
		measure(b, name, c.name, func(b *testing.B) { run(b, c.open(b, s)) })
	}
}

func measure(b *testing.B, name, pool string, run func(*testing.B)) {
	b.Run("case="+name+"/pool="+pool, func(b *testing.B) {
		b.ReportAllocs()
		run(b)
	})
}

// fill borrows n resources at once, and leaves them idle.
func fill(tb testing.TB, use use, n int) {
	var held sync.WaitGroup
	held.Add(n)
	together.Run(n, func(int) {
		if err := use(tb.Context(), func(*conn) { held.Done(); held.Wait() }); err != nil {
			tb.Error(err)
			held.Done()
		}
	})
}

// spread shares b.N calls of op among goroutines, each with a cancellable context
// of its own. They take the calls in batches, so all keep going to the end.
func spread(b *testing.B, goroutines int, op func(context.Context) error) {
	batch := int64(max(1, min(200, b.N/goroutines/10)))
	var left atomic.Int64
	left.Store(int64(b.N))
	b.ResetTimer()
	together.Run(goroutines, func(int) {
		ctx, cancel := context.WithCancel(b.Context())
		defer cancel()
		for {
			n := min(batch, left.Add(-batch)+batch)
			if n <= 0 {
				return
			}
			for range n {
				if err := op(ctx); err != nil {
					b.Error(err)
					return
				}
			}
		}
	})
	b.StopTimer()
}

func cycles(goroutines int, work func(*conn)) func(*testing.B, use) {
	return func(b *testing.B, use use) {
		fill(b, use, 1)
		settle(b, goroutines, use, work)
		spread(b, goroutines, func(ctx context.Context) error { return use(ctx, work) })
	}
}

// firstLoans are made before the timing starts. Cistern records the stacks of a few
// thousand at any pace, which a service pays for once. BenchmarkRecorded times those.
const firstLoans = 10_000

func settle(b *testing.B, goroutines int, use use, work func(*conn)) {
	together.Run(goroutines, func(int) {
		for range firstLoans / goroutines {
			assert.NoError(b, use(b.Context(), work))
		}
	})
}

func yield(*conn) { runtime.Gosched() }

// BenchmarkCycle is one acquire and release with default settings: at the pace of
// a busy service, and then in tight loops on a pool of 10.
func BenchmarkCycle(b *testing.B) {
	for _, c := range contenders {
		measure(b, "paced", c.name, func(b *testing.B) {
			b.ReportMetric(steadyPace(b, c, 20*time.Microsecond).cost(b.Loop), "ns/op")
		})
	}

	s := setup{size: 10}
	versus(b, "1-goroutine", contenders, s, cycles(1, nil))
	versus(b, "2-goroutines", contenders, s, cycles(2, nil))
	versus(b, "64-goroutines", contenders, s, cycles(64, nil))

	// The first loans yield, which builds a queue that a pool may never clear.
	versus(b, "64-from-a-queue", contenders, s, func(b *testing.B, use use) {
		var started atomic.Int32
		settle(b, 1, use, nil)
		spread(b, 64, func(ctx context.Context) error {
			if started.Load() < 1000 {
				started.Add(1)
				return use(ctx, yield)
			}
			return use(ctx, nil)
		})
	})
	versus(b, "64-exhausted", contenders, s, cycles(64, yield))
}
