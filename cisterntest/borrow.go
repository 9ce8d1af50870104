package cisterntest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/cistern/cistern"
)

// windDown is the most time that a waiting test gives up before go test's timeout,
// so that it can fail in good order and TestMain can still clean up.
const windDown = 10 * time.Second

var errTimeIsUp = errors.New("go test's -timeout is near")

// outOfTime has each poolRun in which a test has waited in vain. Later tests do not
// queue for that pool, or they would use up the time that the first one left.
var outOfTime sync.Map

type poolRun struct {
	pool     any
	deadline time.Time
}

// Borrow takes a resource from p, and releases it when the test and its subtests
// have ended, after the cleanups that the test registers later.
//
// It waits for as long as the test may run, whatever the pool's strategy. Shortly
// before go test's -timeout it fails the test, with the stacks of the oldest loans.
// Any other error, such as the factory's, also fails the test. As with t.Fatal, call
// it on the test's own goroutine.
//
// Call t.Parallel first, or the test holds its resource while it is paused.
func Borrow[T any](t testing.TB, p *cistern.Pool[T]) T {
	t.Helper()
	ctx := t.Context()
	if ctx.Err() != nil { // the test's cleanups are running, and they may borrow too
		ctx = context.WithoutCancel(ctx)
	}
	deadline, timed := testDeadline(t)
	if timed {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, deadline.Add(-min(time.Until(deadline)/10, windDown)), errTimeIsUp)
		defer cancel()
	}
	strategy, run := cistern.Block(), poolRun{p, deadline}
	if _, late := outOfTime.Load(run); late {
		strategy = cistern.FailFast()
	}

	loan, err := p.AcquireWith(ctx, strategy)
	if err == nil {
		t.Cleanup(loan.Release)
		return loan.Value()
	}
	if errors.Is(err, errTimeIsUp) {
		outOfTime.Store(run, true)
	}
	t.Fatalf("%v%s", err, holders(err))
	return *new(T)
}

// testDeadline returns the time at which go test's -timeout stops the program.
// Benchmarks have none. Nor has a synctest bubble, whose clock is its own; Deadline
// panics there, and package testing offers no other way to tell.
func testDeadline(t testing.TB) (deadline time.Time, ok bool) {
	defer func() { _ = recover() }()
	if t, timed := t.(interface{ Deadline() (time.Time, bool) }); timed {
		return t.Deadline()
	}
	return time.Time{}, false
}

// holders shows whole stacks, as the line that an error names may be in a helper
// that every test calls.
func holders(err error) (text string) {
	if failure := (*cistern.AcquireError)(nil); errors.As(err, &failure) {
		for _, loan := range failure.Loans() {
			text += fmt.Sprintf("\na resource is held by\n%s", loan.Stack)
		}
	}
	return text
}
