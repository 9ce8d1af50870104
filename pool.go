package cistern

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/stock"
	"github.com/cistern/cistern/internal/trace"
)

// A Pool lends out resources of type T, each to one holder at a time. It is safe
// for concurrent use. Make one with [New], and [Pool.Close] it when done.
type Pool[T any] struct {
	// These are fixed by New, or safe without the lock.
	clock   clock.Clock
	factory Factory[T]
	config  Config
	tracer  trace.Tracer
	tasks   tasks

	member   *member[T]   // nil without a quota
	adoption *adoption[T] // nil outside a keyed pool; set before the first caller

	// stock has the idle and lent resources, and the buffered channel. A loan can
	// begin and end in it without the lock.
	stock stock.Stock[*entry[T], tag[T]]

	// mu guards the rest. It is taken only by lock, and before a quota's or the
	// tracer's own. A function that needs it says so, or is given the instant that
	// lock returned as its last parameter. No code of the user's runs under it.
	mu       sync.Mutex
	held     section[T]
	queue    queue[T]
	counters counters
	phase    phase
	capacity capacity
	history  history
	jobs     jobs[T]
	creator  creator[T]
	checker  checker[T]
	orders   orders[T]
	keeper   housekeeper[T]
}

// Generic code is compiled in the user's package, which can inline the small functions
// of the internal packages only if this package has done so too.
var _ = New[*struct{}]

// A phase says whom a pool still serves.
type phase int

const (
	serving  phase = iota
	draining       // Shutdown: only those who already wait
	closed
)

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
	p := &Pool[T]{clock: clock.Start(), factory: f, config: c}
	p.tasks.init()
	p.stock.Init(p.clock, c.Rotate, c.watchesLoans())
	p.tracer.Init(c.watchesLoans())
	p.queue.pool, p.orders.pool = p, p
	p.jobs.init(p)
	p.creator.init(p)
	p.checker.init(p)
	p.keeper.init(p)
	p.capacity.init(&c)
	p.member = newMember(p)
	p.unlock(p.lock())
	return p, nil
}

// Acquire borrows a resource, waiting as the pool's [Strategy] allows. Callers are served
// in order of arrival, if they can still use the answer. The caller must end the loan,
// usually with a deferred [Pooled.Release]. Every error is an [*AcquireError].
func (p *Pool[T]) Acquire(ctx context.Context) (Pooled[T], error) {
	return p.acquire(ctx, nil)
}

// AcquireWith is [Pool.Acquire] with a strategy for this call. A nil s is the pool's.
func (p *Pool[T]) AcquireWith(ctx context.Context, s Strategy) (Pooled[T], error) {
	return p.acquire(ctx, s)
}

// TryAcquire borrows a resource only if one is ready now. After a miss, the pool
// creates or validates one for the next time, if it can. Factory.Prepare is given
// a background context, and its failure is a miss.
//
// With Factory.Validate set, a resource stays ready only for ValidateAfter, so a
// caller who tries less often than that should use [FailFast] instead.
func (p *Pool[T]) TryAcquire() (Pooled[T], bool) {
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
	return p.DoWith(ctx, nil, fn)
}

// DoWith is [Pool.Do] with a strategy for this call. A nil s is the pool's.
func (p *Pool[T]) DoWith(ctx context.Context, s Strategy, fn func(T) error) error {
	r, err := p.acquire(ctx, s)
	if err != nil {
		return err
	}
	if fn == nil {
		r.Release()
		return errors.New("cistern: Do was given a nil function")
	}
	returned := false
	defer func() {
		if !returned {
			r.Discard()
		}
	}()
	err = fn(r.entry().value)
	returned = true
	r.release(err)
	return err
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
	if p.phase == closed {
		return fmt.Errorf("cistern: pool %q: Resize: %w", p.config.Name, ErrClosed)
	}
	p.capacity.resize(maxSize)
	p.stock.Recall(now)
	for p.surplus(now) {
		it := cmp.Or(p.stock.FirstDue(), p.stock.FirstReady())
		if it == nil {
			break
		}
		p.destroy(it.Value, ReasonResized, now)
	}
	return nil
}

// Invalidate ensures that no resource that exists or is being created now is lent
// again, as after a failover. Open loans carry on, and their resources are destroyed
// when they come back. To keep the old ones until new ones work, use [Pool.Refresh].
func (p *Pool[T]) Invalidate() {
	now := p.lock()
	defer p.unlock(now)
	p.creator.forgive()
	p.retireUpTo(p.history.latest, ReasonInvalidated, now)
}

// Shutdown refuses new callers with [ErrClosed], serves those who already wait, and
// then is [Pool.Close]. If ctx ends first, those who still wait get ErrClosed too.
func (p *Pool[T]) Shutdown(ctx context.Context) error { return p.end(ctx, draining) }

// Close fails the waiting callers, cancels creates and checks, and destroys every
// resource: idle ones at once, and lent ones when they come back.
//
// It returns nil once no resource or goroutine of the pool remains. If ctx ends
// first, the error wraps ctx's and names the open loans and the factory calls
// still running; the clean-up carries on. Close may be called more than once,
// and concurrently.
func (p *Pool[T]) Close(ctx context.Context) error { return p.end(ctx, closed) }

func (p *Pool[T]) end(ctx context.Context, next phase) error {
	now := p.lock()
	p.enter(next, now)
	p.tasks.closers++
	p.unlock(now)

	select {
	case <-p.tasks.done:
		return nil
	case <-ctx.Done():
	}
	cause := ctx.Err()
	now = p.lock()
	defer p.unlock(now)
	p.enter(closed, now)
	if p.tasks.closers--; p.tasks.unfinished.Load() == 0 {
		return nil
	}
	return p.closeError(cause, now)
}

// enter moves the pool on to the next phase.
func (p *Pool[T]) enter(next phase, now instant) {
	if p.phase == closed {
		return
	}
	p.stock.Recall(now)
	if p.phase = next; next == closed {
		p.retireUpTo(p.history.latest, ReasonClosed, now)
	}
}

// tasks counts what Close waits for.
type tasks struct {
	unfinished atomic.Int64  // the pool's goroutines, plus one until it has drained
	done       chan struct{} // closed when that reaches zero

	// These need the pool's lock.
	drained bool // the pool is closed, and has no resource left
	closers int  // the calls of Close that are waiting
}

func (t *tasks) init() {
	t.done = make(chan struct{})
	t.begin()
}

func (t *tasks) begin() { t.unfinished.Add(1) }

func (t *tasks) end() {
	if t.unfinished.Add(-1) == 0 {
		close(t.done)
	}
}

// spawn runs fn on a goroutine that Close waits for.
func (t *tasks) spawn(fn func()) {
	t.begin()
	go func() {
		defer t.end()
		fn()
	}()
}

// drain notes that the closed pool has no resource left. It needs the pool's lock.
func (t *tasks) drain() {
	if !t.drained {
		t.drained = true
		t.end()
	}
}

func (p *Pool[T]) minIdle(instant) int { return min(p.config.MinIdle, p.capacity.maxSize()) }
