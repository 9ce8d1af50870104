package cistern_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cistern/cistern"
)

type session struct {
	tenant   string
	password string
	hungUp   bool
}

type tenantKey struct{}

var quiet = slog.New(slog.DiscardHandler)

// numbered makes the resources 1, 2, 3 and so on.
func numbered() cistern.Factory[int64] {
	var last atomic.Int64
	return cistern.Factory[int64]{New: func(context.Context) (int64, error) { return last.Add(1), nil }}
}

func ExampleFactory_prepare() {
	ctx := context.Background()
	pool, _ := cistern.New(cistern.Factory[*session]{
		New: func(context.Context) (*session, error) { return new(session), nil },
		Prepare: func(ctx context.Context, s *session) error {
			if s.hungUp {
				return cistern.ErrBroken // the caller gets another
			}
			s.tenant, _ = ctx.Value(tenantKey{}).(string)
			return nil
		},
	}, cistern.Config{Logger: quiet})
	defer pool.Close(ctx)

	for _, tenant := range []string{"north", "south"} {
		_ = pool.Do(context.WithValue(ctx, tenantKey{}, tenant), func(s *session) error {
			fmt.Println(s.tenant, s.hungUp)
			s.hungUp = true
			return nil
		})
	}
	// Output:
	// north false
	// south false
}

func ExampleFactory_expires() {
	type token struct{ notAfter time.Time }
	ctx := context.Background()
	pool, _ := cistern.New(cistern.Factory[token]{
		New:     func(context.Context) (token, error) { return token{time.Now().Add(15 * time.Minute)}, nil },
		Expires: func(t token) time.Time { return t.notAfter.Add(-time.Minute) }, // leaves time to use it
	}, cistern.Config{})
	defer pool.Close(ctx)

	_ = pool.Do(ctx, func(t token) error {
		fmt.Println(time.Until(t.notAfter) > time.Minute)
		return nil
	})
	// Output: true
}

func ExamplePool_Refresh() {
	ctx := context.Background()
	password := "old"
	pool, _ := cistern.New(cistern.Factory[*session]{New: func(context.Context) (*session, error) {
		if password == "not valid yet" {
			return nil, errors.New("wrong password")
		}
		return &session{password: password}, nil
	}}, cistern.Config{Logger: quiet})
	defer pool.Close(ctx)
	_ = pool.Warm(ctx)

	for _, password = range []string{"not valid yet", "new"} {
		fmt.Println(pool.Refresh(ctx))
		_ = pool.Do(ctx, func(s *session) error { fmt.Println("in service:", s.password); return nil })
	}
	// Output:
	// cistern: pool "default": Refresh: wrong password
	// in service: old
	// <nil>
	// in service: new
}

func ExamplePool_Ping() {
	ctx := context.Background()
	factory := numbered()
	factory.Validate = func(_ context.Context, n int64) error { fmt.Println("validating", n); return nil }
	pool, _ := cistern.New(factory, cistern.Config{})
	defer pool.Close(ctx)
	_ = pool.Warm(ctx)

	fmt.Println(pool.Ping(ctx))
	// Output:
	// validating 1
	// <nil>
}

func ExamplePool_Shutdown() {
	ctx := context.Background()
	pool, _ := cistern.New(numbered(), cistern.Config{MaxSize: 1})
	loan, _ := pool.Acquire(ctx)

	var work sync.WaitGroup
	work.Go(func() { _ = pool.Do(ctx, func(int64) error { fmt.Println("the queued job ran"); return nil }) })
	for pool.Stats().Waiting == 0 {
		runtime.Gosched()
	}
	time.AfterFunc(10*time.Millisecond, loan.Release)
	fmt.Println(pool.Shutdown(ctx))
	work.Wait()
	// Output:
	// the queued job ran
	// <nil>
}

func ExampleConfig_rotate() {
	ctx := context.Background()
	pool, _ := cistern.New(numbered(), cistern.Config{MaxSize: 3, MinIdle: 3, Rotate: true})
	defer pool.Close(ctx)
	_ = pool.Warm(ctx)

	shares := map[int64]int{}
	for range 30 {
		_ = pool.Do(ctx, func(backend int64) error { shares[backend]++; return nil })
	}
	fmt.Println(shares)
	// Output: map[1:10 2:10 3:10]
}

// As in HikariCP, a resource in use is not validated, and callers wait through failed creates.
func ExampleConfig_hikariCP() {
	ctx := context.Background()
	var attempts atomic.Int64
	pool, _ := cistern.New(cistern.Factory[string]{New: func(context.Context) (string, error) {
		if attempts.Add(1) < 3 {
			return "", errors.New("the server is starting")
		}
		return "connected", nil
	}}, cistern.Config{TrustUse: true, RetryCreates: true, Logger: quiet})
	defer pool.Close(ctx)

	_ = pool.Do(ctx, func(state string) error { fmt.Println(state, "at attempt", attempts.Load()); return nil })
	// Output: connected at attempt 3
}
