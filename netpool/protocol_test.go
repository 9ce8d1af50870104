package netpool_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/smtp"
	"net/textproto"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/netpool"
)

func hook(request string) func(context.Context, *netpool.Wire) error {
	return func(_ context.Context, w *netpool.Wire) error { return asking(request)(w) }
}

// serveSMTP accepts mail for anyone but "nobody", and returns the commands it was sent.
func serveSMTP(c net.Conn) (commands []string) {
	text := textproto.NewConn(c)
	for reply := "220 hello"; text.PrintfLine("%s", reply) == nil; {
		switch reply {
		case "220 go secure":
			server, _ := tlsConfigs()
			text = textproto.NewConn(tls.Server(c, server))
		case "354 go on":
			_, _ = text.ReadDotBytes()
			reply = "250 queued"
			continue
		}
		line, err := text.ReadLine()
		if err != nil {
			break
		}
		command, _, _ := strings.Cut(line, " ")
		commands = append(commands, command)
		replies := map[string]string{"STARTTLS": "220 go secure", "DATA": "354 go on", "QUIT": "221 bye", "RCPT TO:<nobody>": "550 unknown"}
		if reply = replies[line]; reply == "" {
			reply = "250 ok"
		}
	}
	return commands
}

func TestAnSMTPSessionIsSetUpOnceAndResetAfterEachMail(t *testing.T) {
	n, commands := newNetwork(t, "tcp"), make(chan []string)
	go func() { commands <- serveSMTP(<-n.peers) }()
	_, clientTLS := tlsConfigs()
	protocol := smtpProtocol(n.listener.Addr().String(), clientTLS)
	protocol.Dial = n.dial
	p := cisterntest.New(t, protocol.Factory(), cistern.Config{MaxSize: 1, ValidateAfter: cistern.Never, CheckTimeout: time.Minute})

	require.ErrorContains(t, sendMail(t.Context(), p, "me", "nobody", "hello"), "550")
	require.NoError(t, sendMail(t.Context(), p, "me", "you", "hello"))
	require.NoError(t, p.Do(t.Context(), netpool.Call(t.Context(), (*smtp.Client).Noop)))
	eventually(t, func() bool { return p.Stats().Idle == 1 })
	require.NoError(t, p.Close(t.Context()))
	assert.Equal(t, "EHLO STARTTLS EHLO MAIL RCPT RSET MAIL RCPT DATA RSET NOOP RSET QUIT", strings.Join(<-commands, " "))
}

type buffered struct {
	*bufio.Reader
	io.Writer
}

func TestBytesInTheStatesOwnBufferAreNeverPassedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, netpool.Protocol[buffered]{
			Dial: lines,
			Setup: func(_ context.Context, w *netpool.Wire) (buffered, error) {
				return buffered{bufio.NewReader(w), w}, nil
			},
		})
		for _, request := range []string{"a", "b", "c,d", "e"} {
			require.NoError(t, call(t.Context(), p, func(s buffered) error {
				_, writeErr := io.WriteString(s, request+"\n")
				reply, readErr := s.ReadString('\n')
				assert.Equal(t, request[:1]+"\n", reply)
				return errors.Join(writeErr, readErr)
			}))
		}
		assert.EqualValues(t, 2, p.Stats().Created)
		assert.Contains(t, p.Stats().LastError, "bytes that nobody read")
	})
}

