package cistern

import (
	"time"

	"github.com/cistern/cistern/internal/autosize"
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
type Quota struct {
	clock  clock.Clock
	ledger quota.Ledger
}

// NewQuota returns a quota of n resources. [New] refuses one below 1.
func NewQuota(n int) *Quota {
	q := &Quota{clock: clock.Start()}
	q.ledger.Init(n)
	return q
}

// capacity decides how many resources and loans a pool may have. A place is the
// right to one resource, from the start of its create to the end of its destroy.
// The methods need the pool's lock, except where they say otherwise.
type capacity struct {
	max   int
	taken int // places
	limit int // on loans

	search *autosize.Search // nil without AutoSize

	seat    *quota.Seat   // nil without a quota
	offset  time.Duration // the quota's clock less the pool's
	status  quota.Status  // as it stands in this dispatch
	refused uint64        // the dispatches in which callers needed a place that the quota did not have
}

func (c *capacity) init(config *Config, poolClock *clock.Clock, wake func()) {
	c.max, c.limit = config.MaxSize, config.MaxSize
	if config.AutoSize {
		c.search = autosize.New(c.max, time.Now)
	}
	if q := config.Quota; q != nil {
		c.seat, c.offset = q.ledger.NewSeat(config.Name, wake), q.clock.Instant(poolClock.Time(0))
	}
}

func (c *capacity) maxSize() int   { return c.max }
func (c *capacity) loanLimit() int { return c.limit }
func (c *capacity) places() int    { return c.taken }

// room returns how many more places MaxSize allows, whatever the quota says.
func (c *capacity) room() int { return c.max - c.taken }

func (c *capacity) resize(maxSize int) {
	c.max, c.limit = maxSize, maxSize
	if c.search != nil {
		c.search.Resize(maxSize)
	}
}

// take takes a place for which there is room, unless the quota has none.
func (c *capacity) take() bool {
	if c.seat != nil && !c.seat.Take() {
		return false
	}
	c.taken++
	return true
}

// ask notes that the pool would have taken n more places. Only an urgent need is
// met from other pools.
func (c *capacity) ask(n int, urgent bool) {
	if urgent {
		c.status.Need = max(c.status.Need, n)
		c.refused++
	} else {
		c.status.Hopeful = true
	}
}

// asked reports whether the quota has turned down a create in this dispatch.
func (c *capacity) asked() bool { return c.status.Need > 0 || c.status.Hopeful }

// waitsForQuota reports whether the latest dispatch needed a place that the quota did not have.
func (c *capacity) waitsForQuota() bool { return c.status.Need > 0 }

// refusals returns a number that changes while callers wait for the quota.
func (c *capacity) refusals() uint64 { return c.refused }

func (c *capacity) free() {
	if c.taken--; c.seat != nil {
		c.seat.Free()
	}
}

// beginDispatch moves the limit on loans, and returns when that is next due.
func (c *capacity) beginDispatch(waiting int, now instant) (again instant) {
	c.status = quota.Status{}
	if c.search == nil {
		return Never
	}
	c.limit, again = c.search.Step(now, waiting)
	return again
}

func (c *capacity) loanBegan(now instant) {
	if c.search != nil {
		c.search.Lent(now)
	}
}

func (c *capacity) loanEnded(held time.Duration, ok bool, now instant) {
	if c.search != nil {
		c.search.Ended(now, held, ok)
	}
}

// watchesLoans reports whether every loan has to begin and end under the lock.
func (c *capacity) watchesLoans() bool { return c.search != nil || c.short() }

// short reports whether a pool of the quota needs a place. It needs no lock.
func (c *capacity) short() bool { return c.seat != nil && c.seat.Ledger().Short() }

// starved reports whether the pool needs a place, and all of the quota is busy. It
// needs no lock.
func (c *capacity) starved() bool { return c.short() && c.seat.Starved() }

// yieldsBusy reports whether a resource whose loan has ended has to make way for another pool's.
func (c *capacity) yieldsBusy(age time.Duration, cost func() time.Duration) bool {
	return c.short() && c.seat.YieldBusy(age, cost())
}

// quotaTime converts an instant of the pool's clock.
func (c *capacity) quotaTime(at instant) instant {
	if at == Never {
		return Never
	}
	return at + c.offset
}

func (c *capacity) report(freeing int, idleSince instant) []*quota.Seat {
	c.status.Freeing, c.status.IdleSince = freeing, c.quotaTime(idleSince)
	return c.seat.Report(c.status, nil)
}

// moveCost is the time that a place serves nobody as it moves to another pool. It needs the lock.
func (p *Pool[T]) moveCost() time.Duration {
	create, _ := p.pacer.Typical()
	return clock.Add(create, p.jobs.destroyTime.Get())
}

// fairAsk returns how many of n places the pool may take from others. While its
// creates hang, that is one at a time.
func (p *Pool[T]) fairAsk(n int, now instant) int {
	c := p.hangingCreate(now)
	switch {
	case c == nil || p.jobs.creates.Overtaken(c):
		return n
	case p.stalled(now):
		return 1
	}
	return 0
}

// share reports to the quota, and gives up the places that other pools are owed. It
// returns the pools that have to act.
func (p *Pool[T]) share(now instant) (others []*quota.Seat) {
	p.keeper.wakeBy(p.jobs.destroys.Age(now, max(time.Second, clock.Times(3, p.jobs.destroyTime.Get())), waitq.Nobody))
	p.stalled(now) // has the pool report again when its creates begin to hang
	for {
		idleSince, _ := p.expendable(false, now)
		others = append(others, p.capacity.report(p.jobs.destroys.Fresh()+p.jobs.creates.Canceled(), idleSince)...)
		if !p.capacity.short() || !p.capacity.seat.Called(p.capacity.quotaTime(idleSince)) {
			return others
		}
		idleSince, giveUp := p.expendable(true, now)
		yield, wait := p.capacity.seat.YieldIdle(p.capacity.quotaTime(idleSince), p.capacity.quotaTime(now), p.moveCost())
		if !yield {
			p.keeper.wakeBy(clock.Add(now, wait))
			return append(others, p.capacity.report(p.jobs.destroys.Fresh()+p.jobs.creates.Canceled(), idleSince)...)
		}
		giveUp()
	}
}

// expendable returns since when the pool has had something that another pool may
// take the place of: an idle resource or a hanging create. If exact is set, it also
// returns the way to give that up, and otherwise the instant may be too early.
func (p *Pool[T]) expendable(exact bool, now instant) (since instant, giveUp func()) {
	since = Never
	switch {
	case p.capacity.waitsForQuota(): // its idle ones are about to be checked for its own callers
	case !exact:
		since = p.stock.IdleSince()
	default:
		if it := p.stock.LongestIdle(now, func(*entry[T]) bool { return true }); it != nil {
			since, giveUp = it.UsedAt(), func() { p.destroy(it.Value, ReasonQuota, now) }
		}
	}
	if c := p.hangingCreate(now); c != nil && c.Started() < since {
		if since = c.Started(); exact {
			giveUp = func() { p.abandon(c, now) }
		}
	}
	return since, giveUp
}
