package quota

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/clock"
)

func TestWhenABusyResourceMakesWay(t *testing.T) {
	for name, c := range map[string]struct {
		mine, theirs int
		age, cost    time.Duration
		yields       bool
	}{
		"to even out the shares":            {4, 2, 0, cost, true},
		"not for a difference of one":       {3, 2, time.Hour, cost, false},
		"not to a larger share":             {1, 2, time.Hour, cost, false},
		"not before its turn is over":       {1, 0, 79 * ms, cost, false},
		"when its turn is over":             {1, 0, 80 * ms, cost, true},
		"costly moves do not stretch turns": {1, 0, 250 * ms, 100 * ms, true},
		"a turn lasts as long as a move":    {1, 0, 900 * ms, time.Second, false},
	} {
		t.Run(name, func(t *testing.T) {
			_, seats := full(t, c.mine, c.theirs)
			assert.False(t, seats[0].YieldBusy(c.age, c.cost, now), "nobody needs it")
			seats[1].say(wants(1, Waiting), now)
			assert.Equal(t, c.yields, seats[0].YieldBusy(c.age, c.cost, now))
		})
	}
}

func TestHowLongAnIdleResourceIsKept(t *testing.T) {
	const never = time.Hour
	for name, c := range map[string]struct {
		theirs      int
		claim       Claim
		sinceFought time.Duration
		cost, grace time.Duration
	}{
		"for a moment":                         {3, Waiting, never, cost, cost / 4},
		"however costly it was":                {3, Waiting, never, time.Minute, 25 * ms},
		"longer if nobody waits":               {3, Likely, never, cost, 8 * cost},
		"through a lull, if it was fought for": {3, Waiting, 9 * time.Second, cost, lull},
		"but not from a pool with fewer":       {0, Waiting, 9 * time.Second, cost, cost / 4},
	} {
		t.Run(name, func(t *testing.T) {
			_, seats := full(t, 0, c.theirs, 2)
			giver, taker, rival := seats[0], seats[1], seats[2]
			fought := now - c.sinceFought
			giver.say(wants(1, Waiting), fought)
			require.True(t, rival.YieldBusy(0, cost, fought))
			rival.release(fought)
			require.True(t, giver.Take(Waiting, fought))

			taker.say(wants(1, c.claim), now)
			status := offers(Useless, now)
			status.Cost = c.cost
			assert.Equal(t, Answer{Again: now + c.grace}, giver.Report(status, now, nil))
			assert.True(t, giver.Report(status, now+c.grace, nil).Yield)
		})
	}
}

func TestPoolsWhoseCreatesHangQueueForOnePlaceAtATime(t *testing.T) {
	l, seats := full(t, 1, 1, 6)
	a, b := seats[0], seats[1]
	hanging := Status{Want: Want{5, Waiting}, Hanging: true}
	assert.Equal(t, 2*patience, a.say(hanging, patience).Again)
	assert.Equal(t, clock.Never, b.say(hanging, patience).Again)
	assert.Zero(t, l.waitedFor)

	woken := a.say(hanging, 2*patience).Wake
	require.Len(t, woken, 1)
	assert.Same(t, b, woken[0])
	assert.Equal(t, 2*patience+patience/2, b.say(hanging, 2*patience).Again, "two of eight places")
	a.say(wants(5, Waiting), 2*patience) // its hanging create is gone, but none has succeeded
	assert.Equal(t, 1, l.waitedFor)

	a.Created(cost)
	a.say(wants(5, Waiting), 2*patience)
	assert.Equal(t, 5, l.waitedFor)
	assert.Equal(t, cost, b.CreateTime())
}
