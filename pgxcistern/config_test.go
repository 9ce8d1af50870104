package pgxcistern_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/pgxcistern"
)

// Nothing in this file connects.
const unusedURL = "postgres://app:secret@127.0.0.1:1/shop?sslmode=disable&"

func TestParametersSetThePoolAndAreNotSentToTheServer(t *testing.T) {
	type config = pgxcistern.Config
	for parameters, change := range map[string]func(*config){
		"":                    func(*config) {},
		"pool_max_conns=7":    func(c *config) { c.Pool.MaxSize = 7 },
		"POOL_Max-Conns=%207": func(c *config) { c.Pool.MaxSize = 7 },
		"pool_max_size=7":     func(c *config) { c.Pool.MaxSize = 7 },
		"pool_min_conns=0":    func(*config) {},
		"pool_min_conns=3000": func(c *config) { c.Pool.MinIdle, c.Pool.MaxSize = 3000, 3000 },

		"pool_min_conns=3&pool_min_idle_conns=1": func(c *config) { c.Pool.MinIdle = 3 },
		"pool_min_conns=1&pool_min_idle_conns=3": func(c *config) { c.Pool.MinIdle = 3 },

		"pool_max_conn_lifetime=5m":        func(c *config) { c.Pool.MaxLifetime = 5 * time.Minute },
		"pool_max_conn_lifetime=0":         func(c *config) { c.Pool.MaxLifetime = cistern.Never },
		"pool_max_conn_lifetime=0s":        func(c *config) { c.Pool.MaxLifetime = cistern.Never },
		"pool_max_conn_lifetime_jitter=1m": func(c *config) { c.MaxConnLifetimeJitter = time.Minute },
		"pool_max_conn_lifetime_jitter=0":  func(*config) {},
		"pool_max_conn_idle_time=1h30m":    func(c *config) { c.Pool.IdleTimeout = 90 * time.Minute },
		"pool_max_conn_idle_time=0":        func(c *config) { c.Pool.IdleTimeout = time.Minute },
		"pool_health_check_period=10s":     func(c *config) { c.Pool.KeepAlive = 10 * time.Second },
		"pool_ping_timeout=250ms":          func(c *config) { c.Pool.CheckTimeout = 250 * time.Millisecond },
		"pool_ping_timeout=0":              func(c *config) { c.Pool.CheckTimeout = cistern.Never },
		"pool_clean_always=On":             func(c *config) { c.CleanAlways = true },
		"pool_trust_use=false":             func(c *config) { c.Pool.TrustUse = false },
		"pool_name=Orders":                 func(c *config) { c.Pool.Name = "Orders" },
		"pool_validate_after=always":       func(c *config) { c.Pool.ValidateAfter = cistern.Always },
		"pool_strategy=shed(timeout(2s))":  func(c *config) { c.Pool.Strategy = cistern.Shed(cistern.Timeout(2 * time.Second)) },
	} {
		got, err := pgxcistern.ParseConfig(unusedURL + "search_path=shop&" + parameters)
		require.NoError(t, err, parameters)
		want := &config{ConnConfig: got.ConnConfig, Pool: cistern.Config{
			MaxSize: max(4, runtime.NumCPU()), MaxLifetime: time.Hour, IdleTimeout: 30 * time.Minute, TrustUse: true,
		}}
		change(want)
		assert.Equal(t, want, got, parameters)
		assert.Equal(t, "shop", got.ConnConfig.RuntimeParams["search_path"])
		for name := range got.ConnConfig.RuntimeParams {
			assert.NotRegexp(t, "(?i)pool", name)
		}
	}
}

func TestKeywordsWorkAsAURLDoes(t *testing.T) {
	const keywords = "host=127.0.0.1 port=1 pool_max_conns=3 pool_strategy='maxwaiters(5, block())'"
	config, err := pgxcistern.ParseConfig(keywords)
	require.NoError(t, err)
	assert.Equal(t, 3, config.Pool.MaxSize)
	assert.Equal(t, cistern.MaxWaiters(5, cistern.Block()), config.Pool.Strategy)
	assert.Equal(t, keywords, config.ConnString())
}

func TestABadParameterIsRefusedByName(t *testing.T) {
	for parameters, want := range map[string]string{
		"pool_max_conns=0":                  "(pool_max_conns must be above zero)",
		"pool_max_conns=-1":                 "(pool_max_conns: ",
		"pool_max_conns=":                   "(pool_max_conns: ",
		"pool_max_con=4":                    "(pool_max_con: ",
		"pool_logger=stderr":                "(pool_logger: ",
		"pool_max_conn_lifetime=30":         "(pool_max_conn_lifetime: ",
		"pool_max_conn_lifetime_jitter=-1s": "(pool_max_conn_lifetime_jitter: ",
		"pool_health_check_period=0s":       "(pool_health_check_period must be above zero)",
		"pool_clean_always=maybe":           "(pool_clean_always: ",
		"pool_max_conns=4&pool_max_size=5":  "(pool_max_conns and pool_max_size are the same setting",
		"pool_max_conns=4&pool_min_conns=5": "(pool_min_conns is above pool_max_conns)",
	} {
		_, err := pgxcistern.New(t.Context(), unusedURL+parameters)
		require.ErrorContains(t, err, want, parameters)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestABadConfigIsRefusedByName(t *testing.T) {
	_, err := pgxcistern.NewWithConfig(t.Context(), nil)
	assert.ErrorContains(t, err, "ConnConfig")
	for field, spoil := range map[string]func(*pgxcistern.Config){
		"ConnConfig":            func(c *pgxcistern.Config) { c.ConnConfig = nil },
		"MaxConnLifetimeJitter": func(c *pgxcistern.Config) { c.MaxConnLifetimeJitter = -1 },
		"MaxLifetime":           func(c *pgxcistern.Config) { c.Pool.MaxLifetime, c.MaxConnLifetimeJitter = -time.Second, time.Hour },
		"CheckTimeout":          func(c *pgxcistern.Config) { c.Pool.CheckTimeout = -time.Second },
	} {
		config, err := pgxcistern.ParseConfig(unusedURL)
		require.NoError(t, err)
		spoil(config)
		_, err = pgxcistern.NewWithConfig(t.Context(), config)
		assert.ErrorContains(t, err, field)
	}
}

func TestThePoolKeepsItsOwnCopyOfTheConfig(t *testing.T) {
	config, err := pgxcistern.ParseConfig(unusedURL)
	require.NoError(t, err)
	pool, err := pgxcistern.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	defer pool.Close()
	config.ConnConfig.User, pool.Config().ConnConfig.User = "changed", "changed"
	assert.Equal(t, "app", pool.Config().ConnConfig.User)
}
