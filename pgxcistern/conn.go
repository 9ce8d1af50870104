package pgxcistern

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/cistern/cistern"
)

// A Conn is one loan of a connection. It is not safe for concurrent use.
type Conn struct {
	loan    cistern.Pooled[*Session]
	pool    *Pool
	session *Session // nil once the loan has ended
}

// Release hands the connection back. It is closed if it is broken, busy or in a
// transaction. Further calls of Release do nothing, and other methods panic.
func (c *Conn) Release() {
	s := c.session
	if s == nil {
		return
	}
	c.session = nil
	defer s.handBack(c.loan)
	if t := &c.pool.tracer; t.releases != nil {
		t.releases.TraceRelease(t.standIn, pgxpool.TraceReleaseData{Conn: s.conn})
	}
}

// releaseUnless is deferred around calls that can fail, panic or end the goroutine.
func (c *Conn) releaseUnless(kept *bool) {
	if !*kept {
		c.Release()
	}
}

func (c *Conn) ended() bool { return c.session == nil }

// Hijack takes the connection out of the pool. The caller must close it.
func (c *Conn) Hijack() *pgx.Conn {
	conn := c.Conn()
	c.session = nil
	c.loan.Detach().leavePool()
	return conn
}

// Conn returns pgx's connection, which must not be used after the loan has ended.
func (c *Conn) Conn() *pgx.Conn {
	if c.ended() {
		panic("pgxcistern: a Conn was used after Release or Hijack")
	}
	return c.session.conn
}

// Exec is [pgx.Conn.Exec].
func (c *Conn) Exec(ctx context.Context, sql string, arguments ...any) (pgconn.CommandTag, error) {
	return c.Conn().Exec(ctx, sql, arguments...)
}

// Query is [pgx.Conn.Query].
func (c *Conn) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return c.Conn().Query(ctx, sql, args...)
}

// QueryRow is [pgx.Conn.QueryRow].
func (c *Conn) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return c.Conn().QueryRow(ctx, sql, args...)
}

// SendBatch is [pgx.Conn.SendBatch].
func (c *Conn) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	return c.Conn().SendBatch(ctx, b)
}

// CopyFrom is [pgx.Conn.CopyFrom].
func (c *Conn) CopyFrom(ctx context.Context, tableName pgx.Identifier, columnNames []string, rowSrc pgx.CopyFromSource) (int64, error) {
	return c.Conn().CopyFrom(ctx, tableName, columnNames, rowSrc)
}

// Begin is [pgx.Conn.Begin]. The end of the transaction does not end the loan.
func (c *Conn) Begin(ctx context.Context) (pgx.Tx, error) { return c.Conn().Begin(ctx) }

// BeginTx is [pgx.Conn.BeginTx]. The end of the transaction does not end the loan.
func (c *Conn) BeginTx(ctx context.Context, txOptions pgx.TxOptions) (pgx.Tx, error) {
	return c.Conn().BeginTx(ctx, txOptions)
}

// Ping is [pgx.Conn.Ping].
func (c *Conn) Ping(ctx context.Context) error { return c.Conn().Ping(ctx) }

// A slab allocates the handles of many loans at once. No handle is used twice, so
// one that is kept past its loan cannot end another.
type slab[T any] []T

func (s *slab[T]) add(v T) *T {
	if len(*s) == cap(*s) {
		*s = make([]T, 0, 128)
	}
	*s = append(*s, v)
	return &(*s)[len(*s)-1]
}
