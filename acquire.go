package cistern

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"runtime"
	"time"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/trace"
	"github.com/cistern/cistern/internal/vacancy"
	"github.com/cistern/cistern/internal/waitq"
)

// acquire is called by the exported methods directly, so that the borrower is
// always the same number of frames up. It takes no lock if a resource circulates.
func (p *Pool[T]) acquire(ctx context.Context, s Strategy) (r Pooled[T], err error) {
	if err = ctx.Err(); err == nil {
		if it, loan, now := p.stock.Claim(); it != nil {
			r = Pooled[T]{entry: it.Value, loan: loan, borrowedAt: now}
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
type request struct {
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
	if a := p.adoption; a != nil && r.entry == nil {
		if !a.door.Enter() {
			return r, vacancy.ErrForgotten
		}
		defer a.door.Leave()
	}
	req := request{ctx: ctx, strategy: s, began: r.borrowedAt, event: math.MaxUint64}
	if _, req.try = s.(onlyReady); s == nil {
		req.strategy = p.config.Strategy
	}
	var err, broken error
	if ended {
		err = p.endedError(ctx)
	}
	for err == nil {
		if r.entry == nil || broken != nil {
			if r, err = p.takeTurn(&req, r, broken); err != nil {
				break
			}
			if p.tracer.Wants(r.borrowedAt, r.seed()) {
				r.weight = p.record(r, 1)
			}
		}
		if p.factory.Prepare == nil {
			break
		}
		if broken = p.prepare(&req, r); broken == nil {
			break
		}
	}
	if observe := p.config.Observer.Acquired; observe != nil && (err == nil || !req.try) {
		undoOnPanic(func() { observe(ctx, AcquireEvent{Pool: p.config.Name, Waited: req.waited, Err: err}) }, r.Release)
	}
	return r, err
}

// record notes what the tracer wants to know of a new loan, and returns its weight.
// extra is the number of frames between acquire and record.
func (p *Pool[T]) record(r Pooled[T], extra int) uint32 {
	decision := p.tracer.Begin(r.borrowedAt, r.seed())
	if decision.Frames > 0 {
		var counters trace.Counters
		runtime.Callers(4+extra, counters[:decision.Frames])
		r.entry.item.NoteLent(r.borrowedAt)
		r.entry.note.Write(r.loan, &counters)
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
func (p *Pool[T]) prepare(req *request, r Pooled[T]) (err error) {
	returned := false
	defer func() {
		if returned {
			return
		}
		panicked := recover()
		if err = panicError("Prepare", panicked); panicked == nil { // a Goexit, so nobody takes the next turn
			_, _ = p.takeTurn(req, r, err)
		}
	}()
	err, returned = p.factory.Prepare(req.ctx, r.entry.value), true
	switch {
	case err != nil:
	case req.queued:
		now := p.lock()
		p.counters.servedAfter(req.waited)
		p.prepared(r.entry, now)
		p.unlock(now)
	default:
		p.counters.prepared.Add(1)
	}
	return err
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

func (p *Pool[T]) newWaiter(ctx context.Context) *waiter[T] {
	w, _ := p.waiters.Get().(*waiter[T])
	if w == nil {
		w = &waiter[T]{answered: make(chan struct{}, 1)}
		w.place.Init(w)
	}
	w.place.Reset()
	w.ctx, w.done = ctx, ctx.Done()
	return w
}

// takeTurn borrows under the lock, or waits in the queue. If Prepare has failed with
// broken, it first gives up the loan r, in the same step so that nobody gets ahead.
func (p *Pool[T]) takeTurn(req *request, r Pooled[T], broken error) (Pooled[T], error) {
	w := p.newWaiter(req.ctx)
	deadline, _ := req.ctx.Deadline()
	retry := broken != nil && errors.Is(broken, ErrBroken)

	now := p.lock()
	if broken == nil {
		req.began = now
	}
	req.event, req.again = min(req.event, p.history.latest), broken != nil
	var load Load
	if broken == nil || p.giveUpBroken(req, w, r, broken, retry, now) {
		load = p.arrive(req, w, p.clock.Instant(deadline), now)
	}
	queued := w.place.Waiting()
	p.unlock(now)

	if queued {
		p.wait(req, w, load)
	}
	r, err := w.loan, w.err
	w.ctx, w.done, w.loan, w.err = nil, nil, Pooled[T]{}, nil
	p.waiters.Put(w)
	switch {
	case err != nil:
		req.waited = err.Waited
		return r, err.withContext(req.ctx, &p.counters)
	case r.entry == nil:
		return r, ErrExhausted // a miss of TryAcquire
	}
	return r, nil
}

// giveUpBroken destroys a resource whose Prepare has failed, and reports whether the
// caller gets another. It does not if the resource was new, or a backend that breaks
// every one would cause an endless loop of creates.
func (p *Pool[T]) giveUpBroken(req *request, w *waiter[T], r Pooled[T], err error, retry bool, now instant) bool {
	e := r.entry
	p.prepared(e, now)
	if _, reclaimed := e.item.State.BeginEnding(r.loan); !reclaimed {
		p.stock.EndLoan(&e.item, now)
		p.capacity.loanEnded(now-r.borrowedAt, false, now)
		p.noteFailure(slog.LevelWarn, "preparing a resource failed", err, now)
		p.destroy(e, ReasonPrepareFailed, now)
		if retry {
			p.distrust(now)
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
func (p *Pool[T]) arrive(req *request, w *waiter[T], deadline, now instant) Load {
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
		if p.queue.Len() == 0 && p.mayLend(now) {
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
	load := p.load(ahead, now)
	w.foundFull, w.quotaMark, req.ticket = load.Exhausted, p.capacity.refusals(), w.place.Ticket()
	if load.Exhausted && !req.queued {
		p.counters.exhausted++
	}
	return load
}

// load describes the pool to a caller who has others ahead of it in the queue.
func (p *Pool[T]) load(ahead int, now instant) Load {
	lent, limit := p.stock.Lent(), p.capacity.loanLimit()
	load := Load{Waiting: ahead, Exhausted: lent+ahead >= limit, ExpectedHold: p.tracer.TypicalHold()}
	if !load.Exhausted && ahead < p.stock.Resting()+p.jobs.expectedChecks() {
		return load // it waits only for a check
	}
	busy := min(limit, lent+p.jobs.liveChecks())
	if load.Exhausted {
		busy = min(limit, p.capacity.places())
	}
	if busy > 0 {
		turn := float64(p.tracer.MeanHold()) + float64(p.jobs.upkeep.Get())
		load.ExpectedWait = time.Duration(min(turn*float64(ahead+1)/float64(busy), float64(Never/2)))
	}
	mayCreate := !load.Exhausted && !p.pacer.BackingOff(now) && !p.capacity.waitsForQuota()
	if create, _ := p.pacer.Typical(); mayCreate && (busy == 0 || create < load.ExpectedWait) {
		load.ExpectedWait = create
	}
	return load
}

// wait asks the strategy, and returns when w has its answer. It is called without
// the lock. The housekeeper enforces every strategy's limit, so a wait needs no timer.
func (p *Pool[T]) wait(req *request, w *waiter[T], load Load) {
	if !req.queued {
		req.queued = true
		load.Exhausted = load.Exhausted || (p.member != nil && p.member.starved(load.Waiting))
		undoOnPanic(func() { req.maxWait = req.strategy.MaxWait(req.ctx, load) }, func() {
			p.leave(w, refused)
			w.loan.Release()
		})
	}
	if req.maxWait <= 0 {
		p.leave(w, refused)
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
			p.leave(w, contextEnded)
		}
	}
	if req.waited = w.waited; w.err == nil {
		w.loan.borrowedAt = p.clock.Now()
	}
}

// leave fails w, unless it has just been answered, and takes its answer.
func (p *Pool[T]) leave(w *waiter[T], why failure) {
	now := p.lock()
	if w.place.Waiting() {
		p.fail(w, why, now)
	}
	p.unlock(now)
	<-w.answered
}

func isDone(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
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
