package bench

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/puddle/v2"
	commons "github.com/jolestar/go-commons-pool/v2"
	"github.com/stretchr/testify/require"
	"vitess.io/vitess/go/pools/smartconnpool"

	"github.com/cistern/cistern"
)

// A conn is the resource that every pool lends. It has just the methods that
// Vitess and database/sql demand, and cistern is given it without them.
type conn struct {
	dead atomic.Bool // silently: only a ping finds out, by timing out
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
}

var contenders = []contender{
	{"cistern", useCistern},
	{"puddle", usePuddle},
	{"vitess", useVitess},
	{"database-sql", useSQL},
	{"commons-pool", useCommons},
	{"channel", useChannel},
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
			work(r.Value())
		}
		r.Release()
		return nil
	}
}

func newPuddle[T any](tb testing.TB, size int, connect func(context.Context) (T, error)) *puddle.Pool[T] {
	p, err := puddle.NewPool(&puddle.Config[T]{Constructor: connect, Destructor: func(T) {}, MaxSize: int32(size)})
	require.NoError(tb, err)
	tb.Cleanup(p.Close)
	return p
}

// usePuddle adds the ping and the lifetime by hand, as pgxpool does, and goes one
// better by dropping every idle resource after a failed ping.
func usePuddle(tb testing.TB, s setup) use {
	p := newPuddle(tb, s.size, s.connect)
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
			work(r.Value())
		}
		if s.lifetime != 0 && time.Since(r.CreationTime()) > s.lifetime {
			r.Destroy()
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

func (s setup) vitess(maxWaiters uint) *vitessPool {
	config := &smartconnpool.Config[*vitessConn]{Capacity: int64(s.size), MaxLifetime: s.lifetime, MaxWaiters: maxWaiters}
	return smartconnpool.NewPool(config).Open(func(ctx context.Context) (*vitessConn, error) {
		c, err := s.connect(ctx)
		return &vitessConn{conn: c}, err
	}, nil)
}

func useVitess(tb testing.TB, s setup) use {
	p := s.vitess(0)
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
			work(r.Conn.conn)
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

func (c *sqlConn) ResetSession(ctx context.Context) error {
	if c.setup.checkTimeout != 0 && !c.setup.healthy(ctx, c.conn) {
		return driver.ErrBadConn
	}
	return nil
}

func useSQL(tb testing.TB, s setup) use {
	db := sql.OpenDB(sqlConnector{s})
	db.SetMaxOpenConns(s.size)
	db.SetMaxIdleConns(s.size)
	db.SetConnMaxLifetime(s.lifetime)
	tb.Cleanup(func() { require.NoError(tb, db.Close()) })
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

// useCommons and useChannel know only a setup's size and dial.
func useCommons(tb testing.TB, s setup) use {
	config := commons.NewDefaultPoolConfig()
	config.MaxTotal, config.MaxIdle = s.size, s.size
	factory := commons.NewPooledObjectFactorySimple(func(ctx context.Context) (any, error) { return s.connect(ctx) })
	p := commons.NewObjectPool(context.Background(), factory, config)
	tb.Cleanup(func() { p.Close(context.Background()) })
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

func useChannel(tb testing.TB, s setup) use {
	idle := make(chan *conn, s.size)
	for range s.size {
		c, err := s.connect(tb.Context())
		require.NoError(tb, err)
		idle <- c
	}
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
