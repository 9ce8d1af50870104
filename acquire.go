package cistern

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"runtime"
	"time"

	"github.com/cistern/cistern/internal/trace"
	"github.com/cistern/cistern/internal/vacancy"
	"github.com/cistern/cistern/internal/waitq"
)

// acquire is the one way into a loan. It takes no lock if a resource circulates.
func (p *Pool[T]) acquire(ctx context.Context, s Strategy) (r Pooled[T], err error) {
	if err = ctx.Err(); err == nil {
		if token, loan, now := p.stock.Claim(); token != nil {
			r = Pooled[T]{token: token, loan: loan, borrowedAt: now}
			if p.tracer.Wants(now, r.seed()) {
				r.weight = p.record(r, 0)
			}
			if p.factory.Prepare == nil && p.config.Observer.Acquired == nil {
				return r, nil
			}
		}
	}
	return p.complete(ctx, s, r, err != nil)
}

// onlyReady marks an acquire as TryAcquire's, which never joins the queue.
type onlyReady struct{ failFast }

// A request is one acquire, which takes a turn for each broken resource that it gets.
type request[T any] struct {
	pool     *Pool[T]
	ctx      context.Context
	strategy Strategy
	try      bool // it is TryAcquire's

	began   instant
	again   bool          // it has had a broken resource
	event   event         // the pool's latest at the first turn
	ticket  waitq.Ticket  // 0 until it has queued
	queued  bool          // and so the strategy has been asked
	maxWait time.Duration // the strategy's answer
	waited  time.Duration
}

// complete finishes an acquire that has a claimed loan to prepare, or no loan yet.
// ended says that the context had ended before the call.
func (p *Pool[T]) complete(ctx context.Context, s Strategy, r Pooled[T], ended bool) (Pooled[T], error) {
	if a := p.adoption; a != nil && r.token == nil {
		if !a.door.Enter() {
			return r, vacancy.ErrForgotten
		}
		defer a.door.Leave()
	}
	req := request[T]{pool: p, ctx: ctx, strategy: s, began: r.borrowedAt, event: math.MaxUint64}
	if _, req.try = s.(onlyReady); s == nil {
		req.strategy = p.config.Strategy
	}
	var err, broken error
	if ended {
		err = p.endedError(ctx)
	}
	for err == nil {
		if r.token == nil || broken != nil {
			if r, err = req.takeTurn(r, broken); err != nil {
				break
			}
			if p.tracer.Wants(r.borrowedAt, r.seed()) {
				r.weight = p.record(r, 1)
			}
		}
		if p.factory.Prepare == nil {
			break
		}
		if broken = req.prepare(r); broken == nil {
			break
		}
	}
	if observe := p.config.Observer.Acquired; observe != nil && (err == nil || !req.try) {
		undoOnPanic(func() { observe(ctx, AcquireEvent{Pool: p.config.Name, Waited: req.waited, Err: err}) }, r.Release)
	}
	return r, err
}

// record notes what the tracer wants to know of a new loan, and returns its weight.
// extra is the number of frames between acquire and record. The stack begins with the
// caller of the method that called acquire.
func (p *Pool[T]) record(r Pooled[T], extra int) uint32 {
	decision := p.tracer.Begin(r.borrowedAt, r.seed())
	if decision.Frames > 0 {
		var counters trace.Counters
		runtime.Callers(4+extra, counters[:decision.Frames])
		r.token.NoteLent(r.borrowedAt)
		r.entry().note.Write(r.loan, &counters)
	}
	if decision.Review {
		now := p.lock()
		p.keeper.reviewBy(now + trace.ReviewInterval)
		p.unlock(now)
	}
	return decision.Weight
}

// prepare runs Factory.Prepare, and counts the acquire if that succeeds. It turns a
// panic into an error.
func (req *request[T]) prepare(r Pooled[T]) (err error) {
	p := req.pool
	returned := false
	defer func() {
		if returned {
			return
		}
		panicked := recover()
		if err = panicError("Prepare", panicked); panicked == nil { // a Goexit, so nobody takes the next turn
			_, _ = req.takeTurn(r, err)
		}
	}()
	err, returned = p.factory.Prepare(req.ctx, r.entry().value), true
	switch {
	case err != nil:
	case req.queued:
		now := p.lock()
		p.counters.servedAfter(req.waited)
		p.queue.prepared(r.entry(), now)
		p.unlock(now)
	default:
		p.counters.prepared.Add(1)
	}
	return err
}

