package cistern

import (
	"context"
	"log/slog"

	"github.com/cistern/cistern/internal/vacancy"
)

// An adoption ties a pool to the keyed pool that it serves one key of. It implements
// [vacancy.Pool], which documents the methods.
type adoption[T any] struct {
	pool     *Pool[T]
	door     vacancy.Door // for the callers who find no resource in circulation
	onVacant func(failing bool)
	vacant   bool // as of the last dispatch; it needs the pool's lock
}

func init() {
	type adoptable interface{ adopt(func(bool)) vacancy.Pool }
	vacancy.Adopt = func(pool any, vacant func(bool)) vacancy.Pool { return pool.(adoptable).adopt(vacant) }
}

func (p *Pool[T]) adopt(onVacant func(failing bool)) vacancy.Pool {
	now := p.lock()
	defer p.unlock(now)
	p.adoption = &adoption[T]{pool: p, onVacant: onVacant, vacant: p.vacant(now)}
	return p.adoption
}

// news returns the call to make, once the lock is released, if the pool has just become vacant.
func (a *adoption[T]) news(now instant) (tell func()) {
	was := a.vacant
	if a.vacant = a.pool.vacant(now); was || !a.vacant {
		return nil
	}
	failing := a.pool.creator.err(now) != nil
	return func() { a.onVacant(failing) }
}

func (a *adoption[T]) CloseIfUnused() (vacant, forgotten bool) {
	p := a.pool
	now := p.lock()
	defer p.unlock(now)
	if vacant = p.vacant(now); !vacant || !a.door.Lock() {
		return vacant, false
	}
	p.enter(closed, now)
	return true, true
}

func (a *adoption[T]) Forgotten() bool { return a.door.Locked() }

func (a *adoption[T]) Refuse(ctx context.Context, name string, cause error) error {
	p := a.pool
	var e *AcquireError
	if ctx.Err() != nil {
		e = p.endedError(ctx)
	} else if now := p.lock(); p.phase == closed {
		e = p.refusal(poolClosed, 0, now)
		p.unlock(now)
	} else {
		e = p.refusal(createFailed, 0, now)
		e.Cause = cause
		p.noteFailure(slog.LevelError, "making a key's pool failed", cause, now)
		p.unlock(now)
	}
	e.Pool = name
	if observe := p.config.Observer.Acquired; observe != nil {
		observe(ctx, AcquireEvent{Pool: p.config.Name, Err: e})
	}
	return e
}

func (a *adoption[T]) QuotaHolders() string { return a.pool.config.Quota.ledger.Holders() }
