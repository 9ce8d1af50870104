package netpool_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/netpool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var silent = slog.New(slog.DiscardHandler)

// Both of these wrappers hide everything but net.Conn's methods. The pool can find
// what the first one embeds, and has no way into the second.
type (
	embedding struct{ net.Conn }
	opaque    struct{ hidden }
	hidden    interface{ net.Conn }
)

// A transport is a kind of socket, and the layers on it from the bottom up.
var transports = []string{"tcp", "unix", "tcp+tls", "tcp+embedding", "tcp+opaque", "tcp+tls+embedding", "tcp+opaque+tls"}

// A network makes connections whose peers the test plays by hand.
type network struct {
	t        *testing.T
	listener net.Listener
	layers   []string
	wrap     func(net.Conn) net.Conn // what the layer "custom" stands for
	peers    chan net.Conn           // the far end of each connection that was dialled
	dials    atomic.Int32
}

func newNetwork(t *testing.T, transport string) *network {
	layers, address := strings.Split(transport, "+"), "127.0.0.1:0"
	if layers[0] == "unix" {
		dir, err := os.MkdirTemp("", "netpool") // t.TempDir can be too long for a socket's name
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
		address = filepath.Join(dir, "s")
	}
	listener, err := net.Listen(layers[0], address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return &network{t: t, listener: listener, layers: layers[1:], peers: make(chan net.Conn, 100)}
}

func (l *network) dial(ctx context.Context) (net.Conn, error) {
	l.dials.Add(1)
	near, err := net.Dial(l.listener.Addr().Network(), l.listener.Addr().String())
	if err != nil {
		return nil, err
	}
	far, err := l.listener.Accept()
	if err != nil {
		return nil, errors.Join(err, near.Close())
	}
	peer := far
	l.t.Cleanup(func() { _ = far.Close() })
	for _, layer := range l.layers {
		switch layer {
		case "embedding":
			near = embedding{near}
		case "opaque":
			near = opaque{near}
		case "custom":
			near = l.wrap(near)
		case "tls":
			serverTLS, clientTLS := tlsConfigs()
			client, server := tls.Client(near, clientTLS), tls.Server(&faucet{Conn: far}, serverTLS)
			var handshakes sync.WaitGroup
			handshakes.Go(func() { _ = server.HandshakeContext(ctx) })
			err = client.HandshakeContext(ctx)
			handshakes.Wait()
			near, peer = client, server
		}
	}
	l.peers <- peer
	return near, errors.Join(err, near.SetDeadline(time.Now())) // for the pool to clear
}

// A faucet can hold back what a TLS peer writes, for the test to send in part.
type faucet struct {
	net.Conn
	shut bool
	held []byte
}

func (f *faucet) Write(b []byte) (int, error) {
	if !f.shut {
		return f.Conn.Write(b)
	}
	f.held = append(f.held, b...)
	return len(b), nil
}

// A link is a pool of one connection on a network.
type link struct {
	*netpool.Pool
	*network
}

func overEachTransport(t *testing.T, test func(*testing.T, *link)) {
	for _, transport := range transports {
		t.Run(transport, func(t *testing.T) { test(t, newLink(t, transport, nil, cistern.Config{})) })
	}
}

func newLink(t *testing.T, transport string, ping func(context.Context, net.Conn) error, c cistern.Config) *link {
	n := newNetwork(t, transport)
	c.MaxSize, c.Logger = 1, cmp.Or(c.Logger, silent)
	pool, err := netpool.NewWithPing(n.dial, ping, c)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close(context.Background())) })
	return &link{pool, n}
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

func (l *network) send(c net.Conn, text string) {
	_, err := io.WriteString(c, text)
	require.NoError(l.t, err)
}

func (l *network) expect(c net.Conn, text string) {
	got := make([]byte, len(text))
	_, err := io.ReadFull(c, got)
	require.NoError(l.t, err)
	require.Equal(l.t, text, string(got))
}

func (l *network) exchange(c, peer net.Conn) {
	l.send(c, "ping")
	l.expect(peer, "ping")
	l.send(peer, "pong")
	l.expect(c, "pong")
}

// inFlight gives loopback the time to deliver.
func inFlight() { time.Sleep(20 * time.Millisecond) }

func pipePool(t *testing.T, prepare func(near, far net.Conn) net.Conn) *netpool.Pool {
	p, err := netpool.New(func(context.Context) (net.Conn, error) {
		return prepare(net.Pipe()), nil
	}, cistern.Config{MaxSize: 1, Logger: silent})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close(context.Background())) })
	return p
}

// eventually waits for what the pool does in the background.
func eventually(t *testing.T, done func() bool) {
	t.Helper()
	require.Eventually(t, done, 10*time.Second, time.Millisecond)
}
