// Strategy shows a custom strategy: important callers wait their turn, and the
// rest are turned away as soon as anybody would have to wait for a loan to end.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/cistern/cistern"
)

type importantKey struct{}

type byImportance struct{}

func (byImportance) MaxWait(ctx context.Context, load cistern.Load) time.Duration {
	if load.Exhausted && ctx.Value(importantKey{}) == nil {
		return 0
	}
	return 10 * time.Second
}

func main() {
	ctx := context.Background()
	pool, err := cistern.New(cistern.Factory[string]{
		New: func(context.Context) (string, error) { return "the only licence", nil },
	}, cistern.Config{MaxSize: 1, Strategy: byImportance{}})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close(ctx)

	loan, err := pool.Acquire(ctx)
	if err != nil {
		log.Fatal(err)
	}
	nothing := func(string) error { return nil }
	fmt.Println("a prefetch is refused:", errors.Is(pool.Do(ctx, nothing), cistern.ErrExhausted))

	time.AfterFunc(100*time.Millisecond, loan.Release)
	fmt.Println("a checkout is served:", pool.Do(context.WithValue(ctx, importantKey{}, true), nothing) == nil)
}
