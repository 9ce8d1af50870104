package netpool_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/netpool"
)

type (
	wires    = netpool.Protocol[*netpool.Wire]
	wirePool = cistern.Pool[*netpool.Conn[*netpool.Wire]]
)

var errRefused = errors.New("refused")

func newPool[S any](t *testing.T, p netpool.Protocol[S]) *cistern.Pool[*netpool.Conn[S]] {
	return cisterntest.New(t, p.Factory(), cistern.Config{MaxSize: 1, Logger: silent})
}

func call[S any](ctx context.Context, p *cistern.Pool[*netpool.Conn[S]], fn func(S) error) error {
	return p.Do(ctx, netpool.Call(ctx, fn))
}

// lines dials a server that echoes each line, with any comma made a line's end. It
// takes a minute over "slow".
func lines(context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	go func() {
		for requests := bufio.NewScanner(far); requests.Scan(); {
			if requests.Text() == "slow" {
				_ = far.SetReadDeadline(time.Now().Add(time.Minute))
				_, _ = far.Read(make([]byte, 1)) // this is a sleep that a hang-up ends
			}
			_, _ = io.WriteString(far, strings.ReplaceAll(requests.Text(), ",", "\n")+"\n")
		}
	}()
	return near, nil
}

func ask(w *netpool.Wire, request string) (string, error) {
	if _, err := io.WriteString(w, request+"\n"); err != nil {
		return "", err
	}
	reply, err := w.Reader().ReadString('\n')
	return strings.TrimSpace(reply), err
}

func asking(request string) func(*netpool.Wire) error {
	return func(w *netpool.Wire) error {
		_, err := ask(w, request)
		return err
	}
}

// requireInStep checks that the next call gets its own reply, and on which connection.
func requireInStep(t *testing.T, p *wirePool, wantDials int64) {
	t.Helper()
	require.NoError(t, call(t.Context(), p, func(w *netpool.Wire) error {
		reply, err := ask(w, "mine")
		assert.Equal(t, "mine", reply)
		return err
	}))
	assert.Equal(t, wantDials, p.Stats().Created)
}

func TestAConnectionIsReusedOnlyIfTheCallSucceeded(t *testing.T) {
	timeOut := func(w *netpool.Wire) error {
		return errors.Join(w.SetReadDeadline(time.Now().Add(time.Second)), asking("slow")(w))
	}
	write := func(w *netpool.Wire) error { _, err := io.WriteString(w, "slow\n"); return err }
	for name, test := range map[string]struct {
		fn        func(*netpool.Wire) error
		wantErr   string
		wantDials int64
	}{
		"success":                     {asking("a"), "", 1},
		"a deadline left behind":      {func(w *netpool.Wire) error { return w.SetDeadline(time.Now()) }, "", 1},
		"a harmless error":            {func(w *netpool.Wire) error { return errors.Join(asking("a")(w), errRefused) }, "refused", 1},
		"another error":               {func(w *netpool.Wire) error { return errors.Join(asking("a")(w), io.ErrShortBuffer) }, "short", 2},
		"a line left in the reader":   {asking("a,b"), "", 2},
		"a timeout that is swallowed": {func(w *netpool.Wire) error { _ = timeOut(w); return nil }, "", 2},
		"a timeout called harmless":   {func(w *netpool.Wire) error { return errors.Join(timeOut(w), errRefused) }, "timeout", 2},
		"no reply read":               {write, "WriteOnly", 2},
		"no reply, called harmless":   {func(w *netpool.Wire) error { return errors.Join(write(w), errRefused) }, "refused", 2},
		"closed":                      {(*netpool.Wire).Close, "", 2},
		"a read left running": {func(w *netpool.Wire) error {
			go func() { _, _ = w.Read(make([]byte, 1)) }()
			synctest.Wait()
			return nil
		}, "", 2},
	} {
		for way, run := range map[string]func(*testing.T, *wirePool) error{
			"Do": func(t *testing.T, p *wirePool) error { return call(t.Context(), p, test.fn) },
			"Release": func(t *testing.T, p *wirePool) error {
				loan, err := p.Acquire(t.Context())
				require.NoError(t, err)
				defer loan.Release()
				return loan.Value().Call(t.Context(), test.fn)
			},
		} {
			t.Run(name+"/"+way, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					p := newPool(t, wires{Dial: lines, Harmless: func(err error) bool { return errors.Is(err, errRefused) }})
					if err := run(t, p); test.wantErr == "" {
						require.NoError(t, err)
					} else {
						require.ErrorContains(t, err, test.wantErr)
					}
					requireInStep(t, p, test.wantDials)
				})
			})
		}
	}
}

func TestAPanicInACallCostsTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, wires{Dial: lines})
		loan, err := p.Acquire(t.Context())
		require.NoError(t, err)
		assert.Panics(t, func() { _ = loan.Value().Call(t.Context(), func(*netpool.Wire) error { panic("halfway") }) })
		require.ErrorContains(t, loan.Value().Call(t.Context(), asking("a")), "earlier failure")
		loan.Release()
		requireInStep(t, p, 2)
	})
}

