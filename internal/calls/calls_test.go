package calls

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/waitq"
)

const (
	second = time.Second
	limit  = 30 * second
)

// newLane starts a call in each of the first n seconds, for the callers with tickets
// 1 to n. A call's job is the second in which it started.
func newLane(n int) (*Lane[int], []*Call[int]) {
	l, clk := &Lane[int]{}, clock.Start()
	l.Init(limit)
	calls := make([]*Call[int], n)
	for i := range calls {
		calls[i] = &Call[int]{Job: i}
		l.Start(nil, calls[i], waitq.Ticket(i+1), &clk, time.Duration(i)*second) //nolint:staticcheck // nil is for no values
	}
	return l, calls
}

func TestWhichCallsCallersCountOn(t *testing.T) {
	for name, test := range map[string]struct {
		oldest          waitq.Ticket // that still waits
		succeeded       int          // the call that has, if not 0
		fresh, expected int
	}{
		"all their callers wait":     {1, 0, 2, 5},
		"the first two have left":    {3, 0, 2, 3},
		"all have left":              {waitq.Nobody, 0, 2, 2},
		"a later call has succeeded": {1, 2, 2, 2},
	} {
		l, calls := newLane(5)
		if test.succeeded != 0 {
			l.Finish(calls[test.succeeded], true, true)
		}
		again := l.Age(4*second, 2*second, test.oldest)
		assert.Equal(t, []int{test.fresh, test.expected}, []int{l.Fresh(), l.Expected()}, name)
		assert.Equal(t, 5*second, again, name)
		assert.Same(t, calls[4], l.Youngest(), name)
	}
}

func TestACallIsLostOnceItIsOldAndOvertaken(t *testing.T) {
	l, calls := newLane(4)
	lost, again := l.Lost(10*second, 5*second)
	assert.Zero(t, lost)
	assert.Equal(t, clock.Never, again)

	l.Finish(calls[2], true, true)
	for now, want := range map[clock.Instant]struct {
		lost  int
		again clock.Instant
	}{4 * second: {0, 5 * second}, 5 * second: {1, 6 * second}, 20 * second: {2, clock.Never}} {
		lost, again = l.Lost(now, 5*second)
		assert.Equal(t, want.lost, lost, now)
		assert.Equal(t, want.again, again, now)
	}
}

func TestTheOldestCallIsNeverExpendable(t *testing.T) {
	l, calls := newLane(5)
	assert.Nil(t, l.Expendable(0))
	for c := l.Expendable(limit); c != nil; c = l.Expendable(limit) {
		l.Cancel(c, 5*second)
		assert.Equal(t, context.Canceled, c.Context().Err())
	}
	assert.Equal(t, []int{1, 4}, []int{l.Live(), l.Canceled()})
	assert.NoError(t, calls[0].Context().Err())
}

func TestACallIsOverdueAtItsLimitAndStuckOnlyLater(t *testing.T) {
	l, calls := newLane(1)
	overdue, _, again := l.Expire(limit - 1)
	require.Empty(t, overdue)
	require.Equal(t, limit, again)

	late := limit + time.Minute // the time to tidy up runs from when the context ends
	overdue, stuck, again := l.Expire(late)
	require.Equal(t, calls, overdue)
	assert.Empty(t, stuck)
	assert.Equal(t, context.DeadlineExceeded, calls[0].Context().Err())
	require.Equal(t, late+second, again)

	_, stuck, again = l.Expire(again)
	assert.Equal(t, calls, stuck)
	assert.Equal(t, clock.Never, again)
	assert.Equal(t, Outcome{Overdue: true, Stuck: true}, calls[0].Outcome())
	assert.Equal(t, []int{1, 0}, []int{l.Running(), l.Unstuck()})

	l.Finish(calls[0], false, false)
	assert.Zero(t, l.Running())
}

func TestWhatBecomesOfACallsContext(t *testing.T) {
	for name, test := range map[string]struct {
		overdue, noticed, keep bool
		want                   error
	}{
		"an ordinary call":          {want: context.Canceled},
		"a kept one":                {keep: true},
		"an end that nobody saw":    {overdue: true, keep: true},
		"an end that has been seen": {overdue: true, noticed: true, keep: true, want: context.DeadlineExceeded},
	} {
		l, calls := newLane(1)
		ctx := calls[0].Context()
		_, hasDeadline := ctx.Deadline()
		assert.True(t, hasDeadline, name)
		if test.overdue {
			l.Expire(limit)
		}
		if test.noticed {
			<-ctx.Done()
		}
		kept := l.Finish(calls[0], true, test.keep)
		assert.Equal(t, test.want == nil, kept, name)
		assert.Equal(t, test.want, ctx.Err(), name)
		_, hasDeadline = ctx.Deadline()
		assert.Equal(t, !kept, hasDeadline, name)
	}
}

func TestAContextHasItsCallersValuesOnlyWhileTheCallRuns(t *testing.T) {
	type key struct{}
	parent, cancel := context.WithCancel(context.WithValue(t.Context(), key{}, "tenant"))
	l, _ := newLane(0)
	c, clk := &Call[int]{}, clock.Start()
	l.Start(parent, c, 1, &clk, 0)
	cancel()
	assert.NoError(t, c.Context().Err())
	assert.Equal(t, "tenant", c.Context().Value(key{}))
	l.Finish(c, true, true)
	assert.Nil(t, c.Context().Value(key{}))
}
