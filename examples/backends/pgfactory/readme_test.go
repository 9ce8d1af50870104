//go:build unix

package pgfactory_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/servers"
)

func TestTheREADMEsExample(t *testing.T) {
	ctx, url, n := t.Context(), servers.Postgres(t).URL(), 0

	pool, err := cistern.New(cistern.Factory[*pgx.Conn]{
		New:      func(ctx context.Context) (*pgx.Conn, error) { return pgx.Connect(ctx, url) },
		Validate: func(ctx context.Context, c *pgx.Conn) error { return c.Ping(ctx) },
		Reusable: func(c *pgx.Conn, _ error) bool { // a ping succeeds inside an abandoned transaction
			return !c.IsClosed() && !c.PgConn().IsBusy() && c.PgConn().TxStatus() == 'I'
		},
	}, cistern.Config{MaxSize: 10})
	require.NoError(t, err)

	err = pool.Do(ctx, func(c *pgx.Conn) error { return c.QueryRow(ctx, "select 1").Scan(&n) })
	require.NoError(t, err)
	assert.Equal(t, 1, n)
	require.NoError(t, pool.Close(ctx))
}
