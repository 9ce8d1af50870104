// Package calls keeps track of running factory calls: which of them callers can
// count on, and which are overdue or stuck. It starts no goroutine.
//
// Except for Call.Context, the methods need the pool's lock.
package calls

import (
	"context"
	"time"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/list"
	"github.com/cistern/cistern/internal/waitq"
)

// A Call is the record of one running factory function. It lives inside its Job.
type Call[J any] struct {
	Job J

	ctx     callContext
	node    list.Node[*Call[J]]
	started clock.Instant
	ticket  waitq.Ticket  // of the last caller that it was started for; 0 for none
	stuckAt clock.Instant // set when its context ends
	outcome Outcome
}

// An Outcome is what happened to a call before it returned.
type Outcome struct {
	Overdue  bool // it ran past its time limit
	Canceled bool // the pool no longer wanted its result
	Stuck    bool // it ignored the end of its context
	Outrun   bool // a call that started later succeeded first
}

// Context returns the context that the function runs under.
func (c *Call[J]) Context() context.Context { return &c.ctx }

// Started returns when the call began.
func (c *Call[J]) Started() clock.Instant { return c.started }

// Outcome returns what has happened to the call so far.
func (c *Call[J]) Outcome() Outcome { return c.outcome }

// A Lane holds the running calls of one factory function. A call passes through
// the first three lists in order, so together they are in order of start.
type Lane[J any] struct {
	fresh    list.List[*Call[J]] // younger than the pool's patience
	slow     list.List[*Call[J]] // older, but a caller that it was started for still waits
	lagging  list.List[*Call[J]] // no longer counted on
	overdue  list.List[*Call[J]] // past their time limit, and expected to return
	canceled list.List[*Call[J]] // no longer wanted, and expected to return
	stuck    int

	limit     time.Duration
	overtaken clock.Instant // a call that started at this instant has succeeded
	lastStuck clock.Instant // the latest start of a call that became stuck
}

// Init readies a lane whose calls have the given time limit.
func (l *Lane[J]) Init(limit time.Duration) { l.limit, l.overtaken = limit, -1 }

// Limit returns the time limit of the lane's calls.
func (l *Lane[J]) Limit() time.Duration { return l.limit }

// Fresh counts the calls that are younger than the pool's patience.
func (l *Lane[J]) Fresh() int { return l.fresh.Len() }

// Expected counts the calls that waiting callers can count on.
func (l *Lane[J]) Expected() int { return l.fresh.Len() + l.slow.Len() }

// Live counts the calls whose contexts have not ended.
func (l *Lane[J]) Live() int { return l.Expected() + l.lagging.Len() }

// Overdue counts the calls that are past their time limit, but not yet stuck.
func (l *Lane[J]) Overdue() int { return l.overdue.Len() }

// Canceled counts the calls that were canceled, but are not yet stuck.
func (l *Lane[J]) Canceled() int { return l.canceled.Len() }

// Stuck counts the calls that ignore the end of their contexts.
func (l *Lane[J]) Stuck() int { return l.stuck }

// StuckLately is Stuck until a call that started after all of those has succeeded, and then 0.
func (l *Lane[J]) StuckLately() int {
	if l.lastStuck <= l.overtaken {
		return 0
	}
	return l.stuck
}

// Unstuck counts all calls but the stuck ones.
func (l *Lane[J]) Unstuck() int { return l.Live() + l.Overdue() + l.Canceled() }

// Running counts all calls.
func (l *Lane[J]) Running() int { return l.Unstuck() + l.stuck }

// Start adds c, which runs for the callers up to ticket, and whose context has the
// values of parent unless that is nil. It returns when Expire has to be called.
func (l *Lane[J]) Start(parent context.Context, c *Call[J], ticket waitq.Ticket, clk *clock.Clock, now clock.Instant) clock.Instant {
	c.node.Value, c.started, c.ticket, c.ctx.values = c, now, ticket, parent
	l.fresh.Push(&c.node)
	due := clock.Add(now, l.limit)
	if due != clock.Never {
		c.ctx.deadline = clk.Time(due)
	}
	return due
}

// Finish removes a call that has returned, and ends its context. With keep set,
// the context stays alive for good instead, and Finish reports false if it is too
// late for that because the function has seen it end.
func (l *Lane[J]) Finish(c *Call[J], succeeded, keep bool) (kept bool) {
	if c.node.Unlink(); c.outcome.Stuck {
		l.stuck--
	}
	c.outcome.Outrun = c.started < l.overtaken
	if succeeded {
		l.overtaken = max(l.overtaken, c.started)
	}
	c.ctx.forgetValues()
	if keep {
		return c.ctx.keep() == nil
	}
	c.ctx.end(context.Canceled)
	return false
}

