package cistern_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

// moveTime is how long a place takes to move in a commons: a destroy of 1 ms and a create of 10.
const moveTime = 11 * ms

// A commons is pools that share a quota. Beside each pool's own ledger it keeps one
// for all of them, which must never exceed the quota.
type commons struct {
	t     *testing.T
	size  int
	quota *cistern.Quota
	taken chan struct{}
}

func sharing(t *testing.T, size int, test func(*testing.T, *commons)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(t, &commons{t, size, cistern.NewQuota(size), make(chan struct{}, size)})
	})
}

// pool adds a pool, whose MaxSize is no limit unless c sets one.
func (q *commons) pool(name string, c config, options ...option) *rig {
	if c.Name, c.Quota = name, q.quota; c.MaxSize == 0 {
		c.MaxSize = 1000
	}
	defaults := []option{always(ct.OpNew, ct.Delay(10*ms)), always(ct.OpDestroy, ct.Delay(ms)), q.counted}
	return newRig(q.t, c, append(defaults, options...)...)
}

func (q *commons) counted(r *rig, f *factory) {
	f.New = func(ctx context.Context) (v *ct.Resource, err error) {
		select {
		case q.taken <- struct{}{}:
		default:
			q.t.Error("a create began beyond the quota")
		}
		if v, err = r.fake.New(ctx); err != nil {
			<-q.taken
		}
		return v, err
	}
	f.Destroy = func(ctx context.Context, v *ct.Resource) error {
		defer func() { <-q.taken }()
		return r.fake.Destroy(ctx, v)
	}
}

// isWhole checks that a new pool can have every place, and no more.
func (q *commons) isWhole() {
	q.t.Helper()
	q.pool("last", config{}).hasCapacity(q.size)
}

func TestQuotaSpansPoolsOfDifferentTypes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := config{Quota: cistern.NewQuota(1)}
		r := newRig(t, c)
		words := ct.New(t, cistern.Factory[string]{New: func(context.Context) (string, error) { return "word", nil }}, c)
		held := r.take()
		_, err := words.AcquireWith(t.Context(), cistern.FailFast())
		assert.ErrorIs(t, err, cistern.ErrExhausted)

		held.Release()
		assert.NoError(t, words.Do(t.Context(), func(string) error { return nil }))
		assert.Zero(t, r.fake.Live())
	})
}

func TestQuotaBelowOneIsRefused(t *testing.T) {
	for _, quota := range []*cistern.Quota{cistern.NewQuota(0), cistern.NewQuota(-1), {}} {
		_, err := cistern.New(new(ct.Fake).Factory(), config{Quota: quota})
		assert.ErrorContains(t, err, "Config.Quota is below 1")
	}
}

func TestQuotaCountsCreatesAndDestroys(t *testing.T) {
	sharing(t, 2, func(t *testing.T, q *commons) {
		a, b := q.pool("a", config{}), q.pool("b", config{Strategy: cistern.Block()})
		finishDestroy := a.gateNext(ct.OpDestroy)
		a.take().Discard()
		finishCreate := a.gateNext(ct.OpNew)
		a.queue()
		first, second := b.queue(), b.queue()
		sleep(time.Hour)
		assert.Zero(t, b.fake.Calls(ct.OpNew))

		finishDestroy()
		sleep(time.Second)
		assert.True(t, first.served())
		assert.True(t, second.waiting())
		finishCreate()
		assert.NoError(t, second.wait().err)
	})
}

func TestEveryEndGivesAPlaceBack(t *testing.T) {
	failing := func(op ct.Op) func(*commons, *rig, loan) {
		return func(_ *commons, r *rig, l loan) { r.fake.On(op, ct.Fail(errBoom)); l.Release() }
	}
	for name, end := range map[string]func(*commons, *rig, loan){
		"Discard":          func(_ *commons, _ *rig, l loan) { l.Discard() },
		"Detach":           func(q *commons, r *rig, l loan) { <-q.taken; l.Detach(); r.detached++ },
		"Close":            func(_ *commons, r *rig, l loan) { _ = r.Close(ended()); l.Release() },
		"Shutdown":         func(_ *commons, r *rig, l loan) { _ = r.Shutdown(ended()); l.Release() },
		"Resize":           func(_ *commons, r *rig, l loan) { _ = r.Resize(0); l.Release() },
		"Invalidate":       func(_ *commons, r *rig, l loan) { r.Invalidate(); l.Release() },
		"ReclaimAfter":     func(*commons, *rig, loan) {},
		"a failed Reset":   failing(ct.OpReset),
		"a failed Destroy": failing(ct.OpDestroy),
		"a panic in Destroy": func(_ *commons, r *rig, l loan) {
			r.fake.On(ct.OpDestroy, func(context.Context) error { panic("boom") })
			l.Discard()
		},
	} {
		t.Run(name, func(t *testing.T) {
			sharing(t, 1, func(t *testing.T, q *commons) {
				a, b := q.pool("a", config{ReclaimAfter: 2 * time.Second}, withReset), q.pool("b", config{})
				held := a.take()
				waiter := b.queue()
				sleep(time.Second)
				require.True(t, waiter.waiting())
				end(q, a, held)
				require.NoError(t, waiter.wait().err)
				waiter.Release()
				q.isWhole()
			})
		})
	}
}

