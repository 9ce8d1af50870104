// Package pgfactory is a safe cistern factory for PostgreSQL connections, to copy.
package pgfactory

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/cistern/cistern"
)

// New returns the factory. It calls url for each connection, so that the
// credentials can change.
func New(url func() string) cistern.Factory[*pgx.Conn] {
	return cistern.Factory[*pgx.Conn]{
		New:      func(ctx context.Context) (*pgx.Conn, error) { return pgx.Connect(ctx, url()) },
		Validate: func(ctx context.Context, c *pgx.Conn) error { return c.Ping(ctx) },

		// The connection's own state decides, so that an error such as "no rows"
		// costs nothing. A ping would not do: it succeeds inside a transaction that
		// the last holder abandoned, where later writes are never committed.
		Reusable: func(c *pgx.Conn, _ error) bool {
			return !c.IsClosed() && !c.PgConn().IsBusy() && c.PgConn().TxStatus() == 'I'
		},

		// After a query times out, pgx closes in the background and Close returns at
		// once. Without the wait, the server would see more than MaxSize connections.
		Destroy: func(ctx context.Context, c *pgx.Conn) error {
			err := c.Close(ctx)
			select {
			case <-c.PgConn().CleanupDone():
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		},
	}
}
