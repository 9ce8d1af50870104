package clock

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const ms = time.Millisecond

func TestArithmeticSaturatesAtNever(t *testing.T) {
	for _, tc := range [][3]time.Duration{{1, 2, 3}, {5, -1, 4}, {1, Never, Never}, {Never, 1, Never}, {-1, Never, Never - 1}} {
		assert.Equal(t, tc[2], Add(tc[0], tc[1]), tc)
	}
	assert.Equal(t, 3*ms, Times(3, ms))
	assert.Equal(t, Never, Times(3, Never/2))
}

func TestInstantsAndTimesConvertBothWays(t *testing.T) {
	c := Start()
	assert.Equal(t, time.Hour, c.Instant(c.Time(time.Hour)))
	assert.Equal(t, Never, c.Instant(time.Time{}))
}

func TestAdvanceNeverGoesBack(t *testing.T) {
	var a Atomic
	for _, step := range [][2]time.Duration{{10, 10}, {19, 10}, {20, 20}, {3, 20}} {
		assert.True(t, a.Advance(step[0], 10))
		assert.Equal(t, step[1], a.Load())
	}
}

func TestEstimates(t *testing.T) {
	steady := slices.Repeat([]time.Duration{ms}, 30)
	for name, tc := range map[string]struct {
		samples       []time.Duration
		mean, typical time.Duration
	}{
		"the first counts in full": {[]time.Duration{ms}, ms, ms},
		"an outlier":               {append(steady, time.Minute), 7500 * ms, 1375 * time.Microsecond},
		"a long first":             {append([]time.Duration{time.Minute}, steady...), 1090 * ms, 5 * ms},
		"a lasting change":         {append(steady, slices.Repeat([]time.Duration{20 * ms}, 40)...), 20 * ms, 20 * ms},
	} {
		var mean Mean
		var typical Typical
		for _, d := range tc.samples {
			mean.Observe(d)
			typical.Observe(d)
		}
		assert.InEpsilon(t, tc.mean, mean.Get(), 0.1, name)
		assert.InEpsilon(t, tc.typical, typical.Get(), 0.3, name)
	}
}
