package keyed

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/list"
	"github.com/cistern/cistern/internal/vacancy"
)

// A part is one key's pool.
type part[K comparable, T any] struct {
	pool    *cistern.Pool[T]
	key     K
	hook    vacancy.Pool
	final   func() cistern.Stats // once it is forgotten
	removed atomic.Bool

	// These are guarded by the keyed pool's lock.
	listed, vacant list.Node[*part[K, T]]
	keepUntil      time.Time
}

// find returns the part that serves key, or nil. It takes no lock.
func (p *Pool[K, T]) find(key K) *part[K, T] {
	if !findable(key) {
		return nil
	}
	v, _ := p.index.Load(key)
	found, _ := v.(*part[K, T])
	return found
}

// findable reports whether key equals itself. NaN does not, and an interface that holds
// a slice, a map or a function panics when it is asked.
func findable[K comparable](key K) (equal bool) {
	defer func() {
		if !equal {
			_ = recover()
		}
	}()
	same := key
	return key == same
}

// open returns the part that serves key, and makes it if there is none. The callers of
// one key take turns at that, and those of other keys are not held up.
func (p *Pool[K, T]) open(ctx context.Context, key K) (*part[K, T], error) {
	if !findable(key) {
		return nil, p.refuse(ctx, key, errors.New("it cannot be compared, or does not equal itself"))
	}
	for ctx.Err() == nil {
		p.mu.Lock()
		found, made, closed := p.find(key), p.making[key], p.closed
		usable := found != nil && !found.hook.Forgotten()
		if !usable && !closed && made == nil {
			p.making[key] = make(chan struct{})
		}
		p.mu.Unlock()

		switch {
		case closed:
			return nil, p.refuse(ctx, key, cistern.ErrClosed)
		case usable:
			return found, nil
		case made == nil:
			part, err := p.make(key)
			if err != nil {
				return nil, p.refuse(ctx, key, err)
			}
			return part, nil
		}
		select {
		case <-made:
		case <-ctx.Done():
		}
	}
	return nil, p.refuse(ctx, key, ctx.Err())
}

func (p *Pool[K, T]) refuse(ctx context.Context, key K, cause error) error {
	return p.frontHook.Refuse(ctx, p.name(key), fmt.Errorf("key %s: %w", keyText(key), cause))
}

// make adds a part for a key that the caller has entered in making.
func (p *Pool[K, T]) make(key K) (*part[K, T], error) {
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		close(p.making[key])
		delete(p.making, key)
	}()
	p.forgetSurplus()
	c := p.config
	c.Name = p.name(key)
	f, err := p.factoryFor(key)
	if err != nil {
		return nil, err
	}
	if !p.beginStep() {
		return nil, cistern.ErrClosed
	}
	defer p.busy.Done()
	pool, err := cistern.New(f, c)
	if err != nil {
		return nil, err
	}
	made := &part[K, T]{pool: pool, key: key, final: sync.OnceValue(pool.Stats)}
	made.listed.Value, made.vacant.Value = made, made
	made.hook = vacancy.Adopt(pool, func(failing bool) { p.noteVacant(made, failing) })

	p.mu.Lock()
	defer p.mu.Unlock()
	p.parts.Push(&made.listed)
	p.index.Store(key, made)
	p.keepLocked(made, emptied) // its caller may leave without making it any less vacant
	return made, nil
}

func (p *Pool[K, T]) factoryFor(key K) (f cistern.Factory[T], err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			cause, ok := panicked.(error)
			if !ok {
				cause = fmt.Errorf("%v", panicked)
			}
			err = fmt.Errorf("the factory function panicked: %w\n%s", cause, debug.Stack())
		}
	}()
	if f = p.factory(key); f.New == nil {
		err = errors.New("Factory.New is missing")
	}
	return f, err
}

// beginStep reports false if the pool is closed. Otherwise Close waits for busy.Done.
func (p *Pool[K, T]) beginStep() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.busy.Add(1)
	}
	return !p.closed
}

func (p *Pool[K, T]) name(key K) string { return p.config.Name + "[" + keyText(key) + "]" }

// keyText shows a plain pointer as its address. What it points to is no part of the key,
// and may be changing.
func keyText(key any) string {
	if _, named := key.(fmt.Stringer); !named && reflect.ValueOf(key).Kind() == reflect.Pointer {
		return fmt.Sprintf("%p", key)
	}
	return fmt.Sprint(key)
}

// renamed returns an observer that gives o every event under one name, so that metrics
// get no series for each key.
func renamed(o cistern.Observer, name string) cistern.Observer {
	if acquired := o.Acquired; acquired != nil {
		o.Acquired = func(ctx context.Context, e cistern.AcquireEvent) { e.Pool = name; acquired(ctx, e) }
	}
	if released := o.Released; released != nil {
		o.Released = func(e cistern.ReleaseEvent) { e.Pool = name; released(e) }
	}
	if created := o.Created; created != nil {
		o.Created = func(e cistern.CreateEvent) { e.Pool = name; created(e) }
	}
	if destroyed := o.Destroyed; destroyed != nil {
		o.Destroyed = func(e cistern.DestroyEvent) { e.Pool = name; destroyed(e) }
	}
	if leaked := o.Leaked; leaked != nil {
		o.Leaked = func(e cistern.LeakEvent) { e.Pool = name; leaked(e) }
	}
	return o
}
