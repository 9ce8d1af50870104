package cistern

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/cistern/cistern/internal/lifespan"
)

const (
	// Never turns a time limit off.
	Never time.Duration = math.MaxInt64
	// Always is the [Config].ValidateAfter that validates before every loan,
	// except that of a resource which goes straight from Factory.New to a caller.
	Always time.Duration = -1
)

const defaultValidateAfter = time.Second

// Config holds a pool's settings. A zero field means its default, never "off":
// use [Never] to turn a time limit off.
type Config struct {
	// Name identifies the pool in errors, logs and metrics. Default "default".
	Name string

	// MaxSize is the most resources that exist at once, counting those that are
	// being created or destroyed. Default 10.
	MaxSize int

	// MinIdle is how many resources are kept ready beyond those lent, within
	// MaxSize. Set it to MaxSize for a pool of fixed size. Default 0.
	MinIdle int

	// Strategy decides how long a caller waits when no resource is ready.
	// Default Timeout(5 * time.Second).
	Strategy Strategy

	// MaxConcurrentCreates caps the calls of Factory.New that run at once, not
	// counting any that are stuck past CreateTimeout. The default is a slow start:
	// 10 at first, and more while creates succeed and callers wait.
	MaxConcurrentCreates int

	// CreateTimeout limits a call of Factory.New. Default 30s.
	CreateTimeout time.Duration

	// CheckTimeout limits a call of Factory.Validate or Factory.Reset. Default 1s.
	CheckTimeout time.Duration

	// DestroyTimeout limits a call of Factory.Destroy. Default 30s.
	DestroyTimeout time.Duration

	// ValidateAfter is how long a resource is trusted after it was created or
	// validated; a later loan validates it first. See also [Always]. Default 1s.
	ValidateAfter time.Duration

	// KeepAlive is how often an idle resource is validated. Default 2m.
	KeepAlive time.Duration

	// IdleTimeout is how long a resource beyond MinIdle may go unused, or the pool
	// may have more than it needs. Default 10m.
	IdleTimeout time.Duration

	// MaxLifetime is the age at which a resource is replaced, less a random
	// jitter of 2 to 8%. A lent resource is replaced on its return. Default 30m.
	MaxLifetime time.Duration

	// MaxUses is the number of loans after which a resource is replaced.
	// Default no limit.
	MaxUses int

	// LeakThreshold is how long a loan may last before it is logged with its
	// borrower's stack. Setting it records a stack for every loan. Default Never.
	LeakThreshold time.Duration

	// ReclaimAfter is how long a loan may last before it is logged and its
	// resource destroyed, even if the holder still uses it. Default Never.
	ReclaimAfter time.Duration

	// Rotate lends the resources in turn, to spread work over the backends behind one
	// address. By default the most recently used one goes first.
	Rotate bool

	// TrustUse makes ValidateAfter count from the last loan that ended without an
	// error, as in HikariCP and pgxpool. A busy resource is then never validated.
	TrustUse bool

	// RetryCreates has callers wait through failed creates for as long as their
	// strategy allows, as in HikariCP. By default they get the factory's error as soon
	// as nothing else can serve them.
	RetryCreates bool

	// AutoSize has the pool find, within MaxSize, how many loans at once get the most
	// work done. [Stats].Limit shows its present choice.
	AutoSize bool

	// Quota is a limit shared with other pools, of any type. Default none.
	Quota *Quota

	// Logger receives each overdue loan, and each kind of factory failure at most
	// once in 30 seconds. Default slog.Default().
	Logger *slog.Logger

	// Observer receives the pool's events. Default none.
	Observer Observer
}

// resolve fills in the defaults, and names every field that is wrong.
func (c *Config) resolve() error {
	c.Name = cmp.Or(c.Name, "default")
	if c.Strategy == nil {
		c.Strategy = defaultStrategy
	}
	err := errors.Join(
		setting("MaxSize", &c.MaxSize, 10),
		setting("MinIdle", &c.MinIdle, 0),
		setting("MaxConcurrentCreates", &c.MaxConcurrentCreates, 0),
		setting("CreateTimeout", &c.CreateTimeout, 30*time.Second),
		setting("CheckTimeout", &c.CheckTimeout, time.Second),
		setting("DestroyTimeout", &c.DestroyTimeout, 30*time.Second),
		setting("KeepAlive", &c.KeepAlive, 2*time.Minute),
		setting("IdleTimeout", &c.IdleTimeout, 10*time.Minute),
		setting("MaxLifetime", &c.MaxLifetime, 30*time.Minute),
		setting("MaxUses", &c.MaxUses, lifespan.Unlimited),
		setting("LeakThreshold", &c.LeakThreshold, Never),
		setting("ReclaimAfter", &c.ReclaimAfter, Never),
		checkStrategy(c.Strategy),
	)
	if c.ValidateAfter != Always {
		err = errors.Join(err, setting("ValidateAfter", &c.ValidateAfter, defaultValidateAfter))
	}
	if c.MaxSize > 0 && c.MinIdle > c.MaxSize {
		err = errors.Join(err, fmt.Errorf("Config.MinIdle (%d) is above Config.MaxSize (%d)", c.MinIdle, c.MaxSize))
	}
	if c.Quota != nil && c.Quota.ledger.Size() < 1 {
		err = errors.Join(err, fmt.Errorf("Config.Quota is below 1 (%d)", c.Quota.ledger.Size()))
	}
	return err
}

func setting[N int | time.Duration](name string, field *N, fallback N) error {
	if *field < 0 {
		return fmt.Errorf("Config.%s is negative (%v)", name, *field)
	}
	*field = cmp.Or(*field, fallback)
	return nil
}

func (c *Config) watchesLoans() bool { return min(c.LeakThreshold, c.ReclaimAfter) != Never }
