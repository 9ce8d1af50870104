package cisternhttp_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/cisternhttp"
	ct "github.com/cistern/cistern/cisterntest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	secret = "hunter2"
	ms     = time.Millisecond
)

var (
	errRefused = errors.New("connection refused")
	quiet      = slog.New(slog.DiscardHandler)
)

func newPool(t *testing.T, name string, size int, failure error) *cistern.Pool[string] {
	f := cistern.Factory[string]{New: func(context.Context) (string, error) { return secret, failure }}
	return ct.New(t, f, cistern.Config{Name: name, MaxSize: size, Logger: quiet})
}

// counted counts how often a pool is read.
type counted struct {
	cisternhttp.Source
	readings atomic.Int64
}

func (c *counted) Stats() cistern.Stats {
	c.readings.Add(1)
	return c.Source.Stats()
}

func request(h http.Handler, method, target, accept string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, target, nil)
	r.Header.Set("Accept", accept)
	h.ServeHTTP(w, r)
	return w
}

func get(h http.Handler, target string) string {
	return request(h, http.MethodGet, target, "text/html").Body.String()
}

func page(t *testing.T, h http.Handler) string {
	text := get(h, "/")
	require.True(t, strings.HasSuffix(text, "</html>\n"), "the template stopped early: %s", text)
	require.NotRegexp(t, `NaN|\+Inf|%!|ZgotmplZ`, text)
	return text
}

type advice struct{ Diagnosis, Evidence, NextStep string }

// A shown is what the JSON says of one pool.
type shown struct {
	Stats   struct{ MaxSize int }
	Advice  advice
	Trouble *struct {
		Since time.Time
		Trend string
	}
	Keys struct {
		Live, Troubled int
		Worst          []struct {
			Name   string
			Since  time.Time
			Advice advice
		}
	}
	History []struct {
		InUse, Limit, Waiting, Unserved int
		Hold                            float64
		Trouble                         bool
	}
}

func alone(t *testing.T, h http.Handler, label string) shown {
	var got struct{ Pools []shown }
	require.NoError(t, json.Unmarshal([]byte(get(h, "/?format=json&pool="+url.QueryEscape(label))), &got))
	require.Len(t, got.Pools, 1)
	return got.Pools[0]
}

func traffic(t *testing.T, pool *cistern.Pool[string], loans int, hold, pause time.Duration) {
	for range loans {
		require.NoError(t, pool.Do(t.Context(), func(string) error { time.Sleep(hold); return nil }))
		time.Sleep(pause)
	}
}

func forget(t *testing.T, pool *cistern.Pool[string], n int) {
	for range n {
		loan, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		t.Cleanup(loan.Release)
	}
}

// A service is a pool called "db" on a page, with callers who come at an even pace.
type service struct {
	t     *testing.T
	fake  ct.Fake
	pool  *cistern.Pool[*ct.Resource]
	page  http.Handler
	calls sync.WaitGroup
}

func newService(t *testing.T, c cistern.Config) *service {
	s := &service{t: t}
	c.Name, c.Logger = "db", quiet
	s.pool = ct.New(t, s.fake.Factory(), c)
	s.page = cisternhttp.Handler(s.pool)
	t.Cleanup(s.calls.Wait)
	return s
}

func (s *service) run(d, gap, hold time.Duration) {
	for range d / gap {
		s.calls.Go(func() {
			_ = s.pool.Do(s.t.Context(), func(*ct.Resource) error { time.Sleep(hold); return nil })
		})
		time.Sleep(gap)
	}
}

// backend makes creates take the step from now on, and kills what there is.
func (s *service) backend(step ct.Step) {
	s.fake.On(ct.OpNew, step)
	s.fake.KillAll(false)
}

func (s *service) look() shown { return alone(s.t, s.page, "db") }
