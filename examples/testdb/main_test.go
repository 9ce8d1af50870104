//go:build unix

package testdb_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/cistern/cistern/examples/testdb"
	"github.com/cistern/cistern/internal/servers"
)

var databases *testdb.Databases

// TestMain starts a server of its own unless TESTDB_URL names one. A copy of it
// needs only os.Exit(run(m)).
func TestMain(m *testing.M) {
	servers.Main(func(tb testing.TB) int {
		if os.Getenv("TESTDB_URL") == "" {
			os.Setenv("TESTDB_URL", servers.Postgres(tb).URL())
		}
		return run(m)
	})
}

func run(m *testing.M) int {
	var err error
	databases, err = testdb.Open(context.Background(), os.Getenv("TESTDB_URL"), 4, migrate)
	if err != nil {
		log.Print(err)
		return 1
	}
	code := m.Run()
	if err := errors.Join(databases.Close(), goleak.Find()); err != nil {
		log.Print(err)
		return 1
	}
	return code
}

func migrate(ctx context.Context, url string) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, `
		create table users (id serial primary key, name text unique not null);
		insert into users (name) values ('admin')`)
	return err
}

func connect(t *testing.T, url string) *pgx.Conn {
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

// Each of these would fail on the row, the sequence or the table that another left.
func TestEveryTestStartsFromTheTemplate(t *testing.T) {
	for i := range 12 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			conn := connect(t, databases.Borrow(t))

			var id int
			require.NoError(t, conn.QueryRow(t.Context(), "insert into users (name) values ('guest') returning id").Scan(&id))
			assert.Equal(t, 2, id)
			_, err := conn.Exec(t.Context(), "create table scratch ()")
			assert.NoError(t, err)
		})
	}
}
