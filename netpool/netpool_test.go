package netpool_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/netpool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A link is a pool whose peers the test plays by hand.
type link struct {
	*netpool.Pool
	t     *testing.T
	peers chan net.Conn // the far end of each connection that was dialled
	dials atomic.Int32
}

// opaque hides everything but net.Conn's methods.
type opaque struct{ net.Conn }

var transports = []string{"tcp", "unix", "tls", "wrapped"}

func overEachTransport(t *testing.T, test func(*testing.T, *link)) {
	for _, transport := range transports {
		t.Run(transport, func(t *testing.T) { test(t, newLink(t, transport, nil, cistern.Config{})) })
	}
}

func newLink(t *testing.T, transport string, ping func(context.Context, net.Conn) error, c cistern.Config) *link {
	network, address := "tcp", "127.0.0.1:0"
	if transport == "unix" {
		dir, err := os.MkdirTemp("", "netpool") // t.TempDir can be too long for a socket's name
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
		network, address = "unix", filepath.Join(dir, "s")
	}
	listener, err := net.Listen(network, address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })

	l := &link{t: t, peers: make(chan net.Conn, 100)}
	serverTLS, clientTLS := tlsConfigs()
	c.MaxSize, c.Logger = 1, slog.New(slog.DiscardHandler)
	l.Pool, err = netpool.NewWithPing(func(context.Context) (net.Conn, error) {
		l.dials.Add(1)
		near, err := net.Dial(network, listener.Addr().String())
		if err != nil {
			return nil, err
		}
		far, err := listener.Accept()
		t.Cleanup(func() { _ = far.Close() })
		switch transport {
		case "wrapped":
			near = opaque{near}
		case "tls":
			server := tls.Server(far, serverTLS)
			go func() { _ = server.Handshake(); l.peers <- server }()
			return tls.Client(near, clientTLS), err // the pool finishes the handshake
		}
		l.peers <- far
		return near, errors.Join(err, near.SetDeadline(time.Now()))
	}, ping, c)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close(context.Background())) })
	return l
}

// tlsConfigs make the server ask for a client certificate, as it then sends its
// session tickets after the handshake, like OpenSSL.
var tlsConfigs = sync.OnceValues(func() (server, client *tls.Config) {
	donor := httptest.NewTLSServer(nil)
	defer donor.Close()
	server = &tls.Config{Certificates: donor.TLS.Certificates, ClientAuth: tls.RequestClientCert}
	return server, &tls.Config{InsecureSkipVerify: true, ClientSessionCache: &tickets}
})

// tickets counts the session tickets that clients have read, and offers none back.
var tickets ticketCounter

type ticketCounter struct{ atomic.Int32 }

func (c *ticketCounter) Put(string, *tls.ClientSessionState)        { c.Add(1) }
func (c *ticketCounter) Get(string) (*tls.ClientSessionState, bool) { return nil, false }

func (l *link) get() net.Conn {
	c, err := l.Get(l.t.Context())
	require.NoError(l.t, err)
	l.t.Cleanup(func() { _ = c.Close() })
	return c
}

func (l *link) send(c net.Conn, text string) {
	_, err := io.WriteString(c, text)
	require.NoError(l.t, err)
}

func (l *link) expect(c net.Conn, text string) {
	got := make([]byte, len(text))
	_, err := io.ReadFull(c, got)
	require.NoError(l.t, err)
	require.Equal(l.t, text, string(got))
}

func (l *link) exchange(c, peer net.Conn) {
	l.send(c, "ping")
	l.expect(peer, "ping")
	l.send(peer, "pong")
	l.expect(c, "pong")
}

// inFlight gives loopback the time to deliver.
func inFlight() { time.Sleep(20 * time.Millisecond) }

