package stress

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

// Two threads spin, so that their attempts to end one loan truly coincide.
func TestSimultaneousEndsOfOneLoan(t *testing.T) {
	var asked, rounds atomic.Int64
	pool := ct.New(t, cistern.Factory[int]{
		New:      func(context.Context) (int, error) { return 0, nil },
		Reusable: func(int, error) bool { asked.Add(1); return true },
	}, cistern.Config{MaxSize: 1})
	var shared atomic.Pointer[cistern.Pooled[int]]
	shared.Store(new(cistern.Pooled[int]))
	var rival sync.WaitGroup
	rival.Go(func() {
		for l := shared.Load(); l != nil; l = shared.Load() {
			l.Release()
		}
	})
	for start := time.Now(); time.Since(start) < 500*ms; rounds.Add(1) {
		l, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		shared.Store(&l)
		for range rounds.Load() % 64 {
			asked.Load()
		}
		l.Release()
	}
	shared.Store(nil)
	rival.Wait()
	assert.Equal(t, rounds.Load(), asked.Load())
}
