package cisterntest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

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

// Tests share a few scratch folders here. A pool of databases has the same shape.
func ExampleBorrow() {
	// TestMain makes the pool, runs the tests and closes it.
	folders, err := cistern.New(cistern.Factory[string]{
		New:     func(context.Context) (string, error) { return os.MkdirTemp("", "scratch") },
		Reset:   func(_ context.Context, dir string) error { return os.RemoveAll(filepath.Join(dir, "out")) },
		Destroy: func(_ context.Context, dir string) error { return os.RemoveAll(dir) },
	}, cistern.Config{MaxSize: 2, CheckTimeout: time.Minute})
	if err != nil {
		log.Fatal(err)
	}

	// Each test borrows one, which goes back when the test ends.
	test := func(t testing.TB) {
		dir := cisterntest.Borrow(t, folders)
		fmt.Println(os.Mkdir(filepath.Join(dir, "out"), 0o700))
	}
	runAsTest(test) // as go test would
	runAsTest(test)

	fmt.Println(cisterntest.Close(context.Background(), folders))
	// Output:
	// <nil>
	// <nil>
	// <nil>
}
