package cistern

import (
	"context"
	"log/slog"
	"time"

	"github.com/cistern/cistern/internal/callctx"
	"github.com/cistern/cistern/internal/list"
)

// A call is one factory function running on its own goroutine, while the callers
// who need its result stay in the queue. It owns its entry.
type call[T any] struct {
	ctx     callctx.Context
	kind    callKind
	entry   *entry[T]
	started instant

	// Guarded by Pool.mu.
	node       list.Node[*call[T]]
	nextToRun  *call[T]
	ticket     uint64        // of the waiter that it was started for; 0 for none
	round      uint64        // health.rounds at its start
	reason     DestroyReason // of a destroy
	retry      bool          // a create started during a backoff
	background bool          // a validation that no caller asked for
	stuckAt    instant       // once its context has ended, when it is written off
	stuck      bool
}

// A lane holds the running calls of one kind. Both lists are in order of start,
// which is also the order of deadlines.
type lane[T any] struct {
	awaited list.List[*call[T]] // each is expected to serve one waiter
	lagging list.List[*call[T]] // within their time limit, but no longer counted on
	stuck   int                 // past their time limit
}

func (l *lane[T]) inTime() int  { return l.awaited.Len() + l.lagging.Len() }
func (l *lane[T]) running() int { return l.inTime() + l.stuck }

func (l *lane[T]) lists() [2]*list.List[*call[T]] {
	return [...]*list.List[*call[T]]{&l.lagging, &l.awaited}
}

func (l *lane[T]) remove(c *call[T]) {
	if c.stuck {
		l.stuck--
	} else {
		c.node.Unlink()
	}
}

func (l *lane[T]) giveUpOnFirst() {
	n := l.awaited.Front()
	n.Unlink()
	l.lagging.Push(n)
}

func (l *lane[T]) giveUp() {
	for l.awaited.Len() > 0 {
		l.giveUpOnFirst()
	}
}

func (l *lane[T]) cancel() {
	l.giveUp()
	for n := l.lagging.Front(); n != nil; n = n.Next() {
		n.Value.ctx.End(context.Canceled)
	}
}

func (p *Pool[T]) awaitedChecks() int {
	return p.lanes[validating].awaited.Len() + p.lanes[resetting].awaited.Len()
}

func (p *Pool[T]) checksInTime() int {
	return p.lanes[validating].inTime() + p.lanes[resetting].inTime()
}

func (p *Pool[T]) awaitedCalls() int { return p.awaitedChecks() + p.lanes[creating].awaited.Len() }

// callRunningSince reports whether a call that is running now was running then.
func (p *Pool[T]) callRunningSince(then instant) bool {
	for kind := range callKinds {
		if p.lanes[kind].stuck > 0 {
			return true
		}
		for _, calls := range p.lanes[kind].lists() {
			if first := calls.Front(); first != nil && first.Value.started <= then {
				return true
			}
		}
	}
	return false
}

// start runs a factory function on e, for sponsor if there is one.
func (p *Pool[T]) start(kind callKind, e *entry[T], sponsor *waiter[T], now instant) *call[T] {
	c := &call[T]{kind: kind, entry: e, started: now, round: p.health.rounds, stuckAt: Never}
	c.node.Value = c
	values := context.Background()
	if sponsor != nil {
		values, c.ticket = sponsor.ctx, sponsor.ticket
	}
	var deadline time.Time
	if due := add(now, p.timeLimit(kind)); due != Never {
		deadline = p.born.Add(due)
		p.wakeBy(due, now)
	}
	c.ctx.Init(values, deadline)
	p.lanes[kind].awaited.Push(&c.node)
	p.unfinished.Add(1)
	p.toRun, c.nextToRun = c, p.toRun
	return c
}

// The least times for which a call is counted on. A short CheckTimeout lowers the second.
const (
	createPatience = time.Second + time.Millisecond
	checkPatience  = 10 * time.Millisecond
)

// giveUpOnLaggards stops counting on the slow calls that were started for somebody
// else than today's waiters, so that one hanging call does not hold them all up.
func (p *Pool[T]) giveUpOnLaggards(now instant) {
	for kind := range destroying {
		for l := &p.lanes[kind]; l.awaited.Len() > 0; l.giveUpOnFirst() {
			c := l.awaited.Front().Value
			if first := p.queue.Front(); first != nil && first.Value.ticket <= c.ticket {
				break
			}
			if due := add(c.started, p.patience(kind)); now < due {
				p.wakeBy(due, now)
				break
			}
		}
	}
}

func (p *Pool[T]) patience(kind callKind) time.Duration {
	switch {
	case kind != creating: // a check is worth waiting for until a create would have been quicker
		return max(p.typicalCreate.get(), min(p.config.CheckTimeout/100, checkPatience))
	case p.throttle.backingOff():
		return callerBackoff
	}
	return max(createPatience, 3*p.typicalCreate.get())
}

// stuckGrace is the time that a call has to return after its context ends.
const stuckGrace = 5 * time.Millisecond

// enforceTimeLimits ends the contexts of overdue calls, and writes off those that
// ignore it.
func (p *Pool[T]) enforceTimeLimits(now instant) {
	for kind := range callKinds {
		var stuck []*call[T]
		for _, calls := range p.lanes[kind].lists() {
			for n := calls.Front(); n != nil; n = n.Next() {
				c := n.Value
				due := add(c.started, p.timeLimit(kind))
				if now < due {
					p.wakeBy(due, now)
					break
				}
				// The grace runs from here, however late the housekeeper is.
				if c.stuckAt == Never {
					c.ctx.End(context.DeadlineExceeded)
					c.stuckAt = now + stuckGrace
				}
				if now < c.stuckAt {
					p.wakeBy(c.stuckAt, now)
				} else {
					stuck = append(stuck, c)
				}
			}
		}
		for _, c := range stuck {
			p.writeOff(c, now)
		}
	}
}

// writeOff counts a call as failed. Its entry keeps its place until it returns.
func (p *Pool[T]) writeOff(c *call[T], now instant) {
	c.node.Unlink()
	c.stuck = true
	p.lanes[c.kind].stuck++
	err := p.overdueError(c.kind)
	p.noteFailure(slog.LevelError, "a factory call ignores its context and keeps its place in the pool", err, now)
	switch c.kind {
	case creating:
		p.createFailed(c, err, now)
	case validating, resetting:
		p.checkFailed(c, err, now)
	}
}
