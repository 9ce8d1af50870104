package quota

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/clock"
)

const (
	ms       = time.Millisecond
	cost     = 10 * ms
	patience = time.Second
	now      = time.Hour
)

// full returns the seats of a ledger whose places they hold, so many each. They are
// named a, b and so on, and their clocks agree with the ledger's.
func full(t *testing.T, held ...int) (*Ledger, []*Seat) {
	l, size := &Ledger{}, 0
	for _, n := range held {
		size += n
	}
	l.Init(size)
	seats := make([]*Seat, len(held))
	for i, n := range held {
		seats[i] = l.NewSeat(string(rune('a'+i)), l.clock.Time(0), nil)
		for range n {
			require.True(t, seats[i].Take(Spare, 0))
		}
	}
	return l, seats
}

func (s *Seat) say(status Status, at clock.Instant) Answer {
	status.Cost, status.Patience = cost, patience
	return s.Report(status, at, nil)
}

func wants(n int, c Claim) Status { return Status{Want: Want{n, c}} }

func offers(k Kind, since clock.Instant) Status {
	return Status{Offer: Offer{Kind: k, Since: since, Places: 1}}
}

// release frees one of the seat's places, and returns whom that wakes.
func (s *Seat) release(at clock.Instant) []*Seat {
	s.Free()
	return s.say(Status{}, at).Wake
}

func TestWhoGetsAFreedPlace(t *testing.T) {
	type taker struct {
		held  int
		claim Claim
		since time.Duration
	}
	for name, c := range map[string]struct {
		first, second taker
		winner        int
	}{
		"the one that asked first":           {taker{1, Waiting, 0}, taker{1, Waiting, 0}, 0},
		"the one with fewer":                 {taker{2, Waiting, 0}, taker{1, Waiting, time.Minute}, 1},
		"a caller before a minimum":          {taker{0, Spare, 0}, taker{5, Waiting, time.Minute}, 1},
		"a caller before a likely one":       {taker{0, Likely, 0}, taker{0, Waiting, 900 * ms}, 1},
		"a likely one that has waited":       {taker{0, Likely, 0}, taker{0, Waiting, 1100 * ms}, 0},
		"the first of two minimums":          {taker{3, Spare, 0}, taker{0, Spare, 0}, 0},
		"a likely one with fewer, in a race": {taker{1, Waiting, 0}, taker{0, Likely, 0}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			_, seats := full(t, c.first.held, c.second.held, 1)
			takers := []taker{c.first, c.second}
			for i, taker := range takers {
				seats[i].say(wants(1, taker.claim), now+taker.since)
			}
			seats[0].say(wants(1, c.first.claim), now+c.second.since) // saying it again costs no turn
			woken := seats[2].release(now + c.second.since)
			require.Len(t, woken, 1)
			assert.Same(t, seats[c.winner], woken[0])
			assert.True(t, seats[c.winner].Take(takers[c.winner].claim, now))
			assert.False(t, seats[1-c.winner].Take(Waiting, now))
		})
	}
}

func TestAGrantedPlaceIsKeptForItsPoolUntilThatNeedsItLess(t *testing.T) {
	for name, later := range map[string]Status{"no longer": {}, "only likely": wants(1, Likely), "for its minimum": wants(1, Spare)} {
		t.Run(name, func(t *testing.T) {
			_, seats := full(t, 0, 0, 1)
			a, b := seats[0], seats[1]
			a.say(wants(1, Waiting), now)
			b.say(wants(1, Waiting), now)
			seats[2].release(now)
			assert.False(t, b.Take(Waiting, now))
			assert.False(t, a.Take(later.Want.Claim, now))

			assert.Len(t, a.say(later, now).Wake, 1)
			assert.True(t, b.Take(Waiting, now))
		})
	}
}

