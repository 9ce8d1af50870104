package cistern

import (
	"context"
	"fmt"
	"time"

	"github.com/cistern/cistern/internal/clock"
)

// A Strategy decides how long a caller waits. It is asked once per acquire, and
// only when no resource is ready. It must be safe for concurrent use.
type Strategy interface {
	// MaxWait returns the limit for the whole acquire: [Never] to wait as long
	// as ctx allows, or 0 to refuse the caller with [ErrExhausted].
	MaxWait(ctx context.Context, load Load) time.Duration
}

// Load is the state of the pool as a caller joins its queue.
type Load struct {
	Waiting      int           // callers ahead of this one
	Exhausted    bool          // loans and earlier callers take up all of MaxSize, AutoSize's limit or the quota
	ExpectedWait time.Duration // from the queue, and recent holds, checks and resets; 0 when unknown
	ExpectedHold time.Duration // a recent typical hold; 0 when unknown
}

const defaultWait = 5 * time.Second

var defaultStrategy = Timeout(defaultWait)

// Block waits for as long as the caller's context allows.
func Block() Strategy { return timeout(Never) }

// Timeout bounds the whole acquire, creating and validating included, to d.
// With d <= 0 it is [FailFast].
func Timeout(d time.Duration) Strategy {
	if d <= 0 {
		return FailFast()
	}
	return timeout(d)
}

type timeout time.Duration

func (t timeout) MaxWait(context.Context, Load) time.Duration { return time.Duration(t) }

func (t timeout) String() string {
	if time.Duration(t) == Never {
		return "block()"
	}
	return fmt.Sprintf("timeout(%v)", time.Duration(t))
}

// FailFast refuses a caller when the pool is exhausted. While there is room, it
// waits up to 5 seconds for a resource to be created or checked.
func FailFast() Strategy { return failFast{} }

type failFast struct{}

func (failFast) String() string { return "failfast()" }

func (failFast) MaxWait(_ context.Context, load Load) time.Duration {
	if load.Exhausted {
		return 0
	}
	return defaultWait
}

// MaxWaiters refuses a caller once n others wait, and otherwise follows s.
// A nil s is the default, Timeout(5 * time.Second).
func MaxWaiters(n int, s Strategy) Strategy { return maxWaiters{n, orDefault(s)} }

type maxWaiters struct {
	n    int
	next Strategy
}

func (m maxWaiters) String() string {
	return fmt.Sprintf("maxwaiters(%d, %s)", m.n, strategyText(m.next))
}

func (m maxWaiters) MaxWait(ctx context.Context, load Load) time.Duration {
	if load.Waiting >= m.n {
		return 0
	}
	return m.next.MaxWait(ctx, load)
}

// Shed refuses at once a caller who could not get a resource and use it before
// its context's deadline, and otherwise follows s. Under overload, the pool then
// serves requests whose answers are still wanted.
// A nil s is the default, Timeout(5 * time.Second).
func Shed(s Strategy) Strategy { return shed{orDefault(s)} }

type shed struct{ next Strategy }

func (s shed) String() string { return "shed(" + strategyText(s.next) + ")" }

func (s shed) MaxWait(ctx context.Context, load Load) time.Duration {
	// An overloaded queue grows until its last caller just fits, so without a
	// margin every caller would finish at its deadline, and half of them late.
	needed := clock.Add(load.ExpectedWait, load.ExpectedWait/5)
	// Estimates are learned from loans, so refusing callers whom the pool has room for
	// could keep a bad one for ever.
	if load.Exhausted {
		needed = clock.Add(needed, load.ExpectedHold)
	} else if load.Waiting == 0 {
		needed = 0
	}
	if deadline, ok := ctx.Deadline(); ok && needed > 0 && time.Until(deadline) < needed {
		return 0
	}
	return s.next.MaxWait(ctx, load)
}

func orDefault(s Strategy) Strategy {
	if s == nil {
		return defaultStrategy
	}
	return s
}

// checkStrategy looks for a bad argument in a chain of built-in strategies.
func checkStrategy(s Strategy) error {
	switch s := s.(type) {
	case maxWaiters:
		if s.n < 0 {
			return fmt.Errorf("Config.Strategy has a negative MaxWaiters (%d)", s.n)
		}
		return checkStrategy(s.next)
	case shed:
		return checkStrategy(s.next)
	}
	return nil
}
