// Package cisternhttp serves a read-only page that shows what pools are doing and
// what is wrong with them. It registers no route by itself:
//
//	mux.Handle("/debug/pools", cisternhttp.Handler(users, batch))
//
// The page shows no resource's value, but it does show stacks, keys and the factory's
// errors. Mount it where you would mount net/http/pprof, not in public.
package cisternhttp

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/cistern/cistern"
)

// A Source is a pool to show. Any *cistern.Pool[T] is one, and so is a keyed pool.
// Its methods are called at any time, from any goroutine.
type Source interface {
	Stats() cistern.Stats
	Loans() []cistern.Loan
}

// Handler returns a [Page] that shows the given pools.
func Handler(pools ...Source) http.Handler {
	page := new(Page)
	for _, pool := range pools {
		page.Add(pool)
	}
	return page
}

// A Page is the debug page for a set of pools that may change. The zero Page is ready
// for use, and it is safe for concurrent use.
//
// It reads each pool every five seconds and keeps a quarter of an hour, so the first
// visit shows the present and how it came about. The readings run on a timer, with no
// goroutine between them, and stop when the Page is garbage collected.
//
// It answers with JSON, with times in seconds, to "?format=json" or "Accept:
// application/json". "?pool=name" shows one pool alone, and adds its history to the JSON.
type Page struct {
	mu       sync.Mutex
	watchers []*watcher // in the order of Add
	labels   map[string]bool
	added    int
}

// Add shows a pool until remove is called. A closed pool is shown as closed, so remove
// one that has gone for good. Pools that share a name are numbered: "db", "db (2)".
func (p *Page) Add(pool Source) (remove func()) {
	name := strings.ToValidUTF8(cmp.Or(pool.Stats().Name, "default"), "\uFFFD")
	w := watch(pool)

	p.mu.Lock()
	defer p.mu.Unlock()
	w.id, w.label = p.added, name
	for n := 2; p.labels[w.label]; n++ {
		w.label = fmt.Sprintf("%s (%d)", name, n)
	}
	if p.labels == nil {
		p.labels = map[string]bool{}
	}
	p.watchers, p.labels[w.label] = append(p.watchers, w), true
	p.added++
	return sync.OnceFunc(func() { p.remove(w) })
}

func (p *Page) remove(w *watcher) {
	w.stop()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers = slices.DeleteFunc(p.watchers, func(other *watcher) bool { return other == w })
	delete(p.labels, w.label)
}

// reports covers the pool with the given label, or all pools if that is empty.
func (p *Page) reports(label string) []*report {
	p.mu.Lock()
	watchers := slices.Clone(p.watchers)
	p.mu.Unlock()
	reports := []*report{}
	for _, w := range watchers {
		if label == "" || label == w.label {
			reports = append(reports, w.report())
		}
	}
	return reports
}

// ServeHTTP answers with the page or its JSON.
func (p *Page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "this page is read-only", http.StatusMethodNotAllowed)
		return
	}
	query := r.URL.Query()
	alone := query.Get("pool")
	reports, status := p.reports(alone), http.StatusOK
	if alone != "" && len(reports) == 0 {
		status = http.StatusNotFound
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")

	// An error from here on means that the client has gone.
	if query.Get("format") == "json" || strings.HasPrefix(r.Header.Get("Accept"), "application/json") {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = writeJSON(w, reports, alone != "")
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", contentPolicy)
	w.WriteHeader(status)
	_ = pageTemplate.Execute(w, newView(reports, r.URL))
}
