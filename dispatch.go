package cistern

// lockSpins is about the length of one critical section. sync.Mutex does not spin
// on a thread with a goroutine ready to run, which after a hand-over is always.
const lockSpins = 1000

// lock takes the lock and returns the time, which never runs backwards under it.
// The clock is read first, as that takes as long as most of what the lock guards.
func (p *Pool[T]) lock() instant {
	now := p.now()
	for tries := 0; !p.mu.TryLock(); tries++ {
		if tries == lockSpins {
			p.mu.Lock()
			break
		}
	}
	p.latest = max(p.latest, now)
	return p.latest
}

// unlock acts on whatever has changed and releases the lock. As every change
// that can call for work ends in dispatch, no wake-up can be missed.
func (p *Pool[T]) unlock(now instant) {
	p.dispatch(now)
	p.unlockAndAct()
}

// unlockAndAct releases the lock, and then does the slow part of what was decided
// under it: waking and starting goroutines.
func (p *Pool[T]) unlockAndAct() {
	w, c := p.toWake, p.toRun
	p.toWake, p.toRun = nil, nil
	p.mu.Unlock()
	for c != nil {
		started := c
		c, started.nextToRun = c.nextToRun, nil
		go p.run(started)
	}
	for w != nil {
		woken := w
		w, woken.nextToWake = w.nextToWake, nil
		woken.answered <- struct{}{}
	}
}

// dispatch starts the work that the pool's state calls for.
func (p *Pool[T]) dispatch(now instant) {
	if p.allLent.Load() {
		p.allLent.Store(false)
	}
	if p.closed {
		p.windDown(now)
		return
	}
	if p.demand() > 0 {
		p.serve(now)
	} else {
		p.throttle.widened = 0
	}
	if p.config.MinIdle > 0 || p.warming.Len() > 0 {
		p.refill(now)
	}
}

// demand is the number of resources that callers need.
func (p *Pool[T]) demand() int {
	if p.wanted {
		return max(1, p.queue.Len())
	}
	return p.queue.Len()
}

// serve finds each waiter an idle resource, or else a factory call to wait for.
func (p *Pool[T]) serve(now instant) {
	p.settle() // every release now takes the lock, and nobody can jump the queue
	if p.exhausted() {
		return
	}
	p.giveUpOnLaggards(now)
	for p.demand() > p.lanes[validating].awaited.Len() {
		e := p.takeLive(now)
		if e == nil {
			break
		}
		if now >= p.trustedUntil(e) {
			p.start(validating, e, p.queue.sponsor(), now)
		} else {
			p.put(e, ready, now)
		}
	}
	for p.demand() > p.awaitedCalls() && p.mayCreate(true, now) {
		p.create(p.queue.sponsor(), now)
	}
	if p.lanes[creating].awaited.Len() == 0 {
		p.failIfHopeless(now)
	}
}

// An origin says where an entry that is put into the pool comes from.
type origin int

const (
	returned  origin = iota // a loan
	ready                   // a reset, or the idle set
	created                 // a create
	validated               // a validation for a caller
	keptAlive               // a validation in the background
)

// put is the one way into the pool. It destroys the entry, resets it, gives it
// to the first waiter or leaves it idle.
func (p *Pool[T]) put(e *entry[T], from origin, now instant) {
	if reason, retire := p.retirement(e, from, now); retire {
		p.destroy(e, reason, now)
		return
	}
	if from == returned && p.factory.Reset != nil {
		p.start(resetting, e, nil, now)
		return
	}
	p.wanted = false
	if w := p.firstWaiter(now); w != nil {
		// An entry straight from a create or a validation needs no other check,
		// however short ValidateAfter is.
		if from >= created || now < p.trustedUntil(e) {
			p.grant(w, e, now)
		} else {
			p.start(validating, e, p.queue.sponsor(), now)
		}
		return
	}
	switch {
	case from == keptAlive:
		p.idle.spare <- e
	case from == returned && now < p.trustedUntil(e):
		p.thaw(e, now)
	default:
		p.idle.recent <- e
	}
	p.sweepBy(min(e.expiresAt, p.idleAt(e), p.keepAliveAt(e)))
}

// retirement says whether e may not be lent again, and why.
func (p *Pool[T]) retirement(e *entry[T], from origin, now instant) (DestroyReason, bool) {
	switch {
	case p.closed:
		return ReasonClosed, true
	case e.era != p.era:
		return ReasonInvalidated, true
	case now >= e.expiresAt && from != created: // or a tiny MaxLifetime would create for ever
		return ReasonLifetime, true
	case e.loans >= uint64(p.config.MaxUses):
		return ReasonMaxUses, true
	}
	return ReasonResized, p.surplus()
}

// lend opens a loan of a frozen entry.
func (p *Pool[T]) lend(e *entry[T], now instant) Pooled[T] {
	e.loans++
	e.movedAt, e.unused = now, false
	loan := e.loans*oneLoan | lent
	e.state.Store(loan)
	p.loans.add(e)
	p.sweepBy(add(now, p.keeper.horizon))
	if now >= e.renewAt {
		// Still in demand near the end of its life: have its successor ready.
		e.renewAt = Never
		if p.mayCreate(false, now) {
			p.create(nil, now)
		}
	}
	return Pooled[T]{entry: e, loan: loan, borrowedAt: now}
}

// windDown is dispatch for a closed pool.
func (p *Pool[T]) windDown(now instant) {
	p.failAll(poolClosed, now)
	p.answerWarming(ErrClosed)
	p.dismissHousekeeper()
	if p.total == 0 && !p.drained {
		p.drained = true
		p.finishOne()
	}
}

// exhausted reports whether loans take up the whole pool.
func (p *Pool[T]) exhausted() bool { return p.loans.Len() >= p.maxSize }

// surplus reports whether the pool has to shrink further after a Resize.
func (p *Pool[T]) surplus() bool { return p.total-p.lanes[destroying].running() > p.maxSize }

func (p *Pool[T]) minIdle() int { return min(p.config.MinIdle, p.maxSize) }

// spawn runs fn on a goroutine that Close waits for.
func (p *Pool[T]) spawn(fn func()) {
	p.unfinished.Add(1)
	go func() {
		defer p.finishOne()
		fn()
	}()
}

func (p *Pool[T]) finishOne() {
	if p.unfinished.Add(-1) == 0 {
		close(p.closedDown)
	}
}
