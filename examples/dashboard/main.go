// Dashboard serves the debug page for pools under a simulated load. One is healthy,
// one has a leak that shows after ten seconds, one has a backend that is down for two
// minutes in every five, and a keyed one has two tenants on that backend.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/cisternhttp"
	"github.com/cistern/cistern/keyed"
)

func main() {
	addr := flag.String("addr", "localhost:6060", "the address to serve on")
	flag.Parse()
	http.Handle("/debug/pools", simulate(context.Background()))
	log.Printf("open http://%s/debug/pools", *addr)
	log.Fatal(http.ListenAndServe(*addr, nil))
}

type conn struct{}

// simulate runs until ctx ends.
func simulate(ctx context.Context) http.Handler {
	started := time.Now()
	up := func() bool { return true }
	flaky := func() bool { return time.Since(started)%(5*time.Minute) > 2*time.Minute }

	orders := must(cistern.New(backend(up), config("orders")))
	users := must(cistern.New(backend(up), config("users")))
	search := must(cistern.New(backend(flaky), config("search")))
	tenants := must(keyed.New(func(tenant int) cistern.Factory[conn] {
		if tenant%20 == 7 {
			return backend(flaky)
		}
		return backend(up)
	}, config("tenants")))
	page := cisternhttp.Handler(orders, users, tenants, search)
	go func() {
		for n := 0; ctx.Err() == nil; n++ {
			time.Sleep(about(10 * time.Millisecond))
			go placeOrder(ctx, orders, n%16_000 == 0)
			go func() { _ = users.Do(ctx, query) }()
			go func() { _ = search.Do(ctx, query) }()
			go func() { _ = tenants.Do(ctx, rand.N(40), query) }()
		}
		for _, p := range []interface{ Close(context.Context) error }{orders, users, tenants, search} {
			_ = p.Close(ctx) // would name the leak
		}
	}()
	return page
}

func config(name string) cistern.Config {
	return cistern.Config{Name: name, Strategy: cistern.Timeout(time.Second), Logger: slog.New(slog.DiscardHandler)}
}

func backend(isUp func() bool) cistern.Factory[conn] {
	reach := func(context.Context, conn) error {
		if time.Sleep(2 * time.Millisecond); !isUp() {
			return errors.New("connection refused")
		}
		return nil
	}
	return cistern.Factory[conn]{
		New:      func(ctx context.Context) (conn, error) { return conn{}, reach(ctx, conn{}) },
		Validate: reach,
	}
}

func query(conn) error {
	time.Sleep(about(25 * time.Millisecond))
	return nil
}

func placeOrder(ctx context.Context, p *cistern.Pool[conn], outOfStock bool) {
	loan, err := p.Acquire(ctx)
	if err != nil {
		return
	}
	_ = query(loan.Value())
	if outOfStock {
		return // the bug: no release on this path
	}
	loan.Release()
}

func about(mean time.Duration) time.Duration { return time.Duration(rand.ExpFloat64() * float64(mean)) }

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
