package cistern

import (
	"context"
	"fmt"
	"time"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/list"
)

// Warm waits until max(1, MinIdle) resources exist, as far as the pool's size
// allows. It returns the factory's error if a create fails first, so that a
// service can find a wrong address or password as it starts.
func (p *Pool[T]) Warm(ctx context.Context) error {
	return p.orders.place(ctx, "warming", func(o *order, now instant) {
		o.want, o.made = max(1, p.config.MinIdle), p.orders.usable(now)
	})
}

// Refresh replaces every resource, as when credentials change. It makes the new ones
// before it retires the old, except that a full pool gives up one to make room, and
// more as new ones succeed. If a create fails, Refresh returns that error and the
// old ones stay in service. After nil, none from before the call is lent again.
func (p *Pool[T]) Refresh(ctx context.Context) error {
	return p.orders.place(ctx, "Refresh", func(o *order, now instant) {
		o.want, o.replaces, o.all = p.orders.usable(now), p.history.latest, true
	})
}

// Ping is for readiness probes. It borrows as a caller would, and returns nil only if
// a resource was validated or created during the call. So without Factory.Validate
// it creates one, which replaces an idle one.
func (p *Pool[T]) Ping(ctx context.Context) error {
	now := p.lock()
	began := p.history.latest
	p.unlock(now)
	for {
		r, err := p.acquire(ctx, nil)
		switch {
		case err != nil:
			return err
		case r.entry().proven > began:
			r.Release()
			return nil
		case p.factory.Validate == nil:
			r.Release()
			return p.orders.place(ctx, "Ping", func(o *order, _ instant) { o.least, o.replaces = 1, p.history.latest })
		}
		if j := r.endWithCheck(); j != nil {
			select {
			case <-j.ended:
				if j.passed {
					return nil
				}
			case <-ctx.Done(): // the next acquire says so
			}
		}
	}
}

// tellPing gives the outcome of a check to the Ping that waits for it, if any. Only the
// first call counts, so Ping does not wait for a check whose context has ended.
func (j *job[T]) tellPing(passed bool, _ instant) {
	if j.ended != nil && !isDone(j.ended) {
		j.passed = passed
		close(j.ended)
	}
}

// An event is a number that puts the creates and checks of a pool in order. Instants
// could not, as no time passes between two statements on synctest's clock.
type event uint64

// history numbers the events, and knows which resources are too old to be lent.
type history struct {
	latest  event
	retired event // no resource whose create began by then is lent again
	reason  DestroyReason
}

func (h *history) next() event {
	h.latest++
	return h.latest
}

// retireUpTo ensures that no resource whose create began by last is lent again.
func (p *Pool[T]) retireUpTo(last event, reason DestroyReason, now instant) {
	if last < p.history.retired {
		return
	}
	p.history.retired, p.history.reason = last, reason
	for _, it := range p.stock.Idle(now) {
		if it.Value.ordered <= last {
			p.destroy(it.Value, reason, now)
		}
	}
	for _, lane := range p.jobs.lanes() {
		for c := range lane.All {
			if c.Job.kind != destroying && c.Job.entry.ordered <= last {
				p.keeper.wakeBy(lane.Cancel(c, now))
				c.Job.tellPing(false, now)
			}
		}
	}
	for o := range p.orders.All {
		if o.replaces == 0 {
			o.made = p.orders.usable(now)
		}
	}
}

// orders are the calls of Warm, Refresh and Ping that wait for creates. Except for
// place, the methods need the pool's lock.
type orders[T any] struct {
	list.List[*order]
	pool *Pool[T]
}

// An order is a call of Warm, Refresh or Ping that waits for resources to be created.
// Its methods need the pool's lock.
type order struct {
	node     list.Node[*order]
	ctx      context.Context // only for its values
	answered chan error

	want     int   // resources, as far as MaxSize allows
	least    int   // resources, whatever MaxSize says
	replaces event // the resources up to this event are old, and may make room; 0 for none
	all      bool  // all the old ones go in the end, and not just one
	placedAt instant

	made, evicted int
	needsRoom     bool    // the next old one to come back is destroyed to make room
	movedAt       instant // when it last made progress
}

func (o *order) noteCreated(began event, now instant) {
	if began > o.replaces {
		o.made++
		o.movedAt = now
	}
}

func (o *order) noteFailed(began event, err error) {
	if began > o.replaces {
		o.answer(err)
	}
}

func (o *order) answer(err error) {
	o.node.Unlink()
	o.answered <- err
}

