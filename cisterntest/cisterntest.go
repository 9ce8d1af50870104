// Package cisterntest helps to test code that uses a pool: [New] catches a
// forgotten release, and [Fake] plays a backend that fails on cue. Both work
// inside [testing/synctest].
package cisterntest

import (
	"cmp"
	"context"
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
		closeWithin := func(d time.Duration) error {
			ctx, cancel := context.WithTimeout(context.Background(), d)
			defer cancel()
			return pool.Close(ctx)
		}
		_ = closeWithin(loanGrace) // what it left is reported below
		loans, stats := pool.Loans(), pool.Stats()
		for _, loan := range loans {
			t.Errorf("cistern: pool %q: a resource was never released; it was borrowed at\n%s", stats.Name, loan.Stack)
		}
		if stats.Reclaimed > 0 {
			t.Logf("cistern: pool %q: ReclaimAfter took back %d overdue loans", stats.Name, stats.Reclaimed)
		}
		if len(loans) == 0 {
			if err := closeWithin(destroyGrace); err != nil {
				t.Errorf("%v", err)
			}
		}
	})
	return pool
}
