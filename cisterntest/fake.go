package cisterntest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cistern/cistern"
)

// ErrDead is what validating a killed [Resource] returns.
var ErrDead = errors.New("cisterntest: the resource is dead")

// An Op is one of a [Fake]'s factory functions.
type Op int

// The functions that can be scripted.
const (
	OpNew Op = iota
	OpValidate
	OpReset
	OpDestroy
	opCount
)

// A Fake is a factory that follows a script and keeps its own ledger, so that a
// test need not take the pool's word for anything. The zero Fake is ready for
// use, and all its calls succeed at once. It is safe for concurrent use.
type Fake struct {
	mu      sync.Mutex
	ops     [opCount]script
	live    map[*Resource]struct{}
	created int
	peak    int
	misuse  error
}

type script struct {
	next           []Step
	always         Step
	calls, running int
}

// Factory returns the fake's New, Validate and Destroy. To use [Fake.Reset] too,
// set it on the result.
func (f *Fake) Factory() cistern.Factory[*Resource] {
	return cistern.Factory[*Resource]{New: f.New, Validate: f.Validate, Destroy: f.Destroy}
}

// On makes every call of op from now on take the step; nil makes them succeed.
func (f *Fake) On(op Op, step Step) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ops[op].always = step
}

// Next queues one step for each of the next calls of op, ahead of [Fake.On].
func (f *Fake) Next(op Op, steps ...Step) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ops[op].next = append(f.ops[op].next, steps...)
}

// play takes op's next step on r, if there is one, and then calls done under the
// lock, even after a panic.
func (f *Fake) play(ctx context.Context, op Op, r *Resource, done func(ok bool)) (err error) {
	if r != nil {
		r.Enter()
		defer r.Leave()
	}
	f.mu.Lock()
	s := &f.ops[op]
	s.calls++
	s.running++
	f.peak = max(f.peak, len(f.live)+f.ops[OpNew].running)
	step := s.always
	if len(s.next) > 0 {
		step, s.next = s.next[0], s.next[1:]
	}
	f.mu.Unlock()

	ok := false
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		s.running--
		done(ok)
	}()
	if step != nil {
		err = step(ctx)
	}
	if err == nil && op == OpValidate && r.Dead() {
		err = errors.Join(ErrDead, (*r.death.Load())(ctx))
	}
	ok = err == nil
	return err
}

// New creates a resource. Their IDs count from 1, in the order that calls succeed.
func (f *Fake) New(ctx context.Context) (r *Resource, err error) {
	err = f.play(ctx, OpNew, nil, func(ok bool) {
		if !ok {
			return
		}
		if f.live == nil {
			f.live = map[*Resource]struct{}{}
		}
		f.created++
		r = &Resource{ID: f.created, fake: f}
		f.live[r] = struct{}{}
	})
	return r, err
}

// Validate follows its script, and then fails for a resource that was killed.
func (f *Fake) Validate(ctx context.Context, r *Resource) error {
	return f.play(ctx, OpValidate, r, func(bool) {})
}

// Reset does nothing but follow its script.
func (f *Fake) Reset(ctx context.Context, r *Resource) error {
	return f.play(ctx, OpReset, r, func(bool) {})
}

// Destroy takes the resource off the ledger, whatever its step does.
func (f *Fake) Destroy(ctx context.Context, r *Resource) error {
	return f.play(ctx, OpDestroy, r, func(bool) {
		r.destroyed.Store(true)
		delete(f.live, r)
	})
}

// KillAll kills every live resource; see [Resource.Kill].
func (f *Fake) KillAll(silently bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for r := range f.live {
		r.Kill(silently)
	}
}

func (f *Fake) count(read func() int) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return read()
}

// Calls returns how many calls of op have begun.
func (f *Fake) Calls(op Op) int { return f.count(func() int { return f.ops[op].calls }) }

// Running returns how many calls of op are taking their step now.
func (f *Fake) Running(op Op) int { return f.count(func() int { return f.ops[op].running }) }

// Live returns how many resources have been created and not destroyed.
func (f *Fake) Live() int { return f.count(func() int { return len(f.live) }) }

// Peak returns the most resources that were ever live or being created at once.
func (f *Fake) Peak() int { return f.count(func() int { return f.peak }) }

// Err returns the first misuse on the ledger: a resource in two hands at once,
// or one used or destroyed after it was destroyed.
func (f *Fake) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.misuse
}

// A Resource is what a [Fake] creates.
type Resource struct {
	ID int

	fake      *Fake
	users     atomic.Int32
	death     atomic.Pointer[Step] // how a validation finds out
	destroyed atomic.Bool
}

// Kill makes validations of r fail: at once, as for a connection that its peer
// has closed, or silently, by hanging until their context ends.
func (r *Resource) Kill(silently bool) {
	step := Fail(nil)
	if silently {
		step = Hang()
	}
	r.death.Store(&step)
}

// Dead reports whether r was killed.
func (r *Resource) Dead() bool { return r.death.Load() != nil }

// Destroyed reports whether a call of Destroy for r has returned.
func (r *Resource) Destroyed() bool { return r.destroyed.Load() }

// Enter marks r as in use until [Resource.Leave]. Entering a resource that is in
// use or destroyed is a misuse; see [Fake.Err].
func (r *Resource) Enter() {
	if shared, destroyed := r.users.Add(1) > 1, r.Destroyed(); shared || destroyed {
		r.fake.mu.Lock()
		defer r.fake.mu.Unlock()
		if r.fake.misuse == nil {
			r.fake.misuse = fmt.Errorf("cisterntest: resource %d was misused (already in use: %t, destroyed: %t)", r.ID, shared, destroyed)
		}
	}
}

// Leave ends the use that [Resource.Enter] began.
func (r *Resource) Leave() { r.users.Add(-1) }
