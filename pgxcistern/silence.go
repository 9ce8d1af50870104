package pgxcistern

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// longestQueue is the limit on a check behind a busy pooler. It is PgBouncer's own
// default for query_wait_timeout.
const longestQueue = 2 * time.Minute

var errSilent = errors.New("pgxcistern: the server did not answer within CheckTimeout")

// guard runs fn, which talks to the server, and cuts the connection if the server
// has gone silent. pgx would go on waiting for it for another 15 seconds.
func (s *Session) guard(ctx context.Context, fn func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s.watchdogs.Go(func() {
		if s.fallsSilent(ctx) {
			cancel(errSilent)
		}
	})
	err := fn(ctx)
	if err != nil && errors.Is(context.Cause(ctx), errSilent) {
		s.wire.cut()
		return fmt.Errorf("%w (%v): %w", errSilent, s.factory.patience, context.DeadlineExceeded)
	}
	return err
}

// fallsSilent returns true once a request is overdue, and false when ctx ends.
func (s *Session) fallsSilent(ctx context.Context) bool {
	for half := s.factory.patience / 2; sleep(ctx, half); {
		s.wire.wrote.Store(false) // a further request would mean that this one was answered
		if s.behindPooler && !s.factory.queue.hasPassed(ctx, s.probe) {
			continue
		}
		if sleep(ctx, half) && !s.wire.wrote.Load() {
			return true
		}
	}
	return false
}

// poolerQueue tells a request that is waiting in a pooler's queue from one that is
// lost. To the sender they look alike, but a pooler serves in order: once it has
// answered a later request, the earlier one is no longer in the queue.
type poolerQueue struct {
	turn   chan struct{} // held during a probe, so that there is one at most
	passed time.Time     // no request from before this time is still queued
}

// hasPassed waits until the requests that were sent before the call have left the
// queue. It returns false if it cannot tell.
func (q *poolerQueue) hasPassed(ctx context.Context, probe func() bool) bool {
	asked := time.Now()
	select {
	case q.turn <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	defer func() { <-q.turn }()
	if began := time.Now(); q.passed.Before(asked) && ctx.Err() == nil && probe() {
		q.passed = began
	}
	return !q.passed.Before(asked)
}

// probe pings the pooler on a connection of its own. It returns true when that has
// been answered, or if the pooler cannot be reached, and false if it was refused.
func (s *Session) probe() bool {
	config := s.conn.Config()
	config.Tracer, config.ValidateConnect, config.AfterConnect, config.OnNotification = nil, nil, nil, nil
	ctx, cancel := context.WithTimeout(s.wire.life, s.factory.patience)
	defer cancel()
	conn, wire, err := dial(ctx, config)
	if err != nil {
		return !errors.As(err, new(*pgconn.PgError))
	}
	probe := &Session{factory: s.factory, conn: conn, wire: wire}
	defer probe.disconnect(s.wire.life, true)
	return conn.Ping(s.wire.life) == nil
}
