// Redis counts page visits on several Redis servers, each of which has its share of
// the pages. netpool looks after the sockets, keyed keeps a pool for each server
// under one limit, and redigo speaks the protocol.
//
//	go run ./redis -addr localhost:6379,localhost:6380,localhost:6381
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"log"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/keyed"
	"github.com/cistern/cistern/netpool"
)

// factory makes connections to one server, each with the database selected.
func factory(addr string, database int) cistern.Factory[*netpool.Conn[redis.Conn]] {
	return netpool.Protocol[redis.Conn]{
		Dial: func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", addr) },
		Setup: func(_ context.Context, w *netpool.Wire) (redis.Conn, error) {
			c := redis.NewConn(w, 0, 0)
			_, err := c.Do("SELECT", database)
			return c, err
		},
		Ping: func(_ context.Context, c redis.Conn) error {
			_, err := c.Do("PING")
			return err
		},
		Harmless: func(err error) bool { return errors.As(err, new(redis.Error)) }, // such as WRONGTYPE
	}.Factory()
}

// A client sends each command to the server that has its key.
type client struct {
	servers []string
	pool    *keyed.Pool[string, *netpool.Conn[redis.Conn]]
}

func newClient(servers []string, database int) (*client, error) {
	if len(servers) == 0 {
		return nil, errors.New("no server was given")
	}
	pool, err := keyed.New(
		func(addr string) cistern.Factory[*netpool.Conn[redis.Conn]] { return factory(addr, database) },
		cistern.Config{Name: "redis", MaxSize: 4, Quota: cistern.NewQuota(8)}, // for each server, and for all
	)
	return &client{servers, pool}, err
}

func (c *client) serverOf(key string) string {
	return c.servers[crc32.ChecksumIEEE([]byte(key))%uint32(len(c.servers))]
}

func (c *client) do(ctx context.Context, command, key string, args ...any) (reply any, err error) {
	err = c.pool.Do(ctx, c.serverOf(key), netpool.Call(ctx, func(conn redis.Conn) (err error) {
		reply, err = conn.Do(command, append([]any{key}, args...)...)
		return err
	}))
	return reply, err
}

const pages, visitsToEach = 30, 10

func page(i int) string { return fmt.Sprint("cistern:visits:", i) }

// visit makes all its visits at once, and returns the sum of the counters.
func visit(ctx context.Context, c *client) (total int, err error) {
	errs := make([]error, pages*visitsToEach)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { _, errs[i] = c.do(ctx, "INCR", page(i%pages)) })
	}
	wg.Wait()
	for _, err := range errs {
		if err != nil {
			return 0, err
		}
	}
	for i := range pages {
		visits, err := redis.Int(c.do(ctx, "GET", page(i)))
		if err != nil {
			return 0, err
		}
		total += visits
	}
	return total, nil
}

func run(addrs string, database int) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	c, err := newClient(strings.Fields(strings.ReplaceAll(addrs, ",", " ")), database)
	if err != nil {
		return err
	}
	defer c.pool.Close(ctx)
	total, err := visit(ctx, c)
	if err != nil {
		return err
	}
	fmt.Println("visits:", total, "connections made:", c.pool.Stats().Created)
	return nil
}

func main() {
	addrs := flag.String("addr", "localhost:6379", "the Redis servers, separated by commas")
	database := flag.Int("db", 0, "the database to select on each")
	flag.Parse()
	if err := run(*addrs, *database); err != nil {
		log.Fatal(err)
	}
}
