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

// BenchmarkRedis is PING on a real server: with redigo's connections in either
// pool, and written by hand on netpool, which also checks the socket each time.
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
	}
}

func pingOverNetpool(b *testing.B, addr string, size int) query {
	dial := func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", addr) }
	p, err := netpool.New(dial, cistern.Config{MaxSize: size})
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
