package cistern

import (
	"cmp"
	"context"
	"time"

	"github.com/cistern/cistern/internal/list"
)

// A waiter is a caller in the queue. Whoever unlinks it, under Pool.mu, gives it
// its one answer: a loan or an error. So when a cancellation or a timeout races
// a hand-over, the first to hold the lock wins, and nothing has to be undone.
type waiter[T any] struct {
	node     list.Node[*waiter[T]]
	answered chan struct{}
	timer    *time.Timer

	ctx        context.Context
	ticket     uint64 // its number in the order of arrival
	arrived    instant
	foundFull  bool // Load.Exhausted as it arrived
	usual      bool // its limit is Pool.usualWait, which the housekeeper enforces
	parked     bool // it has let go of the lock, and needs waking
	nextToWake *waiter[T]

	waited time.Duration
	loan   Pooled[T]
	err    error
}

func newWaiter[T any]() *waiter[T] {
	w := &waiter[T]{answered: make(chan struct{}, 1)}
	w.node.Value = w
	return w
}

// queue holds the waiting callers in order of arrival.
type queue[T any] struct {
	list.List[*waiter[T]]
	tickets   uint64
	unhelped  *list.Node[*waiter[T]] // the first for whom no factory call was started
	unexpired *list.Node[*waiter[T]] // the first that the housekeeper has yet to pass
}

func (q *queue[T]) join(w *waiter[T]) {
	q.tickets++
	w.ticket = q.tickets
	q.Push(&w.node)
	q.unhelped, q.unexpired = cmp.Or(q.unhelped, &w.node), cmp.Or(q.unexpired, &w.node)
}

func (q *queue[T]) remove(w *waiter[T]) {
	if q.unhelped == &w.node {
		q.unhelped = w.node.Next()
	}
	if q.unexpired == &w.node {
		q.unexpired = w.node.Next()
	}
	w.node.Unlink()
}

// sponsor returns the caller on whose behalf the next factory call runs, or nil.
func (q *queue[T]) sponsor() *waiter[T] {
	if n := q.unhelped; n != nil {
		q.unhelped = n.Next()
		return n.Value
	}
	if n := q.Front(); n != nil {
		return n.Value
	}
	return nil
}

// expireWaiters times out the callers with the usual limit. Their deadlines are in
// the order of the queue, so one alarm does for all, and a wait needs no timer.
func (p *Pool[T]) expireWaiters(now instant) {
	for q := &p.queue; q.unexpired != nil; {
		w := q.unexpired.Value
		if due := add(w.arrived, p.usualWait); w.usual && now < due {
			p.wakeBy(due, now)
			return
		}
		if q.unexpired = w.node.Next(); w.usual {
			p.fail(w, timedOut, now)
		}
	}
}

// firstWaiter returns the first caller whose context has not ended, or nil.
func (p *Pool[T]) firstWaiter(now instant) *waiter[T] {
	for p.queue.Len() > 0 {
		w := p.queue.Front().Value
		if w.ctx.Err() == nil {
			return w
		}
		p.fail(w, contextEnded, now)
	}
	return nil
}

func (p *Pool[T]) grant(w *waiter[T], e *entry[T], now instant) {
	p.stats.waited++
	p.queue.remove(w)
	w.loan = p.lend(e, now)
	p.answer(w, now)
}

func (p *Pool[T]) fail(w *waiter[T], why failure, now instant) {
	p.stats.failed[why]++
	p.queue.remove(w)
	w.err = p.acquireError(w, why, now)
	p.answer(w, now)
}

func (p *Pool[T]) failAll(why failure, now instant) {
	for w := p.firstWaiter(now); w != nil; w = p.firstWaiter(now) {
		p.fail(w, why, now)
	}
}

func (p *Pool[T]) answer(w *waiter[T], now instant) {
	w.waited = now - w.arrived
	p.stats.waitTime.record(w.waited)
	p.wake(w)
}

func (p *Pool[T]) wake(w *waiter[T]) {
	if w.parked {
		p.toWake, w.nextToWake = w, p.toWake
	}
}

// answerWarming ends every call of Warm with err.
func (p *Pool[T]) answerWarming(err error) {
	for p.warming.Len() > 0 {
		w := p.warming.Front().Value
		w.node.Unlink()
		w.err = err
		p.wake(w)
	}
}
