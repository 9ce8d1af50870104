package cistern

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/cistern/cistern/internal/calls"
	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/health"
	"github.com/cistern/cistern/internal/pace"
	"github.com/cistern/cistern/internal/waitq"
)

// A Factory tells a pool how to make, check and dispose of its resources.
// Only New is required.
//
// New, Validate, Reset and Destroy run on the pool's own goroutines, several at once,
// each under a context that ends at its limit in [Config]. A call that ignores its
// context delays no caller, but keeps its place in the pool and is counted in
// [Stats].Stuck. A panic becomes an error that carries the stack.
type Factory[T any] struct {
	// New creates a resource. Its context outlives the caller who needs one, and has
	// that caller's values until New returns. While New runs, the context ends at
	// CreateTimeout, Close or Invalidate, or if hanging creates fill the pool. It never
	// ends once New has succeeded. What copies its deadline and lives on, such as a gRPC
	// stream, has to start from [context.WithoutCancel].
	New func(ctx context.Context) (T, error)

	// Validate checks the health of a resource that nobody holds. An error
	// destroys it. Nil means always healthy. Its context has no caller's values.
	Validate func(ctx context.Context, v T) error

	// Prepare runs on the borrower's goroutine, with its context, just before each
	// loan. An error or a panic destroys v and is the caller's error. If it wraps
	// [ErrBroken] the caller gets another resource instead, ahead of later callers and
	// within its first time limit, unless v is new: created after the acquire began,
	// and never lent.
	Prepare func(ctx context.Context, v T) error

	// Expires is asked once, after New, when v stops being usable, as with a token.
	// Zero means never. It only shortens MaxLifetime, and v is replaced ahead of it in
	// the same way. A resource that has already expired counts as a failed create.
	Expires func(v T) time.Time

	// Reusable is asked on the holder's goroutine as a loan ends, and must do no
	// I/O. err is the error of Do's function, or nil from Release. False destroys
	// the resource. If Reusable is nil, any error destroys the resource, and so
	// does its own IsClosed() bool method saying true.
	Reusable func(v T, err error) bool

	// Reset cleans a resource between two loans, in the background. An error
	// destroys it.
	Reset func(ctx context.Context, v T) error

	// Destroy disposes of a resource, and should return only when it is gone.
	// If Destroy is nil, the resource's own Close() error, Close() or
	// Close(context.Context) error is called, if it has one.
	Destroy func(ctx context.Context, v T) error
}

// A jobKind is one of the factory functions that run in the background.
type jobKind struct{ function, setting, failure string }

var (
	creating   = &jobKind{"New", "CreateTimeout", "creating a resource failed"}
	validating = &jobKind{"Validate", "CheckTimeout", "validating a resource failed"}
	resetting  = &jobKind{"Reset", "CheckTimeout", "resetting a resource failed"}
	destroying = &jobKind{"Destroy", "DestroyTimeout", "destroying a resource failed"}
)

// A job is one factory function running on its own goroutine, while the callers who
// need its result stay in the queue. It owns its entry.
type job[T any] struct {
	call      calls.Call[*job[T]]
	kind      *jobKind
	entry     *entry[T]
	nextToRun *job[T]

	// Of a create:
	attempt     pace.Attempt
	predecessor *entry[T] // whom it is to replace
	made        bool      // New has returned a resource
	expires     instant

	// Of a validation:
	check  health.Check
	ended  chan struct{} // for Ping; closed once passed is set
	passed bool

	// Of a destroy:
	reason DestroyReason
}

// jobs holds the running jobs. Except for run, perform and finish, its methods need the pool's lock.
type jobs[T any] struct {
	pool *Pool[T]

	creates, validations, resets, destroys calls.Lane[*job[T]]

	successors  int           // the creates that have a predecessor
	destroyTime clock.Typical // how long a destroy takes
	upkeep      clock.Mean    // for how long jobs keep a resource from callers, for each loan
	unbilled    time.Duration // of that time, since the last loan
}

