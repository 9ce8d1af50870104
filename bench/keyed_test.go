package bench

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/jackc/puddle/v2"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/keyed"
)

func newKeyed(tb testing.TB, quota int) *keyed.Pool[string, *conn] {
	f := cistern.Factory[*conn]{New: setup{}.connect}
	p, err := keyed.New(func(string) cistern.Factory[*conn] { return f }, cistern.Config{Quota: cistern.NewQuota(quota)})
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, p.Close(context.Background())) })
	return p
}

// A keyedCycle borrows a key's resource, and hands it back.
type keyedCycle func(ctx context.Context, key string) error

func cycleKeyed(p *keyed.Pool[string, *conn]) keyedCycle {
	return func(ctx context.Context, key string) error {
		r, err := p.Acquire(ctx, key)
		r.Release()
		return err
	}
}

// cyclePuddleMap is the usual glue, with a read lock on its hot path. It has no limit
// over all keys and never forgets one, so it does less than a keyed pool.
func cyclePuddleMap(tb testing.TB) keyedCycle {
	var mu sync.RWMutex
	pools := map[string]*puddle.Pool[*conn]{}
	return func(ctx context.Context, key string) error {
		mu.RLock()
		p := pools[key]
		mu.RUnlock()
		if p == nil {
			mu.Lock()
			if p = pools[key]; p == nil {
				p = newPuddle(tb, 10, setup{}.connect)
				pools[key] = p
			}
			mu.Unlock()
		}
		r, err := p.Acquire(ctx)
		if err == nil {
			r.Release()
		}
		return err
	}
}

func tenant(i int) string { return fmt.Sprint("tenant-", i) }

// BenchmarkHotKey is one acquire and release on one key, among others that each have an
// idle resource.
func BenchmarkHotKey(b *testing.B) {
	for _, keys := range []int{10, 10_000} {
		pools := []struct {
			name  string
			cycle keyedCycle
		}{{"cistern", cycleKeyed(newKeyed(b, keys+10))}, {"puddle", cyclePuddleMap(b)}}
		for _, p := range pools {
			for i := range keys {
				require.NoError(b, p.cycle(b.Context(), tenant(i)))
			}
		}
		hot := tenant(keys / 2)
		for _, goroutines := range []int{1, 2} {
			for _, p := range pools {
				measure(b, fmt.Sprintf("%d-keys-%d-goroutines", keys, goroutines), p.name, func(b *testing.B) {
					spread(b, goroutines, func(ctx context.Context) error { return p.cycle(ctx, hot) })
				})
			}
		}
	}
}

// BenchmarkKeysUsedOnce is the time for a key that comes and goes under a
// quota of 50, with a factory that takes no time. Run it with -benchtime 1x.
func BenchmarkKeysUsedOnce(b *testing.B) {
	for _, keys := range []int{20_000, 200_000} {
		measure(b, fmt.Sprint(keys, "-keys"), "cistern", func(b *testing.B) {
			goroutines := 0
			for b.Loop() {
				cycle := cycleKeyed(newKeyed(b, 50))
				for i := range keys {
					if err := cycle(b.Context(), tenant(i)); err != nil {
						b.Fatal(err)
					}
					goroutines = max(goroutines, runtime.NumGoroutine())
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*keys), "ns/key")
			b.ReportMetric(float64(goroutines), "goroutines")
		})
	}
}
