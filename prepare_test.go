package cistern_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/internal/together"
)

func withPrepare(prepare func(context.Context, *ct.Resource) error) option {
	return func(_ *rig, f *factory) { f.Prepare = prepare }
}

// brokenIfDead is a Prepare that takes d to find a dead resource.
func brokenIfDead(d time.Duration) option {
	return withPrepare(func(_ context.Context, v *ct.Resource) error {
		if v.Dead() {
			time.Sleep(d)
			return fmt.Errorf("peek: %w", cistern.ErrBroken)
		}
		return nil
	})
}

func TestPrepareRunsBeforeEachLoanWithTheBorrowersContext(t *testing.T) {
	var tenants sync.Map
	scenario(t, config{MaxSize: 2}, func(t *testing.T, r *rig) {
		together.Run(50, func(i int) {
			assert.NoError(t, r.Do(context.WithValue(t.Context(), key{}, i), func(v *ct.Resource) error {
				time.Sleep(ms)
				tenant, _ := tenants.Load(v)
				assert.Equal(t, i, tenant)
				return nil
			}))
		})
		r.traffic(ms, 10*ms)
		s := r.Stats()
		assert.Equal(t, []int64{60, 50, 60}, []int64{s.Acquired, s.Waited, s.WaitTime.Count()})
	}, always(ct.OpNew, ct.Delay(ms)), withPrepare(func(ctx context.Context, v *ct.Resource) error { tenants.Store(v, ctx.Value(key{})); return nil }))
}

func TestAFailedPrepareDestroysTheResourceAndIsTheCallersError(t *testing.T) {
	for name, fail := range map[string]func() error{
		"error":  func() error { return errBoom },
		"panic":  func() error { panic(errBoom) },
		"Goexit": func() error { runtime.Goexit(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
				r.cycle()
				r.cycle().Kill(false)
				if c := r.queue().wait(); name != "Goexit" {
					require.ErrorIs(t, c.err, errBoom)
					require.ErrorAs(t, c.err, new(*cistern.AcquireError))
				}
				r.hasCapacity(1)
				s := r.Stats()
				assert.Equal(t, []int64{3, 1, 1, 3}, []int64{s.Acquired, s.Failed, s.DestroyedBy[cistern.ReasonPrepareFailed], s.HoldTime.Count()})
			}, withPrepare(func(_ context.Context, v *ct.Resource) error {
				if v.Dead() {
					return fail()
				}
				return nil
			}))
		})
	}
}

func TestABrokenResourceIsReplacedUnseen(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.fill(5)
		r.fake.KillAll(false)
		assert.Equal(t, 6, r.cycle().ID)
		assert.Contains(t, r.Stats().LastError, "peek")

		loans := r.takeN(2)
		loans[0].Value().Kill(false)
		loans[0].Release()
		loans[1].Release()
		for range 3 {
			l, ok := r.TryAcquire()
			require.True(t, ok)
			assert.False(t, l.Value().Dead())
			l.Release()
		}
	}, noValidate, brokenIfDead(0))
}

func TestACallerWithABrokenResourceKeepsItsPlaceAndItsTimeLimit(t *testing.T) {
	for create, want := range map[time.Duration]error{ms: nil, time.Minute: cistern.ErrTimeout} {
		for _, queued := range []bool{false, true} {
			scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
				r.fake.Next(ct.OpNew, nil, ct.Delay(create))
				l := r.take()
				if l.Value().Kill(false); !queued {
					l.Release()
				}
				first := r.queue()
				l.Release()
				sleep(ms)
				second := r.queue()
				require.ErrorIs(t, first.wait().err, want)
				assert.Equal(t, min(time.Second+create, 5*time.Second), first.took)
				assert.True(t, second.waiting())
			}, noValidate, brokenIfDead(time.Second))
		}
	}
}

func TestANewResourceThatIsBrokenEndsTheAcquire(t *testing.T) {
	scenario(t, config{Strategy: cistern.Block()}, func(t *testing.T, r *rig) {
		require.NoError(t, r.Warm(t.Context()))
		require.ErrorIs(t, r.Do(t.Context(), use), cistern.ErrBroken)
		assert.Equal(t, 2, r.fake.Calls(ct.OpNew))
	}, withPrepare(func(context.Context, *ct.Resource) error { return cistern.ErrBroken }))
}
