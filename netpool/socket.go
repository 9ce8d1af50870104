package netpool

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// A Socket is a connection as the underlying pool holds it. Borrow with [Pool.Get].
type Socket struct {
	conn    net.Conn
	pending func() bool // whether a read of the kernel's socket would return; nil if unknown
	layered bool        // something above the kernel, such as TLS, may hold or consume bytes
	foreign bool        // a layer of unknown make, which may override or ignore deadlines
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
	secure, isTLS := c.(*tls.Conn)
	if isTLS {
		if err := secure.HandshakeContext(ctx); err != nil { // or the first probe would begin it
			return nil, errors.Join(err, c.Close())
		}
	}
	_ = c.SetDeadline(time.Time{}) // a connection without deadlines has none to clear

	s := &Socket{conn: c, layered: !isBare(c), foreign: !isBare(c) && (!isTLS || !isBare(secure.NetConn()))}
	if raw := kernelSocket(c); raw != nil {
		s.pending = peeker(raw)
	}
	return s, nil
}

func isBare(c net.Conn) bool {
	switch c.(type) {
	case *net.TCPConn, *net.UnixConn:
		return true
	}
	return false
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
	switch {
	case s.pending == nil:
		return s.readNothing(true)
	case !s.layered && s.pending():
		return errNotQuiet
	case !s.layered:
		return nil
	}
	// Bytes under TLS may be mere session tickets, and only reading them tells. That
	// read can run out of time before it starts, so the peek has the last word.
	for range 5 {
		pending := s.pending()
		if err := s.readNothing(pending); err != nil || !pending {
			return err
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
	read := s.conn.Read
	if s.foreign {
		read = s.readOrInterrupt
	}
	if n, err := read(s.scratch[:]); n > 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
		return errNotQuiet
	}
	return s.conn.SetReadDeadline(time.Time{})
}

// readOrInterrupt ends a read that outlasts its deadline: by setting that again, for
// a wrapper that put its own in its place, and failing that by closing.
func (s *Socket) readOrInterrupt(b []byte) (int, error) {
	var watchdog sync.WaitGroup
	defer watchdog.Wait()
	finished := make(chan struct{})
	defer close(finished)
	overran := func(d time.Duration) bool {
		select {
		case <-finished:
			return false
		case <-time.After(d):
			return true
		}
	}
	watchdog.Go(func() {
		if overran(2*time.Millisecond) && (s.conn.SetReadDeadline(longAgo) != nil || overran(50*time.Millisecond)) {
			_ = s.close()
		}
	})
	return s.conn.Read(b)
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
