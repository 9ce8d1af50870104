package cistern

import (
	"cmp"
	"time"

	"github.com/cistern/cistern/internal/calls"
	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/quota"
	"github.com/cistern/cistern/internal/waitq"
)

// A Quota is a limit that pools of any type share; see [Config].Quota. Together they
// never have more resources than it allows, counting creates and destroys.
//
// A pool whose caller needs a place takes it from the resource that has been idle
// longest in another pool. If none is idle, places move as loans end, until the pools
// that need more have equal shares. MinIdle uses only places that are free.
type Quota struct{ ledger quota.Ledger }

// NewQuota returns a quota of n resources. [New] refuses one below 1.
func NewQuota(n int) *Quota {
	q := &Quota{}
	q.ledger.Init(n)
	return q
}

// A member is a pool's side of its quota. It tells the ledger what the pool wants and
// can give up, and carries out the answers. Except for starved, its methods need the
// pool's lock.
type member[T any] struct {
	pool *Pool[T]
	seat *quota.Seat
}

// newMember returns nil for a pool without a quota.
func newMember[T any](p *Pool[T]) *member[T] {
	if p.config.Quota == nil {
		return nil
	}
	p.capacity.seat = p.config.Quota.ledger.NewSeat(p.config.Name, p.clock.Time(0), func() { p.unlock(p.lock()) })
	return &member[T]{pool: p, seat: p.capacity.seat}
}

// claim says how much the pool needs the place for a create of the given urgency.
func (m *member[T]) claim(u urgency, now instant) quota.Claim {
	switch {
	case m == nil || u == forLater:
		return quota.Spare
	case u == forCallers && m.callersGoneBy(clock.Times(2, m.createTime()), now):
		return quota.Likely
	}
	return quota.Waiting
}

// callersGoneBy reports whether nobody would still wait for a create that takes d. Under
// overload, places would otherwise all go to callers who are about to time out.
func (m *member[T]) callersGoneBy(d time.Duration, now instant) bool {
	queue := &m.pool.queue
	if queue.Len() != 1 {
		return queue.Len() == 0
	}
	only := queue.Oldest()
	return only.LeavesAt()-now < min(d, now-only.Arrived())
}

func (m *member[T]) createTime() time.Duration {
	if own, known := m.pool.creator.typical(); known {
		return own
	}
	return m.seat.CreateTime()
}

// moveCost is the time that a place serves nobody as it moves to another pool.
func (m *member[T]) moveCost() time.Duration {
	return clock.Add(m.createTime(), m.pool.jobs.destroyTime.Get())
}

// yields reports whether an entry whose loan has ended has to make way for another pool's.
func (m *member[T]) yields(e *entry[T], now instant) bool {
	return m.seat.Short() && m.seat.YieldBusy(now-e.life.Born(), m.moveCost(), now)
}

// slowDestroy is how long the quota counts on a destroy, before it looks for another place.
const slowDestroy = time.Second

// settle ends a dispatch. It reports to the ledger, gives up the places that other
// pools are owed, and returns the pools that have to act.
func (m *member[T]) settle(now instant) (others []*quota.Seat) {
	p := m.pool
	for {
		p.keeper.wakeBy(p.jobs.destroys.Age(now, slowDestroy, waitq.Nobody))
		status := quota.Status{
			Want:     p.capacity.want,
			Freeing:  p.jobs.destroys.Fresh() + p.jobs.creates.Canceled(),
			Patience: max(p.creator.patience(), clock.Times(3, m.createTime())),
			Cost:     m.moveCost(),
		}
		var idle *entry[T]
		status.Offer, idle = m.offerIdle(now)
		hanging := m.offerHanging(&status, now)

		answer := m.seat.Report(status, now, others)
		p.keeper.wakeBy(answer.Again)
		switch others = answer.Wake; {
		case !answer.Yield:
			return others
		case hanging != nil:
			p.creator.abandon(hanging, now)
		default:
			p.destroy(idle, ReasonQuota, now)
		}
	}
}

// offerIdle offers the entry that has been idle longest. Finding that takes the entries
// out of circulation, so an estimate has to do until some pool is short of a place.
func (m *member[T]) offerIdle(now instant) (quota.Offer, *entry[T]) {
	p := m.pool
	slow := p.jobs.destroys.Running() > p.jobs.destroys.Fresh() || p.jobs.destroyTime.Get() >= slowDestroy
	switch since := p.stock.IdleSince(); {
	case since == Never:
	case p.queue.Len() > 0 && p.capacity.waitsForQuota(): // its own callers wait for their checks
	case !m.seat.Short():
		return quota.Offer{Kind: quota.Perhaps, Since: since, Places: p.stock.Len() - p.stock.Lent(), Slow: slow}, nil
	default:
		if it := p.stock.LongestIdle(now, func(*entry[T]) bool { return true }); it != nil {
			return quota.Offer{Kind: quota.Useless, Since: it.UsedAt(), Places: p.stock.Resting(), Slow: slow}, it.Value
		}
	}
	return quota.Offer{}, nil
}

// offerHanging adds the creates that hang to status. If one of them
// makes a better offer than the one that is there, it returns that create.
func (m *member[T]) offerHanging(status *quota.Status, now instant) *calls.Call[*job[T]] {
	creates := &m.pool.jobs.creates
	var oldest *calls.Call[*job[T]]
	for c := range creates.All {
		if at := clock.Add(c.Started(), status.Patience); now < at {
			m.pool.keeper.wakeBy(at)
			break
		}
		oldest, status.Hanging = cmp.Or(oldest, c), !creates.Overtaken(c)
	}
	if oldest == nil {
		return nil
	}
	offered := status.Offer.Kind != quota.Nothing
	switch c := creates.Expendable(now - status.Patience); {
	case c != nil && (!offered || c.Started() < status.Offer.Since):
		status.Offer = quota.Offer{Kind: quota.Useless, Since: c.Started(), Places: status.Offer.Places + 1}
		return c
	case !offered:
		status.Offer = quota.Offer{Kind: quota.LastCreate, Since: oldest.Started()}
		return oldest
	}
	return nil
}

// starved reports whether a caller with so many ahead of it can be served only when a
// loan ends. It is called without the lock, once the other pools have had their say.
func (m *member[T]) starved(ahead int) bool {
	if !m.seat.Short() {
		return false
	}
	now := m.pool.lock()
	defer m.pool.unlock(now)
	unmet := m.seat.Unmet()
	return unmet > 0 && ahead >= m.pool.queue.Len()-unmet
}

// blame names the quota in the error of a caller whom it has held up. One who would not
// wait leaves a claim behind, or a busy quota would refuse this pool for ever.
func (m *member[T]) blame(e *AcquireError, w *waiter[T]) {
	p := m.pool
	if !p.capacity.waitsForQuota() && (p.capacity.refusals() == w.quotaMark || e.callsSlow) {
		return
	}
	ledger := &p.config.Quota.ledger
	e.exhausted, e.quotaSize, e.quotaHolders = true, ledger.Size(), ledger.Holders()
	if e.why == refused {
		p.queue.Miss()
	}
}
