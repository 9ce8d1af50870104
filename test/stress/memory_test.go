package stress

import (
	"context"
	"flag"
	"log/slog"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

var memorySteps = flag.Int("memory.steps", 30_000, "how many steps each memory test measures")

// warmUp is the number of steps that fill the pool's caches and its budget of stacks.
const warmUp = 10_000

// staysFlat fails if the calls of step keep even one byte in every four, beyond the
// heap's own noise. The smallest leak, of a pointer in each step, keeps eight in each.
func staysFlat(t *testing.T, step func(i int)) {
	const noise = 50_000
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
	before := liveBytes(warmUp)
	assert.Less(t, liveBytes(*memorySteps)-before, int64(max(noise, *memorySteps/4)))
}

func newIntPool(t *testing.T, size int) *cistern.Pool[int] {
	f := cistern.Factory[int]{New: func(context.Context) (int, error) { return 0, nil }}
	return ct.New(t, f, cistern.Config{MaxSize: size, Logger: slog.New(slog.DiscardHandler)})
}

func TestMemoryStaysFlatOverFailedAcquires(t *testing.T) {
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
		assert.EqualValues(t, warmUp+*memorySteps, s.Rejected+s.Timeouts+s.Canceled)
	})
}

func TestMemoryStaysFlatOverDestroyedResources(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := newIntPool(t, 4)
		staysFlat(t, func(int) {
			_ = pool.Do(t.Context(), func(int) error { return nil })
			_ = pool.Do(t.Context(), func(int) error { return errBackend })
		})
		assert.EqualValues(t, warmUp+*memorySteps, pool.Stats().Destroyed)
	})
}