func TestFailedCreatesAndCallersWhoLeaveCostNoPlace(t *testing.T) {
	sharing(t, 3, func(t *testing.T, q *commons) {
		a, b := q.pool("a", config{}), q.pool("b", config{}, always(ct.OpNew, ct.Delay(ms).Then(ct.Fail(errBoom))))
		for wait := time.Duration(1); wait < 5*ms; wait += ms / 4 { // at each stage of a move
			a.fill(3)
			assert.Error(t, b.call(within(t, wait), nil).wait().err)
			sleep(time.Minute)
		}
		assert.Positive(t, b.fake.Calls(ct.OpNew))
		q.isWhole()
	})
}

func TestAPlaceComesFromTheLongestIdleResource(t *testing.T) {
	sharing(t, 6, func(t *testing.T, q *commons) {
		pools := []*rig{q.pool("a", config{}), q.pool("b", config{}), q.pool("c", config{Rotate: true})}
		var loans []loan
		for _, i := range []int{1, 0, 2, 2, 0, 1} {
			loans = append(loans, pools[i].take())
		}
		var idle []*ct.Resource
		for _, l := range loans {
			idle = append(idle, l.Value())
			l.Release()
			sleep(100 * ms)
		}
		taker := q.pool("taker", config{})
		for i := range idle {
			assert.Equal(t, moveTime, timed(func() { taker.take() }))
			for j, v := range idle {
				assert.Equal(t, j <= i, v.Destroyed(), "resource %d after %d moves", j, i+1)
			}
		}
		assert.EqualValues(t, 2, pools[0].Stats().DestroyedBy[cistern.ReasonQuota])
	})
}

func TestAResourceInUseWithoutTheLockIsNotMistakenForLongIdle(t *testing.T) {
	sharing(t, 2, func(t *testing.T, q *commons) {
		hot, cold := q.pool("hot", config{}, noValidate), q.pool("cold", config{})
		hot.cycle()
		cold.cycle()
		hot.traffic(10*ms, time.Second)
		q.pool("taker", config{}).take()
		assert.Equal(t, []int{1, 0}, []int{hot.fake.Live(), cold.fake.Live()})
	})
}

func TestABurstMovesItsPlacesAtOnceAndNoMoreThanItNeeds(t *testing.T) {
	sharing(t, 20, func(t *testing.T, q *commons) {
		a := q.pool("a", config{})
		a.fill(20)
		sleep(time.Second)
		assert.Equal(t, moveTime, q.pool("b", config{}).rush(8, time.Second))
		assert.Equal(t, 12, a.fake.Live())
	})
}

func TestMinimumsNeverFight(t *testing.T) {
	sharing(t, 6, func(t *testing.T, q *commons) {
		a := q.pool("a", config{MinIdle: 5})
		sleep(time.Second)
		b := q.pool("b", config{MinIdle: 5})
		sleep(20 * time.Minute)
		assert.Equal(t, []int{5, 1}, []int{a.fake.Calls(ct.OpNew), b.fake.Calls(ct.OpNew)})

		b.fill(3) // callers do outrank a minimum
		sleep(time.Minute)
		assert.Equal(t, []int{5, 3}, []int{a.fake.Calls(ct.OpNew), b.fake.Calls(ct.OpNew)})

		require.NoError(t, b.Close(t.Context()))
		sleep(time.Second)
		assert.Equal(t, 5, a.Stats().Idle, "a minimum takes the places that come free")
	})
}

func TestErrorsNameTheQuotaAndItsHolders(t *testing.T) {
	sharing(t, 11, func(t *testing.T, q *commons) {
		for i, n := range []int{1, 4, 1, 2, 3} {
			q.pool(fmt.Sprint("p", i), config{}).takeN(n)
		}
		r := q.pool("web", config{})
		const holders = `4 by "p1", 3 by "p4", 2 by "p3", the rest by 2 more`
		for cause, c := range map[error]*caller{
			cistern.ErrExhausted:     r.call(t.Context(), cistern.FailFast()),
			cistern.ErrTimeout:       r.queue(),
			context.DeadlineExceeded: r.call(within(t, time.Second), nil),
		} {
			assert.ErrorIs(t, c.wait().err, cause)
			assert.ErrorIs(t, c.err, cistern.ErrExhausted)
			assert.ErrorContains(t, c.err, "the quota of 11 is used up: "+holders)
		}
		s := r.Stats()
		assert.Equal(t, []any{11, int64(3), holders}, []any{s.QuotaSize, s.QuotaWaits, s.QuotaHolders})
	})
}

