//go:build unix

package integration

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cistern/cistern"
)

func sized(n int) cistern.Config {
	return cistern.Config{MaxSize: n, Logger: slog.New(slog.DiscardHandler)}
}

// during repeats request on each of n goroutines for as long as event takes.
func during(event func(), n int, request func(worker int)) {
	var stop atomic.Bool
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop.Store(true)
	for worker := range n {
		wg.Go(func() {
			for !stop.Load() {
				request(worker)
			}
		})
	}
	event()
}

// recoversFrom keeps 20 callers busy through a disaster, and checks that none of
// their requests fails more than 300 ms after its end.
func recoversFrom(t *testing.T, disaster func(), request func() error) {
	start := time.Now()
	var over time.Duration
	var lastFailure, lastSuccess atomic.Int64
	during(func() {
		time.Sleep(300 * time.Millisecond)
		disaster()
		over = time.Since(start)
		time.Sleep(1500 * time.Millisecond)
	}, 20, func(int) {
		outcome := &lastSuccess
		if request() != nil {
			outcome = &lastFailure
		}
		outcome.Store(int64(time.Since(start)))
		time.Sleep(2 * time.Millisecond)
	})
	late := time.Duration(lastFailure.Load()) - over
	if lastFailure.Load() != 0 {
		t.Logf("the last failure came %v after the disaster's end", late)
	}
	assert.Less(t, late, 300*time.Millisecond)
	assert.Greater(t, time.Duration(lastSuccess.Load()), over+time.Second)
}
