package cistern_test

import (
	"context"
	"errors"
	"os"
	"slices"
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

func TestOnlyATimeThatRanOutIsATimeout(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		r.take()
		assert.True(t, os.IsTimeout(r.queue().wait().err))
		assert.True(t, os.IsTimeout(r.call(within(t, ms), nil).wait().err))
		assert.True(t, os.IsTimeout(r.call(within(t, 0), nil).wait().err))
		assert.False(t, os.IsTimeout(r.call(ended(), nil).wait().err))
		assert.False(t, os.IsTimeout(r.call(t.Context(), cistern.FailFast()).wait().err))
		assert.EqualValues(t, 2, r.Stats().Deadlines)
	})
}
