// Package netpool pools network connections (TCP, Unix sockets, TLS). Before each
// loan it checks, without a round trip, that the peer has not hung up and that no
// bytes have arrived which nobody read.
//
// There are two ways in:
//
//   - A [Protocol] is for writing a client. State such as a reader or a login lives
//     with each connection, a call obeys its context, and a connection is reused only
//     if the call succeeded. It yields an ordinary [cistern.Factory].
//   - A [Pool] lends a plain [net.Conn] whose Close hands it back, for code that
//     takes one, writes a request and reads the reply.
//
// # Limits
//
// The check does not know the protocol, so it cannot see:
//
//   - the rest of a reply, or a second reply, that is still on its way. If you stop
//     reading early, return an error from the call, or use [Discard] with a Pool;
//   - bytes in a buffer of your own, or state such as an open transaction;
//   - a peer that has vanished without closing. Only a ping finds that.
//
// The check is one system call. For a wrapped connection with neither a NetConn nor
// a SyscallConn method it takes a millisecond if the wrapper embeds the connection,
// and otherwise a few, as it does on AIX. One that has no working read deadline
// cannot be checked, and is never reused.
package netpool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/clock"
)

// A Pool lends out connections for request-and-reply protocols. It is safe for
// concurrent use.
//
// A connection is destroyed if it saw an error or a timeout, or came back with
// nothing read since its last write, and the cause is logged. Use a [Protocol] if
// yours only writes, or keeps a reader from one loan to the next.
type Pool struct {
	sockets   *cistern.Pool[*Socket]
	dial      func(context.Context) (net.Conn, error)
	dialled   atomic.Uint64
	idleLimit time.Duration // 0 for none
	log       lossLog
}

// New returns a pool of the connections that dial makes. dial should finish any
// greeting or login, and leave nothing unread.
//
// Without a ping the pool has nothing to send that would keep a connection alive.
// So if c.KeepAlive is set, one that went unused for longer is replaced, not lent.
func New(dial func(context.Context) (net.Conn, error), c cistern.Config) (*Pool, error) {
	return NewWithPing(dial, nil, c)
}

// NewWithPing is [New] with a protocol's own health check, which is called as
// [cistern.Factory].Validate is. ping sends a request and reads the whole reply;
// it is interrupted at c.CheckTimeout, so it needs no deadline.
func NewWithPing(dial func(context.Context) (net.Conn, error), ping func(context.Context, net.Conn) error, c cistern.Config) (*Pool, error) {
	if dial == nil {
		return nil, errors.New("netpool: dial is missing")
	}
	p := &Pool{dial: dial, log: lossLog{logger: c.Logger, pool: cmp.Or(c.Name, "default"), clock: clock.Start()}}
	if ping == nil {
		p.idleLimit = c.KeepAlive
	}
	var err error
	p.sockets, err = cistern.New(cistern.Factory[*Socket]{
		New:      p.create,
		Prepare:  p.prepare,
		Validate: func(ctx context.Context, s *Socket) error { return validate(ctx, s, ping) },
		Reusable: func(s *Socket, err error) bool { return err == nil && !s.spoiled },
		Destroy:  func(ctx context.Context, s *Socket) error { s.close(ctx); return nil },
	}, c)
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Get borrows a connection, which has no deadline set. Its errors are those of
// [cistern.Pool.Acquire]. A caller whose connection fails the check gets another,
// within the same time limit. One that was dialled during the call goes unchecked,
// so the caller can read what a server says before it hangs up.
//
// The connection's Close hands it back; after that its methods return
// [net.ErrClosed]. A Close during a Read or Write unblocks it and destroys the
// connection.
func (p *Pool) Get(ctx context.Context) (net.Conn, error) {
	c := &conn{pool: p, borrower: borrower{ctx, p.dialled.Load()}}
	var err error
	if c.loan, err = p.sockets.Acquire(&c.borrower); err != nil {
		return nil, err
	}
	c.socket, c.open = c.loan.Value(), true
	return c, nil
}

// Close closes the pool and its connections, as [cistern.Pool.Close] does.
func (p *Pool) Close(ctx context.Context) error { return p.sockets.Close(ctx) }

// Underlying returns the pool beneath, for its Stats, Loans, Warm, Resize and
// Invalidate, and to pass to the packages that watch a pool.
func (p *Pool) Underlying() *cistern.Pool[*Socket] { return p.sockets }

// A borrower is the context of a Get. It tells prepare which sockets are older than
// the call.
type borrower struct {
	context.Context
	dialled uint64
}

type borrowerKey struct{}

func (b *borrower) Value(key any) any {
	if key == (borrowerKey{}) {
		return b
	}
	return b.Context.Value(key)
}

func (p *Pool) create(ctx context.Context) (*Socket, error) {
	s, err := open(ctx, p.dial)
	if err == nil {
		s.serial, s.idleSince = p.dialled.Add(1), time.Now()
	}
	return s, err
}

func (p *Pool) prepare(ctx context.Context, s *Socket) error {
	if !s.used {
		s.used = true
		if b, ok := ctx.Value(borrowerKey{}).(*borrower); ok && s.serial > b.dialled {
			return nil
		}
	}
	if p.idleLimit > 0 && time.Since(s.idleSince) > p.idleLimit {
		return broken(errNotKeptAlive)
	}
	return broken(s.check())
}

var errNotKeptAlive = errors.New("netpool: the connection went unused for longer than KeepAlive, with no ping to keep it alive")

// broken makes a failed check's error ask the pool for another connection.
func broken(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", err, cistern.ErrBroken)
}

func validate(ctx context.Context, s *Socket, ping func(context.Context, net.Conn) error) error {
	if err := s.check(); err != nil || ping == nil {
		return err
	}
	w := &Wire{stream: stream{socket: s}}
	if err := w.during(ctx, func() error { return ping(ctx, w) }); err != nil {
		return fmt.Errorf("netpool: ping: %w", err)
	}
	return w.outOfStep()
}
