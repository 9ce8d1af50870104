package cistern

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/lifespan"
	"github.com/cistern/cistern/internal/stock"
	"github.com/cistern/cistern/internal/trace"
)

// housekeeper is the state of the one goroutine that acts on the passing of time.
// It sleeps until the next deadline, exits when there is none, and is started again
// by the next. It runs no code of the user's, so nothing can hold it up.
//
// Its methods need the pool's lock, except for wakesBy and housekeep.
type housekeeper[T any] struct {
	pool *Pool[T]

	grain   time.Duration // the least time between two sweeps, which batches their work
	horizon time.Duration // the longest that lock-free moves may go unseen

	wakeAt, sweepAt, reviewAt instant // what has been asked for
	sweptAt                   instant

	alarmAt clock.Atomic // what the alarm is set to
	alarm   *time.Timer
	stop    chan struct{} // nil while no goroutine runs
}

// sweepFloor is the least grain.
const sweepFloor = 10 * time.Millisecond

func (k *housekeeper[T]) init(p *Pool[T]) {
	k.pool = p
	c := &p.config
	idle, loan := c.IdleTimeout, min(c.LeakThreshold, c.ReclaimAfter)
	if p.factory.Validate != nil {
		idle = min(idle, c.KeepAlive)
	}
	k.horizon, k.grain = min(loan, idle/20, 24*time.Hour), 24*time.Hour
	k.allowFor(min(idle, loan, c.MaxLifetime))
	k.wakeAt, k.sweepAt, k.reviewAt, k.sweptAt = Never, Never, Never, -k.grain
	k.alarmAt.Store(Never)
}

// allowFor makes the sweeps punctual enough for the given limit.
func (k *housekeeper[T]) allowFor(limit time.Duration) {
	k.grain = min(k.grain, max(sweepFloor, limit/lifespan.Lateness))
}

// wakeBy asks for a dispatch no later than at.
func (k *housekeeper[T]) wakeBy(at instant) { advance(&k.wakeAt, at) }

// sweepBy asks for a sweep at the given instant, or as soon after as the grain allows.
func (k *housekeeper[T]) sweepBy(at instant) { advance(&k.sweepAt, max(at, k.sweptAt+k.grain)) }

// reviewBy asks for a look at the open loans that have no stack.
func (k *housekeeper[T]) reviewBy(at instant) { advance(&k.reviewAt, at) }

// advance writes only a change, so that the processors can share the cache line.
func advance(due *instant, at instant) {
	if at < *due {
		*due = at
	}
}

// wakesBy reports whether the housekeeper will look at the queue by the given instant.
// It unsets the alarm before it looks, so a limit that was set before this call is
// either seen then, or found here to need a new alarm.
func (k *housekeeper[T]) wakesBy(at instant) bool { return k.alarmAt.Load() <= at }

// alarmIsSet reports, cheaply, that setAlarm has nothing to do, as is usual while loans are open.
func (k *housekeeper[T]) alarmIsSet(instant) bool {
	at := min(k.wakeAt, k.sweepAt, k.reviewAt)
	return at != Never && k.wakesBy(at) && k.pool.phase == serving && k.pool.stock.Lent() > 0
}

// setAlarm has the housekeeper wake for the first thing that was asked of it.
func (k *housekeeper[T]) setAlarm(now instant) {
	p := k.pool
	switch at := min(k.wakeAt, k.sweepAt, k.reviewAt); {
	case at == Never || !k.needed(now):
		if k.stop != nil {
			k.alarmAt.Store(Never)
			k.alarm.Stop()
			close(k.stop)
			k.alarm, k.stop = nil, nil
		}
	case k.stop == nil:
		alarm, stop := time.NewTimer(at-now), make(chan struct{})
		k.alarm, k.stop = alarm, stop
		k.alarmAt.Store(at)
		p.tasks.spawn(func() { k.housekeep(alarm, stop) })
	case at < k.alarmAt.Load():
		k.alarmAt.Store(at)
		k.alarm.Reset(at - now)
	}
}

// needed is false for a pool that has nothing and wants nothing. It is also
// false for a closed pool with no job to time and no Close to help, so that a loan
// that never comes back keeps no goroutine alive.
func (k *housekeeper[T]) needed(now instant) bool {
	p := k.pool
	if p.phase != closed {
		return !p.vacant(now) || p.queue.Demand() > 0 || (p.config.MinIdle > 0 && !p.capacity.asked() && !p.creator.dormant(now))
	}
	for _, lane := range p.jobs.lanes() {
		if lane.Unstuck() > 0 {
			return true
		}
	}
	return p.tasks.closers > 0 && p.capacity.places() > 0
}

// housekeep is the housekeeper's goroutine.
func (k *housekeeper[T]) housekeep(alarm *time.Timer, stop <-chan struct{}) {
	p := k.pool
	for {
		select {
		case <-alarm.C:
		case <-stop:
			return
		}
		now := p.lock()
		k.alarmAt.Store(Never)
		k.wakeAt = Never // each step, and the dispatch, asks again for what it needs
		k.expireJobs(now)
		p.queue.expire(now)
		if now >= k.sweepAt {
			k.sweepAt, k.sweptAt = Never, now
			k.sweepIdle(now)
			k.sweepLoans(now)
		}
		if now >= k.reviewAt {
			survey := trace.NewSurvey(now)
			p.stock.EachLoan(now, func(l stock.Loan[*entry[T]]) { survey.Add(l.Began, l.Value.note.Read(l.Number)) })
			k.reviewAt = p.tracer.Review(survey)
		}
		p.unlock(now)
	}
}

