package netpool

import (
	"cmp"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/loglimit"
)

// A conn is what [Pool.Get] lends. Each loan has its own, so one that was closed
// cannot reach the next borrower's traffic.
type conn struct {
	stream
	loan     cistern.Pooled[*Socket]
	pool     *Pool
	borrower borrower // it is kept here to save an allocation
}

// Discard closes a connection from [Pool.Get] and destroys it, for when you know
// that its protocol is out of step. It does nothing after the connection's Close,
// so Close may be deferred. Any other connection is just closed.
func Discard(c net.Conn) {
	if lent, ok := c.(*conn); !ok {
		_ = c.Close() // the connection is unwanted, whatever the outcome
	} else if lent.finish() {
		lent.loan.Discard()
	}
}

// Close hands the connection back.
func (c *conn) Close() error {
	if !c.finish() {
		return net.ErrClosed
	}
	defer c.loan.Release()
	if cause := c.outOfStep(); cause != nil {
		c.socket.spoiled = true
		c.pool.log.note(cause)
	} else if c.pool.idleLimit > 0 {
		c.socket.idleSince = time.Now()
	}
	return nil
}

// A lossLog says why connections that came back were not kept. The pool's own
// statistics only count them, as unusable.
type lossLog struct {
	logger *slog.Logger // nil for the default
	pool   string
	clock  clock.Clock

	mu     sync.Mutex
	logged loglimit.Limiter
}

func (l *lossLog) note(cause error) {
	kind := "failure"
	if errors.Is(cause, errUnanswered) { // it has its own pause, as nothing else tells the borrower of it
		kind = "unanswered"
	}
	l.mu.Lock()
	due, _ := l.logged.Allow(kind, l.clock.Now())
	l.mu.Unlock()
	if due {
		cmp.Or(l.logger, slog.Default()).Warn("netpool: a connection came back unfit for reuse", "pool", l.pool, "error", cause)
	}
}
