//go:build unix

package pgxcistern_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/multitracer"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/tracelog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/servers"
	"github.com/cistern/cistern/pgxcistern"
)

// A poolTracer notes pgxpool's events, on one goroutine.
type poolTracer struct {
	multitracer.Tracer // for the methods that trace queries
	events             []string
	pool               *pgxpool.Pool
	last               pgxpool.TraceAcquireEndData
}

func (p *poolTracer) attach(c *pgxcistern.Config) { c.ConnConfig.Tracer = p }

func (p *poolTracer) TraceAcquireStart(ctx context.Context, pool *pgxpool.Pool, _ pgxpool.TraceAcquireStartData) context.Context {
	p.events, p.pool = append(p.events, "start"), pool
	return context.WithValue(ctx, p, "end")
}

func (p *poolTracer) TraceAcquireEnd(ctx context.Context, _ *pgxpool.Pool, data pgxpool.TraceAcquireEndData) {
	p.events, p.last = append(p.events, ctx.Value(p).(string)), data
}

func (p *poolTracer) TraceRelease(*pgxpool.Pool, pgxpool.TraceReleaseData) {
	p.events = append(p.events, "release")
}

func TestTracers(t *testing.T) {
	server := servers.Postgres(t)

	t.Run("are given the connection or the error, and a pool that they can read", func(t *testing.T) {
		var tracer poolTracer
		pool := open(t, server.URL()+"&pool_max_conns=1&pool_strategy=failfast()", tracer.attach)
		conn, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		defer conn.Release()
		assert.Equal(t, pgxpool.TraceAcquireEndData{Conn: conn.Conn()}, tracer.last)
		assert.Equal(t, "postgres", tracer.pool.Config().ConnConfig.Database)
		assert.EqualValues(t, 1, tracer.pool.Stat().MaxConns())

		assert.Error(t, pool.Ping(t.Context()))
		assert.ErrorIs(t, tracer.last.Err, cistern.ErrExhausted)
		assert.Equal(t, []string{"start", "end", "start", "end"}, tracer.events)
	})

	t.Run("pgx's own logger sees the application's queries only", func(t *testing.T) {
		var logged []string
		pool := open(t, server.URL(), func(c *pgxcistern.Config) {
			c.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
			c.ConnConfig.Tracer = &tracelog.TraceLog{
				LogLevel: tracelog.LogLevelDebug,
				Logger: tracelog.LoggerFunc(func(_ context.Context, _ tracelog.LogLevel, msg string, _ map[string]any) {
					logged = append(logged, msg)
				}),
			}
		})
		exec(t, pool, "set work_mem = '5MB'")
		pool.Close()
		assert.Equal(t, []string{"Connect", "Acquire", "Query", "Release"}, logged)
	})
}
