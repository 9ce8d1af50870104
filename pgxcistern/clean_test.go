//go:build unix

package pgxcistern_test

import (
	"context"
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

const sessionState = `select concat_ws(' ', pg_backend_pid(), session_user, current_user, current_setting('statement_timeout'),
	current_setting('app.tenant'), current_setting('application_name'), current_setting('timezone'), current_setting('work_mem'),
	(select count(*) from pg_listening_channels()), (select count(*) from pg_locks where locktype = 'advisory'),
	(select count(*) from pg_cursors where is_holdable), to_regclass('pg_temp.scratch'))`

func afterConnect(sql string) func(*pgxcistern.Config) {
	return func(c *pgxcistern.Config) {
		c.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, sql)
			return err
		}
	}
}

var setUp = afterConnect("set statement_timeout = '9s'; select set_config('app.tenant', 'none', false)")

const startup = "&pool_max_conns=1&application_name=it's%5Cme&timezone=Asia/Tokyo"

func TestTheNextBorrowerGetsTheSessionAsAfterConnectLeftIt(t *testing.T) {
	server := servers.Postgres(t)
	ctx := t.Context()

	t.Run("after each kind of statement", func(t *testing.T) {
		pool := open(t, server.URL()+startup, setUp)
		want := get[string](t, pool, sessionState)
		require.Contains(t, want, `9s none it's\me Asia/Tokyo`)
		for _, sql := range []string{
			"set role pg_monitor", "SET statement_timeout = '1min'", "set session authorization pg_monitor", "set time zone 'UTC'",
			"set app.tenant = 'a'", "reset all", "listen jobs", "discard all", "do $$ begin set work_mem = '7MB'; end $$",
			"begin; set work_mem = '7MB'; commit; select 1",
		} {
			exec(t, pool, sql)
			assert.Equal(t, want, get[string](t, pool, sessionState), sql)
		}
		assert.Zero(t, inheritors(t, open(t, server.URL())))
	})

	const set = "set role pg_monitor"
	routes := map[string]func(*pgxcistern.Conn) error{
		"Query":  func(c *pgxcistern.Conn) error { rows, _ := c.Query(ctx, set); rows.Close(); return rows.Err() },
		"batch":  func(c *pgxcistern.Conn) error { return c.SendBatch(ctx, batchOf(false, set, "select 1")).Close() },
		"pgconn": func(c *pgxcistern.Conn) error { return c.Conn().PgConn().Exec(ctx, set).Close() },
		"transaction": func(c *pgxcistern.Conn) error {
			return pgx.BeginFunc(ctx, c, func(tx pgx.Tx) error { return execWithin(time.Minute, tx, set) })
		},
		"prepared": func(c *pgxcistern.Conn) error {
			_, _ = c.Conn().Prepare(ctx, "named", set)
			return execWithin(time.Minute, c, "named")
		},
	}
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		t.Run("by every route in mode "+mode, func(t *testing.T) {
			pool := open(t, server.URL()+startup+"&client_encoding=UTF8&default_query_exec_mode="+mode, setUp)
			want := get[string](t, pool, sessionState)
			for name, route := range routes {
				for range 2 { // the second time, the statement is in pgx's cache
					require.NoError(t, pool.AcquireFunc(ctx, route), name)
					assert.Equal(t, want, get[string](t, pool, sessionState), name)
				}
			}
		})
	}

	t.Run("with the role of the connection string, and what pgconn's hook set", func(t *testing.T) {
		pool := open(t, server.URL()+startup+"&role=pg_monitor", func(c *pgxcistern.Config) {
			c.ConnConfig.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
				return conn.Exec(ctx, "set app.tenant = 'early'").Close()
			}
		})
		want := get[string](t, pool, sessionState)
		require.Contains(t, want, "pg_monitor 0 early")
		exec(t, pool, "set role none")
		assert.Equal(t, want, get[string](t, pool, sessionState))
	})

	t.Run("with working prepared statements", func(t *testing.T) {
		for _, setUp := range []string{"select 1", "prepare ours as select 1"} {
			pool := open(t, server.URL()+startup, afterConnect(setUp))
			for _, sql := range []string{set, "discard all", "deallocate all", "prepare theirs as select 1", "prepare theirs as select 2", set} {
				exec(t, pool, sql)
				assert.NoError(t, pool.QueryRow(ctx, "select $1::int", 1).Scan(new(int)), sql)
			}
			assert.Zero(t, pool.Underlying().Stats().Destroyed)
		}
	})

	t.Run("with no notification of the last borrower's", func(t *testing.T) {
		pool := open(t, server.URL()+startup)
		exec(t, pool, "listen jobs; notify jobs")
		assert.ErrorIs(t, pool.AcquireFunc(ctx, func(c *pgxcistern.Conn) error {
			brief, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
			defer cancel()
			_, err := c.Conn().WaitForNotification(brief)
			return err
		}), context.DeadlineExceeded)
	})

	t.Run("on a new connection if AfterConnect cannot run twice", func(t *testing.T) {
		var log logbook
		pool := open(t, server.URL()+startup, log.attach, func(c *pgxcistern.Config) {
			c.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
				if data := conn.PgConn().CustomData(); len(data) == 0 {
					data["set up"] = true
					return conn.Ping(ctx)
				}
				panic("twice")
			}
		})
		assert.Zero(t, inheritors(t, pool))
		assert.True(t, log.has("AfterConnect panicked: twice"))
	})

	t.Run("on a new connection after a borrower of the underlying pool", func(t *testing.T) {
		pool := open(t, server.URL()+startup)
		require.NoError(t, pool.Underlying().Do(ctx, func(s *pgxcistern.Session) error { return execWithin(time.Minute, s.Conn(), set) }))
		assert.Equal(t, "postgres", get[string](t, pool, "select current_user"))
	})

	for route, target := range map[string]*servers.Server{"directly": server, "through PgBouncer": servers.PgBouncer(t, server, 1)} {
		t.Run("under CleanAlways, "+route, func(t *testing.T) {
			pool := open(t, target.URL()+startup+"&pool_clean_always=true", setUp)
			want := get[string](t, pool, sessionState)
			require.Contains(t, want, `9s none it's\me Asia/Tokyo`)
			for _, sql := range []string{
				set, "select set_config('app.tenant', 'a', false)", "select pg_advisory_lock(1)",
				"create temp table scratch ()", "declare c cursor with hold for select 1",
			} {
				exec(t, pool, sql)
				assert.Equal(t, want, get[string](t, pool, sessionState), sql)
				assert.NoError(t, pool.QueryRow(ctx, "select $1::int", 1).Scan(new(int)))
			}
			assert.Zero(t, pool.Underlying().Stats().Destroyed)
		})
	}

	t.Run("and an AfterConnect that sends nothing runs once", func(t *testing.T) {
		var runs atomic.Int64
		pool := open(t, server.URL()+startup, func(c *pgxcistern.Config) {
			c.AfterConnect = func(context.Context, *pgx.Conn) error { runs.Add(1); return nil }
		})
		assert.Zero(t, inheritors(t, pool))
		assert.EqualValues(t, 1, runs.Load())
	})
}

func TestOrdinaryQueriesPayNoExtraRoundTrip(t *testing.T) {
	network := newProxy(t, serverWithTable(t))
	// The rounds outlast ValidateAfter, so that a ping of a busy connection would show.
	pool := open(t, network.URL()+"&pool_max_conns=1", setUp)
	exec(t, pool, "select 1")
	began, before, sent := time.Now(), network.requests.Load(), int64(0)
	for ; time.Since(began) < 1500*time.Millisecond; sent += 6 {
		exec(t, pool, write, "update writes set n = 2 where false")
		require.NoError(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
			exec(t, tx, "set local role pg_monitor", "set transaction read only")
			return nil
		}))
		time.Sleep(10 * time.Millisecond)
	}
	assert.Equal(t, sent, network.requests.Load()-before)
}
