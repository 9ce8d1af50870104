package stress

import (
	"context"
	"log/slog"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

// staysFlat fails if a million calls of step keep even one byte in every four.
func staysFlat(t *testing.T, step func(i int)) {
	liveBytes := func(steps int) int64 {
		for i := range steps {
			step(i)
		}
		synctest.Wait()
		runtime.GC()
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before := liveBytes(10_000)
	assert.Less(t, liveBytes(1_000_000)-before, int64(250_000))
}

func newIntPool(t *testing.T, size int) *cistern.Pool[int] {
	f := cistern.Factory[int]{New: func(context.Context) (int, error) { return 0, nil }}
	return ct.New(t, f, cistern.Config{MaxSize: size, Logger: slog.New(slog.DiscardHandler)})
}

func TestMemoryStaysFlatOverAMillionFailedAcquires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := newIntPool(t, 1)
		held, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		defer held.Release()
		strategies := []cistern.Strategy{cistern.FailFast(), cistern.Timeout(ms), cistern.Block()}
		staysFlat(t, func(i int) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*ms)
			defer cancel()
			_, _ = pool.AcquireWith(ctx, strategies[i%3])
		})
		s := pool.Stats()
		assert.EqualValues(t, 1_010_000, s.Rejected+s.Timeouts+s.Canceled)
	})
}

func TestMemoryStaysFlatOverAMillionDestroyedResources(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := newIntPool(t, 4)
		staysFlat(t, func(int) {
			_ = pool.Do(t.Context(), func(int) error { return nil })
			_ = pool.Do(t.Context(), func(int) error { return errBackend })
		})
		assert.EqualValues(t, 1_010_000, pool.Stats().Destroyed)
	})
}
