package pgxcistern

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// terminate is the message with which a client says goodbye.
const terminate = "X\x00\x00\x00\x04"

var errWireClosed = fmt.Errorf("pgxcistern: the connection was closed, or taken back after ReclaimAfter: %w", net.ErrClosed)

// A wire stands between pgx and the socket, above TLS. It notes what a borrower
// does to the session, and it lets the pool end a connection without touching the
// pgx.Conn, which is not safe for concurrent use.
type wire struct {
	net.Conn
	life context.Context // ends once the socket is closed
	end  context.CancelFunc

	pooled  atomic.Bool // false while connecting and after Hijack, when the wire only passes bytes on
	wrote   atomic.Bool // since somebody cleared it
	effects atomic.Uint32
	watcher watcher

	mu         sync.Mutex // keeps a deadline from being set after Close has cleared it
	closed     atomic.Bool
	terminated atomic.Bool // pgx has said goodbye
	cutOnce    sync.Once
}

// dial connects through a wire. It changes config.
func dial(ctx context.Context, config *pgx.ConnConfig) (*pgx.Conn, *wire, error) {
	var (
		users     = config.Config
		kept      *pgconn.Config       // pgx's copy
		connected atomic.Pointer[wire] // of the attempt that succeeded; there is one for each address tried
	)
	config.AfterNetConnect = func(ctx context.Context, c *pgconn.Config, conn net.Conn) (_ net.Conn, err error) {
		if kept = c; users.AfterNetConnect != nil {
			if conn, err = users.AfterNetConnect(ctx, c, conn); err != nil || conn == nil {
				return conn, err
			}
		}
		return &wire{Conn: conn}, nil
	}
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if w := connected.Load(); w != nil {
			return w.dialToCancel(ctx, users.DialFunc, network, addr)
		}
		return users.DialFunc(ctx, network, addr)
	}
	config.OnPgError = func(c *pgconn.PgConn, err *pgconn.PgError) bool {
		if w := connected.Load(); w != nil && err.Code == readOnlyTransaction {
			w.note(refusedWrite)
		}
		return users.OnPgError == nil || users.OnPgError(c, err)
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, nil, err
	}
	// The connection has captured these. Its Config method must not give them out,
	// or a second connection made from that would be tied to this one.
	kept.AfterNetConnect, kept.DialFunc, kept.OnPgError = users.AfterNetConnect, users.DialFunc, users.OnPgError

	w := conn.PgConn().Conn().(*wire)
	w.life, w.end = context.WithCancel(context.Background())
	w.pooled.Store(true)
	connected.Store(w)
	return conn, w, nil
}

// dialToCancel opens the connection for a cancel request. That ends with the wire,
// since pgx would wait 15 seconds for a silent server.
func (w *wire) dialToCancel(ctx context.Context, dial pgconn.DialFunc, network, addr string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(w.life, cancel)
	conn, err := dial(ctx, network, addr)
	context.AfterFunc(ctx, func() {
		if stop(); err == nil {
			_ = conn.Close()
		}
	})
	return conn, err
}

// NetConn returns the connection beneath, as the method of tls.Conn does.
func (w *wire) NetConn() net.Conn { return w.Conn }

func (w *wire) note(e effects) { w.effects.Or(uint32(e)) }

func (w *wire) noted() effects { return effects(w.effects.Load()) }

func (w *wire) Write(p []byte) (int, error) {
	if !w.pooled.Load() {
		return w.Conn.Write(p)
	}
	if w.closed.Load() {
		return 0, errWireClosed
	}
	if !w.wrote.Load() { // an ordinary query writes nothing here, so all cores keep their copy
		w.wrote.Store(true)
	}
	if found := w.watcher.messages(p); found != 0 {
		w.note(found)
	}
	n, err := w.Conn.Write(p)
	if err == nil && string(p) == terminate {
		w.terminated.Store(true)
	}
	return n, err
}

func (w *wire) Read(p []byte) (n int, err error) {
	if !w.closed.Load() {
		n, err = w.Conn.Read(p)
	}
	if w.closed.Load() { // Close is reading too, so these bytes may have gaps
		return 0, errWireClosed
	}
	return n, err
}

func (w *wire) SetDeadline(t time.Time) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed.Load() {
		return errWireClosed
	}
	return w.Conn.SetDeadline(t)
}

// Close shuts pgx out at once. In the background it says goodbye and waits for the
// server to hang up, which PostgreSQL does only when it has stopped counting the
// connection against its limits. pgx by itself often does not wait.
func (w *wire) Close() error {
	if !w.pooled.Load() {
		return w.Conn.Close()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed.Swap(true) {
		go w.hangUp()
	}
	return nil
}

func (w *wire) hangUp() {
	defer w.cut()
	err := w.Conn.SetDeadline(time.Time{})
	if err == nil && !w.terminated.Load() {
		_, err = io.WriteString(w.Conn, terminate)
	}
	if err == nil {
		_, _ = io.Copy(io.Discard, w.Conn) // a reset is as good as an orderly end
	}
}

// cut closes the socket without waiting for the server.
func (w *wire) cut() {
	w.cutOnce.Do(func() {
		defer w.end()
		w.closed.Store(true)
		if secure, ok := w.Conn.(interface{ NetConn() net.Conn }); ok {
			_ = secure.NetConn().Close() // or TLS could spend five seconds on a goodbye of its own
		}
		_ = w.Conn.Close()
	})
}
