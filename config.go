package cistern

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/cistern/cistern/internal/lifespan"
	"github.com/cistern/cistern/internal/parse"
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

// maxSettingText bounds the work that a name or a value can cause.
const maxSettingText = 4096

// Set changes one setting from text, for flags, environments, files and URLs.
//
// The name is a field's, in any letter case, with or without _ or -. Durations need
// a unit, as in "30s", or are "never", or "always" for ValidateAfter. Switches are
// "true" or "false", "yes" or "no", "on" or "off". Strategies are written as in Go,
// "shed(maxwaiters(100, timeout(50ms)))", and the built-in ones print in that form.
// Spaces and quotes around a name or a value are ignored. Quota, Logger and Observer
// can be set only in code.
//
// An error quotes the name as it was given and says what would be right, and c is
// then unchanged. Settings may come in any order, as it is [New] that checks them
// against each other.
func (c *Config) Set(name, value string) error {
	if err := c.set(name, value); err != nil {
		return fmt.Errorf("cistern: setting %s: %w", parse.Quote(name), err)
	}
	return nil
}

func (c *Config) set(name, value string) error {
	if max(len(name), len(value)) > maxSettingText {
		return fmt.Errorf("the text is too long; a name or a value has at most %d bytes", maxSettingText)
	}
	var known []string
	fields, word := reflect.ValueOf(c).Elem(), parse.Word(name)
	for _, field := range reflect.VisibleFields(fields.Type()) {
		if !field.IsExported() {
			continue
		}
		set := c.setter(fields.FieldByIndex(field.Index).Addr().Interface())
		switch named := word == strings.ToLower(field.Name); {
		case named && set == nil:
			return fmt.Errorf("text cannot set it; assign Config.%s in code", field.Name)
		case named:
			return set(value)
		case set != nil:
			known = append(known, field.Name)
		}
	}
	return errors.New("unknown name; the settings are " + strings.Join(known, ", "))
}

// setter takes a pointer to a field of c, and returns the function that sets the
// field from text, or nil if its type has no text form.
func (c *Config) setter(field any) func(text string) error {
	switch field := field.(type) {
	case *string:
		return assignParsed(field, parse.Text)
	case *bool:
		return assignParsed(field, parse.Bool)
	case *int:
		return assignParsed(field, parse.Count)
	case *Strategy:
		return assignParsed(field, parseStrategy)
	case *time.Duration:
		if field == &c.ValidateAfter {
			return assignParsed(field, parseValidateAfter)
		}
		return assignParsed(field, parseTimeLimit)
	}
	return nil
}

func assignParsed[V any](field *V, read func(string) (V, error)) func(string) error {
	return func(text string) error {
		v, err := read(text)
		if err == nil {
			*field = v
		}
		return err
	}
}

func parseValidateAfter(text string) (time.Duration, error) {
	if parse.Word(text) == "always" {
		return Always, nil
	}
	return parseTimeLimit(text)
}

func parseTimeLimit(text string) (time.Duration, error) {
	switch parse.Word(text) {
	case "never":
		return Never, nil
	case "always":
		return 0, fmt.Errorf("%s is only for ValidateAfter; write a duration such as 30s, or never", parse.Quote(text))
	}
	return parse.Duration(text)
}

func parseStrategy(text string) (Strategy, error) {
	name, args, err := parse.Call(text)
	switch {
	case err != nil:
		return nil, err
	case name == "nil" && len(args) == 0:
		return nil, nil
	case name == "block" && len(args) == 0:
		return Block(), nil
	case name == "failfast" && len(args) == 0:
		return FailFast(), nil
	case name == "timeout" && len(args) == 1:
		d, err := parseTimeLimit(args[0])
		return Timeout(d), err
	case name == "shed" && len(args) == 1:
		next, err := parseStrategy(args[0])
		return Shed(next), err
	case name == "maxwaiters" && len(args) == 2:
		n, err := parse.Count(args[0])
		if err != nil {
			return nil, err
		}
		next, err := parseStrategy(args[1])
		return MaxWaiters(n, next), err
	}
	forms := []string{"block()", "failfast()", "timeout(5s)", "maxwaiters(100, timeout(5s))", "shed(timeout(5s))"}
	for _, form := range forms {
		if strings.HasPrefix(form, name+"(") {
			return nil, fmt.Errorf("%s has the wrong number of arguments; write it like %s", parse.Quote(text), form)
		}
	}
	return nil, fmt.Errorf("%s is not a strategy; write one like %s", parse.Quote(text), strings.Join(forms, " or "))
}

// strategyText names a strategy that a built-in one wraps. One that does not print
// itself is shown by its type, since reading its fields could race with its use.
func strategyText(s Strategy) string {
	if _, prints := s.(fmt.Stringer); prints {
		return fmt.Sprint(s)
	}
	return fmt.Sprintf("%T", s)
}
