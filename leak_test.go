package cistern_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

func TestEveryWayToBorrowRecordsItsLine(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		ctx := t.Context()
		check := func(site string) func(*ct.Resource) error {
			return func(*ct.Resource) error {
				lines := strings.Split(r.Loans()[0].Stack, "\n")
				assert.Contains(t, lines[1], site, "the first frame is the borrower's")
				return nil
			}
		}
		l, _ := r.Acquire(ctx)
		_ = r.Do(ctx, use)
		assert.Len(t, r.Loans(), 1)
		l.Release()
		for _, borrow := range []func() (loan, string){
			func() (loan, string) { l, _ := r.Acquire(ctx); return l, here() },
			func() (loan, string) { l, _ := r.AcquireWith(ctx, nil); return l, here() },
			func() (loan, string) { l, _ := r.TryAcquire(); return l, here() },
		} {
			l, site := borrow()
			_ = check(site)(nil)
			l.Release()
		}
		require.NoError(t, r.Do(ctx, check(here())))
		require.NoError(t, r.DoWith(ctx, nil, check(here())))
	})
}

func TestLoansAreListedOldestFirst(t *testing.T) {
	scenario(t, config{MaxSize: 50}, func(t *testing.T, r *rig) {
		random := rand.New(rand.NewPCG(1, 2))
		var open []loan
		for step := range 3000 {
			sleep(ms)
			if i := random.IntN(40); i < len(open) {
				open[i].Release()
				open = slices.Delete(open, i, i+1)
			} else {
				open = append(open, r.take())
			}
			if step%17 == 0 {
				loans := r.Loans()
				require.Len(t, loans, len(open))
				for i, l := range open {
					require.Equal(t, time.Since(l.BorrowedAt()), loans[i].Held)
				}
			}
		}
	})
}

func TestALeakIsLoggedOnceAndAgainOnItsReturn(t *testing.T) {
	leaks := make(chan cistern.LeakEvent, 10)
	observer := cistern.Observer{Leaked: func(e cistern.LeakEvent) { leaks <- e }}
	for _, busyBefore := range []time.Duration{0, 5000} {
		scenario(t, config{LeakThreshold: time.Second, Observer: observer}, func(t *testing.T, r *rig) {
			r.cycle()
			sleep(time.Minute)
			r.traffic(1, busyBefore)
			l, site := r.take(), here()
			sleep(time.Second - 1)
			assert.Empty(t, r.log.with(""))
			sleep(100 * ms)
			assert.Len(t, r.log.with(site), 1)
			r.traffic(time.Second, time.Minute)
			assert.Len(t, r.log.with(""), 1)
			assert.False(t, l.Value().Destroyed())

			l.Release()
			r.fill(2)
			assert.Len(t, r.log.with(site), 2)
			assert.Len(t, r.log.with("came back"), 1)
			assert.EqualValues(t, 1, r.Stats().Leaked)
		})
		require.Len(t, leaks, 1)
		assert.Contains(t, (<-leaks).Loan.Stack, "leak_test.go")
	}
}

func TestAFreshLoanIsNotMistakenForAnOldOne(t *testing.T) {
	scenario(t, config{MaxSize: 1, ReclaimAfter: 100 * ms}, func(t *testing.T, r *rig) {
		for range 100 {
			r.rush(1, 99*ms)
			r.rush(2, 99*ms)
		}
		assert.Zero(t, r.Stats().Leaked)
	})
}

func TestReclaimReplacesAnOverdueResource(t *testing.T) {
	scenario(t, config{MaxSize: 1, ReclaimAfter: time.Second}, func(t *testing.T, r *rig) {
		l, site := r.take(), here()
		c := r.queue().wait()
		require.NoError(t, c.err)
		assert.InDelta(t, 1050*ms, c.took, float64(50*ms))
		assert.True(t, l.Value().Destroyed(), "Value does not panic: the holder has not ended the loan")
		assert.Len(t, r.log.with(site), 1)

		l.Release()
		l.Discard()
		assert.Len(t, r.log.with("came back"), 1)
		assert.Panics(t, func() { l.Value() })
		s := r.Stats()
		assert.Equal(t, []int64{1, 1, 1}, []int64{s.Leaked, s.Reclaimed, s.Destroyed})
		assert.Equal(t, 1, s.InUse)

		require.NoError(t, r.Close(t.Context()), "reclaiming goes on while Close waits")
		assert.True(t, c.Detach().Destroyed())
	})
}

