package netpool_test

import (
	"crypto/tls"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/netpool"
)

// dawdler is held up before some of its reads, as a goroutine is on a busy machine.
type dawdler struct {
	net.Conn
	delay func() time.Duration
}

func (c dawdler) Read(b []byte) (int, error) {
	time.Sleep(c.delay())
	return c.Conn.Read(b)
}

// delayed holds up each read whose bit is set in reads, counting from the lowest.
func delayed(reads uint64, d time.Duration) func() time.Duration {
	var n atomic.Uint32
	return func() time.Duration { return d * time.Duration(reads>>(n.Add(1)-1)&1) }
}

func TestAReadThatWasHeldUpPassesNoUnreadBytes(t *testing.T) {
	const everyRead = ^uint64(0)
	for _, transport := range []string{"tcp+custom", "tcp+custom+opaque"} {
		t.Run(transport, func(t *testing.T) {
			l := newLink(t, transport, nil, cistern.Config{})
			l.wrap = func(c net.Conn) net.Conn { return dawdler{c, delayed(everyRead, 5*time.Millisecond)} }
			c := l.get()
			l.send(<-l.peers, "left")
			require.NoError(t, c.Close())
			inFlight()
			c = l.get()
			require.EqualValues(t, 2, l.dials.Load())
			l.exchange(c, <-l.peers)
		})
	}

	for _, reads := range []uint64{0b1, 0b10, 0b11, everyRead} {
		for _, delay := range []time.Duration{1001 * time.Microsecond, 1900 * time.Microsecond, 5 * time.Millisecond, 40 * time.Millisecond} {
			for unread, wantDials := range map[string]int64{"": 1, "left": 2} {
				synctest.Test(t, func(t *testing.T) {
					p := pipePool(t, func(near, far net.Conn) net.Conn {
						if unread != "" {
							go func() { _, _ = far.Write([]byte(unread)) }()
						}
						return dawdler{near, delayed(reads, delay)}
					})
					borrowTwice(t, p)
					assert.Equal(t, wantDials, p.Underlying().Stats().Created, "reads %b held up for %v", reads, delay)
				})
			}
		}
	}
}

func TestHalfOfATLSRecordIsNeverPassedOn(t *testing.T) {
	for _, transport := range []string{"tcp+tls", "tcp+tls+embedding", "tcp+opaque+tls"} {
		// If it comes with the reply, crypto/tls takes both out of the socket at once.
		for name, withReply := range map[string]bool{"after the reply": false, "with the reply": true} {
			for _, arrived := range []int{1, 5, 20} {
				t.Run(transport+"/"+name, func(t *testing.T) {
					l := newLink(t, transport, nil, cistern.Config{})
					c, peer := l.get(), <-l.peers
					l.exchange(c, peer)

					f := peer.(*tls.Conn).NetConn().(*faucet)
					f.shut = true
					l.send(peer, "pong")
					reply := len(f.held)
					l.send(peer, "a second reply")
					first := reply
					if withReply {
						first += arrived
					}
					l.send(f.Conn, string(f.held[:first]))
					l.expect(c, "pong")
					l.send(f.Conn, string(f.held[first:reply+arrived]))
					require.NoError(t, c.Close())
					inFlight()

					l.get()
					assert.EqualValues(t, 2, l.dials.Load())
				})
			}
		}
	}
}

func TestLateSessionTicketsAreNotAReply(t *testing.T) {
	l, before := newLink(t, "tcp+tls", nil, cistern.Config{}), tickets.Load()
	require.NoError(t, l.get().Close())
	peer := <-l.peers
	inFlight()
	require.Equal(t, before, tickets.Load(), "the ticket is still unread")
	c := l.get()
	assert.Greater(t, tickets.Load(), before)
	l.exchange(c, peer)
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
			borrowTwice(t, p)
			assert.Less(t, time.Since(start), 100*time.Millisecond)
			assert.Equal(t, wantDials, p.Underlying().Stats().Created)
		})
	}
}

// loop is a wrapper that claims to wrap itself.
type loop struct{ hidden }

func (c *loop) NetConn() net.Conn { return c }

func TestAWrapperThatLeadsBackToItselfIsStillPooled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pipePool(t, func(near, _ net.Conn) net.Conn { return &loop{near} })
		borrowTwice(t, p)
		assert.EqualValues(t, 1, p.Underlying().Stats().Created)
	})
}

func borrowTwice(t *testing.T, p *netpool.Pool) {
	for range 2 {
		c, err := p.Get(t.Context())
		require.NoError(t, err)
		require.NoError(t, c.Close())
	}
}
