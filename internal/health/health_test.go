package health

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/clock"
)

const ms = time.Millisecond

func newMonitor() *Monitor {
	var m Monitor
	m.Init(time.Second, 2*time.Minute)
	return &m
}

// fail fails a check at once, and reports whether that starts a round.
func fail(m *Monitor, now clock.Instant) bool { return m.Failed(m.Begin(now, 0), false, 0, now) }

// window returns how many checks for callers may run at once, up to 1,000.
func window(m *Monitor, now clock.Instant) (n int) {
	for ; n < 1000; n++ {
		if ok, _ := m.MayCheck(now, n); !ok {
			break
		}
	}
	return n
}

func TestWhatCastsDoubt(t *testing.T) {
	for name, test := range map[string]struct {
		event  func(*Monitor)
		doubts bool
	}{
		"a discard":      {(*Monitor).Discarded, true},
		"a failed check": {func(m *Monitor) { fail(m, 0) }, true},
		"a passed check": {func(m *Monitor) { m.Passed(m.Begin(0, 0), ms) }, false},
	} {
		m, r := newMonitor(), &Record{}
		m.Vouch(r, 0)
		test.event(m)
		assert.Equal(t, test.doubts, m.Doubts(r), name)
		m.Vouch(r, ms)
		assert.False(t, m.Doubts(r), name)
	}
}

func TestOnlyACheckBegunAfterADiscardProvesAnything(t *testing.T) {
	m := newMonitor()
	before := m.Begin(0, 0)
	m.Discarded()
	after := m.Begin(0, 1)
	assert.False(t, m.Passed(before, ms))
	assert.True(t, m.Passed(after, ms))
}

func TestTheWindowFollowsHowTenChecksFared(t *testing.T) {
	for name, test := range map[string]struct {
		each   time.Duration // the backend answers one at a time
		passes bool
		want   int
	}{
		"quick passes widen it":      {ms, true, 42},
		"slower ones as far as fits": {30 * ms, true, 25},
		"slow ones narrow it":        {95 * ms, true, 8},
		"quick failures leave it":    {ms, false, 10},
		"slow failures narrow it":    {95 * ms, false, 8},
	} {
		m := newMonitor()
		var checks []Check
		for i := range window(m, 0) {
			checks = append(checks, m.Begin(0, i))
		}
		for i, c := range checks {
			if now := time.Duration(i+1) * test.each; test.passes {
				m.Passed(c, now)
			} else {
				m.Failed(c, false, 0, now)
			}
		}
		assert.Equal(t, test.want, window(m, time.Second), name)
	}
}

func TestSilenceLiftsTheWindowForOneTimeLimit(t *testing.T) {
	m := newMonitor()
	m.Failed(m.Begin(0, 0), true, 0, time.Second)
	ok, lifted := m.MayCheck(time.Second, firstWindow)
	require.False(t, ok, "the next checks have yet to show whether they get an answer")
	assert.Equal(t, 1000, window(m, lifted))
	assert.Equal(t, firstWindow, window(m, lifted+time.Second))
	m.Passed(m.Begin(lifted, 0), lifted+ms)
	assert.Less(t, window(m, lifted+ms), 20)
}

func TestRoundsThatKeepRecurringComeEverMoreSeldom(t *testing.T) {
	m := newMonitor()
	var seconds []int
	for second := range 200 {
		if fail(m, time.Duration(second)*time.Second) {
			seconds = append(seconds, second)
		}
		m.NoneListed()
	}
	assert.Equal(t, []int{0, 1, 3, 7, 15, 31, 63, 123, 183}, seconds)
}

func TestAFailureWithinARoundStartsNoOther(t *testing.T) {
	m := newMonitor()
	earlier := m.Begin(0, 0)
	require.True(t, fail(m, 0))
	within := m.Begin(0, 1)
	m.NoneListed()
	assert.False(t, m.Failed(earlier, true, 0, time.Minute))
	assert.False(t, m.Failed(within, true, 0, time.Minute))
	assert.True(t, fail(m, time.Minute))
}

func TestKeepAliveChecksAreSpreadAndThoseOfARoundAreNot(t *testing.T) {
	m := newMonitor()
	ok, _ := m.MayCheckIdle(0, 0, 100)
	require.True(t, ok)
	ok, again := m.MayCheckIdle(0, 0, 100)
	assert.False(t, ok)
	assert.Equal(t, 60*ms, again)

	require.True(t, fail(m, 0))
	for running := range firstWindow {
		ok, _ = m.MayCheckIdle(0, running, 100)
		assert.Equal(t, running < firstWindow/2, ok, "half of the window is left to callers")
	}
}

func TestTheRefillPausesOnlyIfReplacementsFailToo(t *testing.T) {
	for createdAt, want := range map[clock.Instant]clock.Instant{0: 0, 20 * ms: 30*ms + refillPause} {
		m := newMonitor()
		fail(m, 10*ms)
		m.Failed(m.Begin(30*ms, 0), false, createdAt, 30*ms)
		assert.Equal(t, want, m.RefillAt())
	}
}

func TestCallersStopCountingOnChecksThatFailInTheirTime(t *testing.T) {
	m := newMonitor()
	fail(m, 10*ms)
	assert.True(t, m.FailingSince(5*ms))
	assert.False(t, m.FailingSince(15*ms))
	m.Passed(m.Begin(20*ms, 0), 21*ms)
	assert.False(t, m.FailingSince(5*ms))
}
