package bench

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
)

// A conn is the resource that every pool lends. It has just the methods that
// Vitess and database/sql demand, and cistern is given it without them.
type conn struct {
	dead   atomic.Bool   // silently: only a ping finds out, by timing out
	spoilt bool          // by its borrower, so that it has to be destroyed
	jitter time.Duration // what puddle takes off its lifetime
}

func (c *conn) ping(ctx context.Context) error {
	if c.dead.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	return nil
}

// A setup is what a pool is asked to do. Each pool meets it in its own best way.
type setup struct {
	size         int
	dial         func(context.Context) (*conn, error) // nil: at once
	lifetime     time.Duration                        // 0: the pool's default
	checkTimeout time.Duration                        // not 0: ping before each loan
	strategy     cistern.Strategy                     // for cistern; the others only block
	dialTimeout  time.Duration                        // for puddle, whose dials outlive their caller; 0: no limit
	minConns     int                                  // for puddle: what it opens at the start, so that some are spare
	maxWaiters   int                                  // for Vitess; 0: no limit
}

func (s setup) connect(ctx context.Context) (*conn, error) {
	if s.dial == nil {
		return &conn{}, nil
	}
	return s.dial(ctx)
}

func (s setup) healthy(ctx context.Context, c *conn) bool {
	ctx, cancel := context.WithTimeout(ctx, s.checkTimeout)
	defer cancel()
	return c.ping(ctx) == nil
}

// A use borrows a resource, calls work unless it is nil, and hands it back.
type use func(ctx context.Context, work func(*conn)) error

type contender struct {
	name string
	open func(testing.TB, setup) use
	lend func(testing.TB, setup) lender
}

var contenders = []contender{
	{"cistern", useCistern, lendCistern},
	{"puddle", usePuddle, lendPuddle},
	{"vitess", useVitess, lendVitess},
	{"database-sql", useSQL, lendSQL},
	{"commons-pool", useCommons, lendCommons},
	{"channel", useChannel, lendChannel},
}

func newCistern[T any](tb testing.TB, f cistern.Factory[T], c cistern.Config) *cistern.Pool[T] {
	c.Logger = slog.New(slog.DiscardHandler)
	p, err := cistern.New(f, c)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, p.Close(context.Background())) })
	return p
}

func (s setup) cistern(tb testing.TB) *cistern.Pool[*conn] {
	f := cistern.Factory[*conn]{New: s.connect}
	c := cistern.Config{MaxSize: s.size, MaxLifetime: s.lifetime, Strategy: s.strategy}
	if s.checkTimeout != 0 {
		f.Validate = func(ctx context.Context, c *conn) error { return c.ping(ctx) }
		c.CheckTimeout, c.ValidateAfter = s.checkTimeout, cistern.Always
	}
	return newCistern(tb, f, c)
}

func useCistern(tb testing.TB, s setup) use { return useOf(s.cistern(tb)) }

func useOf(p *cistern.Pool[*conn]) use {
	return func(ctx context.Context, work func(*conn)) error {
		r, err := p.Acquire(ctx)
		if err != nil {
			return err
		}
		if work != nil {
			c := r.Value()
			if work(c); c.spoilt {
				r.Discard()
				return nil
			}
		}
		r.Release()
		return nil
	}
}
