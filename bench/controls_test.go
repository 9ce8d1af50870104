package bench

import (
	"context"
	"testing"

	"github.com/cistern/cistern"
)

// prepare is a cheap check before a loan. It is kept out of line, so that every
// pool pays for the same call.
//
//go:noinline
func prepare(_ context.Context, c *conn) error {
	if c.dead.Load() {
		return cistern.ErrBroken
	}
	return nil
}

// BenchmarkPrepare is one acquire and release with a cheap check in between: as
// Factory.Prepare for cistern, and written by hand for the others.
func BenchmarkPrepare(b *testing.B) {
	pools := []contender{
		{name: "cistern", open: func(tb testing.TB, s setup) use {
			return useOf(newCistern(tb, cistern.Factory[*conn]{New: s.connect, Prepare: prepare}, cistern.Config{MaxSize: s.size}))
		}},
		{name: "puddle", open: preparedPuddle},
		{name: "vitess", open: preparedVitess},
	}
	versus(b, "1-goroutine", pools, ten, cycles(1, nil))
	versus(b, "64-goroutines", pools, ten, cycles(64, nil))
	versus(b, "64-exhausted", pools, ten, cycles(64, yield))
}

func preparedPuddle(tb testing.TB, s setup) use {
	p := newPuddle(tb, s.size, s.connect)
	return func(ctx context.Context, work func(*conn)) error {
		r, err := p.Acquire(ctx)
		for err == nil && prepare(ctx, r.Value()) != nil {
			r.Destroy()
			r, err = p.Acquire(ctx)
		}
		if err != nil {
			return err
		}
		if work != nil {
			work(r.Value())
		}
		r.Release()
		return nil
	}
}

func preparedVitess(tb testing.TB, s setup) use {
	p := s.vitess()
	tb.Cleanup(p.Close)
	return func(ctx context.Context, work func(*conn)) error {
		r, err := p.Get(ctx, nil)
		for err == nil && prepare(ctx, r.Conn.conn) != nil {
			r.Discard()
			r.Recycle()
			r, err = p.Get(ctx, nil)
		}
		if err != nil {
			return err
		}
		if work != nil {
			work(r.Conn.conn)
		}
		r.Recycle()
		return nil
	}
}

// BenchmarkRotate is one acquire and release on a full pool that lends its
// resources in turn, beside puddle, which always lends the latest to come back.
func BenchmarkRotate(b *testing.B) {
	pools := []contender{
		{name: "cistern", open: func(tb testing.TB, s setup) use {
			return useOf(newCistern(tb, cistern.Factory[*conn]{New: s.connect}, cistern.Config{MaxSize: s.size, Rotate: true}))
		}},
		{name: "puddle", open: usePuddle},
	}
	full := func(goroutines int, work func(*conn)) func(*testing.B, use) {
		return func(b *testing.B, use use) {
			fill(b, use, ten.size)
			cycles(goroutines, work)(b, use)
		}
	}
	versus(b, "1-goroutine", pools, ten, full(1, nil))
	versus(b, "2-goroutines", pools, ten, full(2, nil))
	versus(b, "64-goroutines", pools, ten, full(64, nil))
	versus(b, "64-exhausted", pools, ten, full(64, yield))
}
