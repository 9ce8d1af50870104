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
	"github.com/cistern/cistern/internal/loanstate"
	"github.com/cistern/cistern/internal/together"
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

// The rivals run through the same loans. One who is behind only reads, and so catches up
// with the leader, after which their attempts coincide.
func TestOnlyOneAttemptToEndALoanIsTheFirst(t *testing.T) {
	words := make([]loanstate.Word, 1<<18)
	for start := time.Now(); time.Since(start) < 500*ms; {
		for i := range words {
			words[i].Lend(1)
		}
		var wins atomic.Int64
		together.Run(4, func(int) {
			var won int64
			for i := range words {
				if first, _ := words[i].BeginEnding(1); first {
					won++
				}
			}
			wins.Add(won)
		})
		require.EqualValues(t, len(words), wins.Load())
	}
}
