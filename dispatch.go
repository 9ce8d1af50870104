package cistern

import (
	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/quota"
)

// An instant is a reading of the pool's clock. Never is the one that does not come.
type instant = clock.Instant

// A section is the pool's state between lock and unlock. It collects the slow part
// of what is decided there: waking and starting goroutines.
type section[T any] struct {
	now     instant
	waiters *waiter[T] // answered
	jobs    *job[T]    // started
}

// lockSpins is about the length of one critical section. sync.Mutex does not spin
// on a thread with a goroutine ready to run, which after a hand-over is always.
const lockSpins = 1000

// lock takes the lock and returns the time, which never runs backwards under it.
// The clock is read first, as that takes as long as most of what the lock guards.
func (p *Pool[T]) lock() instant {
	now := p.clock.Now()
	for tries := 0; !p.mu.TryLock(); tries++ {
		if tries == lockSpins {
			p.mu.Lock()
			break
		}
	}
	p.held.now = max(p.held.now, now)
	return p.held.now
}

// unlock acts on whatever has changed, and releases the lock. As every change ends
// here, no wake-up can be missed.
func (p *Pool[T]) unlock(now instant) {
	others := p.dispatch(now)
	var onVacant func()
	if p.adoption != nil {
		onVacant = p.adoption.news(now)
	}
	w, j := p.held.waiters, p.held.jobs
	p.held.waiters, p.held.jobs = nil, nil
	p.mu.Unlock()

	for j != nil {
		started := j
		j, started.nextToRun = j.nextToRun, nil
		go p.jobs.run(started)
	}
	for w != nil {
		woken := w
		w, woken.nextToWake = w.nextToWake, nil
		woken.answered <- struct{}{}
	}
	for _, seat := range others {
		seat.Wake()
	}
	if onVacant != nil {
		onVacant()
	}
}

// dispatch starts the work that the pool's state calls for. It returns the other
// pools of its quota that have to do the same. Each step is behind a cheap test, as a
// busy pool comes here twice for each loan, mostly with nothing to do.
func (p *Pool[T]) dispatch(now instant) (others []*quota.Seat) {
	p.keeper.wakeBy(p.capacity.beginDispatch(p.queue.Len(), now))
	switch {
	case p.phase == closed:
	case p.queue.Demand() == 0:
		p.creator.rest()
	default:
		p.stock.Recall(now) // every release now takes the lock, and nobody can jump the queue
		if p.mayLend(now) {
			p.serve(now)
		}
	}
	if p.phase == draining && p.queue.idle() {
		p.enter(closed, now)
	}
	switch {
	case p.phase == closed:
		p.windDown(now)
	case p.orders.Len() > 0 || p.stock.Lent() < p.capacity.maxSize():
		p.provide(now)
	}
	if p.member != nil {
		others = p.member.settle(now)
	}
	if !p.keeper.alarmIsSet(now) {
		p.keeper.setAlarm(now)
	}
	return others
}

// serve gives the waiting callers what is ready, and has more readied for the rest. It
// follows a Recall.
func (p *Pool[T]) serve(now instant) {
	for p.stock.FirstReady() != nil {
		w := p.queue.next(now)
		if w == nil {
			break
		}
		e := p.takeReady(false, now)
		if e == nil {
			break
		}
		p.queue.grant(w, e, now)
	}
	if need := min(p.queue.Demand(), p.capacity.loanLimit()-p.stock.Lent()); need > 0 {
		p.creator.serve(need-p.checker.serve(need, now), now)
	}
}

// provide does the work that no caller in the queue is waiting for.
func (p *Pool[T]) provide(now instant) {
	if p.orders.Len() > 0 {
		p.orders.fill(now)
	}
	if p.stock.FirstToCheck() != nil {
		p.checker.checkIdle(now)
	}
	if p.config.MinIdle > 0 && !p.creator.dormant(now) {
		p.creator.refill(now)
	}
	if p.config.Rotate {
		p.rotate(now)
	}
}

// windDown fails whoever waits for a closed pool.
func (p *Pool[T]) windDown(now instant) {
	p.queue.failAll(poolClosed, now)
	for o := range p.orders.All {
		o.answer(ErrClosed)
	}
	if p.capacity.places() == 0 {
		p.tasks.drain()
	}
}

// vacant reports whether the pool has no resource, no factory call and no caller.
func (p *Pool[T]) vacant(instant) bool {
	return p.capacity.places() == 0 && p.queue.Len() == 0 && p.orders.Len() == 0
}

