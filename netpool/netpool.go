// Package netpool pools network connections (TCP, Unix sockets, TLS) for
// request-and-reply protocols. Closing a borrowed connection hands it back.
//
// No borrower gets another's reply or deadline. A connection is destroyed if it
// saw an error or a timeout, or came back with nothing read since its last write.
// At each borrow it is checked, without a round trip, for unread bytes and for a
// peer that has closed it.
//
// # Limits
//
// The pool does not know the protocol, so it cannot see:
//
//   - the rest of a reply, or a second reply, that is still on its way when the
//     next borrower takes over. If you stop reading early, call [Discard];
//   - bytes left in your own buffered reader, or state such as an open transaction;
//   - a peer that has vanished without closing. [NewWithPing] finds that.
//
// A protocol that only writes, or whose server speaks unasked, gets a new
// connection each time; pool those with package cistern itself.
//
// The check is one system call. It takes a millisecond instead on Windows and AIX,
// and for a wrapped connection that has neither a NetConn nor a SyscallConn method.
// One that has no working read deadline cannot be checked, and is never reused.
package netpool

import (
	"context"
	"errors"
	"math"
	"net"
	"time"

	"github.com/cistern/cistern"
)

// A Pool lends out connections. It is safe for concurrent use.
type Pool struct {
	sockets  *cistern.Pool[*Socket]
	strategy cistern.Strategy
}

// New returns a pool of the connections that dial makes. dial should finish any
// greeting or login, and leave nothing unread.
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
	sockets, err := cistern.New(cistern.Factory[*Socket]{
		New:      func(ctx context.Context) (*Socket, error) { return open(ctx, dial) },
		Validate: func(ctx context.Context, s *Socket) error { return s.validate(ctx, ping) },
		Destroy:  func(_ context.Context, s *Socket) error { return s.close() },
	}, c)
	if err != nil {
		return nil, err
	}
	return &Pool{sockets, c.Strategy}, nil
}

// Get borrows a connection, which has no deadline set. Its errors are those of
// [cistern.Pool.Acquire]. A caller whose connection fails the check queues again,
// for what is left of its time.
//
// The connection's Close hands it back; after that its methods return
// [net.ErrClosed]. A Close during a Read or Write unblocks it and destroys the
// connection.
func (p *Pool) Get(ctx context.Context) (net.Conn, error) {
	start := time.Now()
	var strategy cistern.Strategy
	for {
		loan, err := p.sockets.AcquireWith(ctx, strategy)
		if err != nil {
			return nil, err
		}
		// One that was dialled for this call goes unchecked, or a server that hangs
		// up on everyone would be dialled without end.
		s := loan.Value()
		if (!s.lent && !loan.CreatedAt().Before(start)) || s.probe() == nil {
			s.lent = true
			return &conn{socket: s.conn, loan: loan}, nil
		}
		loan.Discard()
		strategy = remainder{p.strategy, time.Since(start)}
	}
}

// remainder is a strategy less the time that the caller has already spent.
type remainder struct {
	whole cistern.Strategy
	spent time.Duration
}

func (r remainder) MaxWait(ctx context.Context, load cistern.Load) time.Duration {
	// MaxWaiters stands in the pool's default for a nil strategy.
	limit := cistern.MaxWaiters(math.MaxInt, r.whole).MaxWait(ctx, load)
	if limit <= 0 || limit == cistern.Never {
		return limit
	}
	return max(1, limit-r.spent)
}

// Close closes the pool and its connections, as [cistern.Pool.Close] does.
func (p *Pool) Close(ctx context.Context) error { return p.sockets.Close(ctx) }

// Underlying returns the pool beneath, for its Stats, Loans, Warm, Resize and
// Invalidate, and to pass to the packages that watch a pool.
func (p *Pool) Underlying() *cistern.Pool[*Socket] { return p.sockets }