// expireJobs enforces the time limits of the factory's functions. A check that runs
// out of time has failed at once. A create is given the chance to return its own error.
func (k *housekeeper[T]) expireJobs(now instant) {
	p := k.pool
	for _, lane := range p.jobs.lanes() {
		overdue, stuck, again := lane.Expire(now)
		k.wakeBy(again)
		for _, c := range overdue {
			if c.Job.kind == validating {
				p.checker.failed(c.Job, now)
			}
		}
		for _, c := range stuck {
			j, err := c.Job, p.jobs.overdueError(c.Job.kind, nil)
			if c.Outcome().Canceled {
				err = fmt.Errorf("Factory.%s went on after its context was canceled", j.kind.function)
			} else if j.kind == creating {
				p.creator.failed(j, err, false, now)
			} else if j.kind != destroying {
				p.counters.checkFailed(err, now)
			}
			p.noteFailure(slog.LevelError, "a factory call ignores its context and keeps its place in the pool", err, now)
		}
	}
}

// sweepIdle evicts the idle entries that are too old or too many, and lists those
// that are due a keep-alive check. It is one critical section, so no caller sees the
// pool empty halfway.
func (k *housekeeper[T]) sweepIdle(now instant) {
	p := k.pool
	for _, it := range p.stock.Idle(now) {
		if k.renewIfInDemand(it.Value, it.UsedAt(), now); now >= it.Value.life.Expires() {
			p.destroy(it.Value, ReasonLifetime, now)
		}
	}
	k.evictUnneeded(now)
	for _, it := range p.stock.Idle(now) {
		e := it.Value
		k.sweepBy(e.life.Expires())
		if at := k.idleAt(e); now < at {
			k.sweepBy(at)
		}
		if at := p.checker.keepAliveAt(e); now < at {
			k.sweepBy(at)
		} else {
			p.stock.ListForCheck(&e.item)
		}
	}
}

// evictUnneeded destroys the idle entries that the traffic does not need, except for
// MinIdle of them.
func (k *housekeeper[T]) evictUnneeded(now instant) {
	p := k.pool
	// Lending in turn, or whichever needs no check, can keep every entry in use although
	// fewer would do. So their number is also compared with the most that were needed at
	// once. An entry and its successor count as one.
	overdue, inUse := 0, 0
	for l := range p.stock.OldestLoans {
		if !l.Value.life.Ordered() {
			inUse++
		}
	}
	candidates := slices.DeleteFunc(p.stock.Idle(now), func(it *item[T]) bool {
		if now >= k.idleAt(it.Value) {
			overdue++
			return false
		}
		return it.Loans() == 0 || it.Value.life.Ordered()
	})
	unneeded := max(overdue, inUse+len(candidates)-p.stock.Needed(now, p.config.IdleTimeout))
	if surplus := min(unneeded-p.minIdle(now), len(candidates)); surplus > 0 {
		slices.SortFunc(candidates, func(a, b *item[T]) int { return cmp.Compare(a.UsedAt(), b.UsedAt()) })
		for _, it := range candidates[:surplus] {
			p.destroy(it.Value, ReasonIdle, now)
		}
	}
}

// renewIfInDemand orders e's successor if that is due, or else has a sweep come back for it.
func (k *housekeeper[T]) renewIfInDemand(e *entry[T], usedAt, now instant) {
	if at := e.life.RenewAt(); now < at {
		k.sweepBy(at)
	} else if e.life.InDemand(usedAt, now) {
		k.pool.creator.renew(e, now)
	}
}

// idleAt returns when e has been idle for too long. It needs the lock.
func (k *housekeeper[T]) idleAt(e *entry[T]) instant {
	return clock.Add(e.item.UsedAt(), k.pool.config.IdleTimeout)
}

// sweepLoans reports and reclaims overdue loans, and renews the resources that are lent.
func (k *housekeeper[T]) sweepLoans(now instant) {
	p := k.pool
	var leaks []leak
	for l := range p.stock.OldestLoans {
		e := l.Value
		if now < e.life.Expires() {
			k.renewIfInDemand(e, l.Began, now)
		}
		reclaimAt := clock.Add(l.Began, p.config.ReclaimAfter)
		if reportAt := min(reclaimAt, clock.Add(l.Began, p.config.LeakThreshold)); now < reportAt {
			k.sweepBy(reportAt)
			continue
		}
		found := leak{openLoan: newOpenLoan(l, now), first: !e.leaked}
		if now < reclaimAt {
			k.sweepBy(reclaimAt)
		} else if found.reclaimed = e.item.State.Reclaim(l.Number); found.reclaimed {
			p.counters.reclaimed++
			p.capacity.loanEnded(now-l.Began, false, now)
			p.destroy(e, ReasonReclaimed, now)
		}
		if found.first {
			e.leaked = true
			p.counters.leaked++
		}
		if found.first || found.reclaimed {
			leaks = append(leaks, found)
		}
	}
	if leaks != nil {
		p.tasks.spawn(func() { p.config.reportLeaks(leaks) })
	}
}
