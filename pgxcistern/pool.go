package pgxcistern

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/cistern/cistern"
)

// A Pool lends out PostgreSQL connections. It is safe for concurrent use.
//
// A method that gets no connection returns a [*cistern.AcquireError].
type Pool struct {
	sessions *cistern.Pool[*Session]
	factory  *factory
	tracer   tracer
}

// New returns a pool for a connection string, which [ParseConfig] describes.
func New(ctx context.Context, connString string) (*Pool, error) {
	c, err := ParseConfig(connString)
	if err != nil {
		return nil, err
	}
	return NewWithConfig(ctx, c)
}

// NewWithConfig returns a pool with a copy of c. It does not wait for a
// connection, so call [Pool.Ping] to find a wrong address or password early.
func NewWithConfig(ctx context.Context, c *Config) (*Pool, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	c = c.Copy()
	tracer, err := newTracer(ctx, c)
	if err != nil {
		return nil, err
	}
	f := newFactory(c)
	if f.sessions, err = cistern.New(f.functions(), f.settings()); err != nil {
		return nil, err
	}
	return &Pool{sessions: f.sessions, factory: f, tracer: tracer}, nil
}

// Underlying returns the pool that does the lending, for its Stats, Resize,
// Refresh or Shutdown, for metrics and for the debug page.
func (p *Pool) Underlying() *cistern.Pool[*Session] { return p.sessions }

// Config returns a copy of the settings that the pool was made with.
func (p *Pool) Config() *Config { return p.factory.config.Copy() }

// Reset replaces every connection: idle ones now, and lent ones on their return.
func (p *Pool) Reset() { p.sessions.Invalidate() }

// closeWarning is how long Close waits before it logs what it is waiting for.
const closeWarning = 5 * time.Second

// Close refuses further calls, and returns when every connection has come back
// and is closed. After five seconds it logs the lines that still hold one. For a
// time limit, use the Close of [Pool.Underlying].
func (p *Pool) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeWarning)
	defer cancel()
	if err := p.sessions.Close(ctx); err != nil {
		p.factory.logger().Warn("pgxcistern: Close is still waiting", "error", err)
		_ = p.sessions.Close(context.Background()) // it fails only when its context ends
	}
}

// borrow returns the loan by value, so that a loan within one call allocates nothing.
func (p *Pool) borrow(ctx context.Context) (Conn, error) {
	if p.tracer.acquires != nil {
		return p.borrowTraced(ctx)
	}
	return p.lent(p.sessions.Acquire(ctx))
}

func (p *Pool) lent(loan cistern.Pooled[*Session], err error) (Conn, error) {
	if err != nil {
		return Conn{}, err
	}
	return Conn{loan: loan, pool: p, session: loan.Value()}, nil
}

// Acquire borrows a connection. The caller must call [Conn.Release].
func (p *Pool) Acquire(ctx context.Context) (*Conn, error) {
	c, err := p.borrow(ctx)
	if err != nil {
		return nil, err
	}
	return c.session.conns.add(c), nil
}

// AcquireFunc borrows a connection for the length of f, and returns f's error.
// ctx limits only the wait for the connection.
func (p *Pool) AcquireFunc(ctx context.Context, f func(*Conn) error) error {
	c, err := p.Acquire(ctx)
	if err != nil {
		return err
	}
	defer c.Release()
	return f(c)
}

// Ping borrows a connection and has the server answer an empty statement on it.
func (p *Pool) Ping(ctx context.Context) error {
	c, err := p.borrow(ctx)
	if err != nil {
		return err
	}
	defer c.Release()
	return c.Ping(ctx)
}

// Exec is [pgx.Conn.Exec] on a borrowed connection.
func (p *Pool) Exec(ctx context.Context, sql string, arguments ...any) (pgconn.CommandTag, error) {
	c, err := p.borrow(ctx)
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	defer c.Release()
	return c.Exec(ctx, sql, arguments...)
}

// CopyFrom is [pgx.Conn.CopyFrom] on a borrowed connection.
func (p *Pool) CopyFrom(ctx context.Context, tableName pgx.Identifier, columnNames []string, rowSrc pgx.CopyFromSource) (int64, error) {
	c, err := p.borrow(ctx)
	if err != nil {
		return 0, err
	}
	defer c.Release()
	return c.CopyFrom(ctx, tableName, columnNames, rowSrc)
}

// Query is [pgx.Conn.Query] on a borrowed connection, which goes back when the
// rows are closed, run out or fail. With an error it returns rows that report it.
func (p *Pool) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	c, err := p.borrow(ctx)
	if err != nil {
		return failed(err), err
	}
	passedOn := false
	defer c.releaseUnless(&passedOn)
	result, err := c.Query(ctx, sql, args...)
	if err != nil {
		return failed(err), err
	}
	passedOn = true
	return c.session.rows.add(rows{result, c}), nil
}

// QueryRow is [pgx.Conn.QueryRow] on a borrowed connection, which goes back when
// the row's Scan is called. Scan reports any error.
func (p *Pool) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	c, err := p.borrow(ctx)
	if err != nil {
		return failed(err)
	}
	passedOn := false
	defer c.releaseUnless(&passedOn)
	result := c.QueryRow(ctx, sql, args...)
	passedOn = true
	return c.session.row.add(row{result, c})
}

// SendBatch is [pgx.Conn.SendBatch] on a borrowed connection, which goes back when
// the results are closed. If [pgx.Batch.BeginTx] began a transaction, it goes back
// when that ends.
func (p *Pool) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	c, err := p.borrow(ctx)
	if err != nil {
		return pgx.FailedBatchResults(b, err)
	}
	passedOn := false
	defer c.releaseUnless(&passedOn)
	results := c.SendBatch(ctx, b)
	passedOn = true
	return &batch{BatchResults: results, tx: tx{results.Tx(), c}}
}

// Begin is [Pool.BeginTx] with the server's default options.
func (p *Pool) Begin(ctx context.Context) (pgx.Tx, error) { return p.BeginTx(ctx, pgx.TxOptions{}) }

// BeginTx starts a transaction on a borrowed connection, which goes back at Commit
// or Rollback. ctx covers only the start: its end does not roll anything back.
func (p *Pool) BeginTx(ctx context.Context, txOptions pgx.TxOptions) (pgx.Tx, error) {
	c, err := p.borrow(ctx)
	if err != nil {
		return nil, err
	}
	passedOn := false
	defer c.releaseUnless(&passedOn)
	begun, err := c.BeginTx(ctx, txOptions)
	if err != nil {
		return nil, err
	}
	passedOn = true
	return &tx{begun, c}, nil
}
