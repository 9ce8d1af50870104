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
	w.ctx, w.usual, w.parked, w.waited = ctx, false, false, 0

	now := p.lock()
	p.arrive(w, now)
	p.dispatch(now)
	var load Load
	var limit time.Duration
	if w.node.Linked() {
		if load = p.load(); load.Exhausted {
			p.stats.exhausted++
		}
		if limit = builtinWait(s); limit != 0 && s.MaxWait(ctx, load) == 0 {
			p.fail(w, refused, now)
		} else if w.parked = true; limit != 0 && limit == p.usualWait {
			w.usual, limit = true, Never
			p.wakeBy(add(now, p.usualWait), now)
		}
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
	load := Load{Waiting: ahead, Exhausted: lent+ahead >= p.maxSize, ExpectedHold: p.holdTime.get()}
	if ahead < p.awaitedChecks() {
		return load
	}
	if lent > 0 {
		turns := float64(ahead+1) / float64(lent)
		load.ExpectedWait = time.Duration(min(turns*float64(load.ExpectedHold), float64(Never/2)))
	}
	if create := p.createTime.get(); !load.Exhausted && (lent == 0 || create < load.ExpectedWait) {
		load.ExpectedWait = create
	}
	return load
}

// ask consults the strategy. If that panics, w leaves the queue on the way out.
func (p *Pool[T]) ask(w *waiter[T], s Strategy, load Load) time.Duration {
	returned := false
	defer func() {
		if !returned {
			p.leave(w, refused)
			w.loan.Release()
		}
	}()
	limit := s.MaxWait(w.ctx, load)
	returned = true
	return limit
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