func (s *jobs[T]) init(p *Pool[T]) {
	s.pool = p
	c := &p.config
	s.creates.Init(c.CreateTimeout)
	s.validations.Init(c.CheckTimeout)
	s.resets.Init(c.CheckTimeout)
	s.destroys.Init(c.DestroyTimeout)
}

func (s *jobs[T]) lanes() [4]*calls.Lane[*job[T]] {
	return [...]*calls.Lane[*job[T]]{&s.creates, &s.validations, &s.resets, &s.destroys}
}

func (s *jobs[T]) lane(kind *jobKind) *calls.Lane[*job[T]] {
	switch kind {
	case creating:
		return &s.creates
	case validating:
		return &s.validations
	case resetting:
		return &s.resets
	}
	return &s.destroys
}

func (s *jobs[T]) expectedChecks() int { return s.validations.Expected() + s.resets.Expected() }
func (s *jobs[T]) liveChecks() int     { return s.validations.Live() + s.resets.Live() }

func (s *jobs[T]) counts() (creates, checks, destroys, stuck int) {
	for _, lane := range s.lanes() {
		stuck += lane.Stuck()
	}
	return s.creates.Running(), s.validations.Running() + s.resets.Running(), s.destroys.Running(), stuck
}

func (s *jobs[T]) loanBegan() {
	if s.unbilled != 0 || s.upkeep.Get() != 0 {
		s.upkeep.Observe(s.unbilled)
		s.unbilled = 0
	}
}

func (s *jobs[T]) overdueError(kind *jobKind, returned error) error {
	return &overdueError{kind, s.lane(kind).Limit(), cmp.Or(returned, context.DeadlineExceeded)}
}

// start runs a factory function on e, for no caller in particular.
func (s *jobs[T]) start(kind *jobKind, e *entry[T], now instant) *job[T] {
	return s.launch(&job[T]{kind: kind, entry: e}, false, now)
}

// launch takes j's entry out of the stock, and has j run when the lock is released.
func (s *jobs[T]) launch(j *job[T], forCallers bool, now instant) *job[T] {
	p := s.pool
	var values context.Context
	var ticket waitq.Ticket
	if forCallers {
		_, ticket = p.queue.Tickets()
	}
	if forCallers && j.kind == creating && p.queue.Len() > 0 {
		values = p.queue.Sponsor().Value.ctx
	} else if j.kind == creating && p.orders.Len() > 0 {
		values = p.orders.Front().Value.ctx
	}
	if j.predecessor != nil {
		s.successors++
	}
	p.stock.Remove(&j.entry.item)
	j.call.Job = j
	p.keeper.wakeBy(s.lane(j.kind).Start(values, &j.call, ticket, &p.clock, now))
	p.tasks.begin()
	p.held.jobs, j.nextToRun = j, p.held.jobs
	return j
}

// destroy is the one way in which a resource ceases to exist.
func (p *Pool[T]) destroy(e *entry[T], reason DestroyReason, now instant) {
	p.jobs.start(destroying, e, now).reason = reason
}

// run is the goroutine of a job. It and finish leave the bulky work to others, so that
// a quick check fits in a new goroutine's stack: growing that costs more than the check.
func (s *jobs[T]) run(j *job[T]) {
	defer s.pool.tasks.end()
	s.finish(j, s.perform(j))
}

