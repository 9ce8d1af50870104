package pgxcistern

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"
)

// A tracer calls whichever of pgxpool's tracers ConnConfig.Tracer implements.
type tracer struct {
	acquires pgxpool.AcquireTracer
	releases pgxpool.ReleaseTracer

	// Their methods take a pgxpool.Pool, and some read its Config or use it as a
	// key. This one has our settings, and is closed before it can connect.
	standIn *pgxpool.Pool
}

func newTracer(ctx context.Context, c *Config) (t tracer, err error) {
	t.acquires, _ = c.ConnConfig.Tracer.(pgxpool.AcquireTracer)
	t.releases, _ = c.ConnConfig.Tracer.(pgxpool.ReleaseTracer)
	if t.acquires == nil && t.releases == nil {
		return t, nil
	}
	config, err := pgxpool.ParseConfig("sslmode=disable")
	if err == nil {
		config.ConnConfig, config.MinConns, config.MinIdleConns = c.ConnConfig, 0, 0
		if size := int32(c.Pool.MaxSize); size > 0 {
			config.MaxConns = size
		}
		t.standIn, err = pgxpool.NewWithConfig(ctx, config)
	}
	if err != nil {
		return t, fmt.Errorf("pgxcistern: setting up ConnConfig.Tracer: %w", err)
	}
	t.standIn.Close()
	return t, nil
}

func (p *Pool) borrowTraced(ctx context.Context) (Conn, error) {
	t := &p.tracer
	ctx = t.acquires.TraceAcquireStart(ctx, t.standIn, pgxpool.TraceAcquireStartData{})
	c, err := p.lent(p.sessions.Acquire(ctx))
	end := pgxpool.TraceAcquireEndData{Err: err}
	if err == nil {
		end.Conn = c.Conn()
	}
	traced := false
	defer c.releaseUnless(&traced)
	t.acquires.TraceAcquireEnd(ctx, t.standIn, end)
	traced = true
	return c, err
}