func TestAHealthyConnectionIsReusedWithoutItsDeadline(t *testing.T) {
	overEachTransport(t, func(t *testing.T, l *link) {
		c, peer := l.get(), <-l.peers
		for _, set := range []func(net.Conn, time.Time) error{net.Conn.SetDeadline, net.Conn.SetReadDeadline, net.Conn.SetWriteDeadline} {
			l.exchange(c, peer)
			require.NoError(t, set(c, time.Now()))
			require.NoError(t, c.Close())
			c = l.get()
		}
		l.exchange(c, peer)
		assert.EqualValues(t, 1, l.Underlying().Stats().Created)
	})
}

func TestADirtyConnectionIsNeverPassedOn(t *testing.T) {
	for name, spoil := range map[string]func(l *link, c, peer net.Conn){
		"request unanswered": func(l *link, c, _ net.Conn) { l.send(c, "ping") },
		"reply half read": func(l *link, c, peer net.Conn) {
			l.send(c, "ping")
			l.send(peer, "pong")
			l.expect(c, "po")
		},
		"second reply unread": func(l *link, _, peer net.Conn) { l.send(peer, "more") },
		"timeout": func(l *link, c, _ net.Conn) {
			require.NoError(l.t, c.SetReadDeadline(time.Now()))
			_, err := c.Read(make([]byte, 1))
			require.ErrorIs(l.t, err, os.ErrDeadlineExceeded)
		},
		"discarded":         func(_ *link, c, _ net.Conn) { netpool.Discard(c) },
		"closed by peer":    func(_ *link, c, peer net.Conn) { _, _ = c.Close(), peer.Close() },
		"bytes when unused": func(l *link, c, peer net.Conn) { _ = c.Close(); l.send(peer, "late") },
	} {
		t.Run(name, func(t *testing.T) {
			overEachTransport(t, func(t *testing.T, l *link) {
				c, peer := l.get(), <-l.peers
				l.exchange(c, peer)
				spoil(l, c, peer)
				_ = c.Close()
				inFlight()
				c = l.get()
				require.EqualValues(t, 2, l.dials.Load())
				l.exchange(c, <-l.peers)
			})
		})
	}
}

func TestAConnectionThatDiedBeforeItsFirstLoanIsReplaced(t *testing.T) {
	overEachTransport(t, func(t *testing.T, l *link) {
		require.NoError(t, l.Underlying().Warm(t.Context()))
		require.NoError(t, (<-l.peers).Close())
		inFlight()
		l.exchange(l.get(), <-l.peers)
	})
}

func TestLateSessionTicketsAreNotAReply(t *testing.T) {
	l, before := newLink(t, "tls", nil, cistern.Config{}), tickets.Load()
	require.NoError(t, l.get().Close())
	peer := <-l.peers
	inFlight()
	require.Equal(t, before, tickets.Load(), "the ticket is still unread")
	c := l.get()
	assert.Greater(t, tickets.Load(), before)
	l.exchange(c, peer)
}

func TestAClosedHandleCannotReachTheNextBorrower(t *testing.T) {
	overEachTransport(t, func(t *testing.T, l *link) {
		old, peer := l.get(), <-l.peers
		require.NoError(t, old.Close())
		c := l.get()
		l.send(peer, "hello")

		_, readErr := old.Read(make([]byte, 5))
		_, writeErr := old.Write([]byte("stale"))
		now := time.Now()
		for _, err := range []error{readErr, writeErr, old.SetDeadline(now), old.SetReadDeadline(now), old.SetWriteDeadline(now), old.Close()} {
			require.ErrorIs(t, err, net.ErrClosed)
		}
		netpool.Discard(old)
		l.expect(c, "hello")
		l.exchange(c, peer)
	})
}

func TestCloseUnblocksAReadAndDestroysTheConnection(t *testing.T) {
	overEachTransport(t, func(t *testing.T, l *link) {
		c, peer := l.get(), <-l.peers
		time.AfterFunc(100*time.Millisecond, func() { assert.NoError(t, c.Close()) })
		_, err := c.Read(make([]byte, 1))
		require.ErrorIs(t, err, net.ErrClosed)
		_, err = peer.Read(make([]byte, 1))
		require.Error(t, err)
	})
}

