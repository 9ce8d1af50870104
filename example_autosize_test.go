package cistern_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/cistern/cistern"
)

// With AutoSize, MaxSize is only the most that the backend allows. The pool finds
// how many loans at once get the most work done, and Stats.Limit shows the answer.
func Example_autoSize() {
	ctx := context.Background()
	pool, err := cistern.New(buffers, cistern.Config{MaxSize: 100, AutoSize: true})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close(ctx)

	var row sync.Mutex // every caller updates the same row, so more loans would only queue for it
	var callers sync.WaitGroup
	for range 60 {
		callers.Go(func() {
			err := pool.Do(ctx, func(*bytes.Buffer) error {
				row.Lock()
				defer row.Unlock()
				time.Sleep(100 * time.Microsecond)
				return nil
			})
			if err != nil {
				log.Print(err)
			}
		})
	}
	callers.Wait()

	stats := pool.Stats()
	fmt.Printf("%d of at most %d loans are allowed at once\n", stats.Limit, stats.MaxSize)
}
