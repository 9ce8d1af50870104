//go:build unix

package pgxcistern_test

import (
	"context"
	"errors"
	"runtime"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/servers"
	"github.com/cistern/cistern/pgxcistern"
)

// A bomb panics when it is scanned into, or given as a query's argument.
type bomb struct{}

func (bomb) Scan(any) error { panic("boom") }

func (bomb) RewriteQuery(context.Context, *pgx.Conn, string, []any) (string, []any, error) {
	panic("boom")
}

func batchOf(begin bool, statements ...string) *pgx.Batch {
	b := &pgx.Batch{}
	if begin {
		b.BeginTx(pgx.TxOptions{})
	}
	for _, sql := range statements {
		b.Queue(sql)
	}
	return b
}

// A loanTest ends one loan, and leaves in again whatever could end it a second time.
type loanTest struct {
	*testing.T
	ctx   context.Context
	pool  *pgxcistern.Pool
	again func()
}

func (t *loanTest) stillLent() { assert.Equal(t, 1, t.pool.Underlying().Stats().InUse) }

func (t *loanTest) rows(sql string) pgx.Rows {
	rows, err := t.pool.Query(t.ctx, sql)
	require.NoError(t, err)
	t.stillLent()
	t.again = func() {
		rows.Close()
		assert.False(t, rows.Next())
	}
	return rows
}

func (t *loanTest) row(sql string) pgx.Row {
	row := t.pool.QueryRow(t.ctx, sql)
	t.again = func() { assert.Error(t, row.Scan(new(int))) }
	return row
}

func (t *loanTest) begin() pgx.Tx {
	tx, err := t.pool.Begin(t.ctx)
	require.NoError(t, err)
	t.again = func() {
		assert.ErrorIs(t, tx.Rollback(t.ctx), pgx.ErrTxClosed)
		assert.ErrorIs(t, tx.Commit(t.ctx), pgx.ErrTxClosed)
	}
	return tx
}

func (t *loanTest) batch(b *pgx.Batch) pgx.BatchResults {
	results := t.pool.SendBatch(t.ctx, b)
	t.stillLent()
	t.again = func() {
		_ = results.Close()
		if tx := results.Tx(); tx != nil {
			assert.ErrorIs(t, tx.Rollback(t.ctx), pgx.ErrTxClosed)
		}
	}
	return results
}

