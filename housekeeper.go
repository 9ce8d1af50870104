package cistern

import (
	"cmp"
	"slices"
	"time"
)

// housekeeper is the state of the one goroutine that acts on the passing of time.
// It sleeps until the next deadline, exits when there is none, and is started
// again by the next. It runs no user code, so nothing can hold it up.
type housekeeper struct {
	grain   time.Duration // the least time between two sweeps, which batches their work
	horizon time.Duration // the longest that lock-free moves may go unseen

	alarm   *time.Timer
	nudge   chan struct{} // wakes it at once, also in a synctest bubble whose clock has stopped
	alarmAt instant
	sweepAt instant
	sweptAt instant
	running bool
}

// Sweeps are at least a fiftieth of the shortest limit apart, and at least sweepFloor.
const (
	sweepsPerLimit = 50
	sweepFloor     = 10 * time.Millisecond
)

func newHousekeeper(c *Config, validates bool) housekeeper {
	idle, loan := c.IdleTimeout, min(c.LeakThreshold, c.ReclaimAfter)
	if validates {
		idle = min(idle, c.KeepAlive)
	}
	grain := max(sweepFloor, min(idle, loan, c.MaxLifetime)/sweepsPerLimit)
	return housekeeper{
		grain:   grain,
		horizon: min(loan, idle/20, 24*time.Hour), // an entry's count of loans takes days to wrap
		alarmAt: Never,
		sweepAt: Never,
		sweptAt: -grain,
	}
}

// wakeBy makes sure that the housekeeper runs no later than at.
func (p *Pool[T]) wakeBy(at, now instant) {
	k := &p.keeper
	if at >= k.alarmAt || p.drained {
		return
	}
	k.alarmAt = at
	if k.alarm == nil {
		k.alarm, k.nudge = time.NewTimer(at-now), make(chan struct{}, 1)
	} else {
		k.alarm.Reset(at - now)
	}
	if !k.running {
		k.running = true
		p.spawn(p.housekeep)
	}
}

// sweepBy asks for a sweep at the given instant, or as soon after as the grain allows.
func (p *Pool[T]) sweepBy(at instant) {
	if k := &p.keeper; at < k.sweepAt {
		k.sweepAt = min(k.sweepAt, max(at, add(k.sweptAt, k.grain)))
		if k.sweepAt < k.alarmAt {
			p.wakeBy(k.sweepAt, p.latest)
		}
	}
}

// housekeeperNeeded is false for a closed pool with no call to time and no Close
// to help, so that a loan that never comes back keeps no goroutine alive.
func (p *Pool[T]) housekeeperNeeded() bool {
	if !p.closed || (p.closers > 0 && p.total > 0) {
		return true
	}
	return slices.ContainsFunc(p.lanes[:], func(l lane[T]) bool { return l.inTime() > 0 })
}

func (p *Pool[T]) dismissHousekeeper() {
	if k := &p.keeper; k.running && len(k.nudge) == 0 && !p.housekeeperNeeded() {
		k.nudge <- struct{}{}
	}
}

func (p *Pool[T]) housekeep() {
	k := &p.keeper
	for running := true; running; {
		select {
		case <-k.alarm.C:
		case <-k.nudge:
		}
		now := p.lock()
		k.alarmAt = Never // each step below asks again for the wake-up that it needs
		p.expireWaiters(now)
		p.enforceTimeLimits(now)
		if now >= k.sweepAt {
			k.sweepAt, k.sweptAt = Never, now
			p.sweepIdle(now)
			p.sweepLoans(now)
		}
		p.wakeBy(k.sweepAt, now)
		p.dispatch(now)
		if running = k.alarmAt != Never && p.housekeeperNeeded(); !running {
			k.running, k.alarmAt = false, Never
			k.alarm.Stop()
		}
		p.unlockAndAct()
	}
}

// sweepIdle evicts and validates idle entries, and sorts the rest so that traffic
// keeps to as few as it needs. It is one critical section, so no caller sees the
// pool empty halfway.
func (p *Pool[T]) sweepIdle(now instant) {
	entries := make([]*entry[T], 0, len(p.idle.warm)+p.idle.frozen())
	p.drainIdle(func(e *entry[T]) { entries = append(entries, e) })
	slices.SortFunc(entries, func(a, b *entry[T]) int { return cmp.Compare(b.movedAt, a.movedAt) })

	reserve := p.minIdle() // kept on top of those that the traffic uses
	for _, e := range entries {
		idleAt := p.idleAt(e)
		if now >= idleAt && now < e.expiresAt && reserve > 0 {
			reserve--
			idleAt = Never
		}
		switch {
		case now >= e.expiresAt:
			p.destroy(e, ReasonLifetime, now)
		case now >= idleAt:
			p.destroy(e, ReasonIdle, now)
		case now >= p.keepAliveAt(e) || e.trust != p.trust:
			p.keepAlive(e, now)
		default:
			p.idle.spare <- e
			p.sweepBy(min(e.expiresAt, idleAt, p.keepAliveAt(e)))
		}
	}
}

func (p *Pool[T]) idleAt(e *entry[T]) instant { return add(e.movedAt, p.config.IdleTimeout) }

func (p *Pool[T]) keepAliveAt(e *entry[T]) instant {
	if p.factory.Validate == nil {
		return Never
	}
	return add(max(e.checkedAt, e.movedAt), p.config.KeepAlive)
}

// sweepLoans reports and reclaims overdue loans.
func (p *Pool[T]) sweepLoans(now instant) {
	if !p.config.watchesLoans() {
		return
	}
	var leaks []leak
	for n := p.loans.Front(); n != nil; {
		e := n.Value
		n = n.Next()
		reclaimAt := add(e.movedAt, p.config.ReclaimAfter)
		reportAt := min(reclaimAt, add(e.movedAt, p.config.LeakThreshold))
		if now < reportAt {
			p.sweepBy(reportAt)
			continue
		}
		loan := loanIn(e.state.Load())
		l := leak{first: !e.leaked}
		if now < reclaimAt {
			p.sweepBy(reclaimAt)
		} else if l.reclaimed = e.state.CompareAndSwap(loan, loan|reclaimed); l.reclaimed {
			p.stats.reclaimed++
			e.node.Unlink()
			p.destroy(e, ReasonReclaimed, now)
		}
		if l.first {
			e.leaked = true
			p.stats.leaked++
		}
		if l.first || l.reclaimed {
			l.openLoan = e.openLoan(now)
			leaks = append(leaks, l)
		}
	}
	if leaks != nil {
		p.spawn(func() { p.reportLeaks(leaks) })
	}
}
