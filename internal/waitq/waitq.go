// Package waitq is the queue of callers who wait for a resource: whose turn it
// is, and whose time is up.
//
// Except where their comments say otherwise, the methods need the pool's lock. None of them scans
// the queue, and none calls a method of a caller's context.
package waitq

import (
	"cmp"
	"math"
	"time"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/heap"
	"github.com/cistern/cistern/internal/list"
)

// A Ticket is a caller's number in the order of arrival. The first is 1.
type Ticket uint64

// Nobody is the ticket that comes after every caller's.
const Nobody Ticket = math.MaxUint64

// A Place is the queue's record of one caller. It lives inside its Value.
type Place[V any] struct {
	inLine  list.Node[*Place[V]]
	unfiled list.Node[*Place[V]]

	Value    V
	ticket   Ticket
	arrived  clock.Instant
	deadline clock.Instant // of its context
	limit    clock.Atomic  // when its strategy's wait runs out, or unknown

	filed heap.Node[*Place[V]]
}

const unknown clock.Instant = 0 // every limit is later

// Init readies a place, which can then be used for any number of waits.
func (p *Place[V]) Init(v V) { p.Value, p.inLine.Value, p.unfiled.Value, p.filed.Value = v, p, p, p }

// Reset readies p for its next wait. It needs no lock, as p is not in the queue.
func (p *Place[V]) Reset() { p.limit = clock.Atomic{} }

// Waiting reports whether p is in the queue.
func (p *Place[V]) Waiting() bool { return p.inLine.Linked() }

// Ticket returns p's ticket.
func (p *Place[V]) Ticket() Ticket { return p.ticket }

// Arrived returns when p's acquire began.
func (p *Place[V]) Arrived() clock.Instant { return p.arrived }

// LeavesAt returns when p's wait ends at the latest, as far as that is known.
func (p *Place[V]) LeavesAt() clock.Instant {
	if limit := p.limit.Load(); limit != unknown {
		return min(limit, p.deadline)
	}
	return p.deadline
}

// SetLimit says when p's wait runs out. It needs no lock, but the caller must see
// to it that TimedOut is called by then.
func (p *Place[V]) SetLimit(at clock.Instant) { p.limit.Store(at) }

// doomed reports whether p has too little time left to use a resource, which is
// held for about hold. A caller keeps its turn for a good part of the time that it
// came with, so that callers who all have short deadlines are served in order.
func (p *Place[V]) doomed(now clock.Instant, hold time.Duration) bool {
	if p.deadline == clock.Never {
		return false
	}
	whole := p.deadline - p.arrived
	enough := min(max(clock.Add(hold, hold/4), whole/2), whole-whole/10, clock.Times(4, hold))
	return p.deadline-now < enough
}

// A Queue holds the waiting callers. The zero Queue is empty.
type Queue[V any] struct {
	line     list.List[*Place[V]]  // in order of arrival
	unhelped *list.Node[*Place[V]] // the first in line for whom no create was started
	tickets  Ticket
	servedAt clock.Instant // the latest hand-over

	// Most waits end long before their limits. So a limit is filed in the heap only
	// if its caller is still waiting at the next call of TimedOut.
	unfiled list.List[*Place[V]]
	limits  heap.Heap[*Place[V]]

	passed list.List[*Place[V]] // about to reach their deadlines, and so served last
	missed bool
}

// Len returns the number of waiting callers.
func (q *Queue[V]) Len() int { return q.line.Len() + q.passed.Len() }

// Demand returns the number of resources that callers need: one for each who waits,
// or one for the next caller after a Miss.
func (q *Queue[V]) Demand() int {
	if q.missed {
		return max(1, q.Len())
	}
	return q.Len()
}

// Miss notes that a caller left empty-handed, without waiting.
func (q *Queue[V]) Miss() { q.missed = true }

// ForgetMiss notes that a resource was found or ordered since.
func (q *Queue[V]) ForgetMiss() {
	if q.missed {
		q.missed = false
	}
}

