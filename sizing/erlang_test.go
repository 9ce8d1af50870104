package sizing_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/sizing"
)

func TestWaitProbability(t *testing.T) {
	// The first is from pyworkforce's README, and the rest from exact arithmetic.
	assert.InDelta(t, 0.1741319335950498, sizing.WaitProbability(10, 14), 1e-14)
	for _, tc := range []struct {
		load float64
		size int
		want float64
	}{
		{5.85, 9, 0.174233}, {5.85, 10, 0.088374}, {5.85, 12, 0.018810}, {5.85, 13, 0.007897},
		{46.8, 64, 0.010901}, {46.8, 65, 0.007537},
		{0.3, 1, 0.3}, {0, 1, 0}, {5, 5, 1}, {5, 0, 1}, {sizing.MaxLoad, math.MaxInt, 0},
	} {
		assert.InDelta(t, tc.want, sizing.WaitProbability(tc.load, tc.size), 1e-6, "%+v", tc)
	}
	// At load + √load it tends to the Halfin-Whitt limit, 1/(1 + Φ(1)/φ(1)).
	assert.InDelta(t, 0.22336, sizing.WaitProbability(1e6, 1_001_000), 2e-4)
}

func TestSizeIsTheSmallestThatMeetsTheTarget(t *testing.T) {
	for load, want := range map[float64]int{0: 1, 5.85: 13, 46.8: 65} {
		size, err := sizing.Size(load, 0.01)
		require.NoError(t, err)
		assert.Equal(t, want, size)
	}
	for load := 1e-3; load <= sizing.MaxLoad; load *= 9.9 {
		for _, target := range []float64{0.9, 0.01, 1e-12, 5e-324} {
			size, err := sizing.Size(load, target)
			require.NoError(t, err)
			assert.LessOrEqual(t, sizing.WaitProbability(load, size), target)
			assert.Greater(t, sizing.WaitProbability(load, size-1), target)
		}
	}
}

func TestPredictMatchesTheSingleServerQueue(t *testing.T) {
	w, err := sizing.Predict(50, 10*time.Millisecond, 1)
	require.NoError(t, err)
	assert.Equal(t, 10*time.Millisecond, w.Mean())
	assert.Zero(t, w.Quantile(0.5))
	assert.InDelta(t, 0.02*math.Log(50), w.Quantile(0.99).Seconds(), 1e-9)
	assert.Equal(t, cistern.Never, w.Quantile(1))

	w, err = sizing.Predict(100, 10*time.Millisecond, 1)
	require.NoError(t, err)
	assert.Equal(t, []time.Duration{cistern.Never, cistern.Never}, []time.Duration{w.Mean(), w.Quantile(0.1)})
}

func TestBadInputIsRefused(t *testing.T) {
	for _, bad := range []float64{-1, math.NaN(), math.Inf(1), math.Inf(-1), sizing.MaxLoad + 1} {
		_, err := sizing.Size(bad, 0.01)
		require.ErrorContains(t, err, "load")
		_, err = sizing.Size(1, bad)
		require.ErrorContains(t, err, "chance")
		_, err = sizing.Predict(bad, time.Second, 1)
		require.Error(t, err)
		assert.True(t, math.IsNaN(sizing.WaitProbability(bad, 1)))
	}
	_, err := sizing.Size(1, 0)
	require.ErrorContains(t, err, "chance")
	_, err = sizing.Load(1, -1)
	require.ErrorContains(t, err, "hold")
	_, err = sizing.Predict(1, 1, -1)
	require.ErrorContains(t, err, "size")
}

func TestFleet(t *testing.T) {
	fleet := sizing.Fleet{Instances: 8, Limit: 100, Reserve: 4}
	require.NoError(t, fleet.Check(12))
	require.ErrorIs(t, fleet.Check(13), sizing.ErrOverLimit)
	require.ErrorContains(t, fleet.Check(math.MaxInt), "each may have 12")
	for word, bad := range map[string]sizing.Fleet{"instance": {Limit: 1}, "limit": {Instances: 1}, "reserve": {Instances: 1, Limit: 1, Reserve: 2}} {
		require.ErrorContains(t, bad.Check(1), word)
		require.NotErrorIs(t, bad.Check(1), sizing.ErrOverLimit)
	}
}
