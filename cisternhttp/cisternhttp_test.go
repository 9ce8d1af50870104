package cisternhttp_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/cisternhttp"
	ct "github.com/cistern/cistern/cisterntest"
)

const secret = "hunter2"

func newPool(t *testing.T, name string, size int, failure error) *cistern.Pool[string] {
	f := cistern.Factory[string]{New: func(context.Context) (string, error) { return secret, failure }}
	return ct.New(t, f, cistern.Config{Name: name, MaxSize: size, Logger: slog.New(slog.DiscardHandler)})
}

func request(h http.Handler, method, target, accept string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, target, nil)
	r.Header.Set("Accept", accept)
	h.ServeHTTP(w, r)
	return w
}

func page(t *testing.T, h http.Handler) string {
	text := request(h, http.MethodGet, "/", "text/html").Body.String()
	require.True(t, strings.HasSuffix(text, "</html>\n"), "the template stopped early: %s", text)
	return text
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

func TestThePageAndItsJSONShowEachPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fine, leaky := newPool(t, "fine", 5, nil), newPool(t, "leaky", 5, nil)
		h := cisternhttp.Handler(fine, leaky)
		traffic(t, leaky, 200, 2*time.Millisecond, 0)
		leaky.Invalidate()
		forget(t, leaky, 3)
		traffic(t, fine, 200, 10*time.Millisecond, 90*time.Millisecond)

		text := page(t, h)
		for _, want := range []string{">healthy<", ">leak<", "<b>3</b> lent", "≤ 2.5ms", "invalidated", "cisternhttp_test.forget (cisternhttp_test.go:"} {
			assert.Contains(t, text, want)
		}
		assert.NotRegexp(t, `<script|<link|src=|https?:|ZgotmplZ|`+secret, text)

		for target, accept := range map[string]string{"/?format=json": "", "/": "application/json"} {
			w := request(h, http.MethodGet, target, accept)
			assert.Equal(t, "application/json", w.Header().Get("Content-Type"))
			assert.NotContains(t, w.Body.String(), secret)
			var got struct {
				Pools []struct {
					Stats struct {
						InUse       int
						DestroyedBy map[string]int
					}
					Advice struct {
						Diagnosis string
						Hold      float64
					}
					Sites []struct{ Loans, Oldest float64 }
				}
			}
			require.NoError(t, json.Unmarshal(w.Body.Bytes(), &got))
			require.Len(t, got.Pools, 2)
			assert.InDelta(t, 0.01, got.Pools[0].Advice.Hold, 1e-6)
			p := got.Pools[1]
			assert.Equal(t, []any{3, 1, "leak"}, []any{p.Stats.InUse, p.Stats.DestroyedBy["invalidated"], p.Advice.Diagnosis})
			assert.Equal(t, []struct{ Loans, Oldest float64 }{{3, 20}}, p.Sites)
		}
	})
}

func TestNamesAndErrorsStayText(t *testing.T) {
	const markup = `"><script>alert(1)</script>`
	pool := newPool(t, markup, 1, errors.New(markup+" refused"))
	h := cisternhttp.Handler(pool)
	for range 3 {
		require.Error(t, pool.Warm(t.Context()))
	}
	text := page(t, h)
	assert.NotContains(t, text, "<script")
	assert.Contains(t, text, "&lt;/script&gt; refused")
	assert.Contains(t, text, "failing backend")
}

func TestThePageFollowsThePresent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := newPool(t, "db", 5, nil)
		h := cisternhttp.Handler(pool)
		traffic(t, pool, 1000, time.Second, time.Minute)
		assert.Contains(t, page(t, h), "≤ 1s", "a first visit looks back to the start")
		time.Sleep(5 * time.Second)
		assert.Contains(t, page(t, h), "≤ 1s", "and so does one with nothing new")

		for range 100 {
			traffic(t, pool, 100, 10*time.Millisecond, 40*time.Millisecond)
			text := page(t, h)
			assert.NotContains(t, text, "≤ 1s")
			assert.Regexp(t, `last (\d+s|1m0s) `, text)
		}
	})
}

func TestTenThousandLoansMakeASmallPage(t *testing.T) {
	pool := newPool(t, "db", 10_000, nil)
	forget(t, pool, 10_000)
	text := page(t, cisternhttp.Handler(pool))
	assert.Contains(t, text, "<b>10000</b> held")
	assert.Less(t, len(text), 20_000)
}

func TestOddPools(t *testing.T) {
	assert.Contains(t, page(t, cisternhttp.Handler()), "None was given")

	paused, closed := newPool(t, "paused", 1, nil), newPool(t, "closed", 1, nil)
	require.NoError(t, paused.Resize(0))
	require.NoError(t, closed.Close(t.Context()))
	h := cisternhttp.Handler(paused, closed)
	assert.NotContains(t, page(t, h), "NaN")
	assert.True(t, json.Valid(request(h, http.MethodGet, "/?format=json", "").Body.Bytes()))
}

func TestItIsReadOnlyAndMountsNothing(t *testing.T) {
	assert.Equal(t, http.StatusMethodNotAllowed, request(cisternhttp.Handler(), http.MethodPost, "/", "").Code)
	assert.Equal(t, http.StatusNotFound, request(http.DefaultServeMux, http.MethodGet, "/debug/pools", "").Code)
}