// Age stops counting on the calls that are older than patience, so that a hanging
// call does not hold up later callers. Those that were started for the caller with
// the oldest ticket still count, until a later call overtakes them. Age returns
// when it has to be called again.
func (l *Lane[J]) Age(now clock.Instant, patience time.Duration, oldest waitq.Ticket) clock.Instant {
	again := clock.Never
	for c := range l.fresh.All {
		if due := clock.Add(c.started, patience); now < due {
			again = due
			break
		}
		move(c, &l.slow)
	}
	for c := range l.slow.All {
		if due := clock.Add(c.started, patience); now < due { // patience has grown
			return min(again, due)
		}
		if c.ticket >= oldest && !l.Overtaken(c) {
			break
		}
		move(c, &l.lagging)
	}
	return again
}

// Overtaken reports whether a call that started no earlier than c has succeeded.
func (l *Lane[J]) Overtaken(c *Call[J]) bool { return c.started <= l.overtaken }

// Lost counts the calls that are older than patience and have been overtaken, and
// returns when there may be another.
func (l *Lane[J]) Lost(now clock.Instant, patience time.Duration) (n int, again clock.Instant) {
	for c := range l.All {
		if !l.Overtaken(c) {
			break
		}
		if due := clock.Add(c.started, patience); now < due {
			return n, due
		}
		n++
	}
	return n, clock.Never
}

func move[J any](c *Call[J], to *list.List[*Call[J]]) {
	c.node.Unlink()
	to.Push(&c.node)
}

// All yields the calls whose contexts have not ended, oldest first. The loop may
// cancel the call that it is at.
func (l *Lane[J]) All(yield func(*Call[J]) bool) {
	for _, calls := range [...]*list.List[*Call[J]]{&l.lagging, &l.slow, &l.fresh} {
		for c := range calls.All {
			if !yield(c) {
				return
			}
		}
	}
}

// IsExpected reports whether waiting callers can count on c.
func (l *Lane[J]) IsExpected(c *Call[J]) bool { return c.node.In(&l.fresh) || c.node.In(&l.slow) }

// Youngest returns the last call that All would yield, or nil.
func (l *Lane[J]) Youngest() *Call[J] {
	for _, calls := range [...]*list.List[*Call[J]]{&l.fresh, &l.slow, &l.lagging} {
		if last := calls.Back(); last != nil {
			return last.Value
		}
	}
	return nil
}

// RunningSince reports whether a call that is running now was running then.
func (l *Lane[J]) RunningSince(then clock.Instant) bool {
	for c := range l.All {
		if c.started <= then {
			return true
		}
		break
	}
	return l.stuck+l.Overdue() > 0
}

// Expendable picks a call that started before the given instant, to make room for
// a fresh attempt, or returns nil. It picks the middle one: the older half may just
// be slow, and the younger half has not had its chance. So it never picks the oldest.
func (l *Lane[J]) Expendable(before clock.Instant) *Call[J] {
	var hanging []*Call[J]
	for c := range l.All {
		if c.started > before {
			break
		}
		hanging = append(hanging, c)
	}
	if len(hanging) < 2 {
		return nil
	}
	return hanging[len(hanging)/2]
}

// Cancel ends the context of a call that All yields. It returns when Expire has to be called.
func (l *Lane[J]) Cancel(c *Call[J], now clock.Instant) clock.Instant {
	c.outcome.Canceled = true
	return l.end(c, context.Canceled, &l.canceled, now)
}

// end gives a call some time to tidy up before it counts as stuck. That time runs
// from now, however late the housekeeper is.
func (l *Lane[J]) end(c *Call[J], err error, to *list.List[*Call[J]], now clock.Instant) clock.Instant {
	c.ctx.end(err)
	c.stuckAt = now + min(max(l.limit/2, 100*time.Millisecond), time.Second)
	move(c, to)
	return c.stuckAt
}

// Expire ends the contexts of the calls that have reached their time limit, and
// writes off those that ignore the end of their contexts. It returns both kinds, and
// when it has to be called again.
func (l *Lane[J]) Expire(now clock.Instant) (overdue, stuck []*Call[J], again clock.Instant) {
	again = clock.Never
	for c := range l.All {
		if due := clock.Add(c.started, l.limit); now < due {
			again = due
			break
		}
		c.outcome.Overdue = true
		l.end(c, context.DeadlineExceeded, &l.overdue, now)
		overdue = append(overdue, c)
	}
	for _, calls := range [...]*list.List[*Call[J]]{&l.overdue, &l.canceled} {
		for c := range calls.All {
			if now < c.stuckAt {
				again = min(again, c.stuckAt)
				break
			}
			c.node.Unlink()
			c.outcome.Stuck = true
			l.stuck++
			l.lastStuck = max(l.lastStuck, c.started)
			stuck = append(stuck, c)
		}
	}
	return overdue, stuck, again
}
