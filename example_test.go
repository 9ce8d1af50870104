package cistern_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"path"
	"strings"
	"time"

	"github.com/cistern/cistern"
)

// Buffers stand in for something costly in these examples.
var buffers = cistern.Factory[*bytes.Buffer]{
	New:   func(context.Context) (*bytes.Buffer, error) { return new(bytes.Buffer), nil },
	Reset: func(_ context.Context, b *bytes.Buffer) error { b.Reset(); return nil },
}

func Example() {
	ctx := context.Background()
	pool, err := cistern.New(buffers, cistern.Config{MaxSize: 4})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close(ctx)

	err = pool.Do(ctx, func(b *bytes.Buffer) error {
		b.WriteString("borrowed, used and handed back")
		fmt.Println(b)
		return nil
	})
	fmt.Println(err)
	// Output:
	// borrowed, used and handed back
	// <nil>
}

func ExamplePool_Acquire() {
	ctx := context.Background()
	pool, _ := cistern.New(buffers, cistern.Config{})
	defer pool.Close(ctx)

	use := func(*bytes.Buffer) error { return errors.New("it broke") }
	err := func() error {
		loan, err := pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer loan.Release() // does nothing after Discard
		if err := use(loan.Value()); err != nil {
			loan.Discard()
			return err
		}
		return nil
	}()
	fmt.Println(err, "- in use:", pool.Stats().InUse)
	// Output: it broke - in use: 0
}

func ExampleStrategy() {
	ctx := context.Background()
	pool, _ := cistern.New(buffers, cistern.Config{
		MaxSize:  1,
		Strategy: cistern.Shed(cistern.MaxWaiters(100, cistern.Timeout(50*time.Millisecond))),
	})
	defer pool.Close(ctx)
	loan, _ := pool.AcquireWith(ctx, cistern.Block())
	defer loan.Release()

	_, err := pool.Acquire(ctx)
	fmt.Println("timed out:", errors.Is(err, cistern.ErrTimeout))
	_, err = pool.AcquireWith(ctx, cistern.FailFast())
	fmt.Println("refused:", errors.Is(err, cistern.ErrExhausted))
	// Output:
	// timed out: true
	// refused: true
}

func ExampleAcquireError() {
	ctx := context.Background()
	pool, _ := cistern.New(buffers, cistern.Config{Name: "buffers", MaxSize: 1, Strategy: cistern.FailFast()})
	defer pool.Close(ctx)
	loan, _ := pool.Acquire(ctx)
	defer loan.Release()

	var failure *cistern.AcquireError
	if _, err := pool.Acquire(ctx); errors.As(err, &failure) {
		fmt.Printf("%s: %d of %d lent: %v\n", failure.Pool, failure.InUse, failure.MaxSize, failure.Cause)
	}
	// Output: buffers: 1 of 1 lent: pool is exhausted
}

func ExamplePool_Loans() {
	ctx := context.Background()
	pool, _ := cistern.New(buffers, cistern.Config{})
	defer pool.Close(ctx)
	loan, _ := pool.Acquire(ctx)
	defer loan.Release()

	for _, open := range pool.Loans() {
		function, _, _ := strings.Cut(open.Stack, "\n")
		fmt.Println(path.Base(function))
	}
	// Output: cistern_test.ExamplePool_Loans
}

func ExampleObserver() {
	ctx := context.Background()
	pool, _ := cistern.New(buffers, cistern.Config{Observer: cistern.Observer{
		Destroyed: func(e cistern.DestroyEvent) { fmt.Println("destroyed:", e.Reason) },
	}})
	_ = pool.Warm(ctx)
	pool.Invalidate()
	_ = pool.Close(ctx)
	// Output: destroyed: invalidated
}
