package cistern

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"math/big"
	"time"

	"github.com/cistern/cistern/internal/histogram"
	"github.com/cistern/cistern/internal/human"
)

// A Histogram counts durations in buckets, ten to each power of ten. The zero
// Histogram is empty.
type Histogram struct{ counts histogram.Counts }

// Count returns the number of recorded durations.
func (h Histogram) Count() int64 { return h.counts.AtMost(Never) }

// CountAtMost returns how many of them were d or less. It is exact where d is the
// largest duration of a bucket; see [Histogram.Buckets].
func (h Histogram) CountAtMost(d time.Duration) int64 { return h.counts.AtMost(d) }

// Sum returns their exact total, or [Never] if that is too large for a Duration.
func (h Histogram) Sum() time.Duration {
	high, low := h.counts.Sum()
	if high > 0 {
		return Never
	}
	return time.Duration(min(low, math.MaxInt64))
}

// Seconds returns their total in seconds, however large.
func (h Histogram) Seconds() float64 {
	high, low := h.counts.Sum()
	return (math.Ldexp(float64(high), 64) + float64(low)) / float64(time.Second)
}

// Quantile returns the duration that the share q of them do not exceed, to within
// 15%: Quantile(0.99) is the 99th percentile. It takes a q outside 0 to 1 as the
// nearer of the two, and returns 0 for an empty histogram.
func (h Histogram) Quantile(q float64) time.Duration { return h.counts.Quantile(q) }

// Buckets yields the largest duration and the count of each bucket that is not
// empty, in rising order. Every duration from 10 ns up of the form 1, 2.5 or 5
// times a power of ten is the largest of a bucket, and 0 has a bucket to itself.
func (h Histogram) Buckets() iter.Seq2[time.Duration, int64] { return h.counts.Buckets }

// Sub returns what h has recorded since an earlier snapshot of itself.
func (h Histogram) Sub(earlier Histogram) Histogram {
	h.counts.Sub(&earlier.counts)
	return h
}

// Add returns what h and other have recorded together, as for several pools.
func (h Histogram) Add(other Histogram) Histogram {
	h.counts.Add(&other.counts)
	return h
}

// String returns the count and the main percentiles.
func (h Histogram) String() string {
	return fmt.Sprintf("n=%d p50=%v p99=%v max=%v", h.Count(), human.Duration(h.Quantile(0.5)), human.Duration(h.Quantile(0.99)), human.Duration(h.Quantile(1)))
}

// histogramJSON has the figures for people in seconds, and then the exact data.
type histogramJSON struct {
	Count                   int64
	Sum, P50, P90, P99, Max float64
	SumNanoseconds          *big.Int
	Buckets                 [][2]int64 // the largest duration in nanoseconds, and the count
}

// MarshalJSON encodes the count, the sum and the main percentiles in seconds, and
// then the exact sum and the buckets in nanoseconds.
func (h Histogram) MarshalJSON() ([]byte, error) {
	high, low := h.counts.Sum()
	sum := new(big.Int).SetUint64(high)
	j := histogramJSON{
		h.Count(), h.Seconds(), h.Quantile(0.5).Seconds(), h.Quantile(0.9).Seconds(), h.Quantile(0.99).Seconds(), h.Quantile(1).Seconds(),
		sum.Lsh(sum, 64).Or(sum, new(big.Int).SetUint64(low)), [][2]int64{},
	}
	for bound, n := range h.Buckets() {
		j.Buckets = append(j.Buckets, [2]int64{int64(bound), n})
	}
	return json.Marshal(j)
}

// UnmarshalJSON decodes what MarshalJSON wrote into the same histogram.
func (h *Histogram) UnmarshalJSON(text []byte) error {
	var j *histogramJSON
	if err := json.Unmarshal(text, &j); err != nil || j == nil {
		return err
	}
	var decoded Histogram
	for _, bucket := range j.Buckets {
		if bucket[0] < 0 || bucket[1] < 0 {
			return fmt.Errorf("cistern: a Histogram's bucket %v is negative", bucket)
		}
		decoded.counts.AddToBucket(time.Duration(bucket[0]), bucket[1])
	}
	sum := j.SumNanoseconds
	if decoded.Count() != j.Count || sum == nil || sum.Sign() < 0 || sum.BitLen() > 128 {
		return errors.New("cistern: a Histogram needs its SumNanoseconds, and Buckets that add up to its Count")
	}
	low := new(big.Int).And(sum, new(big.Int).SetUint64(math.MaxUint64))
	decoded.counts.SetSum(sum.Rsh(sum, 64).Uint64(), low.Uint64())
	*h = decoded
	return nil
}
