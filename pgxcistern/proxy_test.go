//go:build unix

package pgxcistern_test

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/servers"
)

// A proxy on loopback stands for a server's name and the network behind it.
type proxy struct {
	addr     string
	close    func()
	target   atomic.Pointer[servers.Server]
	era      atomic.Int64 // connections of an earlier era are silent
	dead     atomic.Bool  // so are new ones
	requests atomic.Int64 // writes by clients
}

func newProxy(tb testing.TB, target *servers.Server) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	p := &proxy{addr: listener.Addr().String(), close: func() {
		cancel()
		_ = listener.Close()
		running.Wait()
	}}
	p.moveTo(target)
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { p.serve(ctx, client) })
		}
	})
	tb.Cleanup(p.close)
	return p
}

func (p *proxy) URL() string { return "postgres://postgres@" + p.addr + "/postgres?sslmode=disable" }

// moveTo sends new connections to another server.
func (p *proxy) moveTo(target *servers.Server) { p.target.Store(target) }

// silence has the open connections pass nothing on, not even their end.
func (p *proxy) silence() { p.era.Add(1) }

func (p *proxy) serve(ctx context.Context, client net.Conn) {
	defer client.Close()
	era := p.era.Load()
	server, err := net.Dial("tcp", p.target.Load().Addr)
	if err != nil {
		return
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() {
		_ = client.Close()
		_ = server.Close()
	})()
	forward := func(to, from net.Conn) {
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			if p.era.Load() != era || p.dead.Load() {
				<-ctx.Done()
				return
			}
			if err != nil {
				_ = to.(*net.TCPConn).CloseWrite()
				return
			}
			if from == client {
				p.requests.Add(1)
			}
			_, _ = to.Write(buffer[:n])
		}
	}
	var replies sync.WaitGroup
	replies.Go(func() { forward(client, server) })
	forward(server, client)
	replies.Wait()
}
