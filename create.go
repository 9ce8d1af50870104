package cistern

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cistern/cistern/internal/calls"
	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/human"
	"github.com/cistern/cistern/internal/lifespan"
	"github.com/cistern/cistern/internal/pace"
	"github.com/cistern/cistern/internal/quota"
)

// A creator decides when a resource is created, and who hears of it when that fails.
// Its methods need the pool's lock.
type creator[T any] struct {
	pool  *Pool[T]
	pacer pace.Pacer
}

func (m *creator[T]) init(p *Pool[T]) {
	m.pool = p
	m.pacer.Init(p.config.MaxConcurrentCreates)
}

// These are what the other parts may ask or tell the pacer; see [pace.Pacer].

func (m *creator[T]) typical() (time.Duration, bool) { return m.pacer.Typical() }
func (m *creator[T]) patience() time.Duration        { return m.pacer.Patience() }
func (m *creator[T]) err(now instant) error          { return m.pacer.Err(now) }
func (m *creator[T]) backingOff(now instant) bool    { return m.pacer.BackingOff(now) }
func (m *creator[T]) rest()                          { m.pacer.Rest() }
func (m *creator[T]) forgive()                       { m.pacer.Forgive() }

// serve starts the creates that need callers are waiting for.
func (m *creator[T]) serve(need int, now instant) {
	p := m.pool
	creates := &p.jobs.creates
	if m.age(now); need <= 0 {
		return
	}
	// A caller who waits although successors are on their way shows that they are too few.
	coming := creates.Expected() - m.expectedSuccessors(now) + creates.Overdue()
	// Until a create has succeeded, a slow factory cannot be told from a hanging one, so
	// it is not asked twice for the same caller.
	missing := need - coming
	if _, known := m.pacer.Typical(); m.stalled(now) && (known || p.queue.Len() > coming) {
		missing = max(missing, 1) // a fresh attempt may not hang
	}
	if missing > 0 && m.create(missing, forCallers, nil, now) < missing {
		m.makeRoom(missing, m.stalled(now), now) // asked again, as a create may have just started
	}
	if m.pacer.BackingOff(now) && creates.Expected()+creates.Overdue() == 0 && m.nothingExists(now) && !p.config.RetryCreates {
		if likely, _ := m.prospects(-1, now); !likely {
			m.turnAway(now)
		}
	}
}

// expectedSuccessors counts those of the expected creates that have a predecessor.
func (m *creator[T]) expectedSuccessors(instant) (n int) {
	if jobs := &m.pool.jobs; jobs.successors > 0 {
		for c := range jobs.creates.All {
			if c.Job.predecessor != nil && jobs.creates.IsExpected(c) {
				n++
			}
		}
	}
	return n
}

// age stops counting on the creates that hang.
func (m *creator[T]) age(now instant) {
	p := m.pool
	oldest, _ := p.queue.Tickets()
	p.keeper.wakeBy(p.jobs.creates.Age(now, m.pacer.Reliance(now), oldest))
}

// stalled reports whether creates are running, and all of them hang.
func (m *creator[T]) stalled(now instant) bool {
	p := m.pool
	youngest := p.jobs.creates.Youngest()
	if youngest == nil {
		return false
	}
	at := clock.Add(youngest.Started(), m.pacer.Patience())
	if now < at {
		p.keeper.wakeBy(at)
	}
	return now >= at
}

// makeRoom cancels hanging creates that keep fresh ones from starting: one at a time
// while none succeeds, and as many as are missing once a later one has.
func (m *creator[T]) makeRoom(missing int, stalled bool, now instant) {
	p := m.pool
	creates := &p.jobs.creates
	if p.capacity.room() > 0 && !m.pacer.AtCap(m.activity(now)) {
		return
	}
	for creates.Canceled() < missing {
		c := m.hanging(now)
		if c == nil || (!creates.Overtaken(c) && (!stalled || creates.Canceled() > 0)) {
			return
		}
		if c == creates.Youngest() {
			m.pacer.CutShort()
		}
		m.abandon(c, now)
	}
}

