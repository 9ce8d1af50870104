//go:build unix

package integration

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/cisterntest"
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

// A tap drops the second half of its next write when told to.
type tap struct {
	net.Conn
	halve *atomic.Bool
}

func (c tap) Write(b []byte) (int, error) {
	n := len(b)
	if c.halve.Swap(false) {
		n /= 2
	}
	_, err := c.Conn.Write(b[:n])
	return len(b), err
}

// tapped relays connections to a server, whose replies pass through a tap.
func tapped(t *testing.T, server string, halve *atomic.Bool) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", server)
			if !assert.NoError(t, err) {
				return
			}
			go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
			go func() { _, _ = io.Copy(tap{near, halve}, far); _ = near.Close() }()
		}
	}()
	return listener.Addr().String()
}

func TestHalfOfARecordFromOpenSSLReachesNoBorrower(t *testing.T) {
	var halve atomic.Bool
	pool := newNetPool(t, &tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}}, tapped(t, servers.OpenSSL(t).Addr, &halve), 1)
	c, err := pool.Get(t.Context())
	require.NoError(t, err)
	read := func(n int) {
		_, err := io.ReadFull(c, make([]byte, n))
		require.NoError(t, err)
	}
	fmt.Fprint(c, "one\n")
	read(1)
	halve.Store(true)
	fmt.Fprint(c, "two\n")
	read(3)
	require.Eventually(t, func() bool { return !halve.Load() }, time.Minute, time.Millisecond)
	time.Sleep(100 * time.Millisecond) // for the half to arrive
	require.NoError(t, c.Close())

	answer, err := ask(pool, 10*time.Second, "three")
	require.NoError(t, err)
	assert.Equal(t, "eerht\n", answer)
}

// hiding is a wrapper that gives no access to its connection.
type (
	hiding       struct{ inner }
	inner        interface{ net.Conn }
	hidingDialer struct{}
)

func (hidingDialer) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	c, err := new(net.Dialer).DialContext(ctx, network, addr)
	return hiding{c}, err
}

// command sends a line to Redis, and reads a reply of one line.
func command(w *netpool.Wire, line string) (string, error) {
	if _, err := fmt.Fprint(w, line, "\r\n"); err != nil {
		return "", err
	}
	return w.Reader().ReadString('\n')
}

func TestKeepAliveOutlastsRedissIdleTimeout(t *testing.T) {
	addr := servers.Redis(t).Addr
	unpinged := newNetPool(t, &net.Dialer{}, addr, 1)
	_, err := ask(unpinged, time.Minute, "CONFIG SET timeout 1")
	require.NoError(t, err)

	config := sized(1)
	config.KeepAlive = 400 * time.Millisecond
	pinged := cisterntest.New(t, netpool.Protocol[*netpool.Wire]{
		Dial: func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", addr) },
		Setup: func(_ context.Context, w *netpool.Wire) (*netpool.Wire, error) {
			_, err := command(w, "SELECT 5")
			return w, err
		},
		Ping: func(_ context.Context, w *netpool.Wire) error {
			_, err := command(w, "PING")
			return err
		},
	}.Factory(), config)
	count := func() (reply string) {
		require.NoError(t, pinged.Do(t.Context(), netpool.Call(t.Context(), func(w *netpool.Wire) (err error) {
			reply, err = command(w, "INCR n")
			return err
		})))
		return reply
	}

	assert.Equal(t, ":1\r\n", count())
	time.Sleep(3 * time.Second) // Redis counts in whole seconds
	assert.Equal(t, ":2\r\n", count())
	assert.EqualValues(t, 1, pinged.Stats().Created)

	answer, err := ask(unpinged, time.Minute, "EXISTS n")
	require.NoError(t, err)
	assert.Equal(t, ":0\r\n", answer, "only the other pool selected database 5")
	assert.EqualValues(t, 2, unpinged.Underlying().Stats().Created)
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

	t.Run("bytes left in a wrapped connection never reach the next borrower", func(t *testing.T) {
		pool := newNetPool(t, hidingDialer{}, server.Addr, 10)
		during(func() { time.Sleep(time.Second) }, 20, func(int) {
			c, err := pool.Get(t.Context())
			if !assert.NoError(t, err) {
				return
			}
			defer c.Close()
			fmt.Fprint(c, "PING\r\n")
			start := make([]byte, 3) // which leaves four
			_, err = io.ReadFull(c, start)
			assert.NoError(t, err)
			assert.Equal(t, "+PO", string(start))
		})
		assert.Positive(t, pool.Underlying().Stats().DestroyedBy[cistern.ReasonPrepareFailed])
	})
}
