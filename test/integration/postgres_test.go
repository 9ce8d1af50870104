//go:build unix

package integration

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/servers"
	"github.com/cistern/cistern/pgxcistern"
)

type pgPool struct{ *pgxcistern.Pool }

func newPGPool(t *testing.T, url string, size int) pgPool {
	config, err := pgxcistern.ParseConfig(url + "&application_name=pooled&pool_strategy=timeout(3s)")
	require.NoError(t, err)
	config.Pool.MaxSize, config.Pool.Logger = size, slog.New(slog.DiscardHandler)
	pool, err := pgxcistern.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pgPool{pool}
}

func (p pgPool) exec(ctx context.Context, sql string) error {
	_, err := p.Exec(ctx, sql)
	return err
}

// counter returns a function that runs a query for one number, outside any pool.
func counter(t *testing.T, server *servers.Server) func(sql string) int {
	c, err := pgx.Connect(t.Context(), server.URL())
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close(context.Background()) })
	return func(sql string) (n int) {
		require.NoError(t, c.QueryRow(t.Context(), sql).Scan(&n))
		return n
	}
}

const pooledSessions = " from pg_stat_activity where application_name = 'pooled'"

func TestPostgres(t *testing.T) {
	server := servers.Postgres(t)

	t.Run("recovers from a restart", func(t *testing.T) {
		pool := newPGPool(t, server.URL(), 10)
		recoversFrom(t, func() {
			server.Stop()
			time.Sleep(time.Second) // long enough for the backoff to reach its longest pause
			server.Start()
		}, func() error { return pool.exec(t.Context(), "select 1") })
	})

	t.Run("recovers from pg_terminate_backend", func(t *testing.T) {
		pool, count := newPGPool(t, server.URL(), 10), counter(t, server)
		recoversFrom(t, func() {
			assert.Positive(t, count("select count(pg_terminate_backend(pid))"+pooledSessions))
		}, func() error { return pool.exec(t.Context(), "select 1") })
	})

	t.Run("an abandoned transaction costs no later write", func(t *testing.T) {
		pool := newPGPool(t, server.URL(), 1)
		require.NoError(t, pool.exec(t.Context(), "create table writes (n int)"))
		require.NoError(t, pool.exec(t.Context(), "begin"))
		for range 100 {
			require.NoError(t, pool.exec(t.Context(), "insert into writes values (1)"))
		}
		assert.Equal(t, 100, counter(t, server)("select count(*) from writes"))
	})

	t.Run("the server sees at most MaxSize under query timeouts", func(t *testing.T) {
		pool, count := newPGPool(t, server.URL(), 5), counter(t, server)
		most := 0
		during(func() {
			for start := time.Now(); time.Since(start) < 3*time.Second; {
				most = max(most, count("select count(*)"+pooledSessions))
			}
		}, 20, func(int) {
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
			defer cancel()
			assert.Error(t, pool.exec(ctx, "select pg_sleep(1)"))
		})
		assert.Equal(t, 5, most)
		assert.Greater(t, pool.Underlying().Stats().Destroyed, int64(20))
	})

	t.Run("a reply that timed out never reaches the next borrower", func(t *testing.T) {
		pool := newPGPool(t, server.URL(), 1)
		ask := func(limit time.Duration, sql string) (answer string, err error) {
			err = pool.AcquireFunc(t.Context(), func(c *pgxcistern.Conn) error {
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				defer cancel()
				_ = c.QueryRow(ctx, sql).Scan(&answer) // a careless holder, who tells the pool nothing
				return nil
			})
			return answer, err
		}
		for range 10 {
			_, err := ask(10*time.Millisecond, "select 'late' from pg_sleep(0.05)")
			require.NoError(t, err)
			answer, err := ask(time.Minute, "select 'mine'")
			require.NoError(t, err)
			require.Equal(t, "mine", answer)
		}
	})
}

func TestAFleetLargerThanTheServerWorksThroughPgBouncer(t *testing.T) {
	const instances, size = 4, 15
	postgres := servers.Postgres(t, "max_connections=20")

	// fleet has every instance borrow its whole pool at once, and returns how many
	// of those loans failed.
	fleet := func(t *testing.T, url string) int32 {
		var failures atomic.Int32
		done := make(chan *pgxcistern.Conn)
		for range instances {
			pool := newPGPool(t, url, size)
			for range size {
				go func() {
					loan, err := pool.Acquire(t.Context())
					for i := 0; err == nil && i < 10; i++ {
						err = pgx.BeginFunc(t.Context(), loan, func(tx pgx.Tx) error {
							_, err := tx.Exec(t.Context(), "select pg_sleep($1)", 0.002)
							return err
						})
					}
					if err != nil {
						failures.Add(1)
					}
					done <- loan
				}()
			}
		}
		for range instances * size {
			if loan := <-done; loan != nil {
				defer loan.Release()
			}
		}
		return failures.Load()
	}
	t.Run("direct", func(t *testing.T) { assert.GreaterOrEqual(t, fleet(t, postgres.URL()), int32(instances*size-20)) })
	t.Run("through PgBouncer", func(t *testing.T) {
		// In transaction mode a prepared statement would be left on another connection.
		assert.Zero(t, fleet(t, servers.PgBouncer(t, postgres, 10).URL()+"&default_query_exec_mode=exec"))
	})
}
