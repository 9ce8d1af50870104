package cistern_test

import (
	"context"
	"errors"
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

func TestFailingHangingAndExhaustedAreToldApart(t *testing.T) {
	sentinels := []error{errBoom, ct.ErrDead, cistern.ErrTimeout, cistern.ErrExhausted, cistern.ErrClosed}
	for name, tc := range map[string]struct {
		prepare func(*rig)
		is      []error
		text    string
	}{
		"create fails": {func(r *rig) { r.fake.On(ct.OpNew, ct.Fail(errBoom)) }, []error{errBoom}, "creating a resource failed: boom"},
		"create hangs": {func(r *rig) { r.fake.On(ct.OpNew, ct.Hang()) }, []error{cistern.ErrTimeout}, "hanging: 1 creating"},
		"all lent":     {func(r *rig) { r.take() }, []error{cistern.ErrTimeout, cistern.ErrExhausted}, "all 1 lent; one held 5s by"},
		"closed":       {func(r *rig) { _ = r.Close(r.t.Context()) }, []error{cistern.ErrClosed}, "pool is closed"},
		"checks fail": {func(r *rig) {
			r.cycle().Kill(false)
			r.gateNext(ct.OpDestroy)
			sleep(time.Second)
		}, []error{cistern.ErrTimeout, ct.ErrDead}, "checks failing"},
		"create fails, then hangs": {func(r *rig) {
			r.fake.Next(ct.OpNew, ct.Fail(errBoom), ct.Hang())
			r.queue().wait()
		}, []error{cistern.ErrTimeout, errBoom}, "creates failing: boom"},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, config{Name: "db", MaxSize: 1}, func(t *testing.T, r *rig) {
				tc.prepare(r)
				c := r.queue().wait()
				var failure *cistern.AcquireError
				require.ErrorAs(t, c.err, &failure)
				assert.Equal(t, "db", failure.Pool)
				assert.Equal(t, c.took, failure.Waited)
				require.ErrorContains(t, c.err, `pool "db"`)
				require.ErrorContains(t, c.err, tc.text)
				for _, sentinel := range sentinels {
					assert.Equal(t, slices.Contains(tc.is, sentinel), errors.Is(c.err, sentinel), "%v in %v", sentinel, c.err)
				}
			})
		})
	}
}

func TestAContextsErrorComesWithItsCause(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		r.take()
		ctx, cancel := context.WithCancelCause(t.Context())
		c := r.call(ctx, nil)
		cancel(errBoom)
		require.ErrorIs(t, c.wait().err, context.Canceled)
		require.ErrorIs(t, c.err, errBoom)
		require.ErrorContains(t, c.err, "boom")
		require.NotErrorIs(t, c.err, cistern.ErrTimeout)
	})
}

func TestADeadlockNamesBothHolders(t *testing.T) {
	scenario(t, config{MaxSize: 2}, func(t *testing.T, r *rig) {
		r.fill(2)
		_, first := r.take(), here()
		sleep(ms)
		_, second := r.take(), here()
		for _, c := range r.queueN(2) {
			require.ErrorContains(t, c.wait().err, first)
			require.ErrorContains(t, c.err, second)
			var failure *cistern.AcquireError
			require.ErrorAs(t, c.err, &failure)
			assert.Equal(t, r.Loans(), failure.Loans())
		}
	})
}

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

func TestStacksAreSampledOnlyAboveTenThousandLoansASecond(t *testing.T) {
	for interval, sampled := range map[time.Duration]bool{100 * time.Microsecond: false, 10 * time.Microsecond: true} {
		scenario(t, config{}, func(t *testing.T, r *rig) {
			const loans = 2000
			missing := 0
			for range loans {
				l := r.take()
				if r.Loans()[0].Stack == "" {
					missing++
				}
				sleep(interval)
				l.Release()
			}
			assert.Equal(t, sampled, missing > 0)
			assert.Less(t, missing, loans*9/10)
		})
	}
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

func TestRepeatedFailuresAreLoggedSparingly(t *testing.T) {
	scenario(t, config{MaxUses: 1}, func(t *testing.T, r *rig) {
		r.traffic(10*ms, 40*time.Second)
		assert.Len(t, r.log.with(""), 2)
		assert.Len(t, r.log.with("suppressed=2999"), 1)
	}, always(ct.OpDestroy, ct.Fail(errBoom)))
}

func TestOverloadIsNotBlamedOnAQuickReset(t *testing.T) {
	scenario(t, config{MaxSize: 1, Strategy: cistern.Timeout(100 * ms)}, func(t *testing.T, r *rig) {
		l, c := r.take(), r.queue()
		sleep(99 * ms)
		l.Release()
		require.ErrorIs(t, c.wait().err, cistern.ErrExhausted)
		assert.NotContains(t, c.err.Error(), "hanging")

		l, c = r.take(), r.queue()
		r.gateNext(ct.OpReset)
		l.Release()
		require.NotErrorIs(t, c.wait().err, cistern.ErrExhausted)
		require.ErrorContains(t, c.err, "hanging")
	}, withReset, always(ct.OpReset, ct.Delay(2*ms)))
}

func TestAnOldErrorIsNotBlamedForANewHang(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.fake.Next(ct.OpNew, ct.Fail(errBoom), ct.Hang())
		require.ErrorIs(t, r.queue().wait().err, errBoom)
		sleep(time.Hour)
		err := r.queue().wait().err
		require.ErrorIs(t, err, cistern.ErrTimeout)
		require.NotErrorIs(t, err, errBoom)
	})
}

func TestEachRefusalNamesTheHolderOfItsMoment(t *testing.T) {
	scenario(t, config{MaxSize: 1, Strategy: cistern.FailFast()}, func(t *testing.T, r *rig) {
		l, first := r.take(), here()
		require.ErrorContains(t, r.queue().wait().err, first)
		l.Release()
		_, second := r.take(), here()
		require.ErrorContains(t, r.queue().wait().err, second)
		sleep(time.Second)
		require.ErrorContains(t, r.queue().wait().err, "held 1s")
	})
}
