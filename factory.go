package cistern

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"
	"time"
)

// A Factory tells a pool how to make, check and dispose of its resources.
// Only New is required.
//
// All but Reusable run on the pool's own goroutines, several at once, each under a
// context that ends at its limit in [Config]. A call that ignores its context
// delays no caller, but keeps its place in the pool and is counted in
// [Stats].Stuck. A panic becomes an error that carries the stack.
type Factory[T any] struct {
	// New creates a resource. Its context has the values of the caller who needs
	// one, but outlives that caller: it ends at CreateTimeout or Close, and never
	// once New has succeeded.
	New func(ctx context.Context) (T, error)

	// Validate checks the health of a resource that nobody holds. An error
	// destroys it. Nil means always healthy.
	Validate func(ctx context.Context, v T) error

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

// A callKind is one of the factory functions that run in the background.
// Close and Invalidate concern the kinds before destroying.
type callKind int

const (
	creating callKind = iota
	validating
	resetting
	destroying
	callKinds
)

func (k callKind) String() string { return [...]string{"New", "Validate", "Reset", "Destroy"}[k] }

func (p *Pool[T]) timeLimit(kind callKind) time.Duration {
	switch kind {
	case creating:
		return p.config.CreateTimeout
	case destroying:
		return p.config.DestroyTimeout
	default:
		return p.config.CheckTimeout
	}
}

// run is the goroutine of a call.
func (p *Pool[T]) run(c *call[T]) {
	defer p.finishOne()
	var err error
	returned := false
	defer func() {
		if !returned {
			err = panicError(c.kind.String(), recover())
		}
		p.finish(c, err)
	}()
	switch e := c.entry; c.kind {
	case creating:
		err = p.fill(&c.ctx, e)
	case validating:
		err = p.factory.Validate(&c.ctx, e.value)
	case resetting:
		err = p.factory.Reset(&c.ctx, e.value)
	default:
		err = p.dispose(&c.ctx, e.value)
	}
	returned = true
}

// fill gives a new entry its resource.
func (p *Pool[T]) fill(ctx context.Context, e *entry[T]) (err error) {
	if e.value, err = p.factory.New(ctx); err != nil {
		return err
	}
	e.closable, _ = any(e.value).(closable)
	e.vetted = p.factory.Reusable != nil || e.closable != nil
	depth := shortStack
	if p.config.watchesLoans() {
		depth = longStack
	}
	e.trace.stack = make(stack, 0, depth)
	return nil
}

func (p *Pool[T]) dispose(ctx context.Context, v T) error {
	if p.factory.Destroy != nil {
		return p.factory.Destroy(ctx, v)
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

// finish takes in the result of a call, and then tells the observer.
func (p *Pool[T]) finish(c *call[T], err error) {
	now := p.lock()
	p.lanes[c.kind].remove(c)
	var late error
	if err == nil {
		late = c.ctx.Keep()
	}
	if err != nil || c.kind != creating {
		c.ctx.End(context.Canceled)
	}
	switch c.kind {
	case creating:
		p.createEnded(c, err, late, now)
	case destroying:
		p.destroyEnded(c, err, now)
	default:
		if late != nil {
			err = p.overdueError(c.kind)
		}
		p.checkEnded(c, err, now)
	}
	p.unlock(now)

	switch o := &p.config.Observer; {
	case c.kind == creating && o.Created != nil:
		o.Created(CreateEvent{Pool: p.config.Name, Took: now - c.started, Err: err})
	case c.kind == destroying && o.Destroyed != nil:
		o.Destroyed(DestroyEvent{Pool: p.config.Name, Reason: c.reason, Err: err})
	}
}

// destroy is the one way in which a resource ceases to exist.
func (p *Pool[T]) destroy(e *entry[T], reason DestroyReason, now instant) {
	p.start(destroying, e, nil, now).reason = reason
}

func (p *Pool[T]) destroyEnded(c *call[T], err error, now instant) {
	p.total--
	p.stats.destroyed[c.reason]++
	if err != nil {
		p.noteFailure(slog.LevelWarn, "destroying a resource failed", err, now)
	}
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

func (p *Pool[T]) overdueError(kind callKind) error {
	return fmt.Errorf("Factory.%v was still hanging after %v: %w", kind, p.timeLimit(kind), context.DeadlineExceeded)
}
