package keyed_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/internal/together"
	"github.com/cistern/cistern/keyed"
)

// These tests run on a simulated backend, and log the figures of docs/keyed.md.
const (
	quotaSize   = 50
	createTime  = 10 * ms
	destroyTime = ms
	holdTime    = 2 * ms
)

// A simulation is a keyed pool whose keys share one backend and one quota.
type simulation struct {
	*keyed.Pool[int, *ct.Resource]
	backend ct.Fake

	mu    sync.Mutex
	waits []time.Duration // of the callers who were served
}

func simulate(t *testing.T, c config, test func(*testing.T, *simulation)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{}
		s.backend.On(ct.OpNew, ct.Delay(createTime))
		s.backend.On(ct.OpDestroy, ct.Delay(destroyTime))
		c.Quota = cistern.NewQuota(quotaSize)
		s.Pool = newPool(t, func(int) factory { return s.backend.Factory() }, c)
		test(t, s)
		assert.LessOrEqual(t, s.backend.Peak(), quotaSize)
		assert.NoError(t, s.backend.Err())
	})
}

func (s *simulation) borrow(key int) error {
	start := time.Now()
	return s.Do(context.Background(), key, func(*ct.Resource) error {
		s.mu.Lock()
		s.waits = append(s.waits, time.Since(start))
		s.mu.Unlock()
		time.Sleep(holdTime)
		return nil
	})
}

func (s *simulation) wait(quantile float64) time.Duration {
	slices.Sort(s.waits)
	return s.waits[int(quantile*float64(len(s.waits)-1))]
}

// arrivals starts n callers at random intervals with the given mean, and waits for them.
func arrivals(n int, mean time.Duration, pick func(*rand.Rand) int, caller func(key int)) {
	random := rand.New(rand.NewPCG(1, 2))
	var wg sync.WaitGroup
	for range n {
		time.Sleep(time.Duration(random.ExpFloat64() * float64(mean)))
		key := pick(random)
		wg.Go(func() { caller(key) })
	}
	wg.Wait()
}

func TestMoreBusyKeysThanPlacesTakeTurns(t *testing.T) {
	simulate(t, config{}, func(t *testing.T, s *simulation) {
		const length = 3 * time.Second
		start := time.Now()
		together.Run(200, func(key int) {
			for time.Since(start) < length {
				assert.NoError(t, s.borrow(key))
			}
		})
		share := float64(len(s.waits)) / float64(quotaSize*time.Since(start)/holdTime)
		t.Logf("%.0f%% of the throughput of resources that never move; longest wait %v", 100*share, s.wait(1))
		assert.Greater(t, share, 0.8)
		assert.Less(t, s.wait(1), time.Second/2)
	})
}

func TestHotKeysKeepTheirResourcesAmongManyColdOnes(t *testing.T) {
	simulate(t, config{}, func(t *testing.T, s *simulation) {
		const callers = 20_000
		arrivals(callers, ms, func(random *rand.Rand) int {
			if random.IntN(10) > 0 {
				return random.IntN(10)
			}
			return 10 + random.IntN(5000)
		}, func(key int) { assert.NoError(t, s.borrow(key)) })
		creates := float64(s.backend.Calls(ct.OpNew)) / callers
		t.Logf("p99.9 wait %v; creates for %.1f%% of callers", s.wait(0.999), 100*creates)
		assert.Less(t, s.wait(0.999), 35*ms)
		assert.Less(t, creates, 0.15)
	})
}

// The quota can move 50 places in about 15 ms, and twice as many callers come.
func TestAnOverloadOfKeysStillGetsWorkDone(t *testing.T) {
	for name, strategy := range map[string]cistern.Strategy{"timeout": cistern.Timeout(100 * ms), "fail fast": cistern.FailFast()} {
		t.Run(name, func(t *testing.T) {
			simulate(t, config{Strategy: strategy}, func(t *testing.T, s *simulation) {
				const callers = 4000
				arrivals(callers, 150*time.Microsecond, func(random *rand.Rand) int { return random.IntN(5000) }, func(key int) { _ = s.borrow(key) })
				assert.LessOrEqual(t, s.wait(1), 100*ms)
				assert.Greater(t, len(s.waits), callers*35/100)
			})
		})
	}
}

func TestGoroutinesAndMemoryFollowTheResourcesAndNotTheKeys(t *testing.T) {
	simulate(t, config{}, func(t *testing.T, s *simulation) {
		const keys, callers = 20_000, 25
		goroutines, heap := runtime.NumGoroutine(), heapInUse()
		var next atomic.Int64
		together.Run(callers, func(int) {
			for key := int(next.Add(1)); key <= keys; key = int(next.Add(1)) {
				assert.NoError(t, s.Do(t.Context(), key, func(*ct.Resource) error { time.Sleep(holdTime); return nil }))
				if key%1000 == 0 {
					assert.Less(t, runtime.NumGoroutine()-goroutines, 4*(quotaSize+callers))
					assert.Less(t, len(slices.Collect(s.Keys())), 400)
				}
			}
		})
		sleep(11 * time.Minute)
		require.Empty(t, slices.Collect(s.Keys()))
		assert.Less(t, runtime.NumGoroutine(), goroutines+5) // the runtime's own may be running
		left := float64(heapInUse()-heap) / keys
		t.Logf("%.1f bytes remain for each key", left)
		assert.Less(t, left, 100.0)
		assert.EqualValues(t, keys, s.Stats().Acquired)
	})
}

func heapInUse() int64 {
	runtime.GC()
	runtime.GC() // the second empties every sync.Pool
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}
