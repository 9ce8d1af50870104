package pgxcistern

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// The types in this file carry a loan beyond the call that began it. Each ends the
// loan on every way out, panics included, and then leaves the connection alone.

type rows struct {
	pgx.Rows
	conn Conn
}

func (r *rows) Close() {
	if !r.conn.ended() {
		defer r.conn.Release()
		r.Rows.Close()
	}
}

func (r *rows) closeUnless(ok *bool) {
	if !*ok {
		r.Close()
	}
}

func (r *rows) Next() (more bool) {
	defer r.closeUnless(&more)
	return r.Rows.Next()
}

func (r *rows) Scan(dest ...any) error {
	ok := false
	defer r.closeUnless(&ok)
	err := r.Rows.Scan(dest...)
	ok = err == nil
	return err
}

func (r *rows) Values() ([]any, error) {
	ok := false
	defer r.closeUnless(&ok)
	values, err := r.Rows.Values()
	ok = err == nil
	return values, err
}

// failedRows are the rows, or the row, of a query that could not start.
type failedRows struct{ pgx.Rows }

func failed(err error) failedRows {
	closed, _ := pgx.FailedBatchResults(&pgx.Batch{}, err).Query()
	return failedRows{closed}
}

func (r failedRows) Scan(...any) error      { return r.Err() }
func (r failedRows) Values() ([]any, error) { return nil, r.Err() }

type row struct {
	pgx.Row
	conn Conn
}

func (r *row) Scan(dest ...any) error {
	defer r.conn.Release()
	return r.Row.Scan(dest...)
}

// Savepoints come straight from the embedded transaction, so they end no loan.
type tx struct {
	pgx.Tx
	conn Conn
}

func (t *tx) Commit(ctx context.Context) error   { return t.end(ctx, pgx.Tx.Commit) }
func (t *tx) Rollback(ctx context.Context) error { return t.end(ctx, pgx.Tx.Rollback) }

func (t *tx) end(ctx context.Context, how func(pgx.Tx, context.Context) error) error {
	if t.conn.ended() {
		return pgx.ErrTxClosed
	}
	defer t.conn.Release()
	return how(t.Tx, ctx)
}

type batch struct {
	pgx.BatchResults
	tx     tx // holds the loan; its Tx is nil unless the batch begins a transaction
	closed bool
	err    error
}

func (b *batch) Tx() pgx.Tx {
	if b.tx.Tx == nil {
		return nil
	}
	return &b.tx
}

func (b *batch) Close() error {
	conn := &b.tx.conn
	if b.closed {
		return b.err
	}
	if conn.ended() { // the transaction was ended with results still unread
		return pgx.ErrTxClosed
	}
	b.closed = true
	inTx := false
	defer conn.releaseUnless(&inTx)
	pgConn := conn.Conn().PgConn()
	b.err = b.BatchResults.Close()
	inTx = b.tx.Tx != nil && pgConn.TxStatus() != txIdle
	return b.err
}
