package netpool

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"
)

// A Socket is a connection as the underlying pool holds it. Borrow with [Pool.Get].
type Socket struct {
	conn    net.Conn
	pending func() bool // whether a read of the kernel's socket would return; nil if unknown
	layered bool        // something above the kernel, such as TLS, may hold or consume bytes
	lent    bool        // it has had a borrower
	scratch [1]byte
}

var (
	longAgo = time.Unix(1, 0)

	errNotQuiet = errors.New("netpool: the connection has unread bytes or was closed by its peer")
)

func open(ctx context.Context, dial func(context.Context) (net.Conn, error)) (*Socket, error) {
	c, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	if c == nil {
		return nil, errors.New("netpool: dial returned neither a connection nor an error")
	}
	if secure, ok := c.(*tls.Conn); ok {
		if err := secure.HandshakeContext(ctx); err != nil { // or the first probe would begin it
			return nil, errors.Join(err, c.Close())
		}
	}
	_ = c.SetDeadline(time.Time{}) // a connection without deadlines has none to clear

	s := &Socket{conn: c, layered: true}
	switch c.(type) {
	case *net.TCPConn, *net.UnixConn:
		s.layered = false
	}
	if raw := kernelSocket(c); raw != nil {
		s.pending = peeker(raw)
	}
	return s, nil
}

// kernelSocket unwraps c down to the operating system's socket, or returns nil.
func kernelSocket(c net.Conn) syscall.RawConn {
	switch c := c.(type) {
	case interface{ NetConn() net.Conn }:
		return kernelSocket(c.NetConn())
	case syscall.Conn:
		if raw, err := c.SyscallConn(); err == nil {
			return raw
		}
	}
	return nil
}

// probe returns nil if the connection is open and has nothing to read.
func (s *Socket) probe() error {
	if s.pending == nil {
		return s.readNothing(true)
	}
	// Bytes under TLS may be mere session tickets, and only reading them tells. That
	// read can run out of time before it starts, so the peek has the last word.
	for range 5 {
		pending := s.pending()
		if s.layered {
			if err := s.readNothing(pending); err != nil {
				return err
			}
		}
		if !pending {
			return nil
		}
		if !s.layered {
			break
		}
	}
	return errNotQuiet
}

// readNothing tries a read and expects a timeout. Unless it waits, the read stops
// short of the kernel and finds only what the layers above have buffered.
func (s *Socket) readNothing(wait bool) error {
	deadline := longAgo
	if wait {
		deadline = time.Now().Add(time.Millisecond)
	}
	if err := s.conn.SetReadDeadline(deadline); err != nil {
		return err
	}
	if n, err := s.conn.Read(s.scratch[:]); n > 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
		return errNotQuiet
	}
	return s.conn.SetReadDeadline(time.Time{})
}

func (s *Socket) validate(ctx context.Context, ping func(context.Context, net.Conn) error) error {
	if err := s.probe(); err != nil || ping == nil {
		return err
	}
	c := &conn{socket: s.conn}
	defer context.AfterFunc(ctx, func() { Discard(c) })()
	if err := ping(ctx, c); err != nil {
		return fmt.Errorf("netpool: ping: %w", errors.Join(err, ctx.Err()))
	}
	return c.finish()
}

// close drops the error, which for TLS is only that a dead peer missed the farewell.
func (s *Socket) close() error {
	_ = s.conn.Close()
	return nil
}
