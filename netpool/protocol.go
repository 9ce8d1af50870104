package netpool

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"

	"github.com/cistern/cistern"
)

// A Protocol says how to make and look after connections whose state is of type S,
// such as an *smtp.Client. Only Dial is required.
//
// Its functions need no deadlines. Like a call's, their reads and writes are
// interrupted when their context ends.
type Protocol[S any] struct {
	// Dial connects. For TLS from the first byte, use a tls.Dialer.
	Dial func(ctx context.Context) (net.Conn, error)

	// Setup runs once for each connection. It reads the greeting, logs in, and returns
	// the state that calls are given. If it is nil the state is w itself, so S must be
	// *Wire or one of its interfaces, such as io.Writer.
	//
	// If the state has a buffer of its own, give it the method Buffered() int. The
	// connection is then not lent while that is above zero.
	Setup func(ctx context.Context, w *Wire) (S, error)

	// Ping sends a request and reads the whole reply. It runs as
	// [cistern.Factory].Validate does. Without it nothing is sent, so
	// [cistern.Config].KeepAlive does not keep a server from dropping an idle connection.
	Ping func(ctx context.Context, s S) error

	// Reset cleans the session between two loans, as [cistern.Factory].Reset does.
	Reset func(ctx context.Context, s S) error

	// Quit says goodbye before a healthy connection is closed, and has a second for it.
	Quit func(ctx context.Context, s S) error

	// Harmless reports whether a call's error leaves the connection fit for reuse, as
	// a refusal by the server does once it is read in full. By default none does. It
	// cannot excuse a read or write that failed.
	Harmless func(err error) bool

	// WriteOnly says that a write needs no reply, as in syslog. Otherwise a call that
	// ends with a write is an error, because the reply would go to the next borrower.
	WriteOnly bool
}

// Factory returns a factory for [cistern.New], or for anything else that takes one.
// Use the pool's connections with [Call].
func (p Protocol[S]) Factory() cistern.Factory[*Conn[S]] {
	f := cistern.Factory[*Conn[S]]{
		New:      p.connect,
		Prepare:  func(_ context.Context, c *Conn[S]) error { return broken(c.check()) },
		Validate: func(ctx context.Context, c *Conn[S]) error { return c.tend(ctx, "ping", p.Ping) },
		Reusable: func(c *Conn[S], err error) bool { return p.excuses(err) && c.wire.outOfStep() == nil },
		Destroy:  p.disconnect,
	}
	if p.Reset != nil {
		f.Reset = func(ctx context.Context, c *Conn[S]) error { return c.tend(ctx, "reset", p.Reset) }
	}
	return f
}

func (p *Protocol[S]) excuses(err error) bool {
	return err == nil || (p.Harmless != nil && p.Harmless(err))
}

func (p *Protocol[S]) connect(ctx context.Context) (*Conn[S], error) {
	c := &Conn[S]{protocol: p}
	if p.Dial == nil {
		return nil, errors.New("netpool: Protocol.Dial is missing")
	}
	if p.Setup == nil {
		var ok bool
		if c.state, ok = any(&c.wire).(S); !ok {
			return nil, fmt.Errorf("netpool: Protocol.Setup is missing, and a *Wire is not a %v", reflect.TypeFor[S]())
		}
	}
	socket, err := open(ctx, p.Dial)
	if err != nil {
		return nil, err
	}
	c.wire.socket = socket
	if p.Setup != nil {
		if err := c.setUp(ctx); err != nil {
			return nil, fmt.Errorf("netpool: setup: %w", err)
		}
	}
	return c, nil
}

func (p *Protocol[S]) disconnect(ctx context.Context, c *Conn[S]) error {
	socket := c.wire.socket
	defer socket.close(ctx)
	if !c.busy.TryLock() { // ReclaimAfter has taken it from under a call
		socket.abort()
		return nil
	}
	defer c.busy.Unlock()
	// The check also reads any session tickets. Closing with bytes unread would reset
	// the connection, and lose what was written but is not sent yet.
	if healthy := c.checkLocked() == nil; !healthy || p.Quit == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, farewell)
	defer cancel()
	if err := c.wire.during(ctx, func() error { return p.Quit(ctx, c.state) }); err != nil {
		return fmt.Errorf("netpool: quit: %w", err)
	}
	return nil
}
