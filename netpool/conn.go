package netpool

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/cistern/cistern"
)

// A conn is one borrower's handle on a socket. Each loan has its own, so a handle
// that was closed cannot reach the next borrower's traffic.
type conn struct {
	socket net.Conn
	loan   cistern.Pooled[*Socket] // zero during a ping

	mu          sync.Mutex
	busy        int // reads and writes under way
	closed      bool
	broken      bool
	unanswered  bool // nothing was read since the last write began
	hasDeadline bool
}

// Discard closes a connection from [Pool.Get] and destroys it, for when you know
// that its protocol is out of step. It does nothing after the connection's Close,
// so Close may be deferred. Any other connection is just closed.
func Discard(c net.Conn) {
	if c, ok := c.(*conn); ok {
		c.mu.Lock()
		c.broken = true
		c.mu.Unlock()
	}
	_ = c.Close() // the connection is unwanted, whatever the outcome
}

func (c *conn) Read(b []byte) (int, error) {
	if err := c.begin(false); err != nil {
		return 0, err
	}
	n, err := c.socket.Read(b)
	return n, c.end(n > 0, err)
}

func (c *conn) Write(b []byte) (int, error) {
	if err := c.begin(len(b) > 0); err != nil {
		return 0, err
	}
	n, err := c.socket.Write(b)
	return n, c.end(false, err)
}

func (c *conn) begin(asks bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	c.busy++
	c.unanswered = c.unanswered || asks
	return nil
}

func (c *conn) end(answered bool, err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.busy--
	c.unanswered = c.unanswered && !answered
	c.broken = c.broken || err != nil
	if err != nil && c.closed {
		return net.ErrClosed
	}
	return err
}

// Close hands the connection back.
func (c *conn) Close() error {
	err := c.finish()
	switch {
	case errors.Is(err, net.ErrClosed):
		return err
	case err != nil:
		c.loan.Discard()
	default:
		c.loan.Release()
	}
	return nil
}

var errOutOfStep = errors.New("netpool: the connection saw an error or has a request unanswered")

// finish closes the handle, and says why if the socket cannot be used again.
func (c *conn) finish() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	c.closed = true
	if c.busy > 0 {
		_ = c.socket.SetDeadline(longAgo) // failing that, destroying the socket unblocks them
	}
	if c.busy > 0 || c.broken || c.unanswered || (c.hasDeadline && c.socket.SetDeadline(time.Time{}) != nil) {
		return errOutOfStep
	}
	return nil
}

func (c *conn) SetDeadline(t time.Time) error     { return c.setDeadline(net.Conn.SetDeadline, t) }
func (c *conn) SetReadDeadline(t time.Time) error { return c.setDeadline(net.Conn.SetReadDeadline, t) }
func (c *conn) SetWriteDeadline(t time.Time) error {
	return c.setDeadline(net.Conn.SetWriteDeadline, t)
}

func (c *conn) setDeadline(set func(net.Conn, time.Time) error, t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	c.hasDeadline = c.hasDeadline || !t.IsZero()
	return set(c.socket, t)
}

func (c *conn) LocalAddr() net.Addr  { return c.socket.LocalAddr() }
func (c *conn) RemoteAddr() net.Addr { return c.socket.RemoteAddr() }
