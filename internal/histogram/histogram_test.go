package histogram

import (
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cistern/cistern/internal/clock"
)

func TestADurationFallsInTheBucketThatEndsAtOrAfterIt(t *testing.T) {
	for d, bound := range map[time.Duration]time.Duration{
		-1: 0, 0: 0, 7: 8, 100: 100, 101: 125, time.Second: time.Second, time.Second + 1: 1250 * time.Millisecond, clock.Never: clock.Never,
	} {
		var r Recorder
		var h Counts
		r.Record(d, 3)
		r.CopyTo(&h)
		assert.Equal(t, map[time.Duration]int64{bound: 3}, maps.Collect(h.Buckets), d)
	}
}

func TestTheSumCarriesIntoItsHighHalf(t *testing.T) {
	var r Recorder
	var h Counts
	r.Record(1<<62, 11)
	r.Record(1<<62, 2)
	r.CopyTo(&h)
	sum := func() [2]uint64 { high, low := h.Sum(); return [2]uint64{high, low >> 62} }
	assert.Equal(t, [2]uint64{3, 1}, sum())
	part := h
	for range 3 {
		h.Add(&part)
	}
	assert.Equal(t, [2]uint64{13, 0}, sum())
	h.Sub(&part)
	assert.Equal(t, [2]uint64{9, 3}, sum())
}
