package keyed_test

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/keyed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

var errBoom = errors.New("boom")

type (
	config  = cistern.Config
	factory = cistern.Factory[*ct.Resource]
	loan    = cistern.Pooled[*ct.Resource]
)

// A rig is a keyed pool with a fake backend for each key. When the test ends, it
// closes the pool and checks the fakes' ledgers.
type rig struct {
	*keyed.Pool[string, *ct.Resource]
	t *testing.T

	mu    sync.Mutex
	fakes map[string]*ct.Fake
	asked map[string]int // calls of the factory function
}

// scenario runs test in a bubble, on a pool named db.
func scenario(t *testing.T, c config, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, fakes: map[string]*ct.Fake{}, asked: map[string]int{}}
		r.Pool = newPool(t, func(key string) factory {
			f := r.fake(key).Factory()
			r.mu.Lock()
			defer r.mu.Unlock()
			r.asked[key]++
			return f
		}, c)
		test(t, r)
		require.NoError(t, r.Close(within(t, time.Hour)))
		for key, fake := range r.fakes {
			assert.NoError(t, fake.Err())
			assert.Zero(t, fake.Live(), "resources of %s left after Close", key)
		}
	})
}

// newPool returns a quiet pool named db, which is closed when the test ends.
func newPool[K comparable, T any](t *testing.T, f func(K) cistern.Factory[T], c config) *keyed.Pool[K, T] {
	if c.Name = "db"; c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	p, err := keyed.New(f, c)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close(within(t, time.Hour))) })
	return p
}

func (r *rig) fake(key string) *ct.Fake {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fakes[key] == nil {
		r.fakes[key] = &ct.Fake{}
	}
	return r.fakes[key]
}

func (r *rig) take(key string) loan {
	r.t.Helper()
	l, err := r.Acquire(r.t.Context(), key)
	require.NoError(r.t, err)
	r.t.Cleanup(l.Release)
	return l
}

// cycle borrows a resource and hands it back at once.
func (r *rig) cycle(key string) *ct.Resource {
	r.t.Helper()
	l := r.take(key)
	defer l.Release()
	return l.Value()
}

// queue starts a caller, and returns once that waits or has finished.
func (r *rig) queue(key string) <-chan error {
	result := make(chan error, 1)
	go func() { result <- r.Do(r.t.Context(), key, nothing) }()
	synctest.Wait()
	return result
}

func (r *rig) keys() []string { return slices.Sorted(r.Keys()) }

func (r *rig) statsOf(key string) cistern.Stats { return maps.Collect(r.KeyStats())[key] }

func nothing[T any](T) error { return nil }

// sleep lets d pass, and everything that is due by then happen.
func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	t.Cleanup(cancel)
	return ctx
}
