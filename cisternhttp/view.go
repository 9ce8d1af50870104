package cisternhttp

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"html/template"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/cistern/cistern/internal/human"
)

var (
	//go:embed page.html
	pageText string
	//go:embed page.css
	styleText string
	//go:embed page.js
	scriptText string
)

// contentPolicy lets the page's own script run and no other.
var contentPolicy = func() string {
	sum := sha256.Sum256([]byte(scriptText))
	return "default-src 'none'; style-src 'unsafe-inline'; connect-src 'self'; script-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}()

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	"duration": human.Duration, "number": human.Number, "percent": human.Percent, "when": when,
	"style":    func() template.CSS { return template.CSS(styleText) },
	"script":   func() template.JS { return template.JS(scriptText) },
	"checksum": func(s string) uint32 { return crc32.ChecksumIEEE([]byte(s)) },
}).Parse(pageText))

// when gives a past time by the server's clock, as its logs do, and by its age.
func when(t time.Time) string {
	age, layout := time.Since(t), time.TimeOnly
	if age > 12*time.Hour {
		layout = time.DateTime
	}
	return fmt.Sprintf("%s (%v ago)", t.Format(layout), age.Round(time.Second))
}

// mostCards is how many pools are shown in full. Any others get a row each.
const mostCards = 8

// A view is what the template shows.
type view struct {
	Cards, Rows     []*report
	Pools, Troubled int
	Alone           string // the label that the address asks for, if any
	Paused          bool
	AsOf            time.Time

	query string
}

func newView(reports []*report, address *url.URL) *view {
	query := address.Query()
	v := &view{Pools: len(reports), Alone: query.Get("pool"), Paused: query.Has("paused"), AsOf: time.Now(), query: address.RawQuery}
	slices.SortStableFunc(reports, func(a, b *report) int { return cmp.Compare(b.severity(), a.severity()) })
	for _, r := range reports {
		if r.severity() > fine {
			v.Troubled++
		}
	}
	cards := len(reports)
	if cards > mostCards {
		cards = min(v.Troubled, mostCards)
	}
	v.Cards, v.Rows = reports[:cards], reports[cards:]
	return v
}

// With returns the page's address with a parameter set. Like Without, it ends a pause
// and keeps all other parameters as they were written, as a proxy may need them.
func (v *view) With(name, value string) string {
	return "?" + strings.Join(append(v.others(name), strings.TrimSuffix(name+"="+url.QueryEscape(value), "=")), "&")
}

// Without returns the page's address less a parameter.
func (v *view) Without(name string) string { return "?" + strings.Join(v.others(name), "&") }

func (v *view) others(name string) []string {
	return slices.DeleteFunc(strings.Split(v.query, "&"), func(pair string) bool {
		key, _, _ := strings.Cut(pair, "=")
		return pair == "" || key == name || key == "paused"
	})
}
