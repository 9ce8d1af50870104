package netpool

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
)

var (
	errNoReply = errors.New("netpool: the call wrote a request and read no reply; set Protocol.WriteOnly if none is due")
	errNilCall = errors.New("netpool: Call was given a nil function")
)

// A Wire is the [net.Conn] on which a [Protocol] builds its state. It can be used
// only while a call or one of the Protocol's functions runs, and returns
// [net.ErrClosed] at other times.
type Wire struct {
	stream
	reader *bufio.Reader
}

// Reader returns the connection's buffered reader, which is always the same one.
// The connection is not lent while bytes are left in it. Read either through it or
// from the Wire, not both.
func (w *Wire) Reader() *bufio.Reader {
	if w.reader == nil {
		w.reader = bufio.NewReader(w)
	}
	return w.reader
}

// Close closes the connection for good.
func (w *Wire) Close() error {
	w.mu.Lock()
	open := w.open
	if open {
		w.failLocked(net.ErrClosed)
	}
	w.mu.Unlock()
	if !open {
		return net.ErrClosed
	}
	w.socket.close(context.Background())
	return nil
}

// expectNothing forgets a write that got no reply. It reports whether there was one
// that no failure explains.
func (w *Wire) expectNothing() (unanswered bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	unanswered, w.unanswered = w.unanswered && w.failure == nil, false
	return unanswered
}

// A Conn is a connection with its state, as a [Protocol]'s factory makes it.
type Conn[S any] struct {
	protocol *Protocol[S]

	busy   sync.Mutex // held by a call or a check, so that Destroy can tell when one runs
	wire   Wire
	state  S
	buffer interface{ Buffered() int } // the state, if it has that method
}

// Call returns a function for a pool's Do, which runs fn as [Conn.Call] does:
//
//	err := pool.Do(ctx, netpool.Call(ctx, func(c *smtp.Client) error { ... }))
func Call[S any](ctx context.Context, fn func(S) error) func(*Conn[S]) error {
	return func(c *Conn[S]) error { return c.Call(ctx, fn) }
}

// Call runs fn, which writes its requests and reads their whole replies. When ctx
// ends, fn's reads and writes fail, and its error is made to wrap the context's. A
// cancellation in the call's first 5 ms takes effect when those are over.
//
// The connection is reused only if fn returns nil or a harmless error, and none of
// its reads and writes failed. Otherwise later calls on it fail, and it is destroyed
// however the loan ends.
func (c *Conn[S]) Call(ctx context.Context, fn func(S) error) error {
	if fn == nil {
		return errNilCall
	}
	if !c.busy.TryLock() {
		return errInCall
	}
	defer c.busy.Unlock()
	// A write to a peer that has hung up seems to succeed, and no reply will show that
	// it did not. The loan may be old by now, so the check before it is not enough.
	if c.protocol.WriteOnly {
		if err := c.checkLocked(); err != nil {
			return err
		}
	}
	c.wire.socket.used = true
	return c.exchangeLocked(ctx, fn)
}

func (c *Conn[S]) exchangeLocked(ctx context.Context, fn func(S) error) error {
	return c.wire.during(ctx, func() error {
		err := fn(c.state)
		if c.wire.expectNothing() && !c.protocol.WriteOnly {
			c.wire.fail(errNoReply)
			if err == nil {
				return errNoReply
			}
		}
		if !c.protocol.excuses(err) {
			c.wire.fail(err)
		}
		return err
	})
}

// setUp runs Protocol.Setup, and closes the socket unless that succeeds.
func (c *Conn[S]) setUp(ctx context.Context) error {
	ready := false
	defer func() {
		if !ready {
			c.wire.socket.abort()
		}
	}()
	err := c.wire.during(ctx, func() (err error) {
		c.state, err = c.protocol.Setup(ctx, &c.wire)
		return err
	})
	if err == nil {
		c.wire.expectNothing() // a handshake may end with a write
		err = c.wire.outOfStep()
	}
	c.buffer, _ = any(c.state).(interface{ Buffered() int })
	ready = err == nil
	return err
}

// tend runs a ping or a reset, if there is one. It checks first, or fn could take a
// stale reply for its own and leave its own to the next borrower.
func (c *Conn[S]) tend(ctx context.Context, name string, fn func(context.Context, S) error) error {
	c.busy.Lock()
	defer c.busy.Unlock()
	if err := c.checkLocked(); err != nil || fn == nil {
		return err
	}
	err := c.exchangeLocked(ctx, func(s S) error { return fn(ctx, s) })
	if err == nil {
		err = c.wire.outOfStep()
	}
	if err != nil {
		return fmt.Errorf("netpool: %s: %w", name, err)
	}
	return nil
}

// check returns nil if the connection is fit for a call. Once it is not, it stays so.
func (c *Conn[S]) check() error {
	c.busy.Lock()
	defer c.busy.Unlock()
	return c.checkLocked()
}

func (c *Conn[S]) checkLocked() error {
	if err := c.wire.outOfStep(); err != nil {
		return err
	}
	err := errUnread
	if !c.holdsBytes() {
		err = c.wire.socket.check()
	}
	if errors.Is(err, errNoDeadline) && !c.wire.socket.used {
		return nil // it cannot be reused, but its first call has nobody's leftovers to fear
	}
	c.wire.fail(err)
	return err
}

func (c *Conn[S]) holdsBytes() bool {
	if c.wire.reader != nil && c.wire.reader.Buffered() > 0 {
		return true
	}
	return c.buffer != nil && c.buffer.Buffered() > 0
}