func TestACallEndsWithItsContext(t *testing.T) {
	for name, fn := range map[string]func(*netpool.Wire) error{
		"reading": asking("slow"),
		"writing": func(w *netpool.Wire) error { _, err := io.WriteString(w, "a\n"+strings.Repeat("b", 1<<20)); return err },
		"clearing its deadline": func(w *netpool.Wire) error {
			time.Sleep(time.Second)
			synctest.Wait()
			_ = w.SetDeadline(time.Time{})
			return asking("slow")(w)
		},
	} {
		for _, want := range []error{context.DeadlineExceeded, context.Canceled} {
			t.Run(name+"/"+want.Error(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					p, start := newPool(t, wires{Dial: lines}), time.Now()
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					if errors.Is(want, context.Canceled) {
						time.AfterFunc(time.Second, cancel)
					} else {
						ctx, cancel = context.WithTimeout(ctx, time.Second)
						defer cancel()
					}
					require.ErrorIs(t, call(ctx, p, fn), want)
					assert.InDelta(t, time.Second, time.Since(start), float64(10*time.Millisecond))
					requireInStep(t, p, 2)
				})
			})
		}
	}
}

func TestAContextThatEndsAfterItsCallLeavesTheConnectionAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, wires{Dial: lines})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.NoError(t, call(ctx, p, func(w *netpool.Wire) error {
			time.Sleep(100 * time.Millisecond)
			return asking("a")(w)
		}))
		time.Sleep(2 * time.Second)
		requireInStep(t, p, 1)
	})
}

func TestACallInterruptsEveryKindOfSocket(t *testing.T) {
	for _, transport := range transports {
		t.Run(transport, func(t *testing.T) {
			p := newPool(t, wires{Dial: newNetwork(t, transport).dial})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			require.ErrorIs(t, call(ctx, p, func(w *netpool.Wire) error {
				time.AfterFunc(10*time.Millisecond, cancel)
				return asking("unanswered")(w)
			}), context.Canceled)
		})
	}
}

func TestStateThatIsKeptCannotReachTheSocketBetweenCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, wires{Dial: lines})
		var kept *netpool.Wire
		require.NoError(t, call(t.Context(), p, func(w *netpool.Wire) error { kept = w; return nil }))
		for _, err := range []error{asking("stale")(kept), kept.SetDeadline(time.Now()), kept.Close()} {
			require.ErrorIs(t, err, net.ErrClosed)
		}
		requireInStep(t, p, 1)
	})
}

func TestAProtocolThatOnlyWritesKeepsItsConnectionUntilThePeerHangsUp(t *testing.T) {
	for _, transport := range transports {
		t.Run(transport, func(t *testing.T) {
			n := newNetwork(t, transport)
			p := newPool(t, netpool.Protocol[io.Writer]{Dial: n.dial, WriteOnly: true})
			write := func(w io.Writer) error { _, err := io.WriteString(w, "event"); return err }
			for range 2 {
				for range 3 {
					require.NoError(t, call(t.Context(), p, write))
				}
				peer := <-n.peers
				n.expect(peer, "eventeventevent")
				require.NoError(t, peer.Close())
				inFlight()
			}
			assert.EqualValues(t, 2, n.dials.Load())

			held, err := p.Acquire(t.Context())
			require.NoError(t, err)
			defer held.Release()
			require.NoError(t, (<-n.peers).Close())
			inFlight()
			assert.ErrorContains(t, held.Value().Call(t.Context(), write), "netpool: ", "a hang-up during the loan")
		})
	}
}

func TestDatagramsKeepTheirSocket(t *testing.T) {
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	defer server.Close()
	p := newPool(t, netpool.Protocol[io.Writer]{
		Dial:      func(context.Context) (net.Conn, error) { return net.Dial("udp", server.LocalAddr().String()) },
		WriteOnly: true,
	})
	for _, event := range []string{"one", "two"} {
		require.NoError(t, call(t.Context(), p, func(w io.Writer) error { _, err := io.WriteString(w, event); return err }))
		got := make([]byte, 10)
		n, _, err := server.ReadFrom(got)
		require.NoError(t, err)
		assert.Equal(t, event, string(got[:n]))
	}
	assert.EqualValues(t, 1, p.Stats().Created)
}

func TestACallThatCannotBeginLeavesTheConnectionUsable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loan, err := newPool(t, wires{Dial: lines}).Acquire(t.Context())
		require.NoError(t, err)
		defer loan.Release()
		c := loan.Value()
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, c.Call(ended, asking("a")), context.Canceled)
		require.ErrorContains(t, c.Call(t.Context(), nil), "nil function")
		require.NoError(t, c.Call(t.Context(), func(w *netpool.Wire) error {
			assert.ErrorContains(t, c.Call(t.Context(), asking("a")), "already in a call")
			return asking("b")(w)
		}))
	})
}

// noDeadlines is like a channel of an SSH connection.
type noDeadlines struct{ net.Conn }

func (noDeadlines) SetDeadline(time.Time) error     { return os.ErrNoDeadline }
func (noDeadlines) SetReadDeadline(time.Time) error { return os.ErrNoDeadline }

func TestAConnectionThatCannotBeCheckedServesOneLoan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, wires{Dial: func(ctx context.Context) (net.Conn, error) {
			c, err := lines(ctx)
			return noDeadlines{c}, err
		}})
		requireInStep(t, p, 1)
		requireInStep(t, p, 2)
	})
}