func TestAPingFindsAPeerThatFellSilent(t *testing.T) {
	ping := func(_ context.Context, c net.Conn) error {
		_, writeErr := c.Write([]byte("?"))
		_, readErr := c.Read(make([]byte, 1))
		return errors.Join(writeErr, readErr)
	}
	l := newLink(t, "tcp", ping, cistern.Config{ValidateAfter: cistern.Always, CheckTimeout: 300 * time.Millisecond})
	require.NoError(t, l.get().Close())
	peer := <-l.peers
	go func() { _, _ = io.CopyN(peer, peer, 1) }() // answers once
	for _, dials := range []int{1, 2} {
		require.NoError(t, l.get().Close())
		assert.EqualValues(t, dials, l.dials.Load())
	}
}

func pipePool(t *testing.T, prepare func(near, far net.Conn) net.Conn) *netpool.Pool {
	p, err := netpool.New(func(context.Context) (net.Conn, error) {
		return prepare(net.Pipe()), nil
	}, cistern.Config{MaxSize: 1})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close(context.Background())) })
	return p
}

func TestAServerThatHangsUpIsDialledOnce(t *testing.T) {
	p := pipePool(t, func(near, far net.Conn) net.Conn { _ = far.Close(); return near })
	c, err := p.Get(t.Context())
	require.NoError(t, err)
	_, err = c.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
	require.NoError(t, c.Close())
	assert.EqualValues(t, 1, p.Underlying().Stats().Created)
}

func TestATimeoutCoversEveryAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var peer net.Conn
		p := pipePool(t, func(near, far net.Conn) net.Conn {
			if peer != nil {
				time.Sleep(time.Minute)
			}
			peer = far
			return near
		})
		held, err := p.Get(t.Context())
		require.NoError(t, err)
		time.AfterFunc(900*time.Millisecond, func() { _, _ = peer.Close(), held.Close() })
		start := time.Now()
		_, err = p.Get(t.Context())
		require.ErrorIs(t, err, cistern.ErrTimeout)
		assert.Equal(t, 5*time.Second, time.Since(start))
	})
}

func TestBadInput(t *testing.T) {
	_, err := netpool.New(nil, cistern.Config{})
	require.ErrorContains(t, err, "dial")

	nothing := func(context.Context) (net.Conn, error) { return nil, nil }
	_, err = netpool.New(nothing, cistern.Config{MaxSize: -1})
	require.ErrorContains(t, err, "MaxSize")

	p, err := netpool.New(nothing, cistern.Config{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	_, err = p.Get(t.Context())
	require.ErrorContains(t, err, "neither a connection nor an error")
	require.NoError(t, p.Close(t.Context()))
}

// idleTimeout sets its own deadline for each read, and deaf ignores deadlines.
type (
	idleTimeout struct{ net.Conn }
	deaf        struct{ net.Conn }
)

func (c idleTimeout) Read(b []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(time.Hour))
	return c.Conn.Read(b)
}

func (deaf) SetReadDeadline(time.Time) error { return nil }

func TestAWrapperThatOverridesDeadlinesCannotHangGet(t *testing.T) {
	for wantDials, wrap := range map[int64]func(net.Conn) net.Conn{
		1: func(c net.Conn) net.Conn { return idleTimeout{c} },
		2: func(c net.Conn) net.Conn { return deaf{c} },
	} {
		synctest.Test(t, func(t *testing.T) {
			p := pipePool(t, func(near, _ net.Conn) net.Conn { return wrap(near) })
			start := time.Now()
			for range 2 {
				c, err := p.Get(t.Context())
				require.NoError(t, err)
				require.NoError(t, c.Close())
			}
			assert.Less(t, time.Since(start), 100*time.Millisecond)
			assert.Equal(t, wantDials, p.Underlying().Stats().Created)
		})
	}
}