// Join puts p at the back, and returns the number of callers ahead of it.
func (q *Queue[V]) Join(p *Place[V], arrived, deadline clock.Instant) (ahead int) {
	q.tickets++
	q.insert(p, nil, q.tickets, arrived, deadline)
	q.unhelped = cmp.Or(q.unhelped, &p.inLine)
	return q.Len() - 1
}

// Rejoin is Join for a caller whose resource turned out to be broken. It goes ahead
// of the later callers, which is all of them if its ticket is 0.
func (q *Queue[V]) Rejoin(p *Place[V], t Ticket, arrived, deadline clock.Instant) (ahead int) {
	next := q.line.Front()
	for ; next != nil && next.Value.ticket <= t; next = next.Next() {
		ahead++
	}
	q.insert(p, next, t, arrived, deadline)
	return ahead
}

func (q *Queue[V]) insert(p *Place[V], next *list.Node[*Place[V]], t Ticket, arrived, deadline clock.Instant) {
	p.ticket, p.arrived, p.deadline = t, arrived, deadline
	q.line.Insert(&p.inLine, next)
	q.unfiled.Push(&p.unfiled)
}

// Leave takes p out of the queue.
func (q *Queue[V]) Leave(p *Place[V]) {
	q.unlink(p)
	p.unfiled.Unlink()
	p.filed.Remove()
}

// Serve takes p out of the queue, as it has been given a resource.
func (q *Queue[V]) Serve(p *Place[V], now clock.Instant) {
	q.Leave(p)
	q.servedAt = now
}

func (q *Queue[V]) unlink(p *Place[V]) {
	if q.unhelped == &p.inLine {
		q.unhelped = p.inLine.Next()
	}
	p.inLine.Unlink()
}

// Next returns the caller whose turn it is, or nil. hold is the length of a typical loan.
func (q *Queue[V]) Next(now clock.Instant, hold time.Duration) *Place[V] {
	for n := q.line.Front(); n != nil; n = q.line.Front() {
		if !n.Value.doomed(now, hold) {
			return n.Value
		}
		q.unlink(n.Value)
		q.passed.Push(n)
	}
	return q.Oldest()
}

// Oldest returns the caller who has waited longest, or nil.
func (q *Queue[V]) Oldest() *Place[V] {
	if n := cmp.Or(q.passed.Front(), q.line.Front()); n != nil {
		return n.Value
	}
	return nil
}

// Starved returns a caller who has waited for d without any hand-over, or nil.
func (q *Queue[V]) Starved(now clock.Instant, d time.Duration) *Place[V] {
	if p := q.Oldest(); p != nil && now-max(p.arrived, q.servedAt) >= d {
		return p
	}
	return nil
}

// Tickets returns the tickets of the caller who has waited longest, or Nobody, and
// of the latest caller to arrive.
func (q *Queue[V]) Tickets() (oldest, latest Ticket) {
	if p := q.Oldest(); p != nil {
		return p.ticket, q.tickets
	}
	return Nobody, q.tickets
}

// Sponsor returns the caller on whose behalf the next create runs, or nil.
func (q *Queue[V]) Sponsor() *Place[V] {
	if n := q.unhelped; n != nil {
		q.unhelped = n.Next()
		return n.Value
	}
	return q.Oldest()
}

// TimedOut returns a caller whose wait has run out. If there is none, it returns
// nil and the earliest of the limits that are known.
func (q *Queue[V]) TimedOut(now clock.Instant) (*Place[V], clock.Instant) {
	for p := range q.unfiled.All {
		if limit := p.limit.Load(); limit != unknown {
			p.unfiled.Unlink()
			q.limits.Push(&p.filed, limit)
		}
	}
	switch first := q.limits.First(); {
	case first == nil:
		return nil, clock.Never
	case now < first.Key():
		return nil, first.Key()
	default:
		return first.Value, now
	}
}
