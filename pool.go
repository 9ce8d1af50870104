package cistern

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cistern/cistern/internal/list"
)

// A Pool lends out resources of type T, each to one holder at a time. It is safe
// for concurrent use. Make one with [New], and [Pool.Close] it when done.
type Pool[T any] struct {
	// Fixed by New.
	born         time.Time
	lastFastLoan uint64        // from this entry.state on, a loan may be the last that MaxUses allows
	samples      bool          // only some loans of a very busy entry are traced
	usualWait    time.Duration // what config.Strategy answers if it does not refuse; 0 if unknown
	factory      Factory[T]
	config       Config
	closedDown   chan struct{} // closed when unfinished reaches zero

	hints     sync.Pool                    // entries released lately; claim checks that they are still idle
	waiters   sync.Pool                    // spent waiters, for reuse
	allLent   atomic.Bool                  // TryAcquire found everything lent, and nothing has changed since
	lastEnded atomic.Pointer[AcquireError] // for reuse by callers whose context has ended

	// mu guards this group. It is taken before an entry's trace.mu, and no factory
	// function, custom strategy, observer or logger runs under it. What a hand-over
	// writes comes first, to share cache lines.
	mu       sync.Mutex
	latest   instant    // the clock's last reading under the lock
	toWake   *waiter[T] // answered, and woken once the lock is released
	toRun    *call[T]   // started, and run once the lock is released
	queue    queue[T]
	loans    loanList[T]
	stats    counters
	maxSize  int
	total    int  // entries in any state
	wanted   bool // a caller left empty-handed, so one resource is readied
	closed   bool
	drained  bool                  // closed, with no entry left
	closers  int                   // calls of Close that are waiting
	era      uint64                // advanced by Invalidate
	trust    uint64                // advanced by each sign that resources are going bad
	idle     idleSet[T]            // the buffered channels
	warming  list.List[*waiter[T]] // callers of Warm
	lanes    [callKinds]lane[T]
	throttle throttle
	health   health
	keeper   housekeeper
	lastFail lastFailure
	logs     logLimiter

	unfinished    atomic.Int64 // the pool's goroutines, plus one until it has drained
	typicalHold   typical
	typicalCreate typical
}

// New returns a pool of the resources that f makes. It does no I/O: resources are
// created on demand, and those of c.MinIdle in the background. It refuses a bad
// setting with an error that names the field.
func New[T any](f Factory[T], c Config) (*Pool[T], error) {
	err := c.resolve()
	if f.New == nil {
		err = errors.Join(errors.New("Factory.New is missing"), err)
	}
	if err != nil {
		return nil, fmt.Errorf("cistern: pool %q: %w", c.Name, err)
	}
	p := &Pool[T]{
		born:         time.Now(),
		lastFastLoan: min(uint64(c.MaxUses-1), math.MaxUint64/oneLoan) * oneLoan,
		samples:      !c.watchesLoans(),
		usualWait:    builtinWait(c.Strategy),
		factory:      f,
		config:       c,
		closedDown:   make(chan struct{}),
		maxSize:      c.MaxSize,
		keeper:       newHousekeeper(&c, f.Validate != nil),
	}
	p.unfinished.Store(1)
	p.unlock(p.lock())
	return p, nil
}

// Acquire borrows a resource, waiting as the pool's [Strategy] allows. Callers
// are served in order of arrival. The caller must end the loan, usually with a
// deferred [Pooled.Release]. Every error is an [*AcquireError].
func (p *Pool[T]) Acquire(ctx context.Context) (Pooled[T], error) {
	return p.acquire(ctx, nil)
}

// AcquireWith is [Pool.Acquire] with a strategy for this call. A nil s is the pool's.
func (p *Pool[T]) AcquireWith(ctx context.Context, s Strategy) (Pooled[T], error) {
	return p.acquire(ctx, s)
}

// TryAcquire borrows a resource only if one is ready now. After a miss, the pool
// creates or validates one for the next time, if it can.
//
// With Factory.Validate set, a resource stays ready only for ValidateAfter, so a
// caller who tries less often than that should use [FailFast] instead.
func (p *Pool[T]) TryAcquire() (Pooled[T], bool) {
	if p.allLent.Load() {
		return Pooled[T]{}, false
	}
	r, err := p.acquire(context.Background(), onlyReady{})
	return r, err == nil
}

// Do borrows a resource, calls fn with it and ends the loan. It returns fn's
// error, or an [*AcquireError] if fn was not called.
//
// Factory.Reusable is given fn's error and decides whether the resource is kept;
// without it, any error destroys the resource. A panic in fn destroys the
// resource and continues.
func (p *Pool[T]) Do(ctx context.Context, fn func(T) error) error {
	r, err := p.acquire(ctx, nil)
	if err != nil {
		return err
	}
	return r.use(fn)
}

// DoWith is [Pool.Do] with a strategy for this call. A nil s is the pool's.
func (p *Pool[T]) DoWith(ctx context.Context, s Strategy, fn func(T) error) error {
	r, err := p.acquire(ctx, s)
	if err != nil {
		return err
	}
	return r.use(fn)
}