// abandon cancels a hanging create to free its place.
func (m *creator[T]) abandon(c *calls.Call[*job[T]], now instant) {
	p := m.pool
	err := fmt.Errorf("Factory.New was still hanging after %v, and was canceled to make room", human.Duration(now-c.Started()))
	p.noteFailure(slog.LevelWarn, creating.failure, err, now)
	p.keeper.wakeBy(p.jobs.creates.Cancel(c, now))
}

// hanging returns a create that may be canceled to free its place, or nil.
func (m *creator[T]) hanging(now instant) *calls.Call[*job[T]] {
	return m.pool.jobs.creates.Expendable(now - m.pacer.Patience())
}

func (m *creator[T]) activity(instant) pace.Activity {
	p := m.pool
	return pace.Activity{Places: p.capacity.places(), Running: p.jobs.creates.Unstuck(), Fresh: p.jobs.creates.Fresh()}
}

// An urgency says who needs a create.
type urgency int

const (
	forCallers urgency = iota // those in the queue
	forOrder                  // one who waits in Warm, Refresh or Ping
	forLater                  // nobody yet, so it takes no place from another pool
)

// create is the one way in which a resource comes to exist. It starts up to n creates,
// as far as the pace and the capacity allow, and returns their number. predecessor
// is the entry that the new one is to replace, if any.
func (m *creator[T]) create(n int, u urgency, predecessor *entry[T], now instant) (started int) {
	p := m.pool
	for n = min(n, p.capacity.room()); started < n; started++ {
		allowed, retryAt := m.pacer.Allowance(now, m.activity(now), u != forLater)
		if allowed == 0 {
			p.keeper.wakeBy(retryAt)
			break
		}
		places := p.capacity.places()
		if !p.capacity.take(quota.Want{Places: min(allowed, n-started), Claim: p.member.claim(u, now)}, now) {
			break
		}
		e := &entry[T]{ordered: p.history.next()}
		p.jobs.launch(&job[T]{kind: creating, entry: e, attempt: m.pacer.Started(now, places), predecessor: predecessor}, u == forCallers, now)
		p.queue.ForgetMiss()
		p.keeper.wakeBy(clock.Add(now, m.pacer.Reliance(now)))
	}
	return started
}

// refill creates what MinIdle asks for.
func (m *creator[T]) refill(now instant) {
	p := m.pool
	if at := p.checker.refillAt(); now < at {
		p.keeper.wakeBy(at)
		return
	}
	creates := &p.jobs.creates
	lost, again := creates.Lost(now, m.pacer.Patience())
	p.keeper.wakeBy(again)
	missing := func() int {
		// Stuck creates count until another succeeds, or the refill would fill the pool with them.
		coming := creates.Live() - lost + creates.Overdue() + creates.StuckLately() + p.jobs.liveChecks()
		return min(p.capacity.room()+lost, p.minIdle(now)-max(0, p.stock.Spare()+coming-p.queue.Len()))
	}
	if missing() > 0 {
		p.stock.Recall(now) // some of those that circulate may be idle
		if n := missing(); m.create(n, forLater, nil, now) < n && lost > 0 {
			m.makeRoom(missing(), false, now)
		}
	}
}

// renew orders the successor of an entry that is in demand near the end of its life.
func (m *creator[T]) renew(e *entry[T], now instant) {
	p := m.pool
	if p.phase == serving && e.ordered > p.history.retired && m.create(1, forLater, e, now) == 1 {
		e.life.SetOrdered(true)
		e.item.UseUp()
	}
}

var errExpired = errors.New("Factory.Expires gives the new resource no time to be used")

// ended takes in the result of Factory.New. late says that the resource was made
// under a context that has ended, which may have taken the resource with it.
func (m *creator[T]) ended(j *job[T], err error, late bool, now instant) {
	p := m.pool
	e, outcome, took := j.entry, j.call.Outcome(), now-j.call.Started()
	if !j.made {
		p.capacity.free()
		p.counters.createFailures++
	} else {
		p.counters.created++
		p.counters.createTime.Record(took)
		switch {
		case e.ordered <= p.history.retired:
			p.destroy(e, p.history.reason, now)
		case late:
			p.destroy(e, ReasonLate, now)
		case err != nil:
			p.destroy(e, ReasonLifetime, now)
		default:
			m.admit(j, took, now)
			return
		}
	}
	if j.predecessor != nil {
		j.predecessor.life.SetOrdered(false)
	}
	// Nobody wants a canceled create, and the housekeeper has reported a stuck one.
	if !outcome.Canceled && !outcome.Stuck {
		m.failed(j, err, j.made, now)
	}
}

