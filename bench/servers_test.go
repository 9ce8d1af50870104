//go:build unix

package bench

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/examples/backends/pgfactory"
	"github.com/cistern/cistern/internal/servers"
	"github.com/cistern/cistern/internal/together"
	"github.com/cistern/cistern/netpool"
)

var serverPoolSizes = []int{2, 10, 100}

type query func(context.Context) error

// throughput has 100 callers query in a loop for a second, after a warm-up.
func throughput(b *testing.B, name string, size int, pool string, open func(*testing.B) query) {
	b.Run(fmt.Sprintf("case=%s-%d/pool=%s", name, size, pool), func(b *testing.B) {
		const warmUp, measured = 700 * time.Millisecond, time.Second
		query, latencies, start := open(b), make([][]time.Duration, 100), time.Now()
		together.Run(len(latencies), func(i int) {
			ctx, cancel := context.WithCancel(b.Context())
			defer cancel()
			for began := time.Since(start); began < warmUp+measured && assert.NoError(b, query(ctx)); {
				ended := time.Since(start)
				if ended >= warmUp {
					latencies[i] = append(latencies[i], ended-began)
				}
				began = ended
			}
		})
		all := slices.Concat(latencies...)
		slices.Sort(all)
		b.ReportMetric(float64(len(all))/measured.Seconds(), "queries/s")
		b.ReportMetric(p99(all).Seconds()*1000, "p99-ms")
		b.ReportMetric(0, "ns/op")
	})
}

// BenchmarkPostgres is "select 1" through pgx, on a real server.
func BenchmarkPostgres(b *testing.B) {
	url := servers.Postgres(b, "max_connections=300").URL()
	for _, size := range serverPoolSizes {
		throughput(b, "postgres", size, "cistern", func(b *testing.B) query {
			p := newCistern(b, pgfactory.New(func() string { return url }), cistern.Config{MaxSize: size})
			return func(ctx context.Context) error {
				return p.Do(ctx, func(c *pgx.Conn) error { return c.QueryRow(ctx, "select 1").Scan(new(int)) })
			}
		})
		throughput(b, "postgres", size, "pgxpool", func(b *testing.B) query {
			p, err := pgxpool.New(b.Context(), fmt.Sprint(url, "&pool_max_conns=", size))
			require.NoError(b, err)
			b.Cleanup(p.Close)
			return func(ctx context.Context) error { return p.QueryRow(ctx, "select 1").Scan(new(int)) }
		})
		throughput(b, "postgres", size, "database-sql", func(b *testing.B) query {
			db, err := sql.Open("pgx", url)
			require.NoError(b, err)
			db.SetMaxOpenConns(size)
			db.SetMaxIdleConns(size)
			b.Cleanup(func() { require.NoError(b, db.Close()) })
			return func(ctx context.Context) error { return db.QueryRowContext(ctx, "select 1").Scan(new(int)) }
		})
	}
}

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