func TestAPingOrResetThatGoesWrongCostsOnlyTheConnection(t *testing.T) {
	for name, test := range map[string]struct {
		protocol    wires
		firstCall   string
		reason      cistern.DestroyReason
		wantMessage string
	}{
		"a ping hangs":             {wires{Ping: hook("slow")}, "a", cistern.ReasonUnhealthy, "deadline"},
		"a reset hangs":            {wires{Reset: hook("slow")}, "a", cistern.ReasonResetFailed, "deadline"},
		"a ping meets a leftover":  {wires{Ping: hook("ping")}, "a,b", cistern.ReasonUnhealthy, "nobody read"},
		"a reset meets a leftover": {wires{Reset: hook("reset")}, "a,b", cistern.ReasonResetFailed, "nobody read"},
		"a reset's harmless refusal": {wires{
			Reset:    func(context.Context, *netpool.Wire) error { return errRefused },
			Harmless: func(error) bool { return true },
		}, "a", cistern.ReasonResetFailed, "netpool: reset: refused"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test.protocol.Dial = lines
				p := newPool(t, test.protocol)
				require.NoError(t, call(t.Context(), p, asking(test.firstCall)))
				time.Sleep(10 * time.Second)
				loan, err := p.Acquire(t.Context())
				require.NoError(t, err)
				defer loan.Discard()
				stats := p.Stats()
				assert.EqualValues(t, 1, stats.DestroyedBy[test.reason])
				assert.Contains(t, stats.LastError, test.wantMessage)
			})
		})
	}
}

func TestASetupThatGoesWrongClosesItsSocket(t *testing.T) {
	for want, setup := range map[string]func(*netpool.Wire) error{
		"netpool: setup: refused": func(*netpool.Wire) error { return errRefused },
		"deadline":                func(w *netpool.Wire) error { _, err := w.Read(make([]byte, 1)); return err },
		"panicked":                func(*netpool.Wire) error { panic("no greeting") },
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				near, far := net.Pipe()
				p := cisterntest.New(t, wires{
					Dial:  func(context.Context) (net.Conn, error) { return near, nil },
					Setup: func(_ context.Context, w *netpool.Wire) (*netpool.Wire, error) { return w, setup(w) },
				}.Factory(), cistern.Config{CreateTimeout: time.Second, Logger: silent})
				require.ErrorContains(t, call(t.Context(), p, asking("a")), want)
				_, err := far.Read(make([]byte, 1))
				assert.ErrorIs(t, err, io.EOF)
			})
		})
	}
}

func TestQuitIsBriefAndOnlyForAHealthyConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var quits atomic.Int32
		p := newPool(t, wires{Dial: lines, Quit: func(_ context.Context, w *netpool.Wire) error {
			quits.Add(1)
			return asking("slow")(w)
		}})
		require.Error(t, call(t.Context(), p, func(*netpool.Wire) error { return errRefused }))
		requireInStep(t, p, 2)
		start := time.Now()
		require.NoError(t, p.Close(t.Context()))
		assert.Less(t, time.Since(start), 1100*time.Millisecond)
		assert.EqualValues(t, 1, quits.Load())
	})
}

func TestAReclaimedConnectionEndsItsCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		protocol := wires{Dial: lines, Quit: func(context.Context, *netpool.Wire) error {
			t.Error("Quit shared the state with a call")
			return nil
		}}
		p, start := cisterntest.New(t, protocol.Factory(), cistern.Config{ReclaimAfter: time.Second, Logger: silent}), time.Now()
		require.Error(t, call(t.Context(), p, asking("slow")))
		assert.Less(t, time.Since(start), 2*time.Second)
	})
}

func TestAServerThatHangsUpOnEveryoneIsDialledOnceForEachCall(t *testing.T) {
	n := newNetwork(t, "tcp")
	p := newPool(t, wires{WriteOnly: true, Dial: func(ctx context.Context) (net.Conn, error) {
		c, err := n.dial(ctx)
		assert.NoError(t, (<-n.peers).Close())
		inFlight()
		return c, err
	}})
	for range 3 {
		require.ErrorContains(t, call(t.Context(), p, asking("a")), "the peer closed the connection")
	}
	assert.EqualValues(t, 3, n.dials.Load())
}

func TestAProtocolThatLacksAFunctionSaysWhich(t *testing.T) {
	_, err := newPool(t, wires{}).Acquire(t.Context())
	require.ErrorContains(t, err, "Protocol.Dial is missing")
	_, err = newPool(t, netpool.Protocol[*smtp.Client]{Dial: lines}).Acquire(t.Context())
	require.ErrorContains(t, err, "Protocol.Setup is missing, and a *Wire is not a *smtp.Client")
}
