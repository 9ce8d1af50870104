//go:build unix

package pgxcistern_test

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/servers"
	"github.com/cistern/cistern/pgxcistern"
)

const backendPID = "select pg_backend_pid()"

func TestPool(t *testing.T) {
	server := servers.Postgres(t)
	single := server.URL() + "&pool_max_conns=1"
	exec(t, admin(t, server), "create table orders (n int)")

	t.Run("runs the manual's examples", func(t *testing.T) {
		pool, err := openShop(t.Context(), server.URL())
		require.NoError(t, err)
		defer pool.Close()
		assert.Equal(t, "10s", get[string](t, pool, "show statement_timeout"))
		_, err = pool.CopyFrom(t.Context(), pgx.Identifier{"orders"}, []string{"n"}, pgx.CopyFromRows([][]any{{1}, {2}}))
		require.NoError(t, err)

		n, err := countOrders(t.Context(), server.URL())
		require.NoError(t, err)
		assert.Equal(t, 2, n)
	})

	t.Run("a lent connection has the same methods", func(t *testing.T) {
		require.NoError(t, open(t, single).AcquireFunc(t.Context(), func(conn *pgxcistern.Conn) error {
			assert.NoError(t, pgx.BeginFunc(t.Context(), conn, func(pgx.Tx) error { return nil }))
			assert.Equal(t, conn.Conn().PgConn().PID(), get[uint32](t, conn, backendPID))
			return conn.Ping(t.Context())
		}))
	})

	t.Run("keeps a connection after an SQL error, until Reset", func(t *testing.T) {
		pool := open(t, single)
		pid := get[int](t, pool, backendPID)
		assert.Error(t, execWithin(time.Minute, pool, "nonsense"))
		assert.Equal(t, pid, get[int](t, pool, backendPID))
		pool.Reset()
		assert.NotEqual(t, pid, get[int](t, pool, backendPID))
	})

	t.Run("names the line that forgot its rows", func(t *testing.T) {
		var log logbook
		pool := open(t, single, log.attach)
		_, _, line, _ := runtime.Caller(0)
		rows, err := pool.Query(t.Context(), "select 1")
		require.NoError(t, err)
		culprit := fmt.Sprintf("pool_test.go:%d", line+1)
		assert.Regexp(t, `^[^\n]+\n\t[^\n]+/`+culprit, pool.Underlying().Loans()[0].Stack)
		assert.Regexp(t, `by \S+ \(`+culprit, execWithin(10*time.Millisecond, pool, "select 2"))

		go func() {
			defer rows.Close()
			assert.Eventually(t, func() bool { return log.has(culprit) }, time.Minute, 10*time.Millisecond)
		}()
		pool.Close()
		assert.Zero(t, pool.Underlying().Stats().Total)
	})

	t.Run("a hijacked connection outlives the pool", func(t *testing.T) {
		pool := open(t, single)
		lent, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		conn := lent.Hijack()
		lent.Release()
		pool.Close()
		assert.NoError(t, conn.Ping(t.Context()))
		assert.NoError(t, conn.Close(t.Context()))
	})

	t.Run("a connection's Config makes an independent connection", func(t *testing.T) {
		pool := open(t, single)
		lent, err := pool.Underlying().Acquire(t.Context())
		require.NoError(t, err)
		config := lent.Value().Conn().Config()
		lent.Release()
		pool.Close()
		conn, err := pgx.ConnectConfig(t.Context(), config)
		require.NoError(t, err)
		assert.NoError(t, conn.Ping(t.Context()))
		assert.NoError(t, conn.Close(t.Context()))
	})

	t.Run("BeforeConnect changes one connection", func(t *testing.T) {
		pool := open(t, single+"&application_name=app", func(c *pgxcistern.Config) {
			c.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error {
				c.RuntimeParams["application_name"] += "!"
				return nil
			}
		})
		for range 2 {
			assert.Equal(t, "app!", get[string](t, pool, "show application_name"))
			pool.Reset()
		}
	})

	t.Run("a failed hook is the caller's error, and leaves no connection", func(t *testing.T) {
		for want, hook := range map[string]func(context.Context, *pgx.Conn) error{
			assert.AnError.Error(): func(context.Context, *pgx.Conn) error { return assert.AnError },
			"boom":                 func(context.Context, *pgx.Conn) error { panic("boom") },
			"in a transaction": func(ctx context.Context, conn *pgx.Conn) error {
				_, err := conn.Begin(ctx)
				return err
			},
		} {
			pool := open(t, single+"&application_name=hooked", func(c *pgxcistern.Config) { c.AfterConnect = hook })
			assert.ErrorContains(t, pool.Ping(t.Context()), want)
			pool.Close()
			assert.Zero(t, get[int](t, admin(t, server), "select count(*) from pg_stat_activity where application_name = 'hooked'"))
		}
	})

	t.Run("PrepareConn and AfterRelease can refuse a connection, and BeforeClose sees it go", func(t *testing.T) {
		var unfit, spent atomic.Uint32
		var closed []uint32
		pool := open(t, single, func(c *pgxcistern.Config) {
			c.PrepareConn = func(ctx context.Context, conn *pgx.Conn) (bool, error) {
				err, _ := ctx.Value(t).(error)
				return conn.PgConn().PID() != unfit.Load(), err
			}
			c.AfterRelease = func(conn *pgx.Conn) bool { return conn.PgConn().PID() != spent.Load() }
			c.BeforeClose = func(conn *pgx.Conn) { closed = append(closed, conn.PgConn().PID()) }
		})
		unfit.Store(get[uint32](t, pool, backendPID))
		require.NoError(t, pool.AcquireFunc(t.Context(), func(conn *pgxcistern.Conn) error {
			spent.Store(conn.Conn().PgConn().PID())
			return nil
		}))
		third := get[uint32](t, pool, backendPID)
		assert.ErrorIs(t, pool.Ping(context.WithValue(t.Context(), t, assert.AnError)), assert.AnError)
		pool.Close()
		assert.Equal(t, []uint32{unfit.Load(), spent.Load(), third}, closed)
	})

	t.Run("jitter lengthens lifetimes by different amounts", func(t *testing.T) {
		const size = 20
		pool := open(t, fmt.Sprint(server.URL(), "&pool_max_conns=", size, "&pool_max_conn_lifetime=1s&pool_max_conn_lifetime_jitter=2s"))
		fill(t, pool, size)
		expired := func() int64 { return pool.Underlying().Stats().DestroyedBy[cistern.ReasonLifetime] }
		eventually(t, func() bool { return expired() > 0 })
		first := time.Now()
		eventually(t, func() bool { return expired() >= size })
		assert.Greater(t, time.Since(first), 500*time.Millisecond)
	})

	t.Run("allocates no more than pgxpool", func(t *testing.T) {
		theirs, err := pgxpool.New(t.Context(), server.URL())
		require.NoError(t, err)
		defer theirs.Close()
		ctx, ours := t.Context(), open(t, server.URL())
		for name, use := range map[string]func(db) error{
			"Exec":     func(db db) error { return execWithin(time.Minute, db, "select 1") },
			"QueryRow": func(db db) error { return db.QueryRow(ctx, "select $1::int", 1).Scan(new(int)) },
			"Query": func(db db) error {
				rows, _ := db.Query(ctx, "select 1")
				_, err := pgx.CollectRows(rows, pgx.RowTo[int])
				return err
			},
			"SendBatch": func(db db) error { return db.SendBatch(ctx, batchOf(false, "select 1")).Close() },
			"Begin":     func(db db) error { return pgx.BeginFunc(ctx, db, func(pgx.Tx) error { return nil }) },
		} {
			count := func(db db) float64 { return testing.AllocsPerRun(300, func() { require.NoError(t, use(db)) }) }
			got, want := count(ours), count(theirs)
			t.Logf("%s: %v against %v", name, got, want)
			assert.LessOrEqual(t, got, want, name)
		}
	})
}
