package netpool_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/netpool"
)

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

	p, err := netpool.New(nothing, cistern.Config{Logger: silent})
	require.NoError(t, err)
	_, err = p.Get(t.Context())
	require.ErrorContains(t, err, "neither a connection nor an error")
	require.NoError(t, p.Close(t.Context()))
}

func TestAGreetingReachesTheCallerForWhomItWasDialled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pipePool(t, func(near, far net.Conn) net.Conn {
			go func() { _, _ = io.WriteString(far, "too many clients"); _ = far.Close() }()
			return near
		})
		c, err := p.Get(t.Context())
		require.NoError(t, err)
		defer c.Close()
		greeting, err := io.ReadAll(c)
		require.NoError(t, err)
		assert.Equal(t, "too many clients", string(greeting))
	})
}

func TestNoCallerFailsForWhatAnEarlierOneLeftUnread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pipePool(t, func(near, far net.Conn) net.Conn {
			time.Sleep(time.Millisecond) // so that it is younger than every Get
			go func() { _, _ = io.WriteString(far, "ab") }()
			return near
		})
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() {
				c, err := p.Get(t.Context())
				if !assert.NoError(t, err) {
					return
				}
				defer c.Close()
				got := make([]byte, 1)
				_, err = c.Read(got)
				assert.NoError(t, err)
				assert.Equal(t, "a", string(got))
			})
		}
		callers.Wait()
	})
}

func TestTheReasonForEachDestroyShows(t *testing.T) {
	var log strings.Builder // the pool's own lines, which come from other goroutines, are left out
	l := newLink(t, "tcp", nil, cistern.Config{Name: "mail", Logger: slog.New(only{"netpool:", slog.NewTextHandler(&log, nil)})})
	destroyed := func(reason cistern.DestroyReason, n int64) {
		t.Helper()
		eventually(t, func() bool { return l.Underlying().Stats().DestroyedBy[reason] == n })
	}

	var kept *bufio.Reader // made by dial, so its reads go round the borrowed connection
	l.layers, l.wrap = []string{"custom"}, func(c net.Conn) net.Conn { kept = bufio.NewReader(c); return c }
	for range 3 {
		c, peer := l.get(), <-l.peers
		l.send(c, "ping\n")
		l.send(peer, "pong\n")
		_, err := kept.ReadString('\n')
		require.NoError(t, err)
		require.NoError(t, c.Close())
	}
	destroyed(cistern.ReasonUnusable, 3)
	assert.Equal(t, 1, strings.Count(log.String(), "\n"))
	assert.Regexp(t, "pool=mail .*no reply was read.*netpool.Protocol", log.String())

	c := l.get()
	require.NoError(t, (<-l.peers).Close())
	_, err := c.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
	require.NoError(t, c.Close())
	destroyed(cistern.ReasonUnusable, 4)
	assert.Contains(t, log.String(), "error=EOF")

	netpool.Discard(l.get())
	<-l.peers
	destroyed(cistern.ReasonDiscarded, 1)

	require.NoError(t, l.get().Close())
	require.NoError(t, (<-l.peers).Close())
	inFlight()
	l.get()
	destroyed(cistern.ReasonPrepareFailed, 1)
	assert.Contains(t, l.Underlying().Stats().LastError, "the peer closed the connection")
}

// only is a handler for the messages that have a prefix.
type only struct {
	prefix string
	slog.Handler
}

func (h only) Handle(ctx context.Context, r slog.Record) error {
	if !strings.HasPrefix(r.Message, h.prefix) {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}
