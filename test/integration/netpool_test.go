//go:build unix

package integration

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/cistern/cistern/internal/servers"
	"github.com/cistern/cistern/netpool"
)

type dialer interface {
	DialContext(ctx context.Context, network, addr string) (net.Conn, error)
}

func newNetPool(t *testing.T, d dialer, addr string, size int) *netpool.Pool {
	pool, err := netpool.New(func(ctx context.Context) (net.Conn, error) { return d.DialContext(ctx, "tcp", addr) }, sized(size))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close(context.Background())) })
	return pool
}

// ask sends one line and reads one.
func ask(pool *netpool.Pool, limit time.Duration, line string) (string, error) {
	c, err := pool.Get(context.Background())
	if err != nil {
		return "", err
	}
	defer c.Close()
	if err := c.SetDeadline(time.Now().Add(limit)); err != nil {
		return "", err
	}
	if _, err := fmt.Fprint(c, line, "\r\n"); err != nil {
		return "", err
	}
	return bufio.NewReader(c).ReadString('\n')
}

func TestABorrowedConnectionIsANetConn(t *testing.T) {
	nettest.TestConn(t, func() (borrowed, peer net.Conn, stop func(), err error) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, nil, nil, err
		}
		defer listener.Close()
		if borrowed, err = newNetPool(t, &net.Dialer{}, listener.Addr().String(), 1).Get(t.Context()); err != nil {
			return nil, nil, nil, err
		}
		peer, err = listener.Accept()
		return borrowed, peer, func() { _, _ = borrowed.Close(), peer.Close() }, err
	})
}

func TestOpenSSLsSessionTicketsCostNoConnection(t *testing.T) {
	pool := newNetPool(t, &tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}}, servers.OpenSSL(t).Addr, 1)
	require.NoError(t, pool.Underlying().Warm(t.Context()))
	time.Sleep(100 * time.Millisecond) // for the tickets to arrive
	for range 3 {
		answer, err := ask(pool, time.Minute, "cistern")
		require.NoError(t, err)
		assert.Equal(t, "nretsic\n", answer)
	}
	assert.EqualValues(t, 1, pool.Underlying().Stats().Created)
}

func TestRedis(t *testing.T) {
	server := servers.Redis(t)

	t.Run("recovers from a restart", func(t *testing.T) {
		pool := newNetPool(t, &net.Dialer{}, server.Addr, 10)
		recoversFrom(t, func() {
			server.Stop()
			time.Sleep(time.Second)
			server.Start()
		}, func() error {
			_, err := ask(pool, time.Minute, "PING")
			return err
		})
	})

	t.Run("an idle pool hides a restart", func(t *testing.T) {
		pool := newNetPool(t, &net.Dialer{}, server.Addr, 10)
		for range 2 {
			_, err := ask(pool, time.Minute, "PING")
			require.NoError(t, err)
			server.Stop()
			server.Start()
		}
	})

	t.Run("a reply that timed out never reaches the next borrower", func(t *testing.T) {
		pool := newNetPool(t, &net.Dialer{}, server.Addr, 1)
		for range 10 {
			_, err := ask(pool, 5*time.Millisecond, "BLPOP nothing 0.3")
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			answer, err := ask(pool, time.Minute, "PING")
			require.NoError(t, err)
			require.Equal(t, "+PONG\r\n", answer)
		}
	})
}
