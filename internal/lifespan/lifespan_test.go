package lifespan

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/loanstate"
)

const (
	ms     = time.Millisecond
	second = time.Second
	never  = clock.Never
)

func TestWhenAResourceExpires(t *testing.T) {
	for name, test := range map[string]struct {
		maxLifetime, expires, earliest, latest time.Duration
	}{
		"no limit":             {never, never, never, never},
		"a lifetime":           {100 * second, never, 100 * second, 108 * second},
		"an expiry":            {never, 50 * second, 50 * second, 50 * second},
		"an expiry before it":  {100 * second, 50 * second, 50 * second, 50 * second},
		"an expiry after it":   {100 * second, time.Hour, 100 * second, 108 * second},
		"the longest lifetime": {never - 1, never, never / 2, never},
	} {
		seen := map[clock.Instant]bool{}
		for range 100 {
			s := New(10*second, test.maxLifetime, test.expires, Unlimited, ms)
			require.GreaterOrEqual(t, s.Expires(), test.earliest, name)
			require.LessOrEqual(t, s.Expires(), test.latest, name)
			seen[s.Expires()] = true
		}
		assert.Equal(t, test.earliest != test.latest, len(seen) > 1, "%s: the jitter", name)
	}
}

func TestHowFarAheadASuccessorIsOrdered(t *testing.T) {
	for name, test := range map[string]struct{ life, create, ahead time.Duration }{
		"three creates and a late sweep": {100 * second, second, 5 * second},
		"at most half of the life":       {10 * second, 2 * second, 5 * second},
		"but more than one create":       {3 * second, 2 * second, 2500 * ms},
		"and not before it exists":       {second, 2 * second, second},
	} {
		s := New(0, never, test.life, Unlimited, test.create)
		assert.Equal(t, test.life-test.ahead, s.RenewAt(), name)
	}
}

func TestASuccessorIsOrderedOnceUnlessItsCreateFails(t *testing.T) {
	s := New(0, never, 100*second, Unlimited, second)
	due := s.RenewAt()
	until, _ := s.Unwatched()
	assert.Equal(t, due, until)
	assert.False(t, s.Lent(1, due-1, second))
	assert.True(t, s.Lent(2, due, second))

	s.SetOrdered(true)
	until, _ = s.Unwatched()
	assert.Equal(t, s.Expires(), until)
	assert.False(t, s.Lent(3, due, second))

	s.SetOrdered(false)
	assert.True(t, s.Lent(4, due, second))
}

func TestWhatNobodyBorrowsIsNotReplaced(t *testing.T) {
	s := New(0, never, 100*second, Unlimited, second)
	assert.False(t, s.InDemand(10*second, s.RenewAt()))
	assert.False(t, s.InDemand(80*second, s.RenewAt()-1))
	assert.True(t, s.InDemand(80*second, s.RenewAt()))
}

func TestASuccessorIsOrderedInTimeForTheLastUse(t *testing.T) {
	const uses, create = 10_000, 100 * ms
	for _, interval := range []time.Duration{ms / 10, ms, 30 * ms} {
		s := New(0, never, never, uses, create)
		loan, reviews := loanstate.Loan(1), 0
		for ; !s.WornOut(loan); loan++ {
			if _, last := s.Unwatched(); loan <= last {
				continue
			}
			if reviews++; s.Lent(loan, time.Duration(loan)*interval, create) {
				break
			}
		}
		ahead := time.Duration(uses-loan) * interval
		assert.GreaterOrEqual(t, ahead, 2*create, interval)
		assert.LessOrEqual(t, ahead, 7*create, interval)
		assert.Less(t, reviews, 20, "the other loans need no lock")
	}
}

func TestAResourceWearsOutWithItsLastUse(t *testing.T) {
	s := New(0, never, never, 3, ms)
	assert.False(t, s.WornOut(2))
	assert.True(t, s.WornOut(3))
	s.SetOrdered(true)
	_, last := s.Unwatched()
	assert.EqualValues(t, 2, last, "the pool has to see the last loan end")
}
