package netpool

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"
)

// A Socket is a connection as the underlying pool holds it. Borrow with [Pool.Get].
type Socket struct {
	conn net.Conn
	layers
	shut    func() // closes conn once, and returns when that is done
	abort   func() // closes conn without waiting for the peer, which unblocks whoever uses it
	watch   watch
	scratch [1]byte

	// These belong to whoever holds the socket.
	used      bool      // it has had a borrower
	spoiled   bool      // it came back to a Pool unfit for reuse
	serial    uint64    // its place among the sockets that a Pool has dialled
	idleSince time.Time // kept up only for a Pool with an idle limit
}

var longAgo = time.Unix(1, 0)

// farewell limits a goodbye, which is not worth a place in the pool for long.
const farewell = time.Second

func open(ctx context.Context, dial func(context.Context) (net.Conn, error)) (*Socket, error) {
	c, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	if c == nil {
		return nil, errors.New("netpool: dial returned neither a connection nor an error")
	}
	s := &Socket{conn: c, layers: inspect(c)}
	// The error is dropped, as for TLS it is only that a dead peer missed the farewell.
	s.shut = sync.OnceFunc(func() { _ = c.Close() })
	s.abort = func() {
		_ = c.SetDeadline(longAgo) // this is all that reaches TLS inside an opaque wrapper
		if n := len(s.secure); n > 0 {
			_ = s.secure[n-1].NetConn().Close()
		}
		s.shut()
	}
	s.watch.interrupt = s.abort
	if len(s.secure) > 0 {
		if err := s.secure[0].HandshakeContext(ctx); err != nil { // or the first check would begin it
			s.abort()
			return nil, err
		}
	}
	_ = c.SetDeadline(time.Time{}) // a connection without deadlines has none to clear
	return s, nil
}

// close returns by the end of ctx, even if the peer has stopped reading.
func (s *Socket) close(ctx context.Context) {
	if _, isTLS := s.conn.(*tls.Conn); isTLS { // another wrapper may have data to flush, and gets all the time there is
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, farewell)
		defer cancel()
	}
	defer context.AfterFunc(ctx, s.abort)()
	s.shut()
}
