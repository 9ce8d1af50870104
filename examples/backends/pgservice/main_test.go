//go:build unix

package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/servers"
	"github.com/cistern/cistern/pgxcistern"
)

func TestTheService(t *testing.T) {
	ctx, url := t.Context(), servers.Postgres(t).URL()
	s, err := newService(ctx, url)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	running, shutDown := context.WithCancel(ctx)
	defer shutDown()
	stopped := make(chan error, 1)
	go func() { stopped <- s.serve(running, listener) }()

	transfer := func(query string) int {
		response, err := http.Post("http://"+listener.Addr().String()+"/transfer?"+query, "", nil)
		if !assert.NoError(t, err) {
			return 0
		}
		defer response.Body.Close()
		return response.StatusCode
	}
	admin, err := pgx.Connect(ctx, url)
	require.NoError(t, err)
	defer admin.Close(ctx)
	exec := func(sql string) {
		_, err := admin.Exec(ctx, sql)
		require.NoError(t, err)
	}

	// A transfer that fails halfway leaves nothing behind.
	assert.Equal(t, http.StatusOK, transfer("from=a&to=b"))
	assert.Equal(t, http.StatusInternalServerError, transfer("from=a&to="))
	entries, balance, err := s.audit(ctx)
	require.NoError(t, err)
	assert.Equal(t, []int{2, 0}, []int{entries, balance})

	// New credentials take over, and a busy batch job holds nobody up.
	exec("create role successor login superuser")
	require.NoError(t, s.rotate(strings.Replace(url, "postgres@", "successor@", 1)))
	require.NoError(t, s.batch.AcquireFunc(ctx, func(*pgxcistern.Conn) error {
		return s.users.AcquireFunc(ctx, func(c *pgxcistern.Conn) error {
			assert.Equal(t, "successor", c.Conn().Config().User)
			return nil
		})
	}))

	// With the table locked, four requests hold the pool and the rest get 503.
	exec("begin; lock table entries")
	statuses := make(chan int)
	for range 20 {
		go func() { statuses <- transfer("from=a&to=b") }()
	}
	for range 16 {
		assert.Equal(t, http.StatusServiceUnavailable, <-statuses)
	}

	// A shutdown lets those four finish.
	shutDown()
	time.Sleep(100 * time.Millisecond)
	exec("commit")
	for range 4 {
		assert.Equal(t, http.StatusOK, <-statuses)
	}
	require.NoError(t, <-stopped)
}

func startService(t *testing.T) *service {
	s, err := newService(t.Context(), servers.Postgres(t).URL())
	require.NoError(t, err)
	t.Cleanup(s.users.Close)
	t.Cleanup(s.batch.Close)
	return s
}

func TestSlowUploadsHoldNoConnection(t *testing.T) {
	s := startService(t)
	post := func(body io.Reader) int {
		request, response := httptest.NewRequest(http.MethodPost, "/transfer", body), httptest.NewRecorder()
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		s.transfer(response, request)
		return response.Code
	}
	statuses := make(chan int)
	for range 4 {
		body, upload := io.Pipe()
		go func() { statuses <- post(body) }()
		_, err := io.WriteString(upload, "from=a&to=b") // returns once the handler is reading
		require.NoError(t, err)
		defer func() {
			upload.CloseWithError(io.ErrUnexpectedEOF)
			assert.Equal(t, http.StatusBadRequest, <-statuses)
		}()
	}
	assert.Zero(t, s.users.Underlying().Stats().InUse)
	assert.Equal(t, http.StatusOK, post(strings.NewReader("from=a&to=b")))
}

func TestAnotherPoolsRefusalIsNoInvitationToRetry(t *testing.T) {
	s, response := startService(t), httptest.NewRecorder()
	s.batch.Close()
	s.transact(t.Context(), response, func(pgx.Tx) error { return s.batch.Ping(t.Context()) })
	assert.Equal(t, http.StatusInternalServerError, response.Code)
	assert.Empty(t, response.Header().Get("Retry-After"))
}
