package bench

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/jackc/puddle/v2"
	commons "github.com/jolestar/go-commons-pool/v2"
	"github.com/stretchr/testify/require"
	"vitess.io/vitess/go/pools/smartconnpool"

	"github.com/cistern/cistern/internal/together"
)

func newPuddle[T any](tb testing.TB, size int, connect func(context.Context) (T, error)) *puddle.Pool[T] {
	p, err := puddle.NewPool(&puddle.Config[T]{Constructor: connect, Destructor: func(T) {}, MaxSize: int32(size)})
	require.NoError(tb, err)
	tb.Cleanup(p.Close)
	return p
}

// connectPuddle adds what pgxpool's users set: a limit on the dial, and a jitter
// for the lifetime.
func (s setup) connectPuddle(ctx context.Context) (*conn, error) {
	if s.dialTimeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.dialTimeout)
		defer cancel()
	}
	c, err := s.connect(ctx)
	if err == nil && s.lifetime != 0 {
		c.jitter = rand.N(s.lifetime / 2)
	}
	return c, err
}

// usePuddle adds the ping, the lifetime and the spares by hand, as pgxpool does.
// It goes one better by dropping every idle resource after a failed ping, and by
// replacing an expired one at once.
func usePuddle(tb testing.TB, s setup) use {
	p := newPuddle(tb, s.size, s.connectPuddle)
	var replacing sync.WaitGroup
	tb.Cleanup(replacing.Wait)
	replace := func() { _ = p.CreateResource(tb.Context()) } // it fails only if the pool is full or the test is over
	together.Run(s.minConns, func(int) { replace() })
	return func(ctx context.Context, work func(*conn)) error {
		r, err := p.Acquire(ctx)
		for err == nil && s.checkTimeout != 0 && !s.healthy(ctx, r.Value()) {
			r.Destroy()
			p.Reset()
			r, err = p.Acquire(ctx)
		}
		if err != nil {
			return err
		}
		if work != nil {
			c := r.Value()
			if work(c); c.spoilt {
				r.Destroy()
				return nil
			}
		}
		if s.lifetime != 0 && time.Since(r.CreationTime()) > s.lifetime-r.Value().jitter {
			r.Destroy()
			replacing.Go(replace)
		} else {
			r.Release()
		}
		return nil
	}
}

type vitessConn struct {
	*conn
	closed bool
}

func (*vitessConn) ApplySetting(context.Context, *smartconnpool.Setting) error { return nil }
func (*vitessConn) ResetSetting(context.Context) error                         { return nil }
func (*vitessConn) Setting() *smartconnpool.Setting                            { return nil }
func (c *vitessConn) IsClosed() bool                                           { return c.closed }
func (c *vitessConn) Close()                                                   { c.closed = true }

type (
	vitessPool = smartconnpool.ConnPool[*vitessConn]
	vitessLoan = *smartconnpool.Pooled[*vitessConn]
)

func (s setup) vitess() *vitessPool {
	config := &smartconnpool.Config[*vitessConn]{Capacity: int64(s.size), MaxLifetime: s.lifetime, MaxWaiters: uint(s.maxWaiters)}
	return smartconnpool.NewPool(config).Open(func(ctx context.Context) (*vitessConn, error) {
		c, err := s.connect(ctx)
		return &vitessConn{conn: c}, err
	}, nil)
}

func useVitess(tb testing.TB, s setup) use {
	p := s.vitess()
	tb.Cleanup(p.Close)
	return s.useOfVitess(p)
}

func (s setup) useOfVitess(p *vitessPool) use {
	return func(ctx context.Context, work func(*conn)) error {
		r, err := p.Get(ctx, nil)
		for err == nil && s.checkTimeout != 0 && !s.healthy(ctx, r.Conn.conn) {
			r.Close()
			r.Recycle()
			r, err = p.Get(ctx, nil)
		}
		if err != nil {
			return err
		}
		if work != nil {
			if work(r.Conn.conn); r.Conn.spoilt {
				r.Discard()
			}
		}
		r.Recycle()
		return nil
	}
}

type sqlConnector struct{ setup }

func (c sqlConnector) Driver() driver.Driver { return nil }

func (c sqlConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.connect(ctx)
	return &sqlConn{conn, c.setup}, err
}

type sqlConn struct {
	*conn
	setup setup
}

func (*sqlConn) Prepare(string) (driver.Stmt, error) { return nil, errors.ErrUnsupported }
func (*sqlConn) Begin() (driver.Tx, error)           { return nil, errors.ErrUnsupported }
func (*sqlConn) Close() error                        { return nil }

func (c *sqlConn) IsValid() bool { return !c.spoilt }

func (c *sqlConn) ResetSession(ctx context.Context) error {
	if c.setup.checkTimeout != 0 && !c.setup.healthy(ctx, c.conn) {
		return driver.ErrBadConn
	}
	return nil
}

func (s setup) sql(tb testing.TB) *sql.DB {
	db := sql.OpenDB(sqlConnector{s})
	db.SetMaxOpenConns(s.size)
	db.SetMaxIdleConns(s.size)
	db.SetConnMaxLifetime(s.lifetime)
	tb.Cleanup(func() { require.NoError(tb, db.Close()) })
	return db
}

func useSQL(tb testing.TB, s setup) use {
	db := s.sql(tb)
	return func(ctx context.Context, work func(*conn)) error {
		c, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		if work != nil {
			err = c.Raw(func(raw any) error { work(raw.(*sqlConn).conn); return nil })
		}
		return errors.Join(err, c.Close())
	}
}

// commons and channel know only a setup's size and dial, and never destroy a resource.
func (s setup) commons(tb testing.TB) *commons.ObjectPool {
	config := commons.NewDefaultPoolConfig()
	config.MaxTotal, config.MaxIdle = s.size, s.size
	factory := commons.NewPooledObjectFactorySimple(func(ctx context.Context) (any, error) { return s.connect(ctx) })
	p := commons.NewObjectPool(context.Background(), factory, config)
	tb.Cleanup(func() { p.Close(context.Background()) })
	return p
}

func useCommons(tb testing.TB, s setup) use {
	p := s.commons(tb)
	return func(ctx context.Context, work func(*conn)) error {
		c, err := p.BorrowObject(ctx)
		if err != nil {
			return err
		}
		if work != nil {
			work(c.(*conn))
		}
		return p.ReturnObject(ctx, c)
	}
}

func (s setup) channel(tb testing.TB) chan *conn {
	idle := make(chan *conn, s.size)
	for range s.size {
		c, err := s.connect(tb.Context())
		require.NoError(tb, err)
		idle <- c
	}
	return idle
}

func useChannel(tb testing.TB, s setup) use {
	idle := s.channel(tb)
	return func(ctx context.Context, work func(*conn)) error {
		select {
		case c := <-idle:
			if work != nil {
				work(c)
			}
			idle <- c
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
