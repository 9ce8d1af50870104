//go:build unix

package pgxcistern_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/servers"
)

// The scenarios in this file run on either pool. The tests hold this one to its
// results, and BenchmarkFaults prints those of both.

type db interface {
	DBTX
	Begin(context.Context) (pgx.Tx, error)
}

const ofTen = "&pool_max_conns=10"

// silentOutage silences a full pool's connections, and returns how long it then
// takes until one of 20 callers is served within the given deadline.
func silentOutage(tb testing.TB, pool db, silence func(), unused, deadline time.Duration) time.Duration {
	fill(tb, pool, 10)
	time.Sleep(unused)
	silence()
	began := time.Now()
	var outage atomic.Int64
	repeat(20, 30*time.Second, func() bool {
		if execWithin(deadline, pool, "select 1") == nil {
			outage.CompareAndSwap(0, int64(time.Since(began)))
		}
		return outage.Load() == 0
	})
	require.NotZero(tb, outage.Load(), "service never resumed")
	return time.Duration(outage.Load())
}

// setReadOnly returns when the server's open sessions have the setting too.
func setReadOnly(tb testing.TB, server *servers.Server, value string) {
	conn := admin(tb, server)
	exec(tb, conn, "alter system set default_transaction_read_only = "+value, "select pg_reload_conf()")
	eventually(tb, func() bool { return get[string](tb, conn, "show transaction_read_only") == value })
}

func serverWithTable(tb testing.TB) *servers.Server {
	server := servers.Postgres(tb)
	exec(tb, admin(tb, server), "create table writes (n int)")
	return server
}

const write = "insert into writes values (1)"

// lastRefusedWrite turns a full pool's server read-only, and moves the name 500 ms
// later. It returns when the last write failed, among those of the time watched.
func lastRefusedWrite(tb testing.TB, pool db, name *proxy, successor *servers.Server, watched time.Duration) time.Duration {
	fill(tb, pool, 10)
	old := name.target.Load()
	setReadOnly(tb, old, "on")
	defer setReadOnly(tb, old, "off")
	began := time.Now()
	defer time.AfterFunc(500*time.Millisecond, func() { name.moveTo(successor) }).Stop()
	var last atomic.Int64
	repeat(20, watched, func() bool {
		if execWithin(5*time.Second, pool, write) != nil {
			last.Store(int64(time.Since(began)))
		}
		time.Sleep(10 * time.Millisecond)
		return true
	})
	return time.Duration(last.Load())
}

// limitedRole returns the URL of a new role that may have four connections.
func limitedRole(tb testing.TB, server *servers.Server, name string) string {
	exec(tb, admin(tb, server), "create role "+name+" login connection limit 4")
	return asUser(name, server.URL())
}

// refusedShare has 20 callers make requests, and returns the percentage that got
// "too many connections".
func refusedShare(length time.Duration, request func() error) float64 {
	var all, refused atomic.Int64
	repeat(20, length, func() bool {
		var refusal *pgconn.PgError
		if all.Add(1); errors.As(request(), &refusal) && refusal.Code == "53300" {
			refused.Add(1)
		}
		return true
	})
	return 100 * float64(refused.Load()) / float64(all.Load())
}

// inheritors has one borrower change its role and timeout, and counts how many of
// the next 100 have either.
func inheritors(tb testing.TB, pool db) (n int) {
	exec(tb, pool, "set role pg_monitor; set statement_timeout = '77s'")
	for range 100 {
		n += get[int](tb, pool, "select (current_user <> session_user or current_setting('statement_timeout') = '77s')::int")
	}
	return n
}

// BenchmarkFaults is the table in docs/postgres.md. Run it with -benchtime 1x.
func BenchmarkFaults(b *testing.B) {
	server, successor := serverWithTable(b), serverWithTable(b)
	limited := limitedRole(b, server, "limited")
	type opener func(url string) db
	compare := func(fault, unit string, measure func(*testing.B, opener) float64) {
		run := func(pool string, open func(*testing.B, string) db) {
			b.Run("case="+fault+"/pool="+pool, func(b *testing.B) {
				b.ReportMetric(measure(b, func(url string) db { return open(b, url) }), unit)
				b.ReportMetric(0, "ns/op")
			})
		}
		run("cistern", func(b *testing.B, url string) db { return open(b, url+ofTen) })
		run("pgxpool", func(b *testing.B, url string) db {
			// Without these two it has no limit on a ping, and accepts a read-only server.
			pool, err := pgxpool.New(b.Context(), url+ofTen+"&pool_ping_timeout=1s&target_session_attrs=read-write")
			require.NoError(b, err)
			b.Cleanup(pool.Close)
			return pool
		})
	}
	silent := func(unused, deadline time.Duration) func(*testing.B, opener) float64 {
		return func(b *testing.B, open opener) float64 {
			network := newProxy(b, server)
			defer network.close()
			return silentOutage(b, open(network.URL()), network.silence, unused, deadline).Seconds()
		}
	}
	compare("silent-idle", "outage-s", silent(1100*time.Millisecond, 5*time.Second))
	compare("silent-busy", "outage-s", silent(0, 500*time.Millisecond))
	compare("read-only", "last-failure-s", func(b *testing.B, open opener) float64 {
		name := newProxy(b, server)
		return lastRefusedWrite(b, open(name.URL()), name, successor, 5*time.Second).Seconds()
	})
	compare("server-limit", "refused-%", func(_ *testing.B, open opener) float64 {
		pool := open(limited)
		return refusedShare(2*time.Second, func() error { return execWithin(5*time.Second, pool, "select pg_sleep(0.01)") })
	})
	compare("set", "inheritors", func(b *testing.B, open opener) float64 { return float64(inheritors(b, open(server.URL()))) })
}
