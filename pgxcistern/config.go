package pgxcistern

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/cistern/cistern"
)

// Config holds a pool's settings. Start from [ParseConfig].
type Config struct {
	// ConnConfig says where to connect, and how. If its Tracer is also a
	// pgxpool.AcquireTracer or a pgxpool.ReleaseTracer, the pool calls it.
	ConnConfig *pgx.ConnConfig

	// BeforeConnect may change a copy of ConnConfig for one new connection, to
	// give it a fresh password for example.
	BeforeConnect func(context.Context, *pgx.ConnConfig) error

	// AfterConnect sets up a new connection. If it sends anything to the server,
	// it runs again each time that the session has been cleaned.
	AfterConnect func(context.Context, *pgx.Conn) error

	// PrepareConn runs before each loan, with the borrower's context. An error is
	// the borrower's error, and false gets it another connection. Either one closes
	// this connection.
	PrepareConn func(context.Context, *pgx.Conn) (bool, error)

	// AfterRelease runs in the background after each loan. False closes the connection.
	AfterRelease func(*pgx.Conn) bool

	// BeforeClose runs before the pool closes a connection, unless ReclaimAfter
	// took it from a holder who may still be using it.
	BeforeClose func(*pgx.Conn)

	// CleanAlways cleans the session after every loan, and not only after a
	// statement such as SET. That also undoes set_config, advisory locks and
	// temporary tables, for a round trip in the background.
	CleanAlways bool

	// MaxConnLifetimeJitter is the most that is added, at random, to
	// Pool.MaxLifetime for each connection.
	MaxConnLifetimeJitter time.Duration

	// Pool holds cistern's own settings. Its CheckTimeout is how long the server
	// may leave a ping, a cleaning or a goodbye unanswered. Time that a ping or a
	// cleaning spends in the queue of a pooler such as PgBouncer does not count.
	Pool cistern.Config
}

// Copy returns a copy that can be changed without affecting c.
func (c *Config) Copy() *Config {
	dup := *c
	dup.ConnConfig = c.ConnConfig.Copy()
	return &dup
}

// ConnString returns the string that c was parsed from.
func (c *Config) ConnString() string { return c.ConnConfig.ConnString() }

// ParseConfig reads a connection string as [pgx.ParseConfig] does, and takes out
// the parameters that begin with "pool_". These are pgxpool's eight,
// pool_clean_always, and any name that [cistern.Config.Set] knows:
//
//	postgres://app@db/shop?pool_max_conns=20&pool_leak_threshold=30s
//
// Any other pool_ parameter is refused by name. The defaults for the size, the
// lifetime and the idle time are pgxpool's, and as there a connection is pinged
// only when it has gone unused for a second.
func ParseConfig(connString string) (*Config, error) {
	connConfig, err := pgx.ParseConfig(connString)
	if err != nil {
		return nil, err
	}
	c := &Config{
		ConnConfig: connConfig,
		Pool:       cistern.Config{MaxLifetime: time.Hour, IdleTimeout: 30 * time.Minute, TrustUse: true},
	}
	if err := c.takeParameters(connConfig.RuntimeParams); err != nil {
		return nil, pgconn.NewParseConfigError(connString, "bad pool parameter", err)
	}
	c.Pool.MaxSize = cmp.Or(c.Pool.MaxSize, max(4, runtime.NumCPU(), c.Pool.MinIdle))
	return c, nil
}

// check refuses what cistern.New cannot see.
func (c *Config) check() error {
	switch {
	case c == nil || c.ConnConfig == nil:
		return errors.New("pgxcistern: Config.ConnConfig is missing; start from ParseConfig")
	case c.MaxConnLifetimeJitter < 0:
		return fmt.Errorf("pgxcistern: Config.MaxConnLifetimeJitter is negative (%v)", c.MaxConnLifetimeJitter)
	}
	return nil
}
