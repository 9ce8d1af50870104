// Package keyed keeps a pool for each key, such as a tenant, a shard or a host.
//
// A key's pool is a [cistern.Pool]. It is made on the key's first use, and forgotten
// when it is empty and unused. A [cistern.Quota] in the Config limits all keys together.
package keyed

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/list"
	"github.com/cistern/cistern/internal/vacancy"
)

// A Pool lends out resources of type T for keys of type K. It is safe for concurrent
// use. Make one with [New], and [Pool.Close] it when done.
type Pool[K comparable, T any] struct {
	factory func(K) cistern.Factory[T]
	config  cistern.Config

	// front never has a resource. It answers the callers for whom there is no key's pool.
	front     *cistern.Pool[T]
	frontHook vacancy.Pool

	index sync.Map       // from K to the *part that serves it
	busy  sync.WaitGroup // the brief steps that Close waits for; added to under mu, while not closed

	// mu guards the rest. A key's pool may call back at any time, so none is used under it.
	mu        sync.Mutex
	closed    bool
	making    map[K]chan struct{}    // closed when the key's factory function has returned
	parts     list.List[*part[K, T]] // all that are not yet counted in forgotten
	forgotten cistern.Stats
	vacancies vacancies[K, T]
}

// New returns a pool that asks factory for a key's [cistern.Factory] when the key is
// first used, and again after it was forgotten. That call runs on a caller's goroutine,
// so it should leave any I/O to Factory.New. A panic in it becomes the caller's error.
//
// c applies to each key, and c.Quota to all of them together. MinIdle holds from a
// key's first use, until the key has no resource left and a create or the quota
// fails to give it one.
//
// Errors and logs name a key's pool like db[tenant7], where db is c.Name. A key that
// holds a secret needs a String method that hides it. Observer events bear c.Name alone.
func New[K comparable, T any](factory func(K) cistern.Factory[T], c cistern.Config) (*Pool[K, T], error) {
	front, err := newFront[T](c)
	if err != nil {
		return nil, err
	}
	if c.Name = front.Stats().Name; factory == nil {
		return nil, fmt.Errorf("cistern: pool %q: the factory function is missing", c.Name)
	}
	c.Observer = renamed(c.Observer, c.Name)
	p := &Pool[K, T]{factory: factory, config: c, front: front, making: map[K]chan struct{}{}}
	p.frontHook = vacancy.Adopt(front, func(bool) {})
	return p, nil
}

// newFront checks c, and returns a pool with its settings that creates nothing.
func newFront[T any](c cistern.Config) (*cistern.Pool[T], error) {
	f := cistern.Factory[T]{New: func(context.Context) (v T, err error) { return v, errors.ErrUnsupported }}
	minIdle := c.MinIdle
	c.MinIdle = min(minIdle, 0)
	front, err := cistern.New(f, c)
	if err == nil && minIdle > front.Stats().MaxSize {
		c.MinIdle = minIdle
		return cistern.New(f, c) // for its error
	}
	return front, err
}

// Acquire is [cistern.Pool.Acquire] for a key. A key that cannot be found again, such
// as NaN or a slice in an interface, is an error.
func (p *Pool[K, T]) Acquire(ctx context.Context, key K) (cistern.Pooled[T], error) {
	return p.AcquireWith(ctx, key, nil)
}

// AcquireWith is [Pool.Acquire] with a strategy for this call. A nil s is the pool's.
func (p *Pool[K, T]) AcquireWith(ctx context.Context, key K, s cistern.Strategy) (r cistern.Pooled[T], err error) {
	for part := p.find(key); ; part = nil {
		if part == nil {
			if part, err = p.open(ctx, key); err != nil {
				return r, err
			}
		}
		if r, err = part.pool.AcquireWith(ctx, s); !tooLate(err) {
			return r, err
		}
	}
}

// Do is [cistern.Pool.Do] for a key.
func (p *Pool[K, T]) Do(ctx context.Context, key K, fn func(T) error) error {
	return p.DoWith(ctx, key, nil, fn)
}

// DoWith is [Pool.Do] with a strategy for this call. A nil s is the pool's.
func (p *Pool[K, T]) DoWith(ctx context.Context, key K, s cistern.Strategy, fn func(T) error) (err error) {
	for part := p.find(key); ; part = nil {
		if part == nil {
			if part, err = p.open(ctx, key); err != nil {
				return err
			}
		}
		if err = part.pool.DoWith(ctx, s, fn); !tooLate(err) {
			return err
		}
	}
}

// tooLate reports whether the caller reached a pool just as it was forgotten.
func tooLate(err error) bool {
	return err != nil && err == vacancy.ErrForgotten //nolint:errorlint // It is never wrapped.
}

// Invalidate is [cistern.Pool.Invalidate] for a key. Its callers carry on with new resources.
func (p *Pool[K, T]) Invalidate(key K) {
	if part := p.find(key); part != nil {
		part.pool.Invalidate()
	}
}

// Remove closes a key's pool as [cistern.Pool.Close] does, and forgets the key. Its
// callers get [cistern.ErrClosed] until its last resource is gone, so that the key
// never has more than MaxSize. After that, a caller starts the key afresh.
func (p *Pool[K, T]) Remove(ctx context.Context, key K) error {
	if part := p.find(key); part != nil {
		return p.remove(ctx, part)
	}
	return nil
}

func (p *Pool[K, T]) remove(ctx context.Context, part *part[K, T]) error {
	part.removed.Store(true)
	err := part.pool.Close(ctx)
	if err == nil {
		p.index.CompareAndDelete(part.key, part)
	}
	p.forgetIfUnused(part)
	return err
}

// closeErrorKeys is the number of keys that Close's error names.
const closeErrorKeys = 10

// Close is [cistern.Pool.Close] for all keys at once. If ctx ends first, the error
// names the first keys that are unfinished, and the clean-up carries on.
func (p *Pool[K, T]) Close(ctx context.Context) error {
	_ = p.front.Close(ended) // first, as it answers those who find closed set
	p.mu.Lock()
	p.closed = true
	p.vacancies.stop()
	p.mu.Unlock()
	p.busy.Wait()

	parts, _ := p.snapshot()
	for _, part := range parts {
		_ = part.pool.Close(ended) // so that no key waits for another to finish
	}
	var errs []error
	if err := p.front.Close(ctx); err != nil {
		errs = append(errs, err)
	}
	for _, part := range parts {
		if err := p.remove(ctx, part); err != nil {
			errs = append(errs, err)
		}
	}
	if more := len(errs) - closeErrorKeys; more > 0 {
		errs = append(errs[:closeErrorKeys], fmt.Errorf("and %d more keys", more))
	}
	return errors.Join(errs...)
}

// ended makes a pool's Close return at once, with nil only if nothing of the pool remains.
var ended = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()
