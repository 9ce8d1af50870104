package cistern

import (
	"context"
	"sync"
	"time"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/waitq"
)

// A queue holds the callers who wait for a resource, and gives them their answers.
type queue[T any] struct {
	waitq.Queue[*waiter[T]] // needs the pool's lock

	preparing int // callers who have left with a loan, and rejoin if that is broken
	pool      *Pool[T]
	spent     sync.Pool // waiters, for reuse
}

// idle reports whether nobody waits or may come back to wait. It needs the pool's lock.
func (q *queue[T]) idle() bool { return q.Len()+q.preparing == 0 }

// recycle returns w's answer, and keeps w for another wait. It needs no lock.
func (q *queue[T]) recycle(w *waiter[T]) (Pooled[T], *AcquireError) {
	r, err := w.loan, w.err
	w.ctx, w.done, w.loan, w.err = nil, nil, Pooled[T]{}, nil
	q.spent.Put(w)
	return r, err
}

// A waiter is a caller in the queue. Whoever takes it out, under the lock, gives it
// its one answer: a loan or an error. So when a cancellation or a timeout races a
// hand-over, the first to hold the lock wins, and nothing has to be undone.
type waiter[T any] struct {
	place      waitq.Place[*waiter[T]]
	answered   chan struct{}
	nextToWake *waiter[T]

	ctx       context.Context // only for its values, as its methods are the user's code
	done      <-chan struct{}
	foundFull bool // Load.Exhausted as it arrived
	quotaMark uint64

	waited time.Duration
	loan   Pooled[T]
	err    *AcquireError
}

// newWaiter calls the context, so it is called without the lock.
func (q *queue[T]) newWaiter(ctx context.Context) *waiter[T] {
	w, _ := q.spent.Get().(*waiter[T])
	if w == nil {
		w = &waiter[T]{answered: make(chan struct{}, 1)}
		w.place.Init(w)
	}
	w.place.Reset()
	w.ctx, w.done = ctx, ctx.Done()
	return w
}

// load describes the pool to a caller who has others ahead of it in the queue.
func (q *queue[T]) load(ahead int, now instant) Load {
	p := q.pool
	lent, limit := p.stock.Lent(), p.capacity.loanLimit()
	load := Load{Waiting: ahead, Exhausted: lent+ahead >= limit, ExpectedHold: p.tracer.TypicalHold()}
	if load.Exhausted {
		load.ExpectedWait = q.turnOf(ahead, min(limit, p.capacity.places()))
		return load
	}
	if ahead < p.stock.Resting()+p.jobs.expectedChecks() {
		return load // it waits only for a check
	}
	busy := min(limit, lent+p.jobs.liveChecks())
	load.ExpectedWait = q.turnOf(ahead, busy)
	mayCreate := !p.creator.backingOff(now) && !p.capacity.waitsForQuota()
	if create, _ := p.creator.typical(); mayCreate && (busy == 0 || create < load.ExpectedWait) {
		load.ExpectedWait = create
	}
	return load
}

// turnOf estimates when one of the busy resources reaches a caller who has others ahead
// of it, and is 0 if none is busy. It needs the pool's lock.
func (q *queue[T]) turnOf(ahead, busy int) time.Duration {
	if busy == 0 {
		return 0
	}
	each := float64(q.pool.tracer.MeanHold()) + float64(q.pool.jobs.upkeep.Get())
	return time.Duration(min(each*float64(ahead+1)/float64(busy), float64(Never/2)))
}

// wait asks the strategy, and returns when w has its answer. It is called without
// the lock. The housekeeper enforces every strategy's limit, so a wait needs no timer.
func (q *queue[T]) wait(req *request[T], w *waiter[T], load Load) {
	p := q.pool
	if !req.queued {
		req.queued = true
		load.Exhausted = load.Exhausted || (p.member != nil && p.member.starved(load.Waiting))
		undoOnPanic(func() { req.maxWait = req.strategy.MaxWait(req.ctx, load) }, func() {
			q.leave(w, refused)
			w.loan.Release()
		})
	}
	if req.maxWait <= 0 {
		q.leave(w, refused)
	} else {
		limit := clock.Add(req.began, req.maxWait)
		if w.place.SetLimit(limit); !p.keeper.wakesBy(limit) {
			now := p.lock()
			p.keeper.wakeBy(limit)
			p.unlock(now)
		}
		select {
		case <-w.answered:
		case <-w.done:
			q.leave(w, contextEnded)
		}
	}
	if req.waited = w.waited; w.err == nil {
		w.loan.borrowedAt = p.clock.Now()
	}
}

