package waitq

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cistern/cistern/internal/clock"
)

const ms = time.Millisecond

func place(name string) *Place[string] {
	p := new(Place[string])
	p.Init(name)
	p.Reset()
	return p
}

func serveAll(q *Queue[string], now clock.Instant, hold time.Duration) (order string) {
	for p := q.Next(now, hold); p != nil; p = q.Next(now, hold) {
		order += p.Value
		q.Serve(p, now)
	}
	return order
}

func TestWhoGoesFirst(t *testing.T) {
	for name, tc := range map[string]struct {
		deadline, now, hold time.Duration
		order               string
	}{
		"no deadline":                    {clock.Never, time.Hour, time.Hour, "ab"},
		"no hold is known":               {100 * ms, 99 * ms, 0, "ab"},
		"four holds left":                {100 * ms, 80 * ms, 5 * ms, "ab"},
		"less than that":                 {100 * ms, 81 * ms, 5 * ms, "ba"},
		"half of its time left":          {100 * ms, 50 * ms, 20 * ms, "ab"},
		"half, but not a whole hold":     {100 * ms, 45 * ms, 60 * ms, "ba"},
		"it has only just come":          {100 * ms, 5 * ms, time.Second, "ab"},
		"it has waited, and cannot last": {100 * ms, 11 * ms, time.Second, "ba"},
	} {
		var q Queue[string]
		q.Join(place("a"), 0, tc.deadline)
		q.Join(place("b"), 0, clock.Never)
		assert.Equal(t, tc.order, serveAll(&q, tc.now, tc.hold), name)
	}
}

func TestARejoiningCallerGoesAheadOfLaterOnes(t *testing.T) {
	var q Queue[string]
	a, b := place("a"), place("b")
	for _, p := range []*Place[string]{a, b, place("c")} {
		q.Join(p, 0, clock.Never)
	}
	q.Serve(a, 0)
	q.Serve(b, 0)
	assert.Equal(t, 0, q.Rejoin(a, a.Ticket(), 0, clock.Never))
	assert.Equal(t, 1, q.Rejoin(b, b.Ticket(), 0, clock.Never))
	q.Rejoin(place("0"), 0, 0, clock.Never)
	assert.Equal(t, "0abc", serveAll(&q, 0, 0))
}

func TestLimitsRunOutInTheirOwnOrder(t *testing.T) {
	var q Queue[string]
	slow, late, early := place("slow"), place("late"), place("early")
	for _, p := range []*Place[string]{slow, late, early} {
		q.Join(p, 0, clock.Never)
	}
	late.SetLimit(30)
	early.SetLimit(10)
	expect := func(now clock.Instant, want *Place[string], next clock.Instant) {
		got, again := q.TimedOut(now)
		assert.Same(t, want, got)
		if assert.Equal(t, next, again); got != nil {
			q.Leave(got)
		}
	}
	expect(9, nil, 10)
	expect(10, early, 10)
	slow.SetLimit(20) // its strategy took a while to answer
	expect(10, nil, 20)
	q.Leave(slow)
	expect(25, nil, 30)
}

func TestEachCallerSponsorsOneCreate(t *testing.T) {
	var q Queue[string]
	b := place("b")
	for _, p := range []*Place[string]{place("a"), b, place("c")} {
		q.Join(p, 0, clock.Never)
	}
	sponsors := q.Sponsor().Value
	q.Leave(b)
	assert.Equal(t, "aca", sponsors+q.Sponsor().Value+q.Sponsor().Value)
}
