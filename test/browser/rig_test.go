package browser

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/cisternhttp"
	ct "github.com/cistern/cistern/cisterntest"
)

const (
	patience = time.Minute

	// hurry makes the page reload every 100 ms, and collects what goes wrong in it.
	hurry = `{ const real = setTimeout; window.setTimeout = (f, ms) => real(f, ms / 50) }
window.faults = []
for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"])
  addEventListener(kind, (e) => faults.push(kind + ": " + (e.message ?? e.reason ?? e.violatedDirective)))`
)

// A visit is a browser that looks at a page through a proxy which can be made to fail.
type visit struct {
	cisternhttp.Page
	t        *testing.T
	browser  context.Context
	server   *httptest.Server
	failure  atomic.Pointer[http.HandlerFunc]
	requests atomic.Int64
}

func newVisit(t *testing.T) *visit {
	v := &visit{t: t, browser: startBrowser(t)}
	v.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/pools" {
			http.NotFound(w, r)
			return
		}
		defer v.requests.Add(1)
		if fail := v.failure.Load(); fail != nil {
			(*fail)(w, r)
			return
		}
		v.ServeHTTP(w, r)
	}))
	t.Cleanup(v.server.Close)
	return v
}

func startBrowser(t *testing.T) context.Context {
	path, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.StartTimeout(patience), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	_, err = chromedp.Call(ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: hurry})
	require.NoError(t, err)
	return ctx
}

func (v *visit) addPool(name string) *cistern.Pool[*ct.Resource] {
	pool := ct.New(v.t, new(ct.Fake).Factory(), cistern.Config{Name: name, Logger: slog.New(slog.DiscardHandler)})
	v.Add(pool)
	return pool
}

// open loads the page, and fails the test later if its script has had an error.
func (v *visit) open(suffix string) {
	v.do(chromedp.Navigate(v.server.URL + "/pools" + suffix))
	v.t.Cleanup(func() { assert.Empty(v.t, eval[[]string](v, "faults")) })
}

func (v *visit) do(action chromedp.Action[chromedp.Void]) {
	v.t.Helper()
	require.NoError(v.t, chromedp.Do(v.browser, action))
}

func (v *visit) click(selector string) { v.do(chromedp.Click(chromedp.CSS(selector))) }

func eval[T any](v *visit, expression string) T {
	v.t.Helper()
	result, err := chromedp.Run(v.browser, chromedp.Evaluate[T](expression))
	require.NoError(v.t, err)
	return result
}

const visibleText = "document.body.innerText"

// await waits until the page shows the text.
func (v *visit) await(text string) {
	v.t.Helper()
	require.EventuallyWithT(v.t, func(c *assert.CollectT) {
		shown, err := chromedp.Run(v.browser, chromedp.Evaluate[string](visibleText))
		assert.NoError(c, err)
		assert.Contains(c, shown, text)
	}, patience, 20*time.Millisecond)
}

// awaitReload waits until the page has shown an answer that was asked for after the call.
func (v *visit) awaitReload() {
	v.t.Helper()
	enough := v.requests.Load() + 3
	require.Eventually(v.t, func() bool { return v.requests.Load() >= enough }, patience, 20*time.Millisecond)
}
