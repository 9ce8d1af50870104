package cisternhttp

import (
	"encoding/json"
	"io"
	"time"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/callsite"
	"github.com/cistern/cistern/sizing"
)

// These types are the JSON, which gives times in seconds and reasons by name.
type (
	poolJSON struct {
		Stats struct {
			cistern.Stats
			DestroyedBy map[string]int64
		}
		Advice  adviceJSON
		Sites   []siteJSON
		Label   string
		Trouble *troubleJSON `json:",omitempty"`
		Keys    *keysJSON    `json:",omitempty"`
		History history      `json:",omitempty"`
	}
	adviceJSON struct {
		sizing.Advice
		Hold, Period float64
	}
	siteJSON struct {
		callsite.Site
		Line           string
		Oldest, Newest float64
	}
	troubleJSON struct {
		Since time.Time
		Trend trend
	}
	keysJSON struct {
		Live, Troubled int
		Worst          []keyJSON
	}
	keyJSON struct {
		Name     string
		Since    time.Time
		Unserved int64
		Advice   adviceJSON
	}
)

// writeJSON keeps the pools in the order in which they were added.
func writeJSON(w io.Writer, reports []*report, withHistory bool) error {
	pools := make([]*poolJSON, len(reports))
	for i, r := range reports {
		if pools[i] = r.json(); withHistory {
			pools[i].History = r.history
		}
	}
	return json.NewEncoder(w).Encode(struct {
		Pools []*poolJSON
		AsOf  time.Time
	}{pools, time.Now()})
}

func (v *verdict) adviceJSON() adviceJSON {
	return adviceJSON{v.Advice, v.Advice.Hold.Seconds(), v.Period().Seconds()}
}

func (r *report) json() *poolJSON {
	p := &poolJSON{Advice: r.adviceJSON(), Sites: []siteJSON{}, Label: r.Label}
	p.Stats.Stats, p.Stats.DestroyedBy = r.now.Stats, map[string]int64{}
	for reason, n := range r.now.DestroyedBy.All() {
		p.Stats.DestroyedBy[reason.String()] = n
	}
	for _, s := range r.Sites {
		p.Sites = append(p.Sites, siteJSON{s, s.Line(), s.Oldest.Seconds(), s.Newest.Seconds()})
	}
	if r.Episode.Lasts() {
		p.Trouble = &troubleJSON{r.Episode.Since, r.Trend()}
	}
	if r.Keys != nil {
		p.Keys = &keysJSON{r.Keys.Live, r.Keys.Troubled, []keyJSON{}}
		for _, k := range r.Keys.Worst {
			p.Keys.Worst = append(p.Keys.Worst, keyJSON{k.now.Name, k.Since, k.Unserved(), k.adviceJSON()})
		}
	}
	return p
}
