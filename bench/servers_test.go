//go:build unix

package bench

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/servers"
	"github.com/cistern/cistern/internal/together"
	"github.com/cistern/cistern/pgxcistern"
)

var serverPoolSizes = []int{2, 10, 100}

type query func(context.Context) error

// throughput has 100 callers query in a loop for a second, after a warm-up.
func throughput(b *testing.B, name string, size int, pool string, open func(*testing.B) query) {
	b.Run(fmt.Sprintf("case=%s-%d/pool=%s", name, size, pool), func(b *testing.B) {
		const warmUp, measured = 700 * time.Millisecond, time.Second
		query, latencies, start := open(b), make([][]time.Duration, 100), time.Now()
		together.Run(len(latencies), func(i int) {
			ctx, cancel := context.WithCancel(b.Context())
			defer cancel()
			for began := time.Since(start); began < warmUp+measured && assert.NoError(b, query(ctx)); {
				ended := time.Since(start)
				if ended >= warmUp {
					latencies[i] = append(latencies[i], ended-began)
				}
				began = ended
			}
		})
		all := slices.Concat(latencies...)
		slices.Sort(all)
		b.ReportMetric(float64(len(all))/measured.Seconds(), "queries/s")
		b.ReportMetric(p99(all).Seconds()*1000, "p99-ms")
		b.ReportMetric(0, "ns/op")
	})
}

// BenchmarkPostgres is "select 1" through pgx, on a real server.
func BenchmarkPostgres(b *testing.B) {
	url := servers.Postgres(b, "max_connections=300").URL()
	for _, size := range serverPoolSizes {
		throughput(b, "postgres", size, "cistern", func(b *testing.B) query {
			p, err := pgxcistern.New(b.Context(), fmt.Sprint(url, "&pool_max_conns=", size))
			require.NoError(b, err)
			b.Cleanup(p.Close)
			return func(ctx context.Context) error { return p.QueryRow(ctx, "select 1").Scan(new(int)) }
		})
		throughput(b, "postgres", size, "pgxpool", func(b *testing.B) query {
			p, err := pgxpool.New(b.Context(), fmt.Sprint(url, "&pool_max_conns=", size))
			require.NoError(b, err)
			b.Cleanup(p.Close)
			return func(ctx context.Context) error { return p.QueryRow(ctx, "select 1").Scan(new(int)) }
		})
		throughput(b, "postgres", size, "database-sql", func(b *testing.B) query {
			db, err := sql.Open("pgx", url)
			require.NoError(b, err)
			db.SetMaxOpenConns(size)
			db.SetMaxIdleConns(size)
			b.Cleanup(func() { require.NoError(b, db.Close()) })
			return func(ctx context.Context) error { return db.QueryRowContext(ctx, "select 1").Scan(new(int)) }
		})
	}
}
