// Package cisterntest helps to test code that uses a pool: [New] catches a
// forgotten release, and [Fake] plays a backend that fails on cue. [Borrow] and
// [Close] let a suite share costly fixtures, such as databases, through a pool.
// All of them work inside [testing/synctest].
package cisterntest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/cistern/cistern"
)

const (
	loanGrace    = time.Second     // for goroutines that end with the test to release
	destroyGrace = 5 * time.Second // for factory calls to return after that

	// Any LeakThreshold makes every loan record its stack.
	distantThreshold = 10 * 365 * 24 * time.Hour
)

// New returns a pool that is closed when the test ends. The test fails for each
// loan that is still open a second later, with its borrower's stack, and if the
// factory's calls have not returned five seconds after that.
func New[T any](t testing.TB, f cistern.Factory[T], c cistern.Config) *cistern.Pool[T] {
	t.Helper()
	if cmp.Or(c.LeakThreshold, cistern.Never) == cistern.Never {
		c.LeakThreshold = distantThreshold
	}
	pool, err := cistern.New(f, c)
	if err != nil {
		t.Fatalf("%v", err)
		return nil
	}
	t.Cleanup(func() {
		t.Helper()
		_ = closeWithin(context.Background(), pool, loanGrace) // what it left is reported below
		loans, stats := pool.Loans(), pool.Stats()
		for _, loan := range loans {
			t.Errorf("%v", leakError(stats.Name, loan))
		}
		if stats.Reclaimed > 0 {
			t.Logf("cistern: pool %q: ReclaimAfter took back %d overdue loans", stats.Name, stats.Reclaimed)
		}
		if len(loans) == 0 {
			if err := closeWithin(context.Background(), pool, destroyGrace); err != nil {
				t.Errorf("%v", err)
			}
		}
	})
	return pool
}

// Close closes a pool that outlives the tests that use it, as one made in TestMain
// does. It waits for the factory's calls until ctx ends, but for loans only until
// those calls are over and a second has passed. The error has the stack of each loan
// left open, which names the test that leaked it. The resources of those loans are
// not destroyed.
func Close[T any](ctx context.Context, p *cistern.Pool[T]) error {
	for {
		err := closeWithin(ctx, p, loanGrace)
		if err == nil {
			return nil
		}
		loans, stats := p.Loans(), p.Stats()
		var errs []error
		for _, loan := range loans {
			errs = append(errs, leakError(stats.Name, loan))
		}
		if len(loans) > 0 && stats.Creating+stats.Checking+stats.Destroying == 0 {
			return errors.Join(errs...)
		}
		if ctx.Err() != nil {
			return errors.Join(append(errs, err)...)
		}
	}
}

func closeWithin[T any](ctx context.Context, p *cistern.Pool[T], d time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	return p.Close(ctx)
}

func leakError(pool string, loan cistern.Loan) error {
	return fmt.Errorf("cistern: pool %q: a resource was never released; it was borrowed at\n%s", pool, loan.Stack)
}
