//go:build unix

package main

import (
	"context"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/servers"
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
	s.rotate(strings.Replace(url, "postgres@", "successor@", 1))
	require.NoError(t, s.batch.Do(ctx, func(*pgx.Conn) error {
		return s.users.Do(ctx, func(c *pgx.Conn) error {
			assert.Equal(t, "successor", c.Config().User)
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