var waysOut = map[string]func(t *loanTest){
	"rows are closed": func(t *loanTest) { t.rows("select generate_series(1, 3)").Close() },
	"rows run out": func(t *loanTest) {
		rows := t.rows("select 1")
		assert.True(t, rows.Next())
		t.stillLent()
		assert.False(t, rows.Next())
		assert.Equal(t, "SELECT 1", rows.CommandTag().String())
	},
	"rows fail halfway": func(t *loanTest) {
		rows := t.rows("select 1 / (2 - n) from generate_series(1, 3) n")
		assert.Equal(t, []bool{true, false}, []bool{rows.Next(), rows.Next()})
		assert.ErrorContains(t, rows.Err(), "division by zero")
	},
	"a scan of rows fails": func(t *loanTest) {
		rows := t.rows("select 'a'")
		rows.Next()
		assert.Error(t, rows.Scan(new(int)))
	},
	"a scan of rows panics": func(t *loanTest) {
		rows := t.rows("select 1")
		rows.Next()
		assert.Panics(t, func() { _ = rows.Scan(bomb{}) })
	},
	"values fail": func(t *loanTest) {
		_, err := t.rows("select 1").Values() // before Next
		assert.Error(t, err)
	},
	"a query fails": func(t *loanTest) {
		rows, err := t.pool.Query(t.ctx, "nonsense")
		require.Error(t, err)
		assert.Equal(t, err, rows.Err())
		t.again = rows.Close
	},
	"a query panics":       func(t *loanTest) { assert.Panics(t, func() { _, _ = t.pool.Query(t.ctx, "", bomb{}) }) },
	"a row's query panics": func(t *loanTest) { assert.Panics(t, func() { t.pool.QueryRow(t.ctx, "", bomb{}) }) },
	"an exec panics":       func(t *loanTest) { assert.Panics(t, func() { _, _ = t.pool.Exec(t.ctx, "", bomb{}) }) },
	"a row is scanned":     func(t *loanTest) { assert.NoError(t, t.row("select generate_series(1, 3)").Scan(new(int))) },
	"there is no row":      func(t *loanTest) { assert.ErrorIs(t, t.row("select where false").Scan(), pgx.ErrNoRows) },
	"a row's query fails":  func(t *loanTest) { assert.ErrorAs(t, t.row("nonsense").Scan(), new(*pgconn.PgError)) },
	"a scan of a row panics": func(t *loanTest) {
		assert.Panics(t, func() { _ = t.row("select 1").Scan(bomb{}) })
	},
	"a commit":   func(t *loanTest) { assert.NoError(t, t.begin().Commit(t.ctx)) },
	"a rollback": func(t *loanTest) { assert.NoError(t, t.begin().Rollback(t.ctx)) },
	"a commit fails": func(t *loanTest) {
		tx := t.begin()
		_, _ = tx.Exec(t.ctx, "nonsense")
		assert.ErrorIs(t, tx.Commit(t.ctx), pgx.ErrTxCommitRollback)
	},
	"a rollback's context has ended": func(t *loanTest) {
		ended, cancel := context.WithCancel(t.ctx)
		cancel()
		assert.ErrorIs(t, t.begin().Rollback(ended), context.Canceled)
	},
	"a commit after a savepoint": func(t *loanTest) {
		tx := t.begin()
		assert.NoError(t, pgx.BeginFunc(t.ctx, tx, func(pgx.Tx) error { return nil }))
		t.stillLent()
		assert.NoError(t, tx.Commit(t.ctx))
	},
	"a begin fails": func(t *loanTest) {
		_, err := t.pool.BeginTx(t.ctx, pgx.TxOptions{BeginQuery: "nonsense"})
		assert.Error(t, err)
	},
	"a batch is closed": func(t *loanTest) {
		results := t.batch(batchOf(false, "select 1", "select 2"))
		assert.NoError(t, results.QueryRow().Scan(new(int)))
		t.stillLent()
		assert.Nil(t, results.Tx())
		assert.NoError(t, results.Close())
	},
	"a batch is empty": func(t *loanTest) { assert.NoError(t, t.batch(batchOf(false)).Close()) },
	"a batch fails": func(t *loanTest) {
		results := t.batch(batchOf(false, "select 1 / 0"))
		assert.Error(t, results.Close())
		assert.Error(t, results.Close())
	},
	"a batch's callback panics": func(t *loanTest) {
		b := &pgx.Batch{}
		b.Queue("select 1").Exec(func(pgconn.CommandTag) error { panic("boom") })
		assert.Panics(t, func() { _ = t.batch(b).Close() })
	},
	"a batch's transaction commits": func(t *loanTest) {
		results := t.batch(batchOf(true, "select 1"))
		assert.NoError(t, results.Close())
		t.stillLent()
		assert.NoError(t, results.Tx().Commit(t.ctx))
	},
	"a batch's transaction never begins": func(t *loanTest) { assert.Error(t, t.batch(batchOf(true, "nonsense")).Close()) },
	"a batch's transaction ends first": func(t *loanTest) {
		assert.Error(t, t.batch(batchOf(true, "select 1")).Tx().Rollback(t.ctx))
	},
	"a copy fails": func(t *loanTest) {
		_, err := t.pool.CopyFrom(t.ctx, pgx.Identifier{"missing"}, []string{"n"}, pgx.CopyFromRows(nil))
		assert.Error(t, err)
	},
	"a ping": func(t *loanTest) { assert.NoError(t, t.pool.Ping(t.ctx)) },
	"a release": func(t *loanTest) {
		conn, err := t.pool.Acquire(t.ctx)
		require.NoError(t, err)
		conn.Release()
		assert.PanicsWithValue(t, "pgxcistern: a Conn was used after Release or Hijack", func() { conn.Conn() })
		t.again = conn.Release
	},
	"a function fails": func(t *loanTest) {
		assert.Equal(t, assert.AnError, t.pool.AcquireFunc(t.ctx, func(*pgxcistern.Conn) error { return assert.AnError }))
	},
	"a function ends its goroutine": func(t *loanTest) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			_ = t.pool.AcquireFunc(t.ctx, func(*pgxcistern.Conn) error { runtime.Goexit(); return nil })
		}()
		<-done
	},
}

func TestEveryWayOutEndsTheLoanExactlyOnce(t *testing.T) {
	server := servers.Postgres(t)
	for name, wayOut := range waysOut {
		t.Run(name, func(t *testing.T) {
			var tracer poolTracer
			pool := open(t, server.URL()+"&pool_max_conns=1", tracer.attach)
			test := &loanTest{T: t, ctx: t.Context(), pool: pool, again: func() {}}
			wayOut(test)
			require.Zero(t, pool.Underlying().Stats().InUse)

			next, err := pool.Begin(t.Context())
			require.NoError(t, err)
			test.again()
			test.stillLent()
			assert.Equal(t, []string{"start", "end", "release", "start", "end"}, tracer.events)
			require.NoError(t, next.Commit(t.Context()))
		})
	}
}

func TestEveryMethodReportsAFailedAcquire(t *testing.T) {
	ctx, pool := t.Context(), open(t, unusedURL)
	pool.Close()
	second := func(_ any, err error) error { return err }
	rows, err := pool.Query(ctx, "")
	assert.False(t, rows.Next())
	results := pool.SendBatch(ctx, batchOf(true, ""))
	assert.ErrorIs(t, results.Tx().Rollback(ctx), pgx.ErrTxClosed)
	for i, err := range []error{
		err, rows.Err(), rows.Scan(new(int)), second(rows.Values()), second(pgx.CollectRows(rows, pgx.RowTo[int])),
		pool.QueryRow(ctx, "").Scan(), results.QueryRow().Scan(), results.Close(), pool.Ping(ctx), pool.AcquireFunc(ctx, nil),
		second(pool.Exec(ctx, "")), second(pool.Begin(ctx)), second(pool.Acquire(ctx)), second(pool.CopyFrom(ctx, nil, nil, nil)),
	} {
		assert.True(t, errors.Is(err, cistern.ErrClosed) && errors.As(err, new(*cistern.AcquireError)), "%d: %v", i, err)
	}
}
