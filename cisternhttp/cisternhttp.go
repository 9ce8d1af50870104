// Package cisternhttp serves a read-only page that shows what pools are doing and
// what is wrong with them. It registers no route by itself:
//
//	mux.Handle("/debug/pools", cisternhttp.Handler(users, batch))
//
// The page shows no resource's value, but it does show stacks and the factory's
// errors. Mount it where you would mount net/http/pprof, not in public.
package cisternhttp

import (
	_ "embed"
	"encoding/json"
	"html/template"
	"net/http"
	"strings"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/human"
)

// A Source is a pool to show. Any *cistern.Pool[T] is one.
type Source interface {
	Stats() cistern.Stats
	Loans() []cistern.Loan
}

//go:embed page.html
var pageText string

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"duration": human.Duration, "number": human.Number, "percent": human.Percent,
}).Parse(pageText))

// Handler returns the page for the given pools. It answers with JSON, with times in
// seconds, to "?format=json" or "Accept: application/json".
//
// The histograms and the advice cover the time since the earliest request in the
// last minute, and the page reloads itself. On a first visit, or if that is too
// little, they reach back as far as this call. Nothing runs between requests.
func Handler(pools ...Source) http.Handler {
	watchers := make([]*watcher, len(pools))
	for i, pool := range pools {
		watchers[i] = newWatcher(pool)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "this page is read-only", http.StatusMethodNotAllowed)
			return
		}
		reports := make([]*report, len(watchers))
		for i, watcher := range watchers {
			reports[i] = watcher.report()
		}
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")

		// An error from here on means that the client has gone.
		query := r.URL.Query()
		if query.Get("format") == "json" || strings.HasPrefix(r.Header.Get("Accept"), "application/json") {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(struct{ Pools []*report }{reports})
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
		_ = page.Execute(w, struct {
			Pools  []*report
			Paused bool
		}{reports, query.Has("paused")})
	})
}