func TestAPlaceThatIsBeingFreedSparesTheIdleOnes(t *testing.T) {
	_, seats := full(t, 0, 1, 1)
	taker, freeing, idle := seats[0], seats[1], seats[2]
	freeing.say(Status{Freeing: 1}, now)
	idle.say(offers(Useless, 0), now)
	assert.Empty(t, taker.say(wants(1, Waiting), now).Wake)
	assert.False(t, taker.Short())

	woken := freeing.say(Status{}, now).Wake // its destroy takes too long
	require.Len(t, woken, 1)
	assert.Same(t, idle, woken[0])
	assert.True(t, idle.say(offers(Useless, 0), now).Yield)
	assert.False(t, freeing.YieldBusy(time.Hour, cost, now), "two places were given up for one need")
}

func TestWhoIsAskedToGiveAPlaceUp(t *testing.T) {
	slow := offers(Useless, 1)
	slow.Offer.Slow = true
	last := func(since clock.Instant) Status { return offers(LastCreate, since) }
	for name, c := range map[string]struct {
		offers [4]Status
		giver  int // -1 for nobody
	}{
		"nobody has anything":            {giver: -1},
		"the longest idle":               {[4]Status{offers(Useless, 3), offers(Perhaps, 2), offers(Useless, 4)}, 1},
		"a slow destroy comes last":      {[4]Status{slow, offers(Useless, now)}, 1},
		"a slow destroy if it must be":   {[4]Status{slow}, 0},
		"half may hang":                  {[4]Status{last(1), last(2)}, -1},
		"the youngest beyond half":       {[4]Status{last(1), last(3), last(2)}, 1},
		"longer idle before hanging":     {[4]Status{last(1), last(3), last(2), offers(Useless, 2)}, 3},
		"longer hanging before the idle": {[4]Status{last(1), last(3), last(2), offers(Useless, 4)}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			_, seats := full(t, 1, 1, 1, 1, 0)
			for i, status := range c.offers {
				seats[i].say(status, now)
			}
			if woken := seats[4].say(wants(1, Waiting), now).Wake; c.giver < 0 {
				assert.Empty(t, woken)
			} else if assert.Len(t, woken, 1) {
				assert.Same(t, seats[c.giver], woken[0])
			}
		})
	}
}

func TestAnEstimateIsNeverTakenUp(t *testing.T) {
	_, seats := full(t, 1, 0)
	seats[1].say(wants(1, Waiting), now)
	answer := seats[0].say(offers(Perhaps, 0), now)
	assert.False(t, answer.Yield)
	assert.Len(t, answer.Wake, 1, "it has to look")
}

func TestIdleTimesAreComparedAcrossClocks(t *testing.T) {
	l, seats := full(t, 2, 0)
	seats[0].Free()
	late := l.NewSeat("late", l.clock.Time(time.Minute), nil)
	require.True(t, late.Take(Waiting, 0))
	late.say(offers(Useless, time.Second), now)
	seats[0].say(offers(Useless, time.Minute), now)
	assert.Same(t, seats[0], seats[1].say(wants(1, Waiting), now).Wake[0])
}

func TestUnmetCountsTheWaitersBeyondAllOffers(t *testing.T) {
	_, seats := full(t, 0, 0, 0, 3)
	seats[3].say(Status{Offer: Offer{Kind: Perhaps, Places: 3}}, now)
	seats[0].say(wants(5, Likely), now)
	seats[1].say(wants(3, Waiting), now)
	assert.Zero(t, seats[1].Unmet())
	seats[2].say(wants(2, Waiting), now)
	assert.Equal(t, []int{0, 2, 2}, []int{seats[0].Unmet(), seats[1].Unmet(), seats[2].Unmet()})
}

func TestHolders(t *testing.T) {
	for want, held := range map[string][]int{
		`2 by "b"`:                     {0, 2},
		`3 by "c", 1 by "a", 1 by "b"`: {1, 1, 3},
		`5 by "e", 4 by "b", 3 by "a", the rest by 2 more`: {3, 4, 1, 2, 5},
	} {
		l, seats := full(t, held...)
		assert.Equal(t, want, l.Holders())
		seats[1].Free()
		assert.NotEqual(t, want, l.Holders())
	}
}
