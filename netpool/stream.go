package netpool

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"
)

var (
	errUnanswered = errors.New("netpool: a request was written and no reply was read; " +
		"a protocol that only writes, or keeps a reader of its own, needs a netpool.Protocol")
	errLeftRunning = errors.New("netpool: a read or write was still under way when the borrower had finished")
	errInCall      = errors.New("netpool: the connection is already in a call")
	errCutShort    = errors.New("netpool: a call did not run to its end")
)

// A stream is a socket as a borrower sees it. It passes reads and writes on while
// it is open, and remembers what would make the socket unfit for the next borrower.
type stream struct {
	socket *Socket

	mu          sync.Mutex
	open        bool
	busy        int   // reads and writes under way
	failure     error // the first
	unanswered  bool  // nothing was read since the last write began
	hasDeadline bool
}

// Read reads from the connection.
func (s *stream) Read(b []byte) (int, error) {
	if !s.begin(false) {
		return 0, net.ErrClosed
	}
	n, err := s.socket.conn.Read(b)
	return n, s.end(n > 0, err)
}

// Write writes to the connection.
func (s *stream) Write(b []byte) (int, error) {
	if !s.begin(len(b) > 0) {
		return 0, net.ErrClosed
	}
	n, err := s.socket.conn.Write(b)
	return n, s.end(false, err)
}

func (s *stream) begin(asks bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open {
		s.busy++
		s.unanswered = s.unanswered || asks
	}
	return s.open
}

func (s *stream) end(answered bool, err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busy--
	s.unanswered = s.unanswered && !answered
	s.failLocked(err)
	if err != nil && !s.open {
		return net.ErrClosed
	}
	return err
}

// fail makes the socket unfit for reuse, unless err is nil.
func (s *stream) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failLocked(err)
}

func (s *stream) failLocked(err error) {
	if s.failure == nil {
		s.failure = err
	}
}

// outOfStep says why the socket cannot be used again, or returns nil.
func (s *stream) outOfStep() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil && s.unanswered {
		return errUnanswered
	}
	return s.failure
}

// start opens the stream, if it is fit for use.
func (s *stream) start() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.open:
		return errInCall
	case s.failure != nil:
		// The cause is not wrapped, as it is the outcome of another call.
		return errors.New("netpool: the connection is unusable after an earlier failure: " + s.failure.Error())
	}
	s.open = true
	return nil
}

// finish closes the stream, and reports whether it was open.
func (s *stream) finish() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.open {
		return false
	}
	s.open = false
	if s.busy > 0 {
		s.failLocked(errLeftRunning)
		_ = s.socket.conn.SetDeadline(longAgo) // failing that, destroying the socket unblocks them
	} else if s.hasDeadline {
		s.hasDeadline = false
		s.failLocked(s.socket.conn.SetDeadline(time.Time{}))
	}
	return true
}

// during opens the stream while fn runs. If ctx ends meanwhile, the socket is closed
// rather than given a deadline, which fn or a wrapper could replace with its own.
func (s *stream) during(ctx context.Context, fn func() error) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := s.start(); err != nil {
		return err
	}
	s.socket.watch.begin(ctx)
	returned := false
	defer func() {
		interrupted := s.socket.watch.end()
		if interrupted || !returned {
			s.fail(errCutShort)
		}
		s.finish()
		if interrupted && err != nil && !errors.Is(err, ctx.Err()) {
			err = fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}()
	err = fn()
	returned = true
	return err
}

// SetDeadline sets a deadline that lasts until the borrower has finished.
func (s *stream) SetDeadline(t time.Time) error { return s.setDeadline(net.Conn.SetDeadline, t) }

// SetReadDeadline is SetDeadline for reads.
func (s *stream) SetReadDeadline(t time.Time) error {
	return s.setDeadline(net.Conn.SetReadDeadline, t)
}

// SetWriteDeadline is SetDeadline for writes.
func (s *stream) SetWriteDeadline(t time.Time) error {
	return s.setDeadline(net.Conn.SetWriteDeadline, t)
}

func (s *stream) setDeadline(set func(net.Conn, time.Time) error, t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.open {
		return net.ErrClosed
	}
	if s.hasDeadline = s.hasDeadline || !t.IsZero(); !s.hasDeadline && !s.socket.foreign {
		return nil // some clients clear the deadline before every read and write
	}
	return set(s.socket.conn, t)
}

// LocalAddr returns the connection's local address.
func (s *stream) LocalAddr() net.Addr { return s.socket.conn.LocalAddr() }

// RemoteAddr returns the peer's address.
func (s *stream) RemoteAddr() net.Addr { return s.socket.conn.RemoteAddr() }
