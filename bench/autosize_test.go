//go:build unix

package bench

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/servers"
	"github.com/cistern/cistern/internal/together"
)

const (
	autoSizeCallers = 200
	autoSizeMax     = 128
)

// A workload gives the statements that a caller runs in each loan.
type workload struct {
	name       string
	statements func(caller int) []string
}

var (
	contendedRows = workload{"contended", func(caller int) []string {
		return []string{"begin", fmt.Sprint("update counters set n = n + 1 where id = ", caller%2), "commit"}
	}}
	waitingQuery = workload{"waiting", func(int) []string { return []string{"select pg_sleep(0.01)"} }}
)

// An execute borrows one connection and runs the statements on it.
type execute func(ctx context.Context, statements []string) error

func execAll[R any](ctx context.Context, statements []string, exec func(context.Context, string, ...any) (R, error)) error {
	for _, statement := range statements {
		if _, err := exec(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// rate has the callers run w in a loop, and reports how often they did after settling.
func (w workload) rate(b *testing.B, exec execute, settle, measured time.Duration) {
	var done atomic.Int64
	start := time.Now()
	together.Run(autoSizeCallers, func(i int) {
		for statements := w.statements(i); assert.NoError(b, exec(b.Context(), statements)); {
			if at := time.Since(start); at >= settle+measured {
				return
			} else if at >= settle {
				done.Add(1)
			}
		}
	})
	b.ReportMetric(float64(done.Load())/measured.Seconds(), "transactions/s")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkAutoSize runs two workloads with very different best sizes on a real
// server: through pgxpool and database/sql at fixed sizes, and with AutoSize, both
// in a new pool and in one that has just settled on the other workload.
func BenchmarkAutoSize(b *testing.B) {
	url := servers.Postgres(b, "max_connections=300").URL()
	connect := func(ctx context.Context) (*pgx.Conn, error) { return pgx.Connect(ctx, url) }
	admin, err := connect(b.Context())
	require.NoError(b, err)
	defer admin.Close(b.Context())
	run := func(name, pool string, fn func(*testing.B)) {
		b.Run(fmt.Sprintf("case=%s/pool=%s", name, pool), func(b *testing.B) {
			_, err := admin.Exec(b.Context(), `drop table if exists counters;
				create table counters (id int primary key, n bigint); insert into counters values (0, 0), (1, 0)`)
			require.NoError(b, err)
			fn(b)
		})
	}

	for _, pair := range [][2]workload{{contendedRows, waitingQuery}, {waitingQuery, contendedRows}} {
		w, next := pair[0], pair[1]
		for size := 2; size <= autoSizeMax; size *= 2 {
			name := fmt.Sprint(w.name, "-", size)
			connecting := 200*time.Millisecond + time.Duration(size)*5*time.Millisecond
			run(name, "pgxpool", func(b *testing.B) { w.rate(b, fixedPgxpool(b, url, size), connecting, time.Second) })
			run(name, "database-sql", func(b *testing.B) { w.rate(b, fixedSQL(b, url, size), connecting, time.Second) })
		}

		p := newCistern(b, cistern.Factory[*pgx.Conn]{
			New:     connect,
			Destroy: func(ctx context.Context, c *pgx.Conn) error { return c.Close(ctx) },
		}, cistern.Config{MaxSize: autoSizeMax, AutoSize: true})
		exec := func(ctx context.Context, statements []string) error {
			return p.Do(ctx, func(c *pgx.Conn) error { return execAll(ctx, statements, c.Exec) })
		}
		auto := func(w workload) func(*testing.B) {
			return func(b *testing.B) {
				w.rate(b, exec, 6*time.Second, 3*time.Second)
				b.ReportMetric(float64(p.Stats().Limit), "limit")
			}
		}
		run(w.name+"-new", "cistern", auto(w))
		run(w.name+"-then-"+next.name, "cistern", auto(next))
		require.NoError(b, p.Close(b.Context()))
	}
}

func fixedPgxpool(b *testing.B, url string, size int) execute {
	p, err := pgxpool.New(b.Context(), fmt.Sprint(url, "&pool_max_conns=", size))
	require.NoError(b, err)
	b.Cleanup(p.Close)
	return func(ctx context.Context, statements []string) error {
		return p.AcquireFunc(ctx, func(c *pgxpool.Conn) error { return execAll(ctx, statements, c.Exec) })
	}
}

func fixedSQL(b *testing.B, url string, size int) execute {
	db, err := sql.Open("pgx", url)
	require.NoError(b, err)
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	b.Cleanup(func() { require.NoError(b, db.Close()) })
	return func(ctx context.Context, statements []string) error {
		c, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer c.Close()
		return execAll(ctx, statements, c.ExecContext)
	}
}
