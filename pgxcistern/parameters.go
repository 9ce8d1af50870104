package pgxcistern

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/cistern/cistern"
)

// pgxpoolNames gives the setting for each of pgxpool's parameters, and what a zero
// means there. If that is empty, a zero is refused.
var pgxpoolNames = map[string]struct{ setting, zero string }{
	"maxconns":          {"MaxSize", ""},
	"minconns":          {"MinIdle", "0"},
	"minidleconns":      {"MinIdle", "0"},
	"maxconnlifetime":   {"MaxLifetime", "never"},
	"maxconnidletime":   {"IdleTimeout", "1m"}, // pgxpool closes them at its next health check
	"healthcheckperiod": {"KeepAlive", ""},
	"pingtimeout":       {"CheckTimeout", "never"},
}

var withoutSeparators = strings.NewReplacer("_", "", "-", "", " ", "")

func plain(name string) string { return withoutSeparators.Replace(strings.ToLower(name)) }

// takeParameters moves the pool's parameters from params to c.
func (c *Config) takeParameters(params map[string]string) error {
	givenAs := map[string]string{} // the parameter that decided each setting
	for _, key := range slices.Sorted(maps.Keys(params)) {
		name, value := strings.ToLower(strings.TrimSpace(key)), params[key]
		if !strings.HasPrefix(name, "pool_") && !strings.HasPrefix(name, "pool-") {
			continue
		}
		delete(params, key)
		name = name[len("pool_"):]
		if alias, ok := pgxpoolNames[plain(name)]; ok {
			if name = alias.setting; isZero(name, value) {
				if value = alias.zero; value == "" {
					return fmt.Errorf("%s must be above zero", key)
				}
			}
		}

		minIdle := c.Pool.MinIdle
		if err := c.set(name, value); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		switch other := givenAs[plain(name)]; {
		case c.Pool.MinIdle < minIdle: // of pgxpool's two minimums, the larger satisfies both
			c.Pool.MinIdle = minIdle
		case other == "" || plain(name) == "minidle":
			givenAs[plain(name)] = key
		default:
			return fmt.Errorf("%s and %s are the same setting; give one of them", other, key)
		}
	}
	if c.Pool.MaxSize > 0 && c.Pool.MinIdle > c.Pool.MaxSize {
		return fmt.Errorf("%s is above %s", givenAs["minidle"], givenAs["maxsize"])
	}
	return nil
}

// isZero reports whether value is a zero, which pgxpool takes with no unit too.
func isZero(setting, value string) bool {
	var read cistern.Config
	return strings.TrimSpace(value) == "0" || read.Set(setting, value) == nil && reflect.ValueOf(read).IsZero()
}

// set reads this package's own two settings as cistern's of the same type, so that
// all of them take the same spellings.
func (c *Config) set(name, value string) error {
	var read cistern.Config
	switch plain(name) {
	case "cleanalways":
		if read.Set("TrustUse", value) != nil {
			return fmt.Errorf("%q is neither true nor false", value)
		}
		c.CleanAlways = read.TrustUse
	case "maxconnlifetimejitter":
		if !isZero("MaxLifetime", value) && read.Set("MaxLifetime", value) != nil {
			return fmt.Errorf("%q is not a duration of zero or more, such as 5m", value)
		}
		c.MaxConnLifetimeJitter = read.MaxLifetime
	default:
		return c.Pool.Set(name, value)
	}
	return nil
}