func TestALeakRightAfterALongLoanIsSeen(t *testing.T) {
	scenario(t, config{LeakThreshold: time.Second}, func(t *testing.T, r *rig) {
		for leaks := range int64(5) {
			l := r.take()
			sleep(1100 * ms)
			require.Equal(t, leaks+1, r.Stats().Leaked)
			l.Release()
		}
	}, noValidate)
}

func TestALoanThatIsEndingIsNotReclaimed(t *testing.T) {
	scenario(t, config{ReclaimAfter: time.Second}, func(t *testing.T, r *rig) {
		assert.False(t, r.cycle().Destroyed())
		assert.Zero(t, r.Stats().Reclaimed)
	}, func(_ *rig, f *factory) {
		f.Reusable = func(*ct.Resource, error) bool { time.Sleep(time.Minute); return true }
	})
}

// recorded makes n loans at the given interval, and returns how many had a stack.
func (r *rig) recorded(n int, interval time.Duration) (stacks int) {
	for range n {
		l := r.take()
		if loans := r.Loans(); loans[len(loans)-1].Stack != "" {
			stacks++
		}
		l.Release()
		time.Sleep(interval)
	}
	return stacks
}

// unrecorded uses up the budget for stacks, and returns a loan that has none.
func (r *rig) unrecorded() loan {
	r.fill(10)
	r.traffic(1, 5000)
	l := r.take()
	require.Empty(r.t, r.Loans()[0].Stack)
	return l
}

func TestStacksHaveOneBudgetForThePool(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		assert.Equal(t, 4000, r.recorded(4000, 0), "a burst")
		assert.Equal(t, 2000, r.recorded(2000, ms))
		r.traffic(1, 5000)
		assert.InDelta(t, 1000, r.recorded(2000, ms/2), 20)
		assert.InDelta(t, 13, r.recorded(10_000, 20*time.Microsecond), 3)
	}, noValidate)
}

func TestAnOldLoanWithoutAStackHasAllRecordedUntilThereIsAName(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.take() // an old loan with a name explains nothing
		sleep(time.Minute)
		r.fill(9)
		r.traffic(1, 5000)
		r.take()
		sleep(1300 * ms)
		assert.Equal(t, 6000, r.recorded(6000, 1))

		_, site := r.take(), here()
		r.traffic(100*time.Microsecond, 2*time.Second)
		assert.Contains(t, r.Loans()[2].Stack, site)
		assert.Less(t, r.recorded(6000, 1), 4200)
	}, noValidate)
}

func TestSuspicionEndsWhenTheLoanComesBack(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		l := r.unrecorded()
		r.traffic(ms, 2*time.Second)
		l.Release()
		r.traffic(ms, time.Second)
		assert.Less(t, r.recorded(6000, 1), 4200)
	}, noValidate)
}

func TestARecurringLeakIsNamedAtAnyPace(t *testing.T) {
	for _, tc := range []struct{ interval, period time.Duration }{{1, 50}, {time.Microsecond, 2000}, {50 * time.Microsecond, 7001}} {
		scenario(t, config{}, func(t *testing.T, r *rig) {
			r.traffic(1, 10_000)
			var site string
			for range 10 {
				r.traffic(tc.interval, tc.period*tc.interval)
				_, site = r.take(), here()
			}
			assert.True(t, slices.ContainsFunc(r.Loans(), func(l cistern.Loan) bool { return strings.Contains(l.Stack, site) }), tc)
			require.ErrorContains(t, r.queue().wait().err, site)
		}, noValidate)
	}
}