// Warm waits until max(1, MinIdle) resources exist, as far as the pool's size
// allows. It returns the factory's error if a create fails first, so that a
// service can find a wrong address or password as it starts.
func (p *Pool[T]) Warm(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		w := newWaiter[T]()
		w.ctx, w.parked = ctx, true
		now := p.lock()
		p.warming.Push(&w.node)
		p.unlock(now)

		select {
		case <-w.answered:
		case <-ctx.Done():
			p.mu.Lock()
			if w.node.Linked() {
				w.node.Unlink()
				w.err = ctx.Err()
			}
			p.mu.Unlock()
		}
		err = w.err
	}
	if err != nil {
		return fmt.Errorf("cistern: pool %q: warming: %w", p.config.Name, err)
	}
	return nil
}

// Resize changes MaxSize, up or down. Surplus resources are destroyed, idle ones
// at once and lent ones on their return. A size of 0 pauses the pool: callers
// wait for it to grow, as their strategy allows.
func (p *Pool[T]) Resize(maxSize int) error {
	if maxSize < 0 {
		return fmt.Errorf("cistern: pool %q: Resize: MaxSize is negative (%d)", p.config.Name, maxSize)
	}
	now := p.lock()
	defer p.unlock(now)
	if p.closed {
		return fmt.Errorf("cistern: pool %q: Resize: %w", p.config.Name, ErrClosed)
	}
	p.maxSize = maxSize
	for p.surplus() {
		e := p.takeIdle()
		if e == nil {
			break
		}
		p.destroy(e, ReasonResized, now)
	}
	return nil
}

// Invalidate ensures that no resource that exists or is being created now is lent
// again, as after a failover or a change of credentials. Open loans carry on,
// and their resources are destroyed when they come back.
func (p *Pool[T]) Invalidate() {
	now := p.lock()
	defer p.unlock(now)
	p.era++
	p.throttle = throttle{}
	for kind := range destroying {
		p.lanes[kind].giveUp()
	}
	p.drainIdle(func(e *entry[T]) { p.destroy(e, ReasonInvalidated, now) })
}

// Close fails the waiting callers, cancels creates and checks, and destroys every
// resource: idle ones at once, and lent ones when they come back.
//
// It returns nil once no resource or goroutine of the pool remains. If ctx ends
// first, the error wraps ctx's and names the open loans and the factory calls
// still running; the clean-up carries on. Close may be called more than once,
// and concurrently.
func (p *Pool[T]) Close(ctx context.Context) error {
	now := p.lock()
	p.closed = true
	p.closers++
	for kind := range destroying {
		p.lanes[kind].cancel()
	}
	p.drainIdle(func(e *entry[T]) { p.destroy(e, ReasonClosed, now) })
	p.wakeBy(p.keeper.sweepAt, now)
	p.unlock(now)

	select {
	case <-p.closedDown:
		return nil
	case <-ctx.Done():
	}
	now = p.lock()
	defer p.unlock(now)
	p.closers--
	if p.unfinished.Load() == 0 {
		return nil
	}
	return p.closeError(ctx.Err(), now)
}

// idleSet holds the idle entries in three buffered channels, which are used in
// this order and only under Pool.mu. A single channel would lend every entry in
// turn, so none would ever be idle for long and the pool could not shrink.
type idleSet[T any] struct {
	warm   chan *entry[T] // the fast entries, some of which are lent; empty while anyone waits
	recent chan *entry[T] // frozen, and used or wanted since the last sweep
	spare  chan *entry[T] // the rest, most recently used first
}

// frozen counts the entries that are certain to be idle.
func (s *idleSet[T]) frozen() int { return len(s.recent) + len(s.spare) }

// reserve makes room for n entries in each channel, so that no send blocks.
func (s *idleSet[T]) reserve(n int) {
	if n <= cap(s.warm) {
		return
	}
	for _, ch := range []*chan *entry[T]{&s.warm, &s.recent, &s.spare} {
		larger := make(chan *entry[T], max(2*n, 4))
		for len(*ch) > 0 {
			larger <- <-*ch
		}
		*ch = larger
	}
}

// takeIdle removes the idle entry that is next in line, or returns nil.
func (p *Pool[T]) takeIdle() *entry[T] {
	for len(p.idle.warm) > 0 {
		if e := <-p.idle.warm; p.freeze(e) {
			return e
		}
	}
	switch {
	case len(p.idle.recent) > 0:
		return <-p.idle.recent
	case len(p.idle.spare) > 0:
		return <-p.idle.spare
	}
	return nil
}

// takeLive is takeIdle that destroys the expired entries on its way.
func (p *Pool[T]) takeLive(now instant) *entry[T] {
	for {
		e := p.takeIdle()
		if e == nil || now < e.expiresAt {
			return e
		}
		p.destroy(e, ReasonLifetime, now)
	}
}

// drainIdle removes every idle entry and passes it to fn.
func (p *Pool[T]) drainIdle(fn func(*entry[T])) {
	for e := p.takeIdle(); e != nil; e = p.takeIdle() {
		fn(e)
	}
}

// settle freezes every fast entry. Afterwards the pool's counts are exact, and
// each acquire and release takes the lock, and so sees what changed under it.
// The cost is one step for each thaw since the last settle, whatever the size.
func (p *Pool[T]) settle() {
	for len(p.idle.warm) > 0 {
		if e := <-p.idle.warm; p.freeze(e) {
			p.idle.recent <- e
		}
	}
}
