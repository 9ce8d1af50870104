package bench

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/jackc/puddle/v2"

	"github.com/cistern/cistern"
)

// BenchmarkUpkeep is the work on a whole pool, small and large, while another
// goroutine borrows from it.
func BenchmarkUpkeep(b *testing.B) {
	for _, size := range []int{100, 100_000} {
		s := setup{size: size}
		busy := func(name string, op func(*cistern.Pool[*conn], int)) {
			measure(b, fmt.Sprint(name, "-", size), "cistern", func(b *testing.B) {
				p := s.cistern(b)
				busyLoop(b, cisternBorrower(p), size, func(i int) { op(p, i) })
			})
		}
		busy("stats", func(p *cistern.Pool[*conn], _ int) { p.Stats() })
		measure(b, fmt.Sprint("stats-", size), "puddle", func(b *testing.B) {
			p := newPuddle(b, size, s.connect)
			busyLoop(b, puddleBorrower(p), size, func(int) { runtime.KeepAlive(p.Stat()) })
		})
		busy("loans", func(p *cistern.Pool[*conn], _ int) { p.Loans() })
		busy("resize", func(p *cistern.Pool[*conn], i int) { _ = p.Resize(size + i%2) })
		versusLenders(b, fmt.Sprint("create-and-discard-", size), size, func(b *testing.B, p lender) { p.discardAll(b, size) })
	}
	for _, pool := range openers {
		measure(b, "new-and-close", pool.name, func(b *testing.B) {
			for range b.N {
				_, closePool := pool.open(10)
				closePool()
			}
		})
	}
}

func busyLoop[L any](b *testing.B, p borrower[L], size int, op func(i int)) {
	p.warm(b, size)
	op(0)
	background(b, func() {
		if l, err := p.acquire(b.Context()); err == nil {
			p.release(l)
		}
	})
	b.ResetTimer()
	for i := range b.N {
		op(i)
	}
	b.StopTimer()
}

// BenchmarkSweep is the longest that one sweep keeps a borrower waiting.
func BenchmarkSweep(b *testing.B) {
	for _, size := range []int{1000, 100_000} {
		b.Run(fmt.Sprintf("case=sweep-%d/pool=cistern", size), func(b *testing.B) {
			const period = time.Second // a pool in use sweeps once in each LeakThreshold
			p := cisternBorrower(newCistern(b, cistern.Factory[*conn]{New: ten.connect}, cistern.Config{MaxSize: size, LeakThreshold: period}))
			p.fill(b, size)
			runtime.GC()
			var longest time.Duration
			for start := time.Now(); time.Since(start) < period*11/10; {
				before := time.Now()
				p.release(p.must(b))
				longest = max(longest, time.Since(before))
			}
			b.ReportMetric(float64(longest), "ns/op")
		})
	}
}

// openers make a pool that the caller closes.
var openers = []struct {
	name string
	open func(size int) (pool lender, closePool func())
}{
	{"cistern", func(size int) (lender, func()) {
		p, _ := cistern.New(cistern.Factory[*conn]{New: ten.connect}, cistern.Config{MaxSize: size})
		return cisternBorrower(p), func() { _ = p.Close(context.Background()) }
	}},
	{"puddle", func(size int) (lender, func()) {
		p, _ := puddle.NewPool(&puddle.Config[*conn]{Constructor: ten.connect, Destructor: func(*conn) {}, MaxSize: int32(size)})
		return puddleBorrower(p), p.Close
	}},
	{"vitess", func(size int) (lender, func()) {
		p := setup{size: size}.vitess()
		return vitessBorrower(p), p.Close
	}},
}

// BenchmarkMemory is the heap and stack that stay live for a pool, and for each
// resource of a large one.
func BenchmarkMemory(b *testing.B) {
	bytesEach := func(name string, pools, resources int) {
		for _, pool := range openers {
			b.Run("case="+name+"/pool="+pool.name, func(b *testing.B) {
				before := liveBytes()
				for range pools {
					p, closePool := pool.open(max(1, resources))
					defer closePool()
					p.fill(b, resources)
				}
				b.ReportMetric(float64(liveBytes()-before)/float64(max(pools, resources)), "live-B")
				b.ReportMetric(0, "ns/op")
			})
		}
	}
	bytesEach("unused-pool", 1000, 0)
	bytesEach("pool-of-1", 1000, 1)
	bytesEach("each-resource", 1, 10_000)
}

func liveBytes() int64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc + m.StackInuse)
}

// BenchmarkShrink is one Resize that takes a full pool down to a single resource,
// while another goroutine borrows. It is meant for -benchtime 1x.
func BenchmarkShrink(b *testing.B) {
	for _, size := range []int{1000, 100_000} {
		b.Run(fmt.Sprintf("case=shrink-%d/pool=cistern", size), func(b *testing.B) {
			p := setup{size: size}.cistern(b)
			busyLoop(b, cisternBorrower(p), size, func(int) {})
			start := time.Now()
			_ = p.Resize(1)
			b.ReportMetric(float64(time.Since(start)), "ns/op")
		})
	}
}
