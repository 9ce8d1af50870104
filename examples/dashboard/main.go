// Dashboard serves the debug page for three pools under a simulated load: one is
// healthy, one has a leak that shows after ten seconds, and one a failing backend.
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
)

func main() {
	addr := flag.String("addr", "localhost:6060", "the address to serve on")
	flag.Parse()
	http.Handle("/debug/pools", simulate(context.Background()))
	log.Printf("open http://%s/debug/pools", *addr)
	log.Fatal(http.ListenAndServe(*addr, nil))
}

type pool = cistern.Pool[struct{}]

// simulate runs until ctx ends.
func simulate(ctx context.Context) http.Handler {
	orders, users, search := newPool("orders", nil), newPool("users", nil), newPool("search", errors.New("dial search.example:9200: connection refused"))
	page := cisternhttp.Handler(orders, users, search)
	go func() {
		for ctx.Err() == nil {
			time.Sleep(about(4 * time.Millisecond))
			go placeOrder(ctx, orders)
			go query(ctx, users)
			go query(ctx, search)
		}
		for _, p := range []*pool{orders, users, search} {
			_ = p.Close(ctx) // would name the leak
		}
	}()
	return page
}

func newPool(name string, failure error) *pool {
	p, err := cistern.New(cistern.Factory[struct{}]{
		New: func(context.Context) (struct{}, error) { time.Sleep(20 * time.Millisecond); return struct{}{}, failure },
	}, cistern.Config{Name: name, MaxUses: 2000, Strategy: cistern.Timeout(time.Second), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	return p
}

func query(ctx context.Context, p *pool) {
	_ = p.Do(ctx, func(struct{}) error { time.Sleep(about(10 * time.Millisecond)); return nil })
}

func placeOrder(ctx context.Context, p *pool) {
	loan, err := p.Acquire(ctx)
	if err != nil {
		return
	}
	time.Sleep(about(10 * time.Millisecond))
	if outOfStock := rand.N(400) == 0; outOfStock {
		return // the bug: no release on this path
	}
	loan.Release()
}

func about(mean time.Duration) time.Duration { return time.Duration(rand.ExpFloat64() * float64(mean)) }
