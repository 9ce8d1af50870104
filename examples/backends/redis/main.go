// Redis counts visits in Redis through netpool. redigo speaks the protocol; any
// client that takes a net.Conn would do.
//
//	go run ./redis -addr localhost:6379
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/netpool"
)

func newPool(addr string) (*netpool.Pool, error) {
	dial := func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", addr) }
	ping := func(_ context.Context, c net.Conn) error {
		_, err := redis.NewConn(c, 0, 0).Do("PING")
		return err
	}
	return netpool.NewWithPing(dial, ping, cistern.Config{Name: "redis", MaxSize: 4})
}

func do(ctx context.Context, pool *netpool.Pool, command string, args ...any) (any, error) {
	c, err := pool.Get(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close() // hands it back; after a timeout, the pool destroys it
	return redis.NewConn(c, time.Second, time.Second).Do(command, args...)
}

// run makes 100 visits at once, and returns the counter.
func run(ctx context.Context, addr string) (int, error) {
	pool, err := newPool(addr)
	if err != nil {
		return 0, err
	}
	errs := make([]error, 100)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { _, errs[i] = do(ctx, pool, "INCR", "cistern:visits") })
	}
	wg.Wait()
	visits, err := redis.Int(do(ctx, pool, "GET", "cistern:visits"))
	return visits, errors.Join(err, errors.Join(errs...), pool.Close(ctx))
}

func main() {
	addr := flag.String("addr", "localhost:6379", "the Redis server")
	flag.Parse()
	visits, err := run(context.Background(), *addr)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("visits:", visits)
}
