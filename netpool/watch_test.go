package netpool_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/netpool"
)

func TestAContextThatEndsEarlyInACallIsNotMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, wires{Dial: lines})
		timed := func(timeout time.Duration, cancelFirst bool) (took time.Duration, err error) {
			require.NoError(t, call(t.Context(), p, asking("a"))) // so that the slow call is not the connection's first
			loan, err := p.Acquire(t.Context())
			require.NoError(t, err)
			defer loan.Release()
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			start := time.Now()
			err = loan.Value().Call(ctx, func(w *netpool.Wire) error {
				if cancelFirst {
					cancel()
				}
				return asking("slow")(w)
			})
			return time.Since(start), err
		}

		took, err := timed(time.Millisecond, false)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Millisecond, took)

		took, err = timed(time.Hour, true)
		require.ErrorIs(t, err, context.Canceled)
		assert.LessOrEqual(t, took, 5*time.Millisecond)
	})
}
