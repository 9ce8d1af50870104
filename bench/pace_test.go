package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
)

// A service borrows from deep in its handlers, and has many loans open.
const (
	serviceDepth = 20
	serviceLoans = 40
)

// deep calls fn from n frames further down the stack.
//
//go:noinline
func deep(n int, fn func()) {
	if n <= 1 {
		fn()
		return
	}
	deep(n-1, fn)
}

// times returns a loop condition that holds n times.
func times(n int) func() bool { return func() bool { n--; return n >= 0 } }

// A pace is one release and one acquire in each interval, and a busy core in between.
type pace struct {
	interval time.Duration
	next     func()
}

// steadyPace returns a pace on a pool that has kept it up for a while. A new
// cistern pool records the stacks of its first few thousand loans at any pace,
// which a service pays for once.
func steadyPace(b *testing.B, c contender, interval time.Duration) pace {
	p := pace{interval, c.lend(b, setup{size: serviceLoans}).relay(b, serviceLoans)}
	p.settle()
	return p
}

func (p pace) settle() { p.cost(times(min(20_000, int(1500*time.Millisecond/p.interval)))) }

// cost keeps the pace for as long as more allows, and returns the mean time in
// nanoseconds of a release and an acquire. The mean, unlike the median, counts
// work that a pool does only now and then. Each loan lies between two readings of
// the clock, and the time between two readings with nothing in between is taken off.
func (p pace) cost(more func() bool) float64 {
	var spent time.Duration
	var loans int
	deep(serviceDepth, func() {
		start, due := time.Now(), time.Duration(0)
		for ; more(); loans++ {
			for due += p.interval; time.Since(start) < due; {
				continue
			}
			first := time.Since(start)
			second := time.Since(start)
			p.next()
			third := time.Since(start)
			spent += (third - second) - (second - first)
			due = max(due, third-p.interval) // an interruption is not made up for in a rush
		}
	})
	return float64(spent) / float64(loans)
}

// BenchmarkShare is the percentage of one core that a pool takes from its
// borrowers at a steady pace, and the part of cistern's that goes to loans which
// record a stack. It is meant for -benchtime 1x.
func BenchmarkShare(b *testing.B) {
	for _, perSecond := range []int{100, 1000, 10_000, 1_000_000} {
		interval := time.Second / time.Duration(perSecond)
		share := func(name, pool string, nanosASecond func(*testing.B) float64) {
			b.Run(fmt.Sprintf("case=%s-%d/pool=%s", name, perSecond, pool), func(b *testing.B) {
				b.ReportMetric(100*nanosASecond(b)/float64(time.Second), "core-%")
				b.ReportMetric(0, "ns/op")
			})
		}
		for _, c := range fastest {
			share("loans", c.name, func(b *testing.B) float64 {
				return float64(perSecond) * steadyPace(b, c, interval).cost(times(perSecond))
			})
		}
		share("stacks", "cistern", func(b *testing.B) float64 {
			stacks := stacksASecond(b, interval)
			return stacks * recordedLoanCost(b, time.Duration(float64(time.Second)/stacks))
		})
	}
}

// stacksASecond keeps each loan open for a tenth of a second, which is too short
// to look like a leak, and counts the open loans that have a stack.
func stacksASecond(b *testing.B, interval time.Duration) float64 {
	const windows = 10 // in a second
	open := int(time.Second / windows / interval)
	pool := setup{size: open}.cistern(b)
	p := pace{interval, cisternBorrower(pool).relay(b, open)}
	p.settle()
	p.cost(times(5 * open))
	stacks := withStacks(pool)
	require.Positive(b, stacks)
	return float64(stacks * windows)
}

// recordedLoanCost is the whole cost of a loan that records its stack, as the
// first loans of a new pool do.
func recordedLoanCost(b *testing.B, interval time.Duration) float64 {
	pool := setup{size: serviceLoans}.cistern(b)
	cost := pace{interval, cisternBorrower(pool).relay(b, serviceLoans)}.cost(times(200))
	require.Equal(b, serviceLoans, withStacks(pool), "some loans were not recorded")
	return cost
}

func withStacks(p *cistern.Pool[*conn]) (n int) {
	for _, loan := range p.Loans() {
		if loan.Stack != "" {
			n++
		}
	}
	return n
}

// BenchmarkRecorded is a loan that records its stack, with default settings. It
// times the first loans of new pools, as a tight loop on an older pool records
// only a sample.
func BenchmarkRecorded(b *testing.B) {
	const loansEach = 1000
	measure(b, "deep-stack", "cistern", func(b *testing.B) {
		b.StopTimer()
		for left := b.N; left > 0; left -= loansEach {
			pool, err := cistern.New(cistern.Factory[*conn]{New: ten.connect}, cistern.Config{MaxSize: serviceLoans})
			require.NoError(b, err)
			p, loans := cisternBorrower(pool), make([]cistern.Pooled[*conn], serviceLoans)
			p.lap(b, loans)
			b.StartTimer()
			deep(serviceDepth, func() {
				for n := min(left, loansEach); n > 0; n -= len(loans) {
					p.lap(b, loans[:min(n, len(loans))])
				}
			})
			b.StopTimer()
			last := p.must(b)
			require.Equal(b, 1, withStacks(pool), "some loans were not recorded")
			last.Release()
			require.NoError(b, pool.Close(b.Context()))
		}
	})
}
