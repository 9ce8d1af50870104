// Package vacancy lets package keyed forget an unused pool, without adding to the
// API of package cistern. A pool is vacant while it has no resource, no factory call
// and no caller in its queue.
package vacancy

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
)

// Adopt puts an unused *cistern.Pool in the care of a keyed pool. The pool calls
// vacant, with no lock held, each time that it becomes vacant, and says whether its
// creates are failing. Package cistern sets Adopt.
var Adopt func(pool any, vacant func(failing bool)) Pool

// A Pool is what package keyed may do to a pool that it has adopted.
type Pool interface {
	// CloseIfUnused closes the pool if it is vacant and nobody is in an acquire, in one
	// step. It reports whether the pool is vacant, and whether it is now forgotten, by
	// this call or an earlier one.
	CloseIfUnused() (vacant, forgotten bool)

	// Forgotten reports whether CloseIfUnused has closed the pool.
	Forgotten() bool

	// Refuse counts, logs and observes the acquire of a caller for whose key no pool
	// could be made, and returns its error, which bears the given name.
	Refuse(ctx context.Context, name string, cause error) error

	// QuotaHolders names the pools that hold the most of the pool's quota.
	QuotaHolders() string
}

// ErrForgotten is the answer of a forgotten pool to a caller who arrives just too
// late. The pool neither counts nor observes that acquire.
var ErrForgotten = errors.New("the key's pool was forgotten")

// A Door counts the callers who are in an acquire, and can be locked when there are
// none. It is safe for concurrent use.
type Door struct{ inside atomic.Int64 } // far below zero once it is locked

// Enter reports false if the door is locked. Otherwise Leave has to follow.
func (d *Door) Enter() bool { return d.inside.Add(1) > 0 }

// Leave undoes Enter.
func (d *Door) Leave() { d.inside.Add(-1) }

// Lock locks the door for good if nobody is inside, and reports whether it is locked.
func (d *Door) Lock() bool { return d.inside.CompareAndSwap(0, math.MinInt64) || d.Locked() }

// Locked reports whether Lock has succeeded.
func (d *Door) Locked() bool { return d.inside.Load() < 0 }
