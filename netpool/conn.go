package netpool

import (
	"cmp"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/cistern/cistern"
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

// logPause is the least time between two lines about the same kind of cause.
const logPause = 30 * time.Second

// A lossLog says why connections that came back were not kept. The pool's own
// statistics only count them, as unusable.
type lossLog struct {
	logger *slog.Logger // nil for the default
	pool   string

	mu sync.Mutex
	// An unanswered request has its own pause, as nothing else tells the borrower of it.
	unansweredAt, failureAt time.Time
}

func (l *lossLog) note(cause error) {
	last := &l.failureAt
	if errors.Is(cause, errUnanswered) {
		last = &l.unansweredAt
	}
	l.mu.Lock()
	due := time.Since(*last) >= logPause
	if due {
		*last = time.Now()
	}
	l.mu.Unlock()
	if due {
		cmp.Or(l.logger, slog.Default()).Warn("netpool: a connection came back unfit for reuse", "pool", l.pool, "error", cause)
	}
}
