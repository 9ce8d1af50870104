package cisternhttp

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/human"
	"github.com/cistern/cistern/internal/outcome"
	"github.com/cistern/cistern/sizing"
)

// mostKeys is how many keys in trouble are listed.
const mostKeys = 20

// keys follows the live keys of a keyed pool. There may be thousands, so it keeps
// only a few counters for each.
type keys struct {
	parts  func() iter.Seq[cistern.Stats]
	byName map[string][]*key // keys that print alike are told apart by their order
	readAt time.Time         // zero before the first reading
}

// A key has two marks, so that the older is from half a minute to a minute old.
type key struct {
	older, newer mark
	episode      episode
}

// A mark is the figures that tell what became of a key's callers, at one time.
type mark struct {
	at                time.Time
	counts            [11]int64
	setbacks          int64
	waiting, creating int
}

func counters(s *cistern.Stats) [11]*int64 {
	return [...]*int64{
		&s.Acquired, &s.Timeouts, &s.Rejected, &s.Deadlines, &s.Failed, &s.Exhausted, &s.QuotaWaits, &s.Created, &s.CreateFailures,
		&s.DestroyedBy[cistern.ReasonUnusable], &s.DestroyedBy[cistern.ReasonDiscarded],
	}
}

// setbacks stays the same for as long as nothing goes wrong.
func setbacks(s *cistern.Stats) int64 { return failures(s) + s.Exhausted }

func markOf(s *snapshot) mark {
	m := mark{at: s.at, setbacks: setbacks(&s.Stats), waiting: s.Waiting, creating: s.Creating}
	for i, n := range counters(&s.Stats) {
		m.counts[i] = *n
	}
	return m
}

// precedes is false for a mark of a key that has since been forgotten and made anew.
func (m mark) precedes(later mark) bool {
	for i, n := range m.counts {
		if n > later.counts[i] {
			return false
		}
	}
	return true
}

// rewind stands in for the snapshot that the mark was taken from. Without its
// histograms a caller who hung up cannot be told from one who gave up waiting, so of
// the contexts that ended it counts only those with a deadline.
func (m mark) rewind(now *snapshot) *snapshot {
	before := &snapshot{now.Stats, m.at}
	for i, n := range counters(&before.Stats) {
		*n = m.counts[i]
	}
	before.Canceled -= now.Deadlines - before.Deadlines
	before.Waiting, before.Creating = m.waiting, m.creating
	return before
}

func keysOf(pool Source) *keys {
	if keyed, ok := pool.(interface {
		Parts() iter.Seq[cistern.Stats]
	}); ok {
		return &keys{parts: keyed.Parts}
	}
	return nil
}

// A keyReport is the state of a keyed pool's keys.
type keyReport struct {
	Live, Troubled int
	Worst          []troubledKey // the worst first
}

type troubledKey struct {
	verdict
	Since time.Time
}

// Unserved counts the key's callers who got no resource in the period.
func (k *troubledKey) Unserved() int64 {
	return outcome.Unserved(&k.now.Stats) - outcome.Unserved(&k.before.Stats)
}

func (ks *keys) read(at time.Time) *keyReport {
	report, live := new(keyReport), make(map[string][]*key, len(ks.byName))
	now := &snapshot{at: at}
	for now.Stats = range ks.parts() {
		k := ks.advance(now, len(live[now.Name]))
		live[now.Name] = append(live[now.Name], k)
		report.Live++
		if v, troubled := k.examine(now); troubled {
			report.add(troubledKey{v, k.episode.Since})
		}
	}
	ks.byName, ks.readAt = live, at
	return report
}

// advance returns the record of the nth key of a name, with its marks brought up to date.
func (ks *keys) advance(now *snapshot, nth int) *key {
	var k *key
	if known := ks.byName[now.Name]; nth < len(known) {
		k = known[nth]
	}
	present := markOf(now)
	switch {
	case ks.readAt.IsZero():
		return &key{older: present, newer: present}
	case k == nil || !k.newer.precedes(present): // all that it has done is since the last reading
		return &key{older: mark{at: ks.readAt}, newer: present}
	case now.at.Sub(k.newer.at) >= window/2:
		k.older, k.newer = k.newer, present
	}
	return k
}

// examine takes advice only for a key where something has gone wrong. A key that
// is being removed is closed, which is no trouble.
func (k *key) examine(now *snapshot) (v verdict, troubled bool) {
	if now.Closed || (setbacks(&now.Stats) == k.older.setbacks && now.Waiting == 0 && now.Stuck == 0) {
		k.episode = episode{}
		return v, false
	}
	kept := *now
	v = advise(k.older.rewind(now), &kept, nil)
	k.episode.note(&v, nil)
	return v, k.episode.Lasts()
}

func (r *keyReport) add(k troubledKey) {
	r.Troubled++
	i, _ := slices.BinarySearchFunc(r.Worst, k, func(a, b troubledKey) int {
		return cmp.Or(cmp.Compare(b.severity(), a.severity()), cmp.Compare(b.Unserved(), a.Unserved()), cmp.Compare(a.now.Name, b.now.Name))
	})
	r.Worst = slices.Insert(r.Worst, i, k)
	r.Worst = r.Worst[:min(len(r.Worst), mostKeys)]
}

// includeKeys corrects a verdict on the sum of the keys. The sum hides one key's
// trouble, and its size is no setting, but only the sum has the loans that name a leak.
func (v *verdict) includeKeys(keys *keyReport) {
	v.Keys = keys
	a := &v.Advice
	a.Size = v.now.MaxSize
	fromSum := a.Diagnosis == sizing.Leak || a.Diagnosis == sizing.SlowHolders || a.Diagnosis == sizing.Churn
	switch {
	case a.Diagnosis == sizing.Closed:
	case keys.Troubled > 0 && (!fromSum || keys.Worst[0].severity() > v.severity()):
		worst := &keys.Worst[0]
		a.Diagnosis, a.NextStep = worst.Advice.Diagnosis, worst.Advice.NextStep
		a.Evidence = fmt.Sprintf("Trouble on %d of %s. The worst is %s: %s", keys.Troubled, human.Count(keys.Live, "key"), worst.now.Name, worst.Advice.Evidence)
	case a.Diagnosis == sizing.Undersized && v.now.QuotaWaits == v.before.QuotaWaits:
		a.NextStep = "Raise MaxSize, which applies to each key, if the backends can take it, or shorten the holds."
	case a.Diagnosis == sizing.Oversized:
		a.Diagnosis, a.NextStep = sizing.Healthy, "Nothing to do."
	}
}
