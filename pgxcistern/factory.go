package pgxcistern

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/cistern/cistern"
)

// The SQLSTATE codes that the pool acts on.
const (
	readOnlyTransaction = "25006"
	tooManyConnections  = "53300"
)

// The defaults of cistern.Config that the factory needs to know.
const (
	defaultCheckTimeout  = time.Second
	defaultCreateTimeout = 30 * time.Second
	defaultMaxLifetime   = 30 * time.Minute
)

// A factory makes a pool's sessions, and holds what they share.
type factory struct {
	config   *Config
	sessions *cistern.Pool[*Session]
	patience time.Duration // the user's CheckTimeout
	lifetime time.Duration // the user's MaxLifetime
	open     atomic.Int64  // sessions that are set up and not yet being closed
	primary  primary
	queue    poolerQueue
	loggedAt atomic.Pointer[time.Time] // the last failed cleaning in the log
}

func newFactory(c *Config) *factory {
	return &factory{
		config:   c,
		patience: cmp.Or(c.Pool.CheckTimeout, defaultCheckTimeout),
		lifetime: cmp.Or(c.Pool.MaxLifetime, defaultMaxLifetime),
		queue:    poolerQueue{turn: make(chan struct{}, 1)},
	}
}

func (f *factory) functions() cistern.Factory[*Session] {
	functions := cistern.Factory[*Session]{
		New:      f.connect,
		Expires:  f.expires,
		Validate: func(ctx context.Context, s *Session) error { return s.guard(ctx, s.conn.Ping) },
		Reusable: func(s *Session, _ error) bool { return s.takeBack() },
		Destroy: func(ctx context.Context, s *Session) error {
			s.close(ctx)
			return nil
		},
	}
	// Only ReclaimAfter closes a session under its borrower, so only then need a session know that it is lent.
	if f.config.PrepareConn != nil || cmp.Or(f.config.Pool.ReclaimAfter, cistern.Never) != cistern.Never {
		functions.Prepare = func(ctx context.Context, s *Session) error { return s.lend(ctx) }
	}
	if f.resetsAlways() {
		functions.Reset = func(ctx context.Context, s *Session) error { return s.reset(ctx) }
	}
	return functions
}

// resetsAlways reports whether there is work to do after every loan. Otherwise the
// pool has no Reset, which would cost each loan a goroutine.
func (f *factory) resetsAlways() bool { return f.config.CleanAlways || f.config.AfterRelease != nil }

// settings widens the two limits that the sessions apply for themselves. A
// negative one stays as it is, to be refused.
func (f *factory) settings() cistern.Config {
	c := f.config.Pool
	if f.patience > 0 {
		c.CheckTimeout = max(f.patience, longestQueue)
	}
	if f.lifetime > 0 {
		c.MaxLifetime = f.lifetime + min(f.config.MaxConnLifetimeJitter, cistern.Never-f.lifetime)
	}
	return c
}

func (f *factory) expires(s *Session) time.Time {
	switch jitter := f.config.MaxConnLifetimeJitter; {
	case s.stopgap:
		return s.born.Add(min(stopgapLifetime, f.lifetime))
	case jitter > 0 && f.lifetime != cistern.Never:
		return s.born.Add(f.lifetime).Add(rand.N(jitter))
	}
	return time.Time{}
}

// A server counts the connections that are still starting against its limit, so it
// can refuse the whole of a burst that it has some room for. While the pool has no
// connection for its callers to wait for, each such refusal is tried again a few
// times, after a random pause that doubles.
const (
	crowdedRetries = 5
	crowdedPause   = 50 * time.Millisecond
)

func (f *factory) connect(ctx context.Context) (*Session, error) {
	for try := 0; ; try++ {
		s, err := f.connectOnce(ctx)
		var refusal *pgconn.PgError
		crowded := errors.As(err, &refusal) && refusal.Code == tooManyConnections
		if !crowded || try == crowdedRetries || !sleep(ctx, rand.N(crowdedPause<<try)) || f.open.Load() > 0 {
			return s, err
		}
	}
}

func (f *factory) connectOnce(ctx context.Context) (*Session, error) {
	config := f.config.ConnConfig.Copy()
	if f.config.BeforeConnect != nil {
		if err := f.config.BeforeConnect(ctx, config); err != nil {
			return nil, err
		}
	}
	if hosts := countHosts(config); hosts > 1 && config.ConnectTimeout == 0 {
		// Otherwise a silent first host would use up all the time, on every attempt.
		config.ConnectTimeout = cmp.Or(f.config.Pool.CreateTimeout, defaultCreateTimeout) / time.Duration(hosts)
	}
	conn, wire, err := dial(ctx, config)
	if err != nil {
		return nil, err
	}
	s := &Session{factory: f, conn: conn, wire: wire}
	ready := false
	defer func() {
		if !ready {
			s.disconnect(context.WithoutCancel(ctx), true)
		}
	}()
	if err := s.start(ctx); err != nil {
		return nil, err
	}
	ready = true
	f.open.Add(1)
	return s, nil
}

// countHosts counts a host once, although sslmode=prefer lists it twice.
func countHosts(c *pgx.ConnConfig) int {
	hosts := map[string]bool{net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port))): true}
	for _, fallback := range c.Fallbacks {
		hosts[net.JoinHostPort(fallback.Host, strconv.Itoa(int(fallback.Port)))] = true
	}
	return len(hosts)
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