// leave takes the lock to fail w, unless it has just been answered, and takes its answer.
func (q *queue[T]) leave(w *waiter[T], why failure) {
	p := q.pool
	now := p.lock()
	if w.place.Waiting() {
		q.fail(w, why, now)
	}
	p.unlock(now)
	<-w.answered
}

// next returns the caller to serve next, or nil if there is none or no more
// loans are allowed. It fails those whose contexts have ended.
func (q *queue[T]) next(now instant) *waiter[T] {
	p := q.pool
	for q.Len() > 0 && p.mayLend(now) {
		w := q.Next(now, p.tracer.TypicalHold()).Value
		if !isDone(w.done) {
			return w
		}
		q.fail(w, contextEnded, now)
	}
	return nil
}

func (q *queue[T]) grant(w *waiter[T], e *entry[T], now instant) {
	p := q.pool
	w.loan = p.lend(e, now)
	q.Serve(&w.place, now)
	if q.answer(w, now); p.factory.Prepare == nil {
		p.counters.servedAfter(w.waited)
	} else {
		e.preparing = true
		q.preparing++
	}
}

// prepared notes that e's borrower, if it came from the queue, will not rejoin it.
func (q *queue[T]) prepared(e *entry[T], _ instant) {
	if e.preparing {
		e.preparing = false
		q.preparing--
	}
}

func (q *queue[T]) fail(w *waiter[T], why failure, now instant) {
	if isDone(w.done) {
		why = contextEnded
	}
	q.Leave(&w.place)
	q.answer(w, now)
	w.err = q.pool.refusal(why, w.waited, now)
	q.blame(w.err, w, now)
}

func (q *queue[T]) failAll(why failure, now instant) {
	for q.Len() > 0 {
		q.fail(q.Oldest().Value, why, now)
	}
}

// answer has w woken when the lock is released.
func (q *queue[T]) answer(w *waiter[T], now instant) {
	p := q.pool
	w.waited = now - w.place.Arrived()
	p.held.waiters, w.nextToWake = w, p.held.waiters
	if p.capacity.refusals() != w.quotaMark {
		p.counters.quotaWaits++
	}
}

// blame notes in e what kept w from being served.
func (q *queue[T]) blame(e *AcquireError, w *waiter[T], now instant) {
	p := q.pool
	if e.why == createFailed || e.why == poolClosed {
		return
	}
	if e.exhausted = !p.mayLend(now); e.exhausted {
		return
	}
	for _, lane := range p.jobs.lanes() {
		e.callsSlow = e.callsSlow || (e.why != refused && lane.RunningSince(now-e.Waited/2))
	}
	if p.member != nil {
		p.member.blame(e, w)
	}
	c, arrived := &p.counters, w.place.Arrived()
	if e.factoryErr = p.creator.err(arrived); e.factoryErr != nil {
		return
	}
	if c.checkErr != nil && (c.checkErrAt >= arrived || p.jobs.validations.Stuck() > 0) {
		e.factoryErr, e.checksFailed = c.checkErr, true
	} else if w.foundFull && !e.callsSlow { // a resource that is just between two loans does not clear a full pool
		e.exhausted = true
	}
}

// expire fails the callers whose strategies' limits have run out.
func (q *queue[T]) expire(now instant) {
	place, again := q.TimedOut(now)
	for ; place != nil; place, again = q.TimedOut(now) {
		q.fail(place.Value, timedOut, now)
	}
	q.pool.keeper.wakeBy(again)
}

func isDone(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