// place waits for an order, which describe sets up under the lock.
func (s *orders[T]) place(ctx context.Context, doing string, describe func(*order, instant)) error {
	p := s.pool
	err := ctx.Err()
	if err == nil {
		o := &order{ctx: ctx, answered: make(chan error, 1)}
		o.node.Value = o
		now := p.lock()
		o.placedAt = now
		if describe(o, now); p.phase == serving {
			s.Push(&o.node)
		} else {
			o.answer(ErrClosed)
		}
		p.unlock(now)

		select {
		case err = <-o.answered:
		case <-ctx.Done():
			cause := ctx.Err()
			if now = p.lock(); o.node.Linked() {
				o.answer(cause)
			}
			p.unlock(now)
			err = <-o.answered
		}
	}
	if err != nil {
		return fmt.Errorf("cistern: pool %q: %s: %w", p.config.Name, doing, err)
	}
	return nil
}

// usable counts the resources that can be lent again.
func (s *orders[T]) usable(now instant) int {
	p := s.pool
	p.stock.Recall(now)
	n := p.stock.Resting() + p.jobs.liveChecks()
	for loan := range p.stock.OldestLoans {
		if loan.Value.ordered > p.history.retired {
			n++
		}
	}
	return n
}

// orderPatience is how long a Refresh whose new resources work waits for an old one
// to come back, when it has no other way to make room.
const orderPatience = time.Second

// fill starts the creates that the orders need, and answers those that are complete.
func (s *orders[T]) fill(now instant) {
	p := s.pool
	for o := range s.All {
		if missing := max(o.least, min(o.want, p.capacity.maxSize())) - o.made; missing > 0 && s.pursue(o, missing, now) {
			continue
		}
		if o.all {
			p.retireUpTo(o.replaces, ReasonRefreshed, now)
		} else if o.evicted < o.made {
			s.evictFor(o, now)
		}
		o.answer(nil)
	}
}

// pursue works on an order, and reports whether there is a point in waiting for it.
func (s *orders[T]) pursue(o *order, missing int, now instant) bool {
	p := s.pool
	coming := s.coming(o, now)
	// Only the first resource may take a place from another pool, so that minimums never fight.
	if o.made+coming == 0 {
		coming = p.creator.create(1, forOrder, nil, now)
	}
	if o.made+coming > 0 {
		coming += p.creator.create(missing-coming, forLater, nil, now)
	}
	full := p.capacity.room() <= 0 || p.capacity.asked()
	// A full pool gives up one old resource at a time, and one more for every four that are new.
	moving := coming + p.jobs.destroys.Live()
	if o.needsRoom = full && moving < min(missing, 1+o.made/4); o.needsRoom && s.evictFor(o, now) {
		o.needsRoom, moving = false, moving+1
	}
	if moving == 0 && o.made == 0 {
		p.creator.makeRoom(1, p.creator.stalled(now), now)
	}
	switch {
	case !full || moving > 0 || o.made == 0:
		return true
	case o.replaces == 0: // Warm settles for what the quota gives it
		return !p.capacity.asked()
	}
	p.keeper.wakeBy(o.movedAt + orderPatience)
	return now < o.movedAt+orderPatience
}

// coming counts the creates that o can count on. It leaves out those of resources that o
// would replace, those that already hung when o was placed, and those that hang
// although a later one has succeeded.
func (s *orders[T]) coming(o *order, now instant) int {
	p := s.pool
	creates := &p.jobs.creates
	p.creator.age(now)
	n := creates.Overdue()
	for c := range creates.All {
		hangsAt := clock.Add(c.Started(), p.creator.patience())
		switch {
		case c.Job.entry.ordered <= o.replaces:
		case now < hangsAt:
			p.keeper.wakeBy(hangsAt)
			n++
		case o.placedAt < hangsAt && !creates.Overtaken(c):
			n++
		}
	}
	return n
}

// evictFor destroys the idle resource that o would replace first, and reports whether there was one.
func (s *orders[T]) evictFor(o *order, now instant) bool {
	p := s.pool
	it := p.stock.LongestIdle(now, func(e *entry[T]) bool { return e.ordered <= o.replaces })
	if it != nil {
		o.evicted++
		p.destroy(it.Value, ReasonRefreshed, now)
	}
	return it != nil
}

// claim reports whether an entry that has come back has to make room for an order.
func (s *orders[T]) claim(e *entry[T], _ instant) bool {
	for o := range s.All {
		if o.needsRoom && e.ordered <= o.replaces {
			o.needsRoom = false
			o.evicted++
			return true
		}
	}
	return false
}
