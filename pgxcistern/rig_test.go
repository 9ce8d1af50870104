//go:build unix

package pgxcistern_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/cistern/cistern/internal/servers"
	"github.com/cistern/cistern/pgxcistern"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// open returns a pool that must have no loan left when the test ends.
func open(tb testing.TB, url string, changes ...func(*pgxcistern.Config)) *pgxcistern.Pool {
	config, err := pgxcistern.ParseConfig(url)
	require.NoError(tb, err)
	config.Pool.Logger = slog.New(slog.DiscardHandler)
	for _, change := range changes {
		change(config)
	}
	pool, err := pgxcistern.NewWithConfig(tb.Context(), config)
	require.NoError(tb, err)
	tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		assert.NoError(tb, pool.Underlying().Close(ctx))
	})
	return pool
}

// admin returns a superuser's connection, outside any pool.
func admin(tb testing.TB, server *servers.Server) *pgx.Conn {
	conn, err := pgx.Connect(tb.Context(), server.URL())
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, conn.Close(context.Background())) })
	return conn
}

func asUser(user, url string) string { return strings.Replace(url, "postgres@", user+"@", 1) }

// inDataDirectory returns SQL that has the test's server run a command, as the owner of its files.
func inDataDirectory(command string) string {
	return "copy (select where false) to program '" + command + "'"
}

func exec(tb testing.TB, db DBTX, statements ...string) {
	tb.Helper()
	for _, sql := range statements {
		_, err := db.Exec(tb.Context(), sql)
		require.NoError(tb, err, sql)
	}
}

func execWithin(limit time.Duration, db DBTX, sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	_, err := db.Exec(ctx, sql)
	return err
}

func get[T any](tb testing.TB, db DBTX, sql string) (v T) {
	tb.Helper()
	require.NoError(tb, db.QueryRow(tb.Context(), sql, pgx.QueryExecModeExec).Scan(&v), sql)
	return v
}

func eventually(tb testing.TB, condition func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(10 * time.Second); !condition(); time.Sleep(5 * time.Millisecond) {
		require.True(tb, time.Now().Before(deadline), "the condition never held")
	}
}

// fill has a pool open n connections. Each transaction holds one.
func fill(tb testing.TB, db interface {
	Begin(context.Context) (pgx.Tx, error)
}, n int,
) {
	for range n {
		tx, err := db.Begin(tb.Context())
		require.NoError(tb, err)
		defer func() { require.NoError(tb, tx.Rollback(tb.Context())) }()
	}
}

// repeat has each of n callers make requests until one returns false or time is up.
func repeat(n int, limit time.Duration, request func() (again bool)) {
	var callers sync.WaitGroup
	end := time.Now().Add(limit)
	for range n {
		callers.Go(func() {
			for again := true; again && time.Now().Before(end); {
				again = request()
			}
		})
	}
	callers.Wait()
}

// A logbook keeps what a logger is given.
type logbook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logbook) attach(c *pgxcistern.Config) { c.Pool.Logger = slog.New(slog.NewTextHandler(l, nil)) }

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) has(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), text)
}
