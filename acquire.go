package cistern

import (
	"context"
	"runtime"
	"time"
)

// acquire is called by the exported methods directly, so that the borrower is
// always the same number of frames up. It records the stack itself, as walking one
// more frame would cost as much as a whole untraced loan.
func (p *Pool[T]) acquire(ctx context.Context, s Strategy) (r Pooled[T], err error) {
	var waited time.Duration
	if err = ctx.Err(); err != nil {
		err = p.endedError(ctx, err)
	} else if r = p.claim(); r.entry == nil {
		r, waited, err = p.acquireSlow(ctx, s)
	}
	if err != nil {
		if p.config.Observer.Acquired != nil && s != (onlyReady{}) {
			p.observeAcquire(ctx, r, waited, err)
		}
		return r, err
	}
	if e, due := r.entry, instant(r.entry.traceFrom.Load()); r.borrowedAt >= due {
		if p.samples {
			e.traceFrom.Store(int64(max(due, r.borrowedAt-traceBurst) + traceInterval))
		}
		e.trace.mu.Lock()
		e.trace.state, e.trace.at = r.loan, r.borrowedAt
		e.trace.stack = e.trace.stack[:runtime.Callers(3, e.trace.stack[:cap(e.trace.stack)])]
		e.trace.mu.Unlock()
		r.traced = true
	}
	if p.config.Observer.Acquired != nil {
		p.observeAcquire(ctx, r, waited, nil)
	}
	return r, nil
}

// onlyReady marks an acquire as TryAcquire's, which never joins the queue.
type onlyReady struct{ failFast }

// acquireSlow borrows under the lock, or waits its turn.
func (p *Pool[T]) acquireSlow(ctx context.Context, s Strategy) (Pooled[T], time.Duration, error) {
	if s == nil {
		s = p.config.Strategy
	} else if _, try := s.(onlyReady); try {
		r, err := p.lendIfReady()
		return r, 0, err
	}
	w, _ := p.waiters.Get().(*waiter[T])
	if w == nil {
		w = newWaiter[T]()
	}
	w.ctx, w.foundFull, w.usual, w.parked, w.waited = ctx, false, false, false, 0

	now := p.lock()
	p.arrive(w, now)
	p.dispatch(now)
	var load Load
	var limit time.Duration
	if w.node.Linked() {
		load = p.load()
		limit = p.park(w, s, load, now)
	}
	parked := w.parked
	p.unlockAndAct()

	if parked {
		if limit == 0 {
			limit = p.ask(w, s, load)
		}
		if p.wait(w, limit); w.err == nil {
			w.loan.borrowedAt = p.now()
		}
	}
	r, waited, err := w.loan, w.waited, w.err
	w.ctx, w.loan, w.err = nil, Pooled[T]{}, nil
	p.waiters.Put(w)
	return r, waited, err
}

// arrive gives w a loan if one is ready, or else a place in the queue. It joins
// before its strategy is asked, or concurrent callers would overshoot MaxWaiters.
func (p *Pool[T]) arrive(w *waiter[T], now instant) {
	var next *entry[T]
	if p.queue.Len() == 0 {
		next = p.takeLive(now)
	}
	if next != nil && now < p.trustedUntil(next) {
		p.stats.immediate++
		w.loan = p.lend(next, now)
		return
	}
	w.arrived = now
	p.queue.join(w)
	if next != nil {
		p.start(validating, next, p.queue.sponsor(), now)
	}
}

// park readies w to wait, unless a built-in strategy refuses it here and now. It
// returns the limit that w has to time by itself, or 0 if s is yet to be asked.
func (p *Pool[T]) park(w *waiter[T], s Strategy, load Load, now instant) time.Duration {
	if w.foundFull = load.Exhausted; w.foundFull {
		p.stats.exhausted++
	}
	limit := builtinWait(s)
	if limit != 0 && s.MaxWait(w.ctx, load) == 0 {
		p.fail(w, refused, now)
		return 0
	}
	w.parked, w.usual = true, limit != 0 && limit == p.usualWait
	if w.usual {
		p.wakeBy(add(now, limit), now)
		return Never
	}
	return limit
}

// tryDepth bounds TryAcquire's search among entries that need validating.
const tryDepth = 64

// lendIfReady is TryAcquire under the lock.
func (p *Pool[T]) lendIfReady() (r Pooled[T], err error) {
	now := p.lock()
	defer p.unlockAndAct()
	stale := make([]*entry[T], 0, tryDepth)
	for r.entry == nil && p.queue.Len() == 0 && len(stale) < tryDepth {
		e := p.takeLive(now)
		if e == nil {
			break
		}
		// Under Always nothing would ever be ready, so a check holds for one loan.
		justChecked := p.config.ValidateAfter == Always && e.unused && e.trust == p.trust &&
			now-e.checkedAt < defaultValidateAfter
		if justChecked || now < p.trustedUntil(e) {
			p.stats.immediate++
			r = p.lend(e, now)
		} else {
			stale = append(stale, e)
		}
	}
	for _, e := range stale {
		p.idle.recent <- e
	}
	if r.entry == nil {
		err = ErrExhausted
		p.wanted = p.queue.Len() == 0 && !p.exhausted()
	}
	p.dispatch(now)
	if r.entry == nil && p.exhausted() {
		p.allLent.Store(true)
	}
	return r, err
}

// load describes the pool to the last caller in the queue.
func (p *Pool[T]) load() Load {
	lent, ahead := p.loans.Len(), p.queue.Len()-1
	load := Load{Waiting: ahead, Exhausted: lent+ahead >= p.maxSize, ExpectedHold: p.typicalHold.get()}
	if ahead < p.awaitedChecks() {
		return load
	}
	if lent > 0 {
		turns := float64(ahead+1) / float64(lent)
		load.ExpectedWait = time.Duration(min(turns*float64(load.ExpectedHold), float64(Never/2)))
	}
	if create := p.typicalCreate.get(); !load.Exhausted && (lent == 0 || create < load.ExpectedWait) {
		load.ExpectedWait = create
	}
	return load
}

// ask consults a custom strategy. If that panics, w leaves the queue on the way out.
func (p *Pool[T]) ask(w *waiter[T], s Strategy, load Load) (limit time.Duration) {
	undoOnPanic(func() { limit = s.MaxWait(w.ctx, load) }, func() {
		p.leave(w, refused)
		w.loan.Release()
	})
	return limit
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

// wait returns when w has its answer.
func (p *Pool[T]) wait(w *waiter[T], limit time.Duration) {
	if limit <= 0 {
		p.leave(w, refused)
		return
	}
	var expired <-chan time.Time
	if limit != Never {
		if w.timer == nil {
			w.timer = time.NewTimer(Never)
		}
		w.timer.Reset(add(w.arrived, limit) - p.now())
		defer w.timer.Stop()
		expired = w.timer.C
	}
	select {
	case <-w.answered:
	case <-expired:
		p.leave(w, timedOut)
	case <-w.ctx.Done():
		p.leave(w, contextEnded)
	}
}

// leave fails w, unless it has just been answered.
func (p *Pool[T]) leave(w *waiter[T], why failure) {
	now := p.lock()
	answered := !w.node.Linked()
	if !answered {
		w.parked = false
		p.fail(w, why, now)
	}
	p.unlock(now)
	if answered {
		<-w.answered
	}
}