func (m *creator[T]) admit(j *job[T], took time.Duration, now instant) {
	p := m.pool
	e := j.entry
	if j.call.Outcome().Outrun && took >= m.pacer.Patience() {
		took, _ = m.pacer.Typical() // it was caught in a stall, which says nothing of the next
	}
	p.capacity.created(took)
	m.pacer.Succeeded(j.attempt, took, m.resources(now), p.jobs.creates.Fresh())
	create, _ := m.pacer.Typical()
	e.life = lifespan.New(now, p.config.MaxLifetime, j.expires, p.config.MaxUses, create)
	e.item.Init(e, p.newTag(e), now)
	p.checker.vouch(e, now)
	p.keeper.allowFor(j.expires - now)
	p.keeper.sweepBy(e.life.RenewAt())
	for o := range p.orders.All {
		o.noteCreated(e.ordered, now)
	}
	p.put(e, true, now)
}

// starvation is how long a caller waits for a hand-over while creates fail.
const starvation = 5 * time.Second

// failed gives the factory's error to the orders, and to the callers whom nothing else can
// serve. admitted says that New returned a resource, so a limit at the server is not the cause.
func (m *creator[T]) failed(j *job[T], err error, admitted bool, now instant) {
	p := m.pool
	if j.entry.ordered <= p.history.retired { // it tells of the factory as it was before an Invalidate
		return
	}
	for o := range p.orders.All {
		o.noteFailed(j.entry.ordered, err)
	}
	switch {
	case j.call.Outcome().Overdue && p.jobs.creates.Overtaken(&j.call):
		return // it tells of the backend as it was long ago
	case admitted:
		m.pacer.Failed(now, err, 0)
	default:
		m.pacer.Failed(now, err, m.resources(now))
	}
	likely, possible := m.prospects(j.call.Started(), now)
	switch {
	case likely || p.config.RetryCreates || p.queue.Len() == 0:
	case possible || !m.nothingExists(now):
		for w := p.queue.Starved(now, starvation); w != nil; w = p.queue.Starved(now, starvation) {
			p.queue.fail(w.Value, createFailed, now)
		}
	case m.pacer.BackingOff(now):
		m.turnAway(now)
	default: // one failure proves little, so the next caller gets an attempt of its own
		p.queue.fail(p.queue.Oldest().Value, createFailed, now)
	}
}

// prospects says whether one of the running creates is likely to succeed, or at least
// may. A create that started by failedFrom has outlasted the one that failed, which gives
// even a retry a chance. failedFrom is -1 if no create has just failed.
func (m *creator[T]) prospects(failedFrom, now instant) (likely, possible bool) {
	p := m.pool
	for c := range p.jobs.creates.All {
		young, outlasted := now-c.Started() < m.pacer.Patience(), c.Started() <= failedFrom
		if c.Job.attempt != pace.Retry && (young || (outlasted && p.jobs.creates.IsExpected(c))) {
			return true, true
		}
		possible = possible || (young && outlasted)
	}
	return false, possible
}

// turnAway gives every waiter the factory's error, and has the pool try again for the next.
func (m *creator[T]) turnAway(now instant) {
	p := m.pool
	if p.queue.Len() > 0 && p.capacity.maxSize() > 0 {
		p.queue.failAll(createFailed, now)
		p.queue.Miss()
	}
}

// resources counts the places that are not those of creates.
func (m *creator[T]) resources(instant) int {
	p := m.pool
	return p.capacity.places() - p.jobs.creates.Running()
}

// nothingExists reports whether there is no resource that could come back, or whose
// end could make room at the server.
func (m *creator[T]) nothingExists(instant) bool {
	p := m.pool
	return p.stock.Len()+p.jobs.liveChecks()+p.jobs.destroys.Live() == 0
}

// dormant reports whether the pool is a key's that has lost its last resource and could
// not replace it. MinIdle then waits for a caller, or the key would never be forgotten.
func (m *creator[T]) dormant(now instant) bool {
	p := m.pool
	return p.adoption != nil && m.resources(now) == 0 && (p.adoption.vacant || m.pacer.Err(now) != nil)
}