// takeTurn borrows under the lock, or waits in the queue. If Prepare has failed with
// broken, it first gives up the loan r, in the same step so that nobody gets ahead.
func (req *request[T]) takeTurn(r Pooled[T], broken error) (Pooled[T], error) {
	p := req.pool
	w := p.queue.newWaiter(req.ctx)
	contextEnds, _ := req.ctx.Deadline()
	deadline := p.clock.Instant(contextEnds)
	retry := broken != nil && errors.Is(broken, ErrBroken)

	now := p.lock()
	if broken == nil {
		req.began = now
	}
	req.event, req.again = min(req.event, p.history.latest), broken != nil
	var load Load
	if broken == nil || req.giveUpBroken(w, r, broken, retry, now) {
		load = req.arrive(w, deadline, now)
	}
	queued := w.place.Waiting()
	p.unlock(now)

	if queued {
		p.queue.wait(req, w, load)
	}
	r, err := p.queue.recycle(w)
	switch {
	case err != nil:
		req.waited = err.Waited
		return r, err.withContext(req.ctx, &p.counters)
	case r.token == nil:
		return r, ErrExhausted // a miss of TryAcquire
	}
	return r, nil
}

// giveUpBroken destroys a resource whose Prepare has failed, and reports whether the
// caller gets another. It does not if the resource was new, or a backend that breaks
// every one would cause an endless loop of creates.
func (req *request[T]) giveUpBroken(w *waiter[T], r Pooled[T], err error, retry bool, now instant) bool {
	p := req.pool
	e := r.entry()
	p.queue.prepared(e, now)
	if _, reclaimed := e.item.State.BeginEnding(r.loan); !reclaimed {
		p.stock.EndLoan(&e.item, now)
		p.capacity.loanEnded(now-r.borrowedAt, false, now)
		p.noteFailure(slog.LevelWarn, "preparing a resource failed", err, now)
		p.destroy(e, ReasonPrepareFailed, now)
		if retry {
			p.checker.distrust(now)
		}
	}
	if retry && (e.ordered <= req.event || r.loan > 1) {
		return true
	}
	if !req.try {
		w.err = p.refusal(prepareFailed, req.waited, now)
		w.err.Cause = err
	}
	return false
}

// arrive gives w a loan if one is ready, or else a place in the queue. It joins
// before its strategy is asked, or concurrent callers would overshoot MaxWaiters.
func (req *request[T]) arrive(w *waiter[T], deadline, now instant) Load {
	p := req.pool
	switch {
	case p.phase == closed || (p.phase == draining && !req.again):
		if !req.try {
			w.err = p.refusal(poolClosed, req.waited, now)
		}
		return Load{}
	case req.again && isDone(w.done):
		w.err = p.refusal(contextEnded, req.waited, now)
		return Load{}
	}
	if p.stock.Recall(now); p.queue.Len() == 0 && p.mayLend(now) {
		if e := p.takeReady(req.try, now); e != nil {
			w.loan = p.lend(e, now)
			return Load{}
		}
	}
	if req.try {
		if !p.mayLend(now) {
			p.capacity.turnedAway(now)
		} else if p.queue.Len() == 0 {
			p.queue.Miss()
		}
		return Load{}
	}

	var ahead int
	if req.again {
		ahead = p.queue.Rejoin(&w.place, req.ticket, req.began, deadline)
	} else {
		ahead = p.queue.Join(&w.place, now, deadline)
	}
	load := p.queue.load(ahead, now)
	w.foundFull, w.quotaMark, req.ticket = load.Exhausted, p.capacity.refusals(), w.place.Ticket()
	if load.Exhausted && !req.queued {
		p.counters.exhausted++
	}
	load.Exhausted = load.Exhausted && !p.capacity.mayWiden(p.stock.Lent()+ahead)
	return load
}

// undoOnPanic calls the user's code in fn, and undo if that ends in a panic or a
// Goexit, which then continues.
func undoOnPanic(fn, undo func()) {
	returned := false
	defer func() {
		if !returned {
			undo()
		}
	}()
	fn()
	returned = true
}
