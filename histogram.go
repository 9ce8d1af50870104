package cistern

import (
	"fmt"
	"iter"
	"math"
	"math/bits"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cistern/cistern/internal/human"
)

// A Histogram counts durations in buckets, ten to each power of ten. The zero
// Histogram is empty.
type Histogram struct {
	counts [bucketCount]int64
	// The sum has 128 bits: a thousand busy resources fill 63 in four months.
	sumHigh, sumLow uint64
}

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
	bounds[bucketCount-1] = Never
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

// Count returns the number of recorded durations.
func (h Histogram) Count() int64 { return h.CountAtMost(Never) }

// CountAtMost returns how many of them were d or less. It is exact where d is the
// largest duration of a bucket; see [Histogram.Buckets].
func (h Histogram) CountAtMost(d time.Duration) int64 {
	var n int64
	for i := 0; i < bucketCount && bucketMax[i] <= d; i++ {
		n += h.counts[i]
	}
	return n
}

// Sum returns their exact total, or [Never] if that is too large for a Duration.
func (h Histogram) Sum() time.Duration {
	if h.sumHigh > 0 {
		return Never
	}
	return time.Duration(min(h.sumLow, math.MaxInt64))
}

// Seconds returns their total in seconds, however large.
func (h Histogram) Seconds() float64 {
	return (math.Ldexp(float64(h.sumHigh), 64) + float64(h.sumLow)) / float64(time.Second)
}

// Quantile returns the duration that the share q of them do not exceed, to within
// 15%: Quantile(0.99) is the 99th percentile. It takes a q outside 0 to 1 as the
// nearer of the two, and returns 0 for an empty histogram.
func (h Histogram) Quantile(q float64) time.Duration {
	// The factor keeps a product such as 0.07 × 100 from rounding up a rank.
	rank := max(1, math.Ceil(min(q, 1)*float64(h.Count())*(1-1e-15)))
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

// Buckets yields the largest duration and the count of each bucket that is not
// empty, in rising order. Every duration from 10 ns up of the form 1, 2.5 or 5
// times a power of ten is the largest of a bucket, and 0 has a bucket to itself.
func (h Histogram) Buckets() iter.Seq2[time.Duration, int64] {
	return func(yield func(time.Duration, int64) bool) {
		for i, count := range &h.counts {
			if count != 0 && !yield(bucketMax[i], count) {
				return
			}
		}
	}
}

// Sub returns what h has recorded since an earlier snapshot of itself.
func (h Histogram) Sub(earlier Histogram) Histogram {
	for i, count := range &earlier.counts {
		h.counts[i] -= count
	}
	var borrow uint64
	h.sumLow, borrow = bits.Sub64(h.sumLow, earlier.sumLow, 0)
	h.sumHigh -= earlier.sumHigh + borrow
	return h
}

// String returns the count and the main percentiles.
func (h Histogram) String() string {
	return fmt.Sprintf("n=%d p50=%v p99=%v max=%v", h.Count(), human.Duration(h.Quantile(0.5)), human.Duration(h.Quantile(0.99)), human.Duration(h.Quantile(1)))
}

// MarshalJSON encodes the count, and the sum and the main percentiles in seconds.
func (h Histogram) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, `{"Count":%d,"Sum":%g,"P50":%g,"P90":%g,"P99":%g,"Max":%g}`, h.Count(), h.Seconds(),
		h.Quantile(0.5).Seconds(), h.Quantile(0.9).Seconds(), h.Quantile(0.99).Seconds(), h.Quantile(1).Seconds()), nil
}

// A recorder is the writing side of a Histogram, and needs no lock. Durations
// cluster, so it allocates its buckets in blocks, as they are first used.
type recorder struct {
	sumHigh, sumLow atomic.Uint64
	blocks          [bucketCount/blockSize + 1]atomic.Pointer[[blockSize]atomic.Int64]
}

const blockSize = 16

func (r *recorder) record(d time.Duration) {
	i := bucketOf(d)
	block := &r.blocks[i/blockSize]
	if block.Load() == nil {
		block.CompareAndSwap(nil, new([blockSize]atomic.Int64))
	}
	block.Load()[i%blockSize].Add(1)
	if d > 0 && r.sumLow.Add(uint64(d)) < uint64(d) {
		r.sumHigh.Add(1)
	}
}

func (r *recorder) copyTo(h *Histogram) {
	for b := range r.blocks {
		if block := r.blocks[b].Load(); block != nil {
			for i := range min(blockSize, bucketCount-b*blockSize) {
				h.counts[b*blockSize+i] = block[i].Load()
			}
		}
	}
	h.sumHigh, h.sumLow = r.sumHigh.Load(), r.sumLow.Load()
}