// put is the one way into the pool. It destroys the entry, resets it, gives it to
// the next waiter or leaves it idle. proven says that it comes straight from a create
// or a check, and so needs no other check, however short ValidateAfter is.
func (p *Pool[T]) put(e *entry[T], proven bool, now instant) {
	if reason, retire := p.retirement(e, now); retire {
		p.destroy(e, reason, now)
		return
	}
	if e.used && p.factory.Reset != nil {
		p.jobs.start(resetting, e, now)
		return
	}
	returned, trusted := e.used, p.checker.trusted(e, now)
	e.used = false
	p.queue.ForgetMiss()

	w := p.queue.next(now)
	switch {
	case w != nil && (proven || trusted):
		p.queue.grant(w, e, now)
		return
	case w != nil && p.checker.mayCheck(now): // the checks that are running may hang
		p.checker.validate(e, true, now)
		return
	case returned && trusted && !p.config.Rotate && p.mayCirculate(now):
		p.circulate(e, now)
	default:
		p.stock.Rest(&e.item)
	}
	p.keeper.sweepBy(min(e.life.Expires(), p.keeper.idleAt(e), p.checker.keepAliveAt(e)))
}

// retirement says whether e may not be lent again, and why.
func (p *Pool[T]) retirement(e *entry[T], now instant) (DestroyReason, bool) {
	switch {
	case e.ordered <= p.history.retired:
		return p.history.reason, true
	case now >= e.life.Expires():
		return ReasonLifetime, true
	case e.life.WornOut(e.item.Loans()):
		return ReasonMaxUses, true
	case p.surplus(now):
		return ReasonResized, true
	case !e.used:
		return 0, false
	case p.orders.Len() > 0 && p.orders.claim(e, now):
		return ReasonRefreshed, true
	}
	return ReasonQuota, p.member != nil && p.member.yields(e, now)
}

// surplus reports whether the pool has to shrink further after a Resize.
func (p *Pool[T]) surplus(instant) bool {
	return p.capacity.places()-p.jobs.destroys.Running() > p.capacity.maxSize()
}

// takeReady removes and returns the next resting entry that may be lent at once, or
// nil. It sets aside those that need a check, and destroys those that have expired.
func (p *Pool[T]) takeReady(try bool, now instant) *entry[T] {
	for it := p.stock.FirstReady(); it != nil; it = p.stock.FirstReady() {
		e := it.Value
		// Under Always nothing would ever be ready for TryAcquire, so a check holds for one loan.
		justChecked := try && p.config.ValidateAfter == Always && p.checker.justChecked(e, now)
		switch {
		case now >= e.life.Expires():
			p.destroy(e, ReasonLifetime, now)
		case justChecked || p.checker.trusted(e, now):
			p.stock.Remove(it)
			return e
		default:
			p.stock.MarkDue(it)
		}
	}
	return nil
}

// mayLend reports whether another loan may be open. It follows a Recall.
func (p *Pool[T]) mayLend(instant) bool { return p.stock.Lent() < p.capacity.loanLimit() }

// lend opens a loan of an entry that is not in the stock.
func (p *Pool[T]) lend(e *entry[T], now instant) Pooled[T] {
	loan := p.stock.Lend(&e.item, now)
	p.capacity.loanBegan(now)
	p.jobs.loanBegan()
	if p.stock.Lent() == p.capacity.maxSize() {
		p.tracer.RunningOut(now)
	}
	p.keeper.sweepBy(clock.Add(now, p.keeper.horizon))
	if create, _ := p.creator.typical(); e.life.Lent(loan, now, create) {
		// A successor that stands in for its predecessor needs none of its own yet.
		if due := p.stock.FirstDue(); due == nil || !due.Value.life.Ordered() {
			p.creator.renew(e, now)
		}
	}
	if p.config.Rotate && p.queue.Len() == 0 {
		p.checker.checkPassedOver(now)
	}
	return Pooled[T]{token: e.item.Token, loan: loan, borrowedAt: now}
}

// mayCirculate reports whether loans may begin and end without the pool's seeing it.
func (p *Pool[T]) mayCirculate(instant) bool {
	return p.phase == serving && p.queue.Len()+p.orders.Len() == 0 && p.factory.Reset == nil && !p.capacity.watchesLoans()
}

func (p *Pool[T]) circulate(e *entry[T], now instant) {
	p.jobs.loanBegan() // for those that will begin unseen, which need no upkeep
	until, last := e.life.Unwatched()
	p.stock.Circulate(&e.item, until, last)
	p.keeper.sweepBy(clock.Add(now, p.keeper.horizon))
}

// rotate has all the idle entries circulate, or none.
func (p *Pool[T]) rotate(now instant) {
	if !p.mayCirculate(now) {
		return
	}
	if p.capacity.room() > 0 { // a loan that goes below MinIdle has to start a create
		p.stock.Reserve(p.minIdle(now))
	} else {
		p.stock.Reserve(0)
	}
	if p.stock.MayRotate() {
		for e := p.takeReady(false, now); e != nil; e = p.takeReady(false, now) {
			p.circulate(e, now)
		}
	}
	if p.stock.Resting() > 0 {
		p.stock.Recall(now)
	}
}
