package cisternhttp_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/cisternhttp"
)

func TestThePageAndItsJSONShowEachPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fine, leaky := newPool(t, "fine", 5, nil), newPool(t, "leaky", 5, nil)
		h := cisternhttp.Handler(fine, leaky)
		traffic(t, leaky, 200, 2*time.Millisecond, 0)
		leaky.Invalidate()
		forget(t, leaky, 3)
		traffic(t, fine, 200, 10*time.Millisecond, 90*time.Millisecond)

		text := page(t, h)
		for _, want := range []string{">healthy<", ">leak<", "<b>3</b> lent", "≤ 2.5ms", "invalidated", "cisternhttp_test.forget (rig_test.go:"} {
			assert.Contains(t, text, want)
		}
		assert.NotRegexp(t, `<link|src=|https?:|ZgotmplZ|`+secret, text)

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

func TestTheJSONKeepsItsReleasedFields(t *testing.T) {
	pool := newPool(t, "db", 1, nil)
	forget(t, pool, 1)
	var got struct {
		Pools []struct {
			Stats, Advice map[string]any
			Sites         []map[string]any
		}
	}
	require.NoError(t, json.Unmarshal([]byte(get(cisternhttp.Handler(pool), "/?format=json")), &got))
	p := got.Pools[0]
	for fields, object := range map[string]any{
		"Name MaxSize MinIdle Total Idle InUse Creating Checking Destroying Stuck Waiting":                   p.Stats,
		"Acquired Waited Timeouts Rejected Canceled Failed Exhausted Created CreateFailures":                 p.Stats,
		"Destroyed DestroyedBy Detached Leaked Reclaimed LastError LastErrorAt WaitTime HoldTime CreateTime": p.Stats,
		"Count Sum P50 P90 P99 Max":                                        p.Stats["WaitTime"],
		"Diagnosis Evidence NextStep Rate Hold Load WaitShare Size Period": p.Advice,
		"Stack Loans Line Oldest Newest":                                   p.Sites[0],
	} {
		for field := range strings.FieldsSeq(fields) {
			assert.Contains(t, object, field)
		}
	}
}

func TestTheStackThatOpensIsTheOneThatTheAdviceNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := newPool(t, "db", 10, nil)
		h := cisternhttp.Handler(pool)
		forget(t, pool, 2)
		time.Sleep(time.Second)
		forget(t, pool, 3)
		time.Sleep(2 * time.Minute)
		text := page(t, h)
		assert.Equal(t, 1, strings.Count(text, " open>"))
		assert.Regexp(t, ` open>\s*<summary><b>3</b> held`, text)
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
	assert.Equal(t, 1, strings.Count(text, "<script"), "only the page's own")
	assert.Contains(t, text, "&lt;/script&gt; refused")
	assert.Contains(t, text, "failing backend")
}

func TestThePageFollowsThePresent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := newPool(t, "db", 5, nil)
		h := cisternhttp.Handler(pool)
		traffic(t, pool, 30, time.Second, time.Minute)
		assert.Contains(t, page(t, h), "≤ 1s", "a quiet pool gets a longer look")
		time.Sleep(5 * time.Second)
		assert.Contains(t, page(t, h), "≤ 1s", "and so does one with nothing new")

		for range 20 {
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

func TestAPageWithNoPools(t *testing.T) {
	assert.Contains(t, page(t, cisternhttp.Handler()), "None was given")
	assert.Contains(t, get(new(cisternhttp.Page), "/?format=json"), `"Pools":[]`)
}

func TestLinksKeepTheOtherParameters(t *testing.T) {
	h := cisternhttp.Handler(newPool(t, "a&b", 1, nil))
	text := get(h, "/?token=x%2Fy&paused&flag")
	for _, link := range []string{"", "&amp;paused", "&amp;format=json", "&amp;pool=a%26b"} {
		assert.Contains(t, text, `href="?token=x%2Fy&amp;flag`+link+`"`)
	}
	assert.Contains(t, get(h, "/?pool=a%26b&token=x"), `href="?token=x">show all`)
}

func TestPoolsThatShareANameAreToldApart(t *testing.T) {
	h := cisternhttp.Handler(newPool(t, "db", 1, nil), newPool(t, "db", 2, nil), newPool(t, "db (2)", 3, nil))
	for size, label := range map[int]string{1: "db", 2: "db (2)", 3: "db (2) (2)"} {
		assert.Contains(t, page(t, h), ">"+label+"</a>")
		assert.Equal(t, size, alone(t, h, label).Stats.MaxSize)
	}
	w := request(h, http.MethodGet, "/?pool=cache", "")
	assert.Equal(t, http.StatusNotFound, w.Code)
	assert.Contains(t, w.Body.String(), "No pool is called “cache”")
}

func TestManyPoolsMakeASmallPageWithTroubleFirst(t *testing.T) {
	for _, failing := range []int{1, 200} {
		synctest.Test(t, func(t *testing.T) {
			var h cisternhttp.Page
			for i := range 200 {
				var failure error
				if i >= 200-failing {
					failure = errRefused
				}
				pool := newPool(t, fmt.Sprint("shard", i), 5, failure)
				h.Add(pool)
				for range 3 {
					_ = pool.Warm(t.Context())
				}
				if i == 0 && failure == nil {
					require.NoError(t, pool.Resize(0))
				}
			}
			text := page(t, &h)
			assert.Less(t, len(text), 100_000)
			assert.Equal(t, 200, strings.Count(text, ` id="pool`), "each pool has a card or a row")
			if failing == 1 {
				assert.Regexp(t, `(?s)>2</b> of 200 in trouble.*<section id="pool199".*<section id="pool0".*<tr id="pool1"`, text)
			}
			assert.Equal(t, 1, strings.Count(get(&h, "/?pool=shard7"), "<section"))
		})
	}
}

func TestPoolsComeAndGoWithoutLosingTheOthersHistory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h cisternhttp.Page
		goes := &counted{Source: newPool(t, "goes", 1, nil)}
		remove := h.Add(goes)
		h.Add(newPool(t, "stays", 1, nil))
		time.Sleep(61 * time.Second)
		remove()
		readings := goes.readings.Load()
		h.Add(newPool(t, "goes", 7, nil))
		remove() // a second call leaves the name's next owner alone
		time.Sleep(61 * time.Second)

		assert.Len(t, alone(t, &h, "stays").History, 24)
		assert.Len(t, alone(t, &h, "goes").History, 12)
		assert.Regexp(t, `(?s)id="pool1".*stays.*id="pool2".*goes`, page(t, &h), "an anchor is never reused")
		assert.Equal(t, readings, goes.readings.Load())
	})
}

func TestAForgottenPageLetsGoOfItsPools(t *testing.T) {
	source := &counted{Source: newPool(t, "db", 1, nil)}
	gone := weak.Make(source)
	cisternhttp.Handler(source)
	assert.Eventually(t, func() bool { runtime.GC(); return gone.Value() == nil }, 30*time.Second, time.Millisecond)
}

func TestItIsReadOnlyAndMountsNothing(t *testing.T) {
	assert.Equal(t, http.StatusMethodNotAllowed, request(cisternhttp.Handler(), http.MethodPost, "/", "").Code)
	assert.Equal(t, http.StatusNotFound, request(http.DefaultServeMux, http.MethodGet, "/debug/pools", "").Code)
}
