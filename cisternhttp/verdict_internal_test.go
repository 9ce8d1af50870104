package cisternhttp

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
)

func TestFewSnapshotsAreKeptHoweverLongAPoolIsWatched(t *testing.T) {
	var past snapshots
	start := time.Now()
	for age := time.Duration(0); age < 24*time.Hour; age += interval {
		past.add(&snapshot{cistern.Stats{MaxSize: 1}, start.Add(age)})
		require.LessOrEqual(t, len(past), 16)
	}
}
