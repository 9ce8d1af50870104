//go:build unix

package pgxcistern_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/cistern/cistern/internal/servers"
	"github.com/cistern/cistern/pgxcistern"
)

// BenchmarkFaults has the times. These limits leave room for a loaded machine, and
// are still far below the 15 seconds for which pgx waits.
const soon = 4 * time.Second

func TestASilentFailoverCostsAboutOneCheckTimeout(t *testing.T) {
	server := servers.Postgres(t)
	for route, target := range map[string]*servers.Server{"direct": server, "through PgBouncer": servers.PgBouncer(t, server, 10)} {
		t.Run(route+", idle", func(t *testing.T) {
			network := newProxy(t, target)
			pool := open(t, network.URL()+ofTen)
			assert.Less(t, silentOutage(t, pool, network.silence, 1100*time.Millisecond, 5*time.Second), soon)
			assert.Contains(t, pool.Underlying().Stats().LastError, "did not answer within CheckTimeout (1s)")
		})
		t.Run(route+", busy", func(t *testing.T) {
			network := newProxy(t, target)
			assert.Less(t, silentOutage(t, open(t, network.URL()+ofTen), network.silence, 0, 300*time.Millisecond), soon)
		})
	}

	t.Run("the old address takes no cancel request either, and nothing outlives Close", func(t *testing.T) {
		old, successor := newProxy(t, server), newProxy(t, server)
		pool := open(t, old.URL()+ofTen, func(c *pgxcistern.Config) {
			c.ConnConfig.LookupFunc = func(context.Context, string) ([]string, error) {
				if old.dead.Load() {
					return []string{successor.addr}, nil
				}
				return []string{old.addr}, nil
			}
		})
		assert.Less(t, silentOutage(t, pool, func() { old.dead.Store(true) }, 0, 300*time.Millisecond), soon)
		pool.Close()
		if err := goleak.Find(); err != nil { // the proxies are still running
			assert.NotContains(t, err.Error(), "pgconn")
		}
	})

	t.Run("a silent first host leaves time for the second", func(t *testing.T) {
		first := newProxy(t, server)
		first.dead.Store(true)
		url := strings.Replace(first.URL(), first.addr, first.addr+","+server.Addr, 1)
		assert.NoError(t, open(t, url+"&pool_create_timeout=3s").Ping(t.Context()))
	})
}

func TestChecksThatQueueInPgBouncerDestroyNothing(t *testing.T) {
	t.Parallel()
	server := servers.Postgres(t)
	url := func(t *testing.T) string { return servers.PgBouncer(t, server, 1).URL() + "&pool_strategy=block()" }

	for _, settings := range []string{"", "&pool_validate_after=always", "&pool_clean_always=true"} {
		t.Run("three clients to a server connection"+settings, func(t *testing.T) {
			t.Parallel()
			pool := open(t, url(t)+"&pool_max_conns=3"+settings)
			repeat(3, 5*time.Second, func() bool { return assert.NoError(t, execWithin(time.Minute, pool, "select pg_sleep(0.7)")) })
			assert.Zero(t, pool.Underlying().Stats().Destroyed)
		})
	}

	t.Run("another program has the server connection for three seconds", func(t *testing.T) {
		t.Parallel()
		url := url(t)
		pool := open(t, url+"&pool_min_conns=3&pool_max_conns=3&pool_keep_alive=500ms")
		require.NoError(t, pool.Underlying().Warm(t.Context()))
		exec(t, open(t, url), "select pg_sleep(3)")
		exec(t, pool, "select 1")
		assert.Zero(t, pool.Underlying().Stats().Destroyed)
	})
}

func TestAReadOnlyServer(t *testing.T) {
	t.Parallel()
	server, successor := serverWithTable(t), serverWithTable(t)

	for _, settings := range []string{"", "&target_session_attrs=read-write", "&pool_clean_always=true"} {
		t.Run("is left when the name moves"+settings, func(t *testing.T) {
			name := newProxy(t, server)
			last := lastRefusedWrite(t, open(t, name.URL()+ofTen+settings), name, successor, soon)
			assert.Positive(t, last)
			assert.Less(t, last, soon-time.Second)
		})
	}

	t.Run("is left after one refusal in a transaction, while reads go on", func(t *testing.T) {
		name := newProxy(t, server)
		pool := open(t, name.URL()+ofTen)
		fill(t, pool, 10)
		setReadOnly(t, server, "on")
		defer setReadOnly(t, server, "off")
		assert.ErrorContains(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
			_, err := tx.Exec(t.Context(), write)
			return err
		}), "25006")
		eventually(t, func() bool { return pool.Underlying().Stats().Destroyed == 10 })
		fill(t, pool, 10)

		name.moveTo(successor)
		time.Sleep(1100 * time.Millisecond)
		repeat(10, 100*time.Millisecond, func() bool { return assert.NoError(t, execWithin(time.Minute, pool, write)) })
	})

	t.Run("is kept by a pool that was meant for it", func(t *testing.T) {
		setReadOnly(t, server, "on")
		defer setReadOnly(t, server, "off")
		pool := open(t, server.URL()+ofTen)
		repeat(4, 2*time.Second, func() bool {
			time.Sleep(10 * time.Millisecond)
			return assert.ErrorContains(t, execWithin(time.Minute, pool, write), "25006")
		})
		assert.Zero(t, pool.Underlying().Stats().Destroyed)
	})

	t.Run("is not mistaken for a borrower who chose to be read-only", func(t *testing.T) {
		pool := open(t, server.URL()+"&pool_max_conns=1")
		for _, choice := range []string{"set transaction read only", "select set_config('default_transaction_read_only', 'on', false); commit"} {
			assert.ErrorContains(t, execWithin(time.Minute, pool, choice+";"+write), "25006")
			exec(t, pool, write)
		}
		assert.Zero(t, pool.Underlying().Stats().Destroyed)
	})
}

func TestAPrimaryThatRestartsAsAStandbyIsLeftWhenTheNameMoves(t *testing.T) {
	t.Parallel()
	server, successor := serverWithTable(t), serverWithTable(t)
	name := newProxy(t, server)
	pool := open(t, name.URL())
	exec(t, pool, write, inDataDirectory("touch standby.signal"))
	server.Stop()
	server.Start()
	refused := func() bool { return strings.Contains(fmt.Sprint(execWithin(time.Minute, pool, write)), "25006") }
	eventually(t, refused)

	replica := open(t, server.URL()+"&pool_max_conns=1")
	assert.Zero(t, inheritors(t, replica))
	assert.Zero(t, replica.Underlying().Stats().Destroyed, "cleaning works on a standby")

	name.moveTo(successor)
	eventually(t, func() bool { return execWithin(time.Minute, pool, write) == nil })
}
