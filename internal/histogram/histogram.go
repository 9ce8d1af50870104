// Package histogram counts durations in buckets, ten to each power of ten.
package histogram

import (
	"math"
	"math/bits"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cistern/cistern/internal/clock"
)

const bucketCount = 188

// bucketMax holds the largest duration of each bucket. Neighbours differ by at
// most 28%, and the round numbers that dashboards use are among them.
var bucketMax = func() (bounds [bucketCount]time.Duration) {
	n := copy(bounds[:], []time.Duration{0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 25, 32, 40, 50, 64, 80})
	for unit := time.Duration(1); n < bucketCount; unit *= 10 {
		for _, step := range []time.Duration{100, 125, 160, 200, 250, 320, 400, 500, 640, 800} {
			bounds[n] = step * unit
			n++
		}
	}
	bounds[bucketCount-1] = clock.Never
	return bounds
}()

// firstBucket holds the first bucket that a duration of a given bit length can be in.
var firstBucket = func() (first [64]uint8) {
	for length := 1; length < len(first); length++ {
		i, _ := slices.BinarySearch(bucketMax[:], 1<<(length-1))
		first[length] = uint8(i)
	}
	return first
}()

func bucketOf(d time.Duration) int {
	i := int(firstBucket[bits.Len64(uint64(d))])
	for bucketMax[i] < d {
		i++
	}
	return i
}

// Counts is a histogram as a plain value. The zero Counts is empty.
type Counts struct {
	counts [bucketCount]int64
	// The sum has 128 bits: a thousand busy resources fill 63 in four months.
	sumHigh, sumLow uint64
}

// AtMost returns how many durations are in the buckets that end at d or below.
func (h *Counts) AtMost(d time.Duration) (n int64) {
	for i := 0; i < bucketCount && bucketMax[i] <= d; i++ {
		n += h.counts[i]
	}
	return n
}

// Sum returns the total in nanoseconds, as the halves of a number of 128 bits.
func (h *Counts) Sum() (high, low uint64) { return h.sumHigh, h.sumLow }

// Quantile returns the middle of the bucket that holds quantile q, or 0 if h is empty.
func (h *Counts) Quantile(q float64) time.Duration {
	// The factor keeps a product such as 0.07 × 100 from rounding up a rank.
	rank := max(1, math.Ceil(min(q, 1)*float64(h.AtMost(clock.Never))*(1-1e-15)))
	var seen int64
	for i, count := range &h.counts {
		if seen += count; float64(seen) >= rank {
			if i == 0 {
				break
			}
			// The harmonic mean has the same relative error towards either end.
			low, high := float64(bucketMax[i-1]+1), float64(bucketMax[i])
			return time.Duration(math.Round(2 * low * high / (low + high)))
		}
	}
	return 0
}

// Buckets yields the largest duration and the count of each bucket that is not empty.
func (h *Counts) Buckets(yield func(time.Duration, int64) bool) {
	for i, count := range &h.counts {
		if count != 0 && !yield(bucketMax[i], count) {
			return
		}
	}
}

// Add adds what other has counted.
func (h *Counts) Add(other *Counts) {
	for i, count := range &other.counts {
		h.counts[i] += count
	}
	var carry uint64
	h.sumLow, carry = bits.Add64(h.sumLow, other.sumLow, 0)
	h.sumHigh += other.sumHigh + carry
}

// Sub takes away what other has counted.
func (h *Counts) Sub(other *Counts) {
	for i, count := range &other.counts {
		h.counts[i] -= count
	}
	var borrow uint64
	h.sumLow, borrow = bits.Sub64(h.sumLow, other.sumLow, 0)
	h.sumHigh -= other.sumHigh + borrow
}

// AddToBucket adds n to the bucket of d, and leaves the sum as it is.
func (h *Counts) AddToBucket(d time.Duration, n int64) { h.counts[bucketOf(d)] += n }

// SetSum is the reverse of Sum.
func (h *Counts) SetSum(high, low uint64) { h.sumHigh, h.sumLow = high, low }

// A Tally is a Recorder for one writer at a time, which spares it the atomic operations.
type Tally struct{ counts *Counts }

// Record counts d.
func (t *Tally) Record(d time.Duration) {
	if t.counts == nil {
		t.counts = new(Counts)
	}
	h, d := t.counts, max(d, 0)
	h.counts[bucketOf(d)]++
	var carry uint64
	h.sumLow, carry = bits.Add64(h.sumLow, uint64(d), 0)
	h.sumHigh += carry
}

// CopyTo writes what t has counted into an empty h.
func (t *Tally) CopyTo(h *Counts) {
	if t.counts != nil {
		*h = *t.counts
	}
}

// A Recorder is the writing side of a histogram, and needs no lock. The zero
// Recorder is empty, and allocates its buckets when it is first used.
type Recorder struct {
	sumHigh, sumLow atomic.Uint64
	counts          atomic.Pointer[[bucketCount]atomic.Int64]
}

// Record counts d as many times as weight says.
func (r *Recorder) Record(d time.Duration, weight uint32) {
	if r.counts.Load() == nil {
		r.counts.CompareAndSwap(nil, new([bucketCount]atomic.Int64))
	}
	d = max(d, 0)
	r.counts.Load()[bucketOf(d)].Add(int64(weight))
	high, low := bits.Mul64(uint64(d), uint64(weight))
	if r.sumLow.Add(low) < low {
		high++
	}
	if high != 0 {
		r.sumHigh.Add(high)
	}
}

// CopyTo writes what r has counted into an empty h.
func (r *Recorder) CopyTo(h *Counts) {
	if counts := r.counts.Load(); counts != nil {
		for i := range counts {
			h.counts[i] = counts[i].Load()
		}
	}
	h.sumHigh, h.sumLow = r.sumHigh.Load(), r.sumLow.Load()
}
