package autosize

import (
	"cmp"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

func TestTheLimitStaysWithinMaxSize(t *testing.T) {
	for maxSize, want := range map[int]int{0: 0, 1: 1, 3: 3, 100: firstLimit, math.MaxInt: firstLimit} {
		limit, _ := New(maxSize, time.Now).Step(0, 1000)
		assert.Equal(t, want, limit, "New(%d)", maxSize)

		s := New(10, time.Now)
		s.Resize(maxSize)
		limit, _ = s.Step(0, 1000)
		assert.Equal(t, want, limit, "Resize(%d)", maxSize)
	}
}

func TestAPoolWhereNobodyWaitsNeedsNoTimer(t *testing.T) {
	w := newWorld(1, small)
	p, stop := w.settled()
	stop()
	w.run(5 * sec)
	assert.Empty(t, w.timers)
	_, again := p.search.Step(w.now, 0)
	assert.Equal(t, never, again)
}

func TestAPausedPoolNeedsNoTimer(t *testing.T) {
	limit, again := New(0, time.Now).Step(0, 5)
	assert.Zero(t, limit)
	assert.Equal(t, never, again)
}

func TestLoansThatTakeNoTimeDoNotUpsetTheSearch(t *testing.T) {
	s := New(math.MaxInt, func() time.Time { return time.Time{} })
	for i := range 10_000 {
		now := time.Duration(i/100) * 70 * ms
		limit, again := s.Step(now, 1+i%7)
		require.Positive(t, limit)
		require.False(t, math.IsNaN(s.centre+s.hold+s.cost))
		require.Greater(t, again, now)
		s.Lent(now)
		s.Ended(now, 0, i%3 > 0)
	}
}

func TestOnlyANewPoolsFirstStepsAreAGuess(t *testing.T) {
	w := newWorld(1, small)
	p := w.pool(1000)
	p.callers(w.crowd())
	assert.True(t, p.search.Guessing())
	w.settle()
	w.hold *= 10
	for range 100 {
		w.run(50 * ms)
		assert.False(t, p.search.Guessing())
	}
}

func TestCallersWhoNeverWaitAreLetPastLongLoans(t *testing.T) {
	w := newWorld(1, small)
	p := w.pool(100)
	p.strategy = tries
	for p.open < 20 && w.now < time.Minute {
		if !p.acquire(func(func(bool)) {}) {
			w.run(10 * ms)
		}
	}
	assert.InDelta(t, sec, w.now, float64(50*ms))
}

func TestASampleMeasuresItsLoans(t *testing.T) {
	m := newSample(sec)
	m.ceiling = 0.5
	m.pass(sec/2, 100, 100) // before it began
	m.pass(2*sec, 2, 0)
	m.pass(5*sec, 6, 1)
	m.add(100*ms, true)
	m.add(300*ms, false)
	m.add(time.Hour, true)

	assert.InDelta(t, 5, m.open(), 1e-9)
	assert.InDelta(t, 0.3, m.hold(), 1e-9)
	assert.InDelta(t, 0.45, m.cost(), 1e-9, "failed loans take time and get nothing done")
	assert.Less(t, m.bound(-1), m.cost())
	assert.False(t, m.carried())
}

func TestProbesLieOnEitherSideOfTheCentre(t *testing.T) {
	for centre, want := range map[float64][2]float64{1: {1, 2}, 2: {2, 3}, 2.9: {2, 4}, 10: {9, 12}, 100: {92, 109}} {
		low, high := tuner{phase: below}, tuner{phase: above}
		assert.Equal(t, want, [2]float64{math.Round(low.limit(centre)), math.Round(high.limit(centre))}, centre)
	}
}

func TestSlotsFollowTheWallClock(t *testing.T) {
	tuner := tuner{phase: resting}
	for _, slot := range []struct {
		at, left time.Duration
		phase    phase
	}{
		{150 * ms, 100 * ms, resting}, // too late to probe
		{250 * ms, 250 * ms, resting}, // nothing to compare with
		{999 * ms, 251 * ms, above},   // the wall clock is a little behind
		{1260 * ms, 240 * ms, below},
		{1500 * ms, 250 * ms, ending},
		{1750 * ms, 250 * ms, resting},
		{2000 * ms, 250 * ms, above},
		{-time.Hour + 600*ms, 150 * ms, resting}, // it jumped
	} {
		assert.Equal(t, slot.left, tuner.next(time.Unix(1e9, 0).Add(slot.at), 0.01), slot.at)
		assert.Equal(t, slot.phase, tuner.phase, slot.at)
	}
}

func TestTheCentreMovesUpOnlyForMoreWork(t *testing.T) {
	slot := func(open int, hold time.Duration, ok bool) probe {
		m := newSample(0)
		m.pass(sec, open, 100)
		for range 100 {
			m.add(hold, ok)
		}
		return probe{sample: m}
	}
	for name, c := range map[string]struct {
		above probe
		want  int
	}{
		"loans are no slower":   {slot(12, 10*ms, true), 1},
		"the same work is done": {slot(12, 12*ms, true), -1},
		"less work is done":     {slot(12, 20*ms, true), -1},
		"nothing ended well":    {slot(12, ms, false), -1},
		"no more were open":     {slot(10, 20*ms, true), 0},
	} {
		tuner := tuner{length: shortestSlot, probes: [2]probe{c.above, slot(10, 10*ms, true)}}
		assert.Equal(t, c.want, cmp.Compare(tuner.compare(10), 1), name)
	}
}
