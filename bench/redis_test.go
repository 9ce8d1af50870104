//go:build unix

package bench

import (
	"context"
	"io"
	"net"
	"testing"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/servers"
	"github.com/cistern/cistern/netpool"
)

// BenchmarkRedis is PING on a real server. redigo's pool neither checks the socket
// before a loan nor watches the context during a call. Its rivals are a plain pool
// of redigo's connections, a netpool.Pool with the request written by hand, which
// checks, and a netpool.Protocol whose state is redigo's connection, which does both.
func BenchmarkRedis(b *testing.B) {
	addr := servers.Redis(b).Addr
	dial := func(ctx context.Context) (redis.Conn, error) { return redis.DialContext(ctx, "tcp", addr) }
	ping := func(c redis.Conn) error {
		_, err := c.Do("PING")
		return err
	}
	for _, size := range serverPoolSizes {
		redigo := func(b *testing.B) query {
			p := &redis.Pool{DialContext: dial, MaxActive: size, MaxIdle: size, Wait: true}
			b.Cleanup(func() { require.NoError(b, p.Close()) })
			return func(ctx context.Context) error {
				c, err := p.GetContext(ctx)
				if err != nil {
					return err
				}
				defer c.Close()
				return ping(c)
			}
		}
		throughput(b, "redis", size, "cistern", func(b *testing.B) query {
			p := newCistern(b, cistern.Factory[redis.Conn]{New: dial}, cistern.Config{MaxSize: size})
			return func(ctx context.Context) error { return p.Do(ctx, ping) }
		})
		throughput(b, "redis", size, "redigo", redigo)
		throughput(b, "netpool", size, "cistern", func(b *testing.B) query { return pingOverNetpool(b, addr, size) })
		throughput(b, "netpool", size, "redigo", redigo)
		throughput(b, "protocol", size, "cistern", func(b *testing.B) query {
			p := newCistern(b, netpool.Protocol[redis.Conn]{
				Dial:  dialTCP(addr),
				Setup: func(_ context.Context, w *netpool.Wire) (redis.Conn, error) { return redis.NewConn(w, 0, 0), nil },
			}.Factory(), cistern.Config{MaxSize: size})
			return func(ctx context.Context) error { return p.Do(ctx, netpool.Call(ctx, ping)) }
		})
		throughput(b, "protocol", size, "redigo", redigo)
	}
}

func dialTCP(addr string) func(context.Context) (net.Conn, error) {
	return func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", addr) }
}

func pingOverNetpool(b *testing.B, addr string, size int) query {
	p, err := netpool.New(dialTCP(addr), cistern.Config{MaxSize: size})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, p.Close(context.Background())) })
	request := []byte("*1\r\n$4\r\nPING\r\n")
	return func(ctx context.Context) error {
		c, err := p.Get(ctx)
		if err != nil {
			return err
		}
		defer c.Close()
		if _, err = c.Write(request); err == nil {
			_, err = io.ReadFull(c, make([]byte, len("+PONG\r\n")))
		}
		return err
	}
}
