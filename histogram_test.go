package cistern_test

import (
	"encoding/json"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
)

// holds makes one loan for each duration, and returns their histogram.
func (r *rig) holds(durations ...time.Duration) cistern.Histogram {
	before := r.Stats().HoldTime
	for _, d := range durations {
		l := r.take()
		time.Sleep(d)
		l.Release()
		time.Sleep(ms) // slow enough not to be sampled
	}
	return r.Stats().HoldTime.Sub(before)
}

func TestQuantilesAreWithinFifteenPercentAtEveryScale(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		for d := time.Duration(1); d < 365*24*time.Hour; d += d/20 + 1 {
			h := r.holds(d)
			require.InEpsilon(t, d, h.Quantile(0.5), 0.15)
			require.Equal(t, d, h.Sum())
		}
	})
}

func TestHistogram(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		h := r.holds(append(slices.Repeat([]time.Duration{ms}, 99), time.Second)...)
		assert.EqualValues(t, 100, h.Count())
		assert.Equal(t, []int64{0, 99, 99}, []int64{h.CountAtMost(ms / 2), h.CountAtMost(ms), h.CountAtMost(500 * ms)})
		assert.InDelta(t, 1.099, h.Seconds(), 1e-9)
		for q, want := range map[float64]time.Duration{-1: ms, 0: ms, 0.5: ms, 0.99: ms, 0.991: time.Second, 1: time.Second, 2: time.Second} {
			assert.InEpsilon(t, want, h.Quantile(q), 0.15, q)
		}
		assert.Zero(t, h.Quantile(math.NaN()))
		assert.Zero(t, cistern.Histogram{}.Quantile(0.5))
		assert.Equal(t, map[time.Duration]int64{ms: 99, time.Second: 1}, maps.Collect(h.Buckets()))
		assert.Equal(t, "n=100 p50=889µs p99=889µs max=889ms", h.String())

		text, err := json.Marshal(r.Stats())
		require.NoError(t, err)
		assert.Contains(t, string(text), `"HoldTime":{"Count":100,"Sum":1.099,`)
	})
}

func TestTheSumOfHoldsOutlastsADuration(t *testing.T) {
	scenario(t, config{MaxSize: 1000}, func(t *testing.T, r *rig) {
		const year = 365 * 24 * time.Hour
		r.rush(1000, year)
		h := r.Stats().HoldTime
		assert.Equal(t, cistern.Never, h.Sum())
		assert.InEpsilon(t, 1000*year.Seconds(), h.Seconds(), 1e-9)
		assert.Equal(t, ms, r.holds(ms).Sum())
	})
}

func TestAHistogramSurvivesJSON(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		huge := r.holds(0, 3, ms, 200*365*24*time.Hour)
		for _, h := range []cistern.Histogram{{}, huge, huge.Add(huge).Add(huge)} {
			text, err := json.Marshal(h)
			require.NoError(t, err)
			var decoded cistern.Histogram
			require.NoError(t, json.Unmarshal(text, &decoded))
			assert.Equal(t, h, decoded)
		}
		assert.Equal(t, huge, huge.Add(huge).Sub(huge))
	})
	for _, text := range []string{`{"Count":3,"Sum":1}`, `{"Count":1,"SumNanoseconds":1,"Buckets":[[-1,1]]}`, `{"SumNanoseconds":-1}`, `7`} {
		assert.Error(t, json.Unmarshal([]byte(text), new(cistern.Histogram)), text)
	}
}
