//go:build unix

package pgxcistern_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/servers"
	"github.com/cistern/cistern/pgxcistern"
)

func TestTheServersLimit(t *testing.T) {
	t.Parallel()
	server := servers.Postgres(t)
	roles := 0
	limited := func(t *testing.T) string {
		roles++
		return limitedRole(t, server, fmt.Sprint("limited", roles))
	}

	for name, request := range map[string]func(db) error{
		"queries time out": func(pool db) error { return execWithin(50*time.Millisecond, pool, "select pg_sleep(10)") },
		"transactions outlast their context": func(pool db) error {
			ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
			defer cancel()
			return pgx.BeginFunc(ctx, pool, func(pgx.Tx) error {
				<-ctx.Done()
				return ctx.Err()
			})
		},
		"queries miss the first cancel request": func(pool db) error {
			return execWithin(200*time.Millisecond, pool,
				"do $$ begin perform pg_sleep(10); exception when query_canceled then perform pg_sleep(10); end $$")
		},
		"transactions are abandoned": func(pool db) error { // the tables make the server slow to exit
			return execWithin(time.Minute, pool,
				"do $$ begin for n in 1..100 loop execute format('create temp table t%s ()', n); end loop; end $$; commit; begin")
		},
	} {
		t.Run("is never reached by a pool of that size when "+name, func(t *testing.T) {
			var refusals atomic.Int64 // even those that no caller sees
			pool := open(t, limited(t)+"&pool_max_conns=4", func(c *pgxcistern.Config) {
				c.ConnConfig.OnPgError = func(_ *pgconn.PgConn, err *pgconn.PgError) bool {
					if err.Code == "53300" {
						refusals.Add(1)
					}
					return err.Severity != "FATAL"
				}
			})
			assert.Zero(t, refusedShare(1500*time.Millisecond, func() error { return request(pool) }))
			assert.Zero(t, refusals.Load())
			assert.Greater(t, pool.Underlying().Stats().Created, int64(4))
		})
	}

	t.Run("fails no caller of a larger pool", func(t *testing.T) {
		for range 5 { // the first burst is the hard part
			pool := open(t, limited(t)+"&pool_max_conns=20")
			repeat(30, 300*time.Millisecond, func() bool { return assert.NoError(t, execWithin(time.Minute, pool, "select pg_sleep(0.01)")) })
			pool.Close()
		}
	})

	t.Run("is the caller's error when others have taken every connection", func(t *testing.T) {
		url := limited(t)
		fill(t, open(t, url+ofTen), 4)
		assert.ErrorContains(t, open(t, url).Ping(t.Context()), "too many connections")
	})
}

func TestReclaimAfterEndsARunningQuery(t *testing.T) {
	t.Parallel()
	server := servers.Postgres(t)
	running := func(t *testing.T) int {
		return get[int](t, admin(t, server), "select count(*) from pg_stat_activity where application_name = 'reclaimed'")
	}
	for name, sql := range map[string]string{
		"that is silent":    "select pg_sleep(60)",
		"that is streaming": "select generate_series(1, 1e9)",
	} {
		t.Run(name, func(t *testing.T) {
			pool := open(t, server.URL()+"&pool_max_conns=1&pool_reclaim_after=200ms&application_name=reclaimed", func(c *pgxcistern.Config) {
				c.BeforeClose = func(*pgx.Conn) { t.Error("BeforeClose was given a connection that is in use") }
			})
			assert.ErrorContains(t, execWithin(30*time.Second, pool, sql), "ReclaimAfter")
			pool.Close()
			eventually(t, func() bool { return running(t) == 0 })
			assert.EqualValues(t, 1, pool.Underlying().Stats().Reclaimed)
		})
	}

	t.Run("and a forgotten transaction", func(t *testing.T) {
		pool := open(t, server.URL()+"&pool_max_conns=1&pool_reclaim_after=500ms")
		tx, err := pool.Begin(t.Context())
		require.NoError(t, err)
		exec(t, tx, "select pg_advisory_xact_lock(1)")
		assert.True(t, get[bool](t, pool, "select pg_try_advisory_xact_lock(1)"))
		assert.ErrorContains(t, tx.Commit(t.Context()), "ReclaimAfter")
	})
}

func TestOverTLS(t *testing.T) {
	t.Parallel()
	server := servers.Postgres(t)
	exec(t, admin(t, server),
		inDataDirectory("openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout server.key -out server.crt"),
		"alter system set ssl = on")
	server.Stop()
	server.Start()
	secure := func(url string) string { return strings.Replace(url, "sslmode=disable", "sslmode=require", 1) }

	t.Run("a SET is undone, and the user's wrapper of the socket is kept", func(t *testing.T) {
		type wrapper struct{ net.Conn }
		pool := open(t, secure(server.URL()), func(c *pgxcistern.Config) {
			c.ConnConfig.AfterNetConnect = func(_ context.Context, _ *pgconn.Config, conn net.Conn) (net.Conn, error) { return wrapper{conn}, nil }
		})
		assert.Zero(t, inheritors(t, pool))
		require.NoError(t, pool.AcquireFunc(t.Context(), func(c *pgxcistern.Conn) error {
			assert.IsType(t, &tls.Conn{}, c.Conn().PgConn().Conn().(interface{ NetConn() net.Conn }).NetConn().(wrapper).Conn)
			return nil
		}))
	})

	t.Run("timeouts stay within the server's limit", func(t *testing.T) {
		pool := open(t, secure(limitedRole(t, server, "limited"))+"&pool_max_conns=4")
		refusedShare(time.Second, func() error { return execWithin(100*time.Millisecond, pool, "select pg_sleep(10)") })
		assert.Zero(t, pool.Underlying().Stats().CreateFailures)
		assert.Positive(t, pool.Underlying().Stats().Destroyed)
	})

	t.Run("silent connections are cut", func(t *testing.T) {
		network := newProxy(t, server)
		assert.Less(t, silentOutage(t, open(t, secure(network.URL())+ofTen), network.silence, 0, 300*time.Millisecond), soon)
	})
}
