package netpool_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/netpool"
)

func TestATLSPeerThatStopsReadingHoldsNoPlace(t *testing.T) {
	server, client := tlsConfigs()
	server = server.Clone()
	server.SessionTicketsDisabled = true
	const short = 100 * time.Millisecond
	for name, test := range map[string]struct {
		wrap                 func(net.Conn) net.Conn
		destroyTimeout, want time.Duration
	}{
		"by default": {func(c net.Conn) net.Conn { return c }, 0, time.Second},
		"bare":       {func(c net.Conn) net.Conn { return c }, short, short},
		"embedded":   {func(c net.Conn) net.Conn { return embedding{c} }, short, short},
		"opaque":     {func(c net.Conn) net.Conn { return opaque{c} }, short, short},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p, err := netpool.New(func(context.Context) (net.Conn, error) {
					near, far := net.Pipe()
					go func() { _ = tls.Server(far, server).Handshake() }() // and it reads no more
					c := tls.Client(near, client)
					if name == "opaque" { // the pool finishes the handshakes that it can see
						assert.NoError(t, c.Handshake())
					}
					return test.wrap(c), nil
				}, cistern.Config{DestroyTimeout: test.destroyTimeout, Logger: silent})
				require.NoError(t, err)
				c, err := p.Get(t.Context())
				require.NoError(t, err)
				start := time.Now()
				netpool.Discard(c)
				require.NoError(t, p.Close(t.Context()))
				assert.Equal(t, test.want, time.Since(start))
			})
		})
	}
}

// forgetful dials a server that echoes, and drops a connection once it has been idle
// for 1.2 s. Like a NAT, it tells nobody until the next request comes.
func forgetful(context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		for b := make([]byte, 1); ; {
			idleSince := time.Now()
			if _, err := far.Read(b); err != nil || time.Since(idleSince) > 1200*time.Millisecond {
				return
			}
			_, _ = far.Write(b)
		}
	}()
	return near, nil
}

func echo(_ context.Context, c net.Conn) error {
	_, writeErr := c.Write([]byte("?"))
	_, readErr := io.ReadFull(c, make([]byte, 1))
	return errors.Join(writeErr, readErr)
}

func TestTheManualsAdviceOutlastsAServersIdleTimeout(t *testing.T) {
	const below = 400 * time.Millisecond
	pauses := []time.Duration{0, 0, 300 * time.Millisecond, 1300 * time.Millisecond, 2 * time.Second, time.Minute}
	for name, test := range map[string]struct {
		ping      func(context.Context, net.Conn) error
		config    cistern.Config
		wantDials int64
	}{
		"KeepAlive with a ping":    {echo, cistern.Config{KeepAlive: below, ValidateAfter: cistern.Never}, 1},
		"KeepAlive without a ping": {nil, cistern.Config{KeepAlive: below}, 4},
		"IdleTimeout":              {nil, cistern.Config{IdleTimeout: below}, 4},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test.config.Logger = silent
				p, err := netpool.NewWithPing(forgetful, test.ping, test.config)
				require.NoError(t, err)
				defer p.Close(t.Context())
				for _, pause := range pauses {
					time.Sleep(pause)
					c, err := p.Get(t.Context())
					require.NoError(t, err)
					assert.NoError(t, errors.Join(echo(t.Context(), c), c.Close()))
				}
				assert.Equal(t, test.wantDials, p.Underlying().Stats().Created)
			})
		})
	}

	t.Run("a Protocol's ping", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			protocol := netpool.Protocol[net.Conn]{Dial: forgetful, Ping: echo}
			p := cisterntest.New(t, protocol.Factory(), cistern.Config{KeepAlive: below, ValidateAfter: cistern.Never})
			for _, pause := range pauses {
				time.Sleep(pause)
				require.NoError(t, call(t.Context(), p, func(c net.Conn) error { return echo(t.Context(), c) }))
			}
			assert.EqualValues(t, 1, p.Stats().Created)
		})
	})
}
