//go:build unix

package main

import (
	"context"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/servers"
)

const database = 3

// threeServers returns a client, and its servers by address.
func threeServers(t *testing.T) (*client, map[string]*servers.Server) {
	var addrs []string
	byAddr := map[string]*servers.Server{}
	for range 3 {
		s := servers.Redis(t)
		addrs, byAddr[s.Addr] = append(addrs, s.Addr), s
	}
	c, err := newClient(addrs, database)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.pool.Close(context.Background())) })
	return c, byAddr
}

func TestEveryVisitIsCountedOnTheServerOfItsPage(t *testing.T) {
	c, _ := threeServers(t)
	total, err := visit(t.Context(), c)
	require.NoError(t, err)
	assert.Equal(t, pages*visitsToEach, total)
	assert.LessOrEqual(t, c.pool.Stats().Total, 8)

	want := map[string][]string{}
	for i := range pages {
		want[c.serverOf(page(i))] = append(want[c.serverOf(page(i))], page(i))
	}
	require.Len(t, want, 3)
	for addr, keys := range want {
		direct, err := redis.Dial("tcp", addr, redis.DialDatabase(database))
		require.NoError(t, err)
		got, err := redis.Strings(direct.Do("KEYS", "*"))
		require.NoError(t, err)
		assert.ElementsMatch(t, keys, got)
		require.NoError(t, direct.Close())
	}
}

func TestAServerThatIsDownFailsOnlyItsOwnKeys(t *testing.T) {
	c, byAddr := threeServers(t)
	_, err := visit(t.Context(), c)
	require.NoError(t, err)

	down := byAddr[c.serverOf(page(0))]
	down.Stop()
	for i := range pages {
		_, err := c.do(t.Context(), "INCR", page(i))
		assert.Equal(t, c.serverOf(page(i)) == down.Addr, err != nil, "%s: %v", page(i), err)
	}
	down.Start()
	assert.Eventually(t, func() bool {
		_, err := c.do(t.Context(), "INCR", page(0))
		return err == nil
	}, 10*time.Second, 10*time.Millisecond)
}

func TestARefusalKeepsTheConnectionAndATimeoutDoesNot(t *testing.T) {
	c, _ := threeServers(t)
	_, err := c.do(t.Context(), "LPOP", "list", "not a count")
	require.ErrorAs(t, err, new(redis.Error))

	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err = c.do(ctx, "BLPOP", "list", 0)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.EqualValues(t, 1, c.pool.Stats().Created)

	length, err := redis.Int(c.do(t.Context(), "LLEN", "list"))
	require.NoError(t, err)
	assert.Zero(t, length)
	assert.EqualValues(t, 2, c.pool.Stats().Created)
}
