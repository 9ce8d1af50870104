package pgxcistern

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cistern/cistern"
)

// txIdle is the status of a connection that is outside any transaction.
const txIdle = 'I'

// Who may use a session's pgx.Conn.
const (
	withPool int32 = iota
	withBorrower
	withNobody // the session is being closed, or has been hijacked
)

// A Session is a connection as [Pool.Underlying] holds it. Borrowing one from there
// bypasses the tracers, and unless [Config].CleanAlways is set, a session that such
// a borrower changes is replaced instead of cleaned.
type Session struct {
	// Fixed once the session has started.
	factory      *factory
	conn         *pgx.Conn
	wire         *wire
	born         time.Time
	behindPooler bool // PgBouncer or the like stands before the server
	stopgap      bool // it is read-only, and the pool is looking for a new primary
	cleaning     cleaning

	watchdogs sync.WaitGroup
	holder    atomic.Int32

	// These belong to the holder.
	row   slab[row]
	rows  slab[rows]
	conns slab[Conn]
}

// Conn returns pgx's connection.
func (s *Session) Conn() *pgx.Conn { return s.conn }

// start runs AfterConnect, and learns what the session is connected to.
func (s *Session) start(ctx context.Context) error {
	parameters := restoreParameters(s.conn.PgConn())
	if err := s.afterConnect(ctx); err != nil {
		return err
	}
	s.cleaning = s.planCleaning()
	server, err := s.inspect(ctx)
	if err != nil {
		return err
	}
	if s.behindPooler = server.behindPooler; s.behindPooler {
		s.cleaning.sql += parameters
	}
	s.born = time.Now()
	s.stopgap = s.factory.primary.connected(server.readOnly, s.born)
	s.wire.effects.Store(0)
	return nil
}

func (s *Session) afterConnect(ctx context.Context) error {
	if hook := s.factory.config.AfterConnect; hook != nil {
		if err := hook(ctx, s.conn); err != nil {
			return err
		}
	}
	if !s.atRest() {
		return errors.New("pgxcistern: AfterConnect left the connection closed, busy or in a transaction")
	}
	return nil
}

type serverFacts struct{ behindPooler, readOnly bool }

// inspect asks in a simple query, which leaves nothing prepared. A pooler gives
// itself away by making up the process ID that it announces.
func (s *Session) inspect(ctx context.Context) (serverFacts, error) {
	pgConn := s.conn.PgConn()
	results, err := pgConn.Exec(ctx, "select pg_catalog.pg_backend_pid(), pg_catalog.current_setting('transaction_read_only')").ReadAll()
	if err != nil && pgConn.IsClosed() {
		return serverFacts{}, err
	}
	if err != nil || len(results) != 1 || len(results[0].Rows) != 1 || len(results[0].Rows[0]) != 2 {
		return serverFacts{}, nil // another kind of server that speaks the protocol
	}
	answer := results[0].Rows[0]
	return serverFacts{
		behindPooler: string(answer[0]) != strconv.FormatUint(uint64(pgConn.PID()), 10),
		readOnly:     string(answer[1]) == "on",
	}, nil
}

// atRest looks at the connection's own state, because a ping succeeds inside an
// abandoned transaction, where the next borrower's writes would be lost.
func (s *Session) atRest() bool {
	c := s.conn.PgConn()
	return !c.IsClosed() && !c.IsBusy() && c.TxStatus() == txIdle
}

// lend passes the session to a borrower. It is the pool's Prepare, if it has one.
func (s *Session) lend(ctx context.Context) error {
	if !s.holder.CompareAndSwap(withPool, withBorrower) {
		return fmt.Errorf("pgxcistern: ReclaimAfter passed before the loan began: %w", cistern.ErrBroken)
	}
	hook := s.factory.config.PrepareConn
	if hook == nil {
		return nil
	}
	ok, err := hook(ctx, s.conn)
	if err == nil && !ok {
		err = fmt.Errorf("pgxcistern: PrepareConn refused the connection: %w", cistern.ErrBroken)
	}
	if err != nil {
		s.holder.CompareAndSwap(withBorrower, withPool)
	}
	return err
}

// handBack ends a loan, after a cleaning in the background if the session needs one.
func (s *Session) handBack(loan cistern.Pooled[*Session]) {
	if s.wire.noted() == 0 || s.factory.resetsAlways() || !s.atRest() {
		loan.Release()
		return
	}
	go s.cleanAndRelease(loan)
}

// takeBack passes the session to the pool, and reports whether it can be kept.
func (s *Session) takeBack() bool {
	s.holder.CompareAndSwap(withBorrower, withPool)
	return s.atRest() && (s.wire.noted() == 0 || s.factory.resetsAlways())
}

// leavePool makes an ordinary connection of a hijacked session.
func (s *Session) leavePool() {
	if s.holder.Swap(withNobody) != withNobody {
		s.factory.open.Add(-1)
		s.wire.pooled.Store(false)
	}
}

// close is the pool's Destroy.
func (s *Session) close(ctx context.Context) {
	holder := s.holder.Swap(withNobody)
	if holder != withNobody {
		s.factory.open.Add(-1)
	}
	defer s.disconnect(ctx, holder == withPool)
	if hook := s.factory.config.BeforeClose; hook != nil && holder == withPool {
		hook(s.conn)
	}
}

// disconnect stops any query, and returns when the server has let go of the
// connection, so that the pool's size is a limit for the server too. A server that
// stays silent for CheckTimeout is cut off. Unless the pgx.Conn is owned, somebody
// may still be using it, and only its CancelRequest may be called.
func (s *Session) disconnect(ctx context.Context, owned bool) {
	pgConn, life, patience := s.conn.PgConn(), s.wire.life, s.factory.patience
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	defer context.AfterFunc(ctx, s.wire.cut)()

	running := !owned || pgConn.IsBusy()
	if owned {
		_ = pgConn.Close(ctx) // the wire reports nothing, and pgx may be closing it already
	} else {
		_ = s.wire.Close()
	}
	// A cancel request that overtakes its query is ignored, so a slow end gets another.
	if running {
		_ = pgConn.CancelRequest(life)
	}
	if sleep(life, patience/2) {
		_ = pgConn.CancelRequest(life)
	}
	<-life.Done()
	if owned {
		<-pgConn.CleanupDone()
	}
	s.watchdogs.Wait()
}
