package cisterntest_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/cisterntest"
)

// The manual shows this test.
func TestAnOutageReachesTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var backend cisterntest.Fake
		pool := cisterntest.New(t, backend.Factory(), cistern.Config{})

		down := errors.New("connection refused")
		backend.Next(cisterntest.OpNew, cisterntest.Fail(down))
		if _, err := pool.Acquire(t.Context()); !errors.Is(err, down) {
			t.Fatalf("got %v", err)
		}
	})
}