// perform calls the factory, and turns a panic into an error.
func (s *jobs[T]) perform(j *job[T]) (err error) {
	p := s.pool
	running := j.kind.function
	defer func() {
		if running == "" {
			return
		}
		panicked := recover()
		if err = panicError(running, panicked); panicked == nil { // a Goexit, so run goes no further
			s.finish(j, err)
		}
	}()
	switch e, ctx := j.entry, j.call.Context(); j.kind {
	case creating:
		if e.value, err = p.factory.New(ctx); err != nil {
			break
		}
		j.made, j.expires = true, Never
		e.closable, _ = any(e.value).(closable)
		if running = "Expires"; p.factory.Expires != nil {
			j.expires = p.clock.Instant(p.factory.Expires(e.value))
		}
	case validating:
		err = p.factory.Validate(ctx, e.value)
	case resetting:
		err = p.factory.Reset(ctx, e.value)
	default:
		err = p.factory.destroy(ctx, e.value)
	}
	running = ""
	return err
}

func (f *Factory[T]) destroy(ctx context.Context, v T) error {
	if f.Destroy != nil {
		return f.Destroy(ctx, v)
	}
	switch v := any(v).(type) {
	case io.Closer:
		return v.Close()
	case interface{ Close(context.Context) error }:
		return v.Close(ctx)
	case interface{ Close() }:
		v.Close()
	}
	return nil
}

// finish takes in the result of a job, and then tells the observer.
func (s *jobs[T]) finish(j *job[T], err error) {
	p := s.pool
	now := p.lock()
	took := now - j.call.Started()
	late, failure := s.judge(j, err, now)
	switch j.kind {
	case creating:
		p.creator.ended(j, failure, late, now)
	case destroying:
		p.capacity.free()
		p.counters.destroyed[j.reason]++
		s.destroyTime.Observe(took)
		create, _ := p.creator.typical()
		s.bill(took+create, now)
	default:
		s.bill(took, now)
		p.checker.ended(j, failure, now)
		j.tellPing(failure == nil, now)
	}
	p.unlock(now)
	p.config.observeJob(j.kind, j.reason, took, err)
}

// judge removes a job whose function has returned err, and says what the pool makes of
// that. late is set for a resource that was made under a context that has ended.
func (s *jobs[T]) judge(j *job[T], err error, now instant) (late bool, failure error) {
	p := s.pool
	outcome, keep := j.call.Outcome(), j.made && err == nil
	late = !s.lane(j.kind).Finish(&j.call, err == nil, keep) && keep
	if j.predecessor != nil {
		s.successors--
	}
	switch failure = err; {
	case outcome.Overdue && (err != nil || late || j.kind == validating || j.kind == resetting):
		failure = s.overdueError(j.kind, err)
	case keep && j.expires <= now:
		failure = fmt.Errorf("%w: it expired at %s", errExpired, p.clock.Time(j.expires).Format(time.RFC3339))
	}
	if failure != nil && !outcome.Canceled {
		p.noteFailure(slog.LevelWarn, j.kind.failure, failure, now)
	}
	return late, failure
}

// bill notes that a job has kept a resource busy, if callers are waiting for one.
func (s *jobs[T]) bill(d time.Duration, _ instant) {
	if s.pool.queue.Len() > 0 {
		s.unbilled = clock.Add(s.unbilled, d)
	}
}

// An overdueError is a function that ran past its time limit. Its text is made when it
// is shown, as the error that the function returned is the user's code.
type overdueError struct {
	kind     *jobKind
	limit    time.Duration
	returned error
}

func (e *overdueError) Unwrap() []error { return []error{e.returned, context.DeadlineExceeded} }

func (e *overdueError) Error() string {
	return fmt.Sprintf("Factory.%s ran past %s (%v): %v", e.kind.function, e.kind.setting, e.limit, e.returned)
}

// panicError describes how a factory function ended without returning. It must
// be called from a deferred function, while the stack is still there.
func panicError(function string, panicked any) error {
	switch v := panicked.(type) {
	case nil:
		return fmt.Errorf("Factory.%s called runtime.Goexit\n%s", function, debug.Stack())
	case error:
		return fmt.Errorf("Factory.%s panicked: %w\n%s", function, v, debug.Stack())
	default:
		return fmt.Errorf("Factory.%s panicked: %v\n%s", function, v, debug.Stack())
	}
}
