package pace

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/clock"
)

const ms = time.Millisecond

var errRefused = errors.New("refused")

func succeed(p *Pacer, creates int) {
	for i := range creates {
		p.Succeeded(Ordinary, 50*ms, i+1, 0)
	}
}

// backOff fails two creates at instant 0, in a pool that has so many resources.
func backOff(p *Pacer, resources int) {
	p.Failed(0, errRefused, resources)
	p.Failed(0, errRefused, resources)
}

func TestAllowance(t *testing.T) {
	for name, test := range map[string]struct {
		history  func(*Pacer)
		now      clock.Instant
		activity Activity
		want     int
	}{
		"a new pool":                     {func(*Pacer) {}, 0, Activity{}, 10},
		"young creates take it up":       {func(*Pacer) {}, 0, Activity{Places: 7, Running: 7, Fresh: 7}, 3},
		"hanging creates do not":         {func(*Pacer) {}, 0, Activity{Places: 10, Running: 10}, 10},
		"a round of successes":           {func(p *Pacer) { succeed(p, 10) }, 0, Activity{Places: 10}, 50},
		"a rest":                         {func(p *Pacer) { succeed(p, 10); p.Rest() }, 0, Activity{Places: 10}, 10},
		"one failure":                    {func(p *Pacer) { succeed(p, 10); p.Failed(0, errRefused, 10) }, 0, Activity{Places: 10}, 10},
		"two failures":                   {func(p *Pacer) { backOff(p, 0) }, 9 * ms, Activity{}, 0},
		"the end of the pause":           {func(p *Pacer) { backOff(p, 0) }, 10 * ms, Activity{}, 1},
		"below what the server admitted": {func(p *Pacer) { backOff(p, 8) }, 0, Activity{Places: 5}, 3},
		"the same, after the pause":      {func(p *Pacer) { backOff(p, 8) }, 10 * ms, Activity{Places: 5}, 4},
		"failures long ago":              {func(p *Pacer) { backOff(p, 0) }, memory, Activity{}, 10},
		"failures forgiven":              {func(p *Pacer) { backOff(p, 0); p.Forgive() }, 0, Activity{}, 10},
		"a fixed cap":                    {func(p *Pacer) { p.Init(30) }, 0, Activity{Places: 4, Running: 4}, 26},
		"a fixed cap in a backoff":       {func(p *Pacer) { p.Init(2); backOff(p, 0) }, time.Second, Activity{Places: 2, Running: 2}, 0},
	} {
		var p Pacer
		test.history(&p)
		n, _ := p.Allowance(test.now, test.activity, true)
		assert.Equal(t, test.want, n, name)
	}
}

// Whatever were left over would start only when something else happened to the pool.
func TestOneAllowanceHasAllThatMayStartInABackoff(t *testing.T) {
	for _, now := range []clock.Instant{0, time.Second} {
		for admitted := range 25 {
			for places := range 25 {
				var p Pacer
				backOff(&p, admitted)
				n, retryAt := p.Allowance(now, Activity{Places: places}, true)
				require.Equal(t, now == 0, retryAt == firstPause, "it says when to ask again")
				for i := range n {
					p.Started(now, places+i)
				}
				more, _ := p.Allowance(now, Activity{Places: places + n, Running: n, Fresh: n}, true)
				require.Zero(t, more, "at %v, with %d places of %d", now, places, admitted)
			}
		}
	}
}

func TestChurnInASmallPoolDoesNotWidenTheWindow(t *testing.T) {
	var p Pacer
	for range 1000 {
		p.Succeeded(Ordinary, ms, 1, 0)
	}
	n, _ := p.Allowance(0, Activity{Places: 1}, true)
	assert.Less(t, n, 20)
}

func TestPausesDoubleUpToALimitThatIsLowerForCallers(t *testing.T) {
	for forCaller, longest := range map[bool]time.Duration{true: 200 * ms, false: 5 * time.Second} {
		var p Pacer
		backOff(&p, 0)
		now := clock.Instant(0)
		for i := range 12 {
			n, retryAt := p.Allowance(now, Activity{}, forCaller)
			require.Zero(t, n)
			require.Equal(t, min(10*ms<<i, longest), retryAt-now)
			now = retryAt
			require.Equal(t, Retry, p.Started(now, 0))
			p.Failed(now, errRefused, 0)
		}
		assert.Equal(t, errRefused, p.Err(now))
	}
}

func TestARetryThatSucceedsEndsABackoffAndAReplacementDoesNot(t *testing.T) {
	for places, want := range map[int]Attempt{4: Replacement, 5: Retry} {
		var p Pacer
		backOff(&p, 5)
		require.Equal(t, want, p.Started(time.Second, places))
		p.Succeeded(want, ms, 5, 0)
		assert.Equal(t, want == Replacement, p.BackingOff(time.Second))
	}
}

func TestPatienceFollowsTheTypicalCreate(t *testing.T) {
	for took, want := range map[time.Duration]time.Duration{ms: minPatience, 2 * time.Second: 6 * time.Second} {
		var p Pacer
		_, known := p.Typical()
		assert.False(t, known)
		p.Succeeded(Ordinary, took, 1, 0)
		assert.Equal(t, want, p.Patience())
		assert.Equal(t, want, p.Reliance(0))
		backOff(&p, 1)
		assert.Equal(t, callerPause, p.Reliance(0), "retries go on even if they hang")
	}
}

func TestAttemptsThatAreCutShortEarnTheNextALittleMorePatience(t *testing.T) {
	var p Pacer
	for _, more := range []time.Duration{time.Second, 2 * time.Second, 2 * time.Second} {
		p.CutShort()
		assert.Equal(t, minPatience+more, p.Patience())
	}
	p.Succeeded(Ordinary, ms, 1, 0)
	assert.Equal(t, minPatience, p.Patience())
}
