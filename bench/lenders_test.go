package bench

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jackc/puddle/v2"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/together"
)

// A borrower is a pool whose loans can be kept and ended elsewhere.
type borrower[L any] struct {
	acquire          func(context.Context) (L, error)
	release, discard func(L) // only the three fastest pools have discard
}

func cisternBorrower[T any](p *cistern.Pool[T]) borrower[cistern.Pooled[T]] {
	return borrower[cistern.Pooled[T]]{p.Acquire, cistern.Pooled[T].Release, cistern.Pooled[T].Discard}
}

func puddleBorrower[T any](p *puddle.Pool[T]) borrower[*puddle.Resource[T]] {
	return borrower[*puddle.Resource[T]]{p.Acquire, (*puddle.Resource[T]).Release, (*puddle.Resource[T]).Destroy}
}

func vitessBorrower(p *vitessPool) borrower[vitessLoan] {
	return borrower[vitessLoan]{
		func(ctx context.Context) (vitessLoan, error) { return p.Get(ctx, nil) },
		vitessLoan.Recycle,
		func(l vitessLoan) { l.Close(); l.Recycle() },
	}
}

// A lender is a borrower of any kind of loan.
type lender interface {
	fill(b *testing.B, n int)
	warm(b *testing.B, n int)
	holdMany(b *testing.B, n int)
	releaseElsewhere(b *testing.B)
	discardAll(b *testing.B, n int)
	relay(b *testing.B, n int) (next func())
}

func lendCistern(tb testing.TB, s setup) lender { return cisternBorrower(s.cistern(tb)) }

func lendPuddle(tb testing.TB, s setup) lender {
	return puddleBorrower(newPuddle(tb, s.size, s.connect))
}

func lendVitess(tb testing.TB, s setup) lender {
	p := s.vitess()
	tb.Cleanup(p.Close)
	return vitessBorrower(p)
}

func lendSQL(tb testing.TB, s setup) lender {
	return borrower[*sql.Conn]{acquire: s.sql(tb).Conn, release: func(c *sql.Conn) { _ = c.Close() }}
}

func lendCommons(tb testing.TB, s setup) lender {
	p := s.commons(tb)
	return borrower[any]{acquire: p.BorrowObject, release: func(c any) { _ = p.ReturnObject(context.Background(), c) }}
}

func lendChannel(tb testing.TB, s setup) lender {
	idle := s.channel(tb)
	acquire := func(ctx context.Context) (*conn, error) {
		select {
		case c := <-idle:
			return c, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return borrower[*conn]{acquire: acquire, release: func(c *conn) { idle <- c }}
}

// versusLenders is versus for the three fastest pools, with loans that can be kept.
func versusLenders(b *testing.B, name string, size int, run func(*testing.B, lender)) {
	for _, c := range fastest {
		measure(b, name, c.name, func(b *testing.B) { run(b, c.lend(b, setup{size: size})) })
	}
}

func (p borrower[L]) must(b *testing.B) L {
	l, err := p.acquire(b.Context())
	if err != nil {
		b.Fatal(err)
	}
	return l
}

// lap borrows len(loans) resources and then releases them.
func (p borrower[L]) lap(b *testing.B, loans []L) {
	for i := range loans {
		loans[i] = p.must(b)
	}
	for _, l := range loans {
		p.release(l)
	}
}

// fill has the pool create n resources.
func (p borrower[L]) fill(b *testing.B, n int) { p.lap(b, make([]L, n)) }

// warm is fill, and takes the pool past its first loans.
func (p borrower[L]) warm(b *testing.B, n int) {
	loans := make([]L, n)
	for range 2 + firstLoans/n {
		p.lap(b, loans)
	}
}

func (p borrower[L]) holdMany(b *testing.B, n int) {
	loans := make([]L, n)
	p.warm(b, n)
	b.ResetTimer()
	for left := b.N; left > 0; left -= n {
		p.lap(b, loans[:min(left, n)])
	}
}

func (p borrower[L]) releaseElsewhere(b *testing.B) {
	loans := make(chan L, 100)
	p.warm(b, 1)
	b.ResetTimer()
	together.Run(2, func(i int) {
		if i == 0 {
			for l := range loans {
				p.release(l)
			}
			return
		}
		defer close(loans)
		for range b.N {
			loans <- p.must(b)
		}
	})
}

func (p borrower[L]) discardAll(b *testing.B, n int) {
	loans := make([]L, n)
	for left := b.N; left > 0; left -= n {
		p.lap(b, loans[:min(left, n)])
		for range min(left, n) {
			p.discard(p.must(b))
		}
	}
}

// relay keeps n loans open until the benchmark ends. Each call of next ends the
// oldest and begins another.
func (p borrower[L]) relay(b *testing.B, n int) (next func()) {
	ctx, loans, oldest := b.Context(), make([]L, n), 0
	p.lap(b, loans)
	for i := range loans {
		loans[i] = p.must(b)
	}
	b.Cleanup(func() {
		for _, l := range loans {
			p.release(l)
		}
	})
	return func() {
		p.release(loans[oldest])
		var err error
		if loans[oldest], err = p.acquire(ctx); err != nil {
			b.Fatal(err)
		}
		if oldest++; oldest == n {
			oldest = 0
		}
	}
}
