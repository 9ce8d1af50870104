package pgxcistern

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/cistern/cistern"
)

// discardSession is DISCARD ALL without the part that drops prepared statements,
// which pgx caches. As one simple query, it is one turn in a pooler's queue.
const discardSession = "set session authorization default; reset role; reset all; close all; unlisten *; " +
	"select pg_catalog.pg_advisory_unlock_all(); discard temp; discard sequences"

// A cleaning says how to return a session to the state that AfterConnect left.
type cleaning struct {
	sql        string
	setUpAgain bool    // the hooks talk to the server, so the SQL may undo their work
	setUpDoes  effects // what they do there
}

// planCleaning is called when the hooks have just run for the first time.
func (s *Session) planCleaning() cleaning {
	return cleaning{
		sql:        discardSession,
		setUpAgain: s.wire.wrote.Load() || s.conn.Config().AfterConnect != nil,
		setUpDoes:  s.wire.noted(),
	}
}

var quoteEscaper = strings.NewReplacer(`\`, `\\`, `'`, `''`)

// restoreParameters returns SQL that brings back a new connection's parameters. A
// pooler applies those of the connection string with SET, so RESET ALL loses them.
func restoreParameters(c *pgconn.PgConn) (sql string) {
	for _, name := range []string{
		"application_name", "client_encoding", "DateStyle", "IntervalStyle", "search_path", "standard_conforming_strings", "TimeZone",
	} {
		if value := c.ParameterStatus(name); value != "" {
			sql += fmt.Sprintf("; select pg_catalog.set_config('%s', E'%s', false)", name, quoteEscaper.Replace(value))
		}
	}
	return sql
}

// reset is the pool's Reset, if it has one.
func (s *Session) reset(ctx context.Context) error {
	config := s.factory.config
	if config.AfterRelease != nil && !config.AfterRelease(s.conn) {
		return errors.New("pgxcistern: AfterRelease refused the connection")
	}
	if config.CleanAlways || s.wire.noted() != 0 {
		return s.guard(ctx, s.clean)
	}
	return nil
}

// cleanAndRelease stands in for Reset in a pool that has none. After a failure the
// session's effects are still noted, so Release closes it.
func (s *Session) cleanAndRelease(loan cistern.Pooled[*Session]) {
	defer loan.Release()
	var err error
	defer func() {
		if panicked := recover(); panicked != nil {
			err = fmt.Errorf("AfterConnect panicked: %v", panicked)
		}
		if err != nil {
			s.factory.logFailedCleaning(err)
		}
	}()
	ctx, cancel := context.WithTimeout(s.wire.life, s.factory.settings().CheckTimeout)
	defer cancel()
	err = s.guard(ctx, s.clean)
}

// logFailedCleaning logs once in 30 seconds at most, as the pool does for its own calls.
func (f *factory) logFailedCleaning(err error) {
	now, last := time.Now(), f.loggedAt.Load()
	if (last == nil || now.Sub(*last) >= 30*time.Second) && f.loggedAt.CompareAndSwap(last, &now) {
		f.logger().Warn("pgxcistern: a session could not be cleaned, and is replaced", "pool", f.sessions.Stats().Name, "error", err)
	}
}

func (f *factory) logger() *slog.Logger { return cmp.Or(f.config.Pool.Logger, slog.Default()) }

func (s *Session) clean(ctx context.Context) error {
	found := s.wire.noted()
	if err := s.conn.PgConn().Exec(ctx, s.cleaning.sql).Close(); err != nil {
		return err
	}
	s.dropNotifications()
	if (found|s.cleaning.setUpDoes)&changedStatements != 0 {
		if err := s.conn.DeallocateAll(ctx); err != nil {
			return err
		}
	}
	if s.cleaning.setUpAgain {
		if err := s.setUpAgain(ctx); err != nil {
			return err
		}
	}
	// Only a clean session tells whether the server is read-only, or just the borrower was.
	if found&refusedWrite != 0 {
		server, err := s.inspect(ctx)
		if err != nil {
			return err
		}
		if server.readOnly && s.factory.primary.refused(s.born, s.stopgap, time.Now()) {
			s.factory.sessions.Invalidate()
		}
	}
	s.wire.effects.Store(0)
	return nil
}

func (s *Session) setUpAgain(ctx context.Context) error {
	if hook := s.conn.Config().AfterConnect; hook != nil {
		if err := hook(ctx, s.conn.PgConn()); err != nil {
			return err
		}
	}
	return s.afterConnect(ctx)
}

// dropNotifications empties pgx's buffer, which it does before it looks at the context.
func (s *Session) dropNotifications() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	for {
		if n, _ := s.conn.WaitForNotification(ended); n == nil {
			return
		}
	}
}