func TestTheQuotaIsBlamedOnlyForItsOwnWaits(t *testing.T) {
	sharing(t, 2, func(t *testing.T, q *commons) {
		a, b := q.pool("a", config{MaxSize: 1}), q.pool("b", config{})
		held := a.take()
		assert.NotContains(t, a.queue().wait().err.Error(), "the quota")
		assert.Zero(t, a.Stats().QuotaWaits)

		b.take()
		late := b.queue()
		sleep(5*time.Second - 5*ms)
		held.Discard() // too late for the create
		assert.ErrorContains(t, late.wait().err, "the quota of 2")
	})
}

func TestFailFastWaitsForAMoveButNotForALoan(t *testing.T) {
	sharing(t, 5, func(t *testing.T, q *commons) {
		a, b := q.pool("a", config{}), q.pool("b", config{Strategy: cistern.FailFast()})
		a.fill(5)
		a.takeN(2)
		sleep(time.Second)
		callers := b.queueN(4)
		assert.ErrorIs(t, callers[3].err, cistern.ErrExhausted)
		for _, c := range callers[:3] {
			assert.NoError(t, c.wait().err)
			assert.Equal(t, moveTime, c.took)
		}
	})
}

func TestAMissOfTryAcquireMovesAPlaceForTheNextTime(t *testing.T) {
	sharing(t, 1, func(t *testing.T, q *commons) {
		q.pool("a", config{}).fill(1)
		b := q.pool("b", config{})
		_, ok := b.TryAcquire()
		assert.False(t, ok)
		sleep(500 * ms)
		l, ok := b.TryAcquire()
		assert.True(t, ok)
		l.Release()
	})
}

func TestWarmTakesOnePlaceFromOthersAndTheFreeOnes(t *testing.T) {
	for free, want := range map[int]int{0: 1, 2: 2} {
		sharing(t, 5, func(t *testing.T, q *commons) {
			q.pool("a", config{}).fill(5 - free)
			b := q.pool("b", config{MinIdle: 4})
			require.NoError(t, b.Warm(within(t, time.Second)))
			assert.Equal(t, want, b.Stats().Idle)
		})
	}
}

func TestRefreshAndPingMakeTheirOwnRoomInAFullQuota(t *testing.T) {
	for _, others := range []int{0, 2} {
		sharing(t, 4+others, func(t *testing.T, q *commons) {
			a, b := q.pool("a", config{}, noValidate), q.pool("b", config{})
			b.fill(others)
			a.fill(4)
			require.NoError(t, a.Ping(within(t, time.Second)))
			require.NoError(t, a.Refresh(within(t, time.Second)))
			for _, l := range a.takeN(4) {
				assert.Greater(t, l.Value().ID, 5)
			}
			assert.Equal(t, 9, a.fake.Calls(ct.OpNew))
			assert.Equal(t, others, b.fake.Live())
		})
	}
}

func TestAFailedRefreshInAFullQuotaKeepsTheOldResources(t *testing.T) {
	sharing(t, 4, func(t *testing.T, q *commons) {
		a := q.pool("a", config{})
		a.fill(4)
		a.fake.On(ct.OpNew, ct.Fail(errBoom))
		assert.ErrorIs(t, a.Refresh(t.Context()), errBoom)
		assert.Equal(t, 3, a.Stats().Idle)
	})
}

func TestResizingUpTakesPlacesForTheWaiters(t *testing.T) {
	sharing(t, 3, func(t *testing.T, q *commons) {
		a, b := q.pool("a", config{}), q.pool("b", config{MaxSize: 1})
		a.fill(3)
		b.take()
		waiter := b.queue()
		sleep(time.Second)
		assert.Equal(t, 2, a.fake.Live())
		require.NoError(t, b.Resize(2))
		assert.NoError(t, waiter.wait().err)
	})
}

func TestAQuotaFromOutsideServesOneBubbleAfterAnother(t *testing.T) {
	quota := cistern.NewQuota(2)
	for range 2 {
		synctest.Test(t, func(t *testing.T) {
			q := &commons{t, 2, quota, make(chan struct{}, 2)}
			young := q.pool("young", config{})
			sleep(time.Minute) // the pools' clocks differ
			old := q.pool("old", config{})
			old.fill(1)
			young.fill(1)
			assert.Equal(t, moveTime, timed(func() { q.pool("taker", config{}).cycle() }))
			assert.Equal(t, []int{1, 0}, []int{young.fake.Live(), old.fake.Live()})
			q.isWhole()
		})
	}
}
