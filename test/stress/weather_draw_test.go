package stress

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/cistern/cistern"
)

// A trouble is a kind of bad weather.
type trouble string

const (
	createsRefused trouble = "creates are refused"
	createsSlow    trouble = "creates are slow"
	createsHang    trouble = "creates hang"
	createsExpired trouble = "creates return expired resources"
	serverLimit    trouble = "the server limits connections"
	checksFail     trouble = "checks fail"
	checksHang     trouble = "checks hang"
	checksQueue    trouble = "checks are answered one at a time"
	usesFail       trouble = "uses fail"
	allButCreates  trouble = "uses and checks fail"
	queriesStall   trouble = "uses, checks and resets stall"
	backendStalls  trouble = "everything stalls"
	silentDeaths   trouble = "resources die silently"
	noisyDeaths    trouble = "the server closes resources"
)

// A spell is a trouble that lasts for a while. Deaths happen at its start.
type spell struct {
	trouble
	from, to time.Duration
	share    float64       // of the calls or resources that it strikes
	takes    time.Duration // a slow create, a refusal or a queued check
	admits   int           // under serverLimit
}

func (s spell) String() string {
	text := fmt.Sprintf("%v to %v: %s", brief(s.from), brief(s.to), s.trouble)
	if s.share < 1 {
		text += fmt.Sprintf(", %.0f%% of them", 100*s.share)
	}
	if s.takes > 0 {
		text += fmt.Sprintf(", in %v", brief(s.takes))
	}
	if s.admits > 0 {
		text += fmt.Sprintf(", to %d", s.admits)
	}
	return text
}

// A draw is all that a seed decides: the pool, its callers and the weather.
type draw struct {
	seed     uint64
	config   cistern.Config
	strategy string
	maxWait  time.Duration // the longest that the strategy lets a caller wait
	prepare  bool
	token    time.Duration // what Expires gives a resource; 0: no Expires

	create, check, reset, destroy time.Duration // in good weather; a reset of 0 means no Reset

	interval  time.Duration // between two callers, on average
	hold      time.Duration // on average
	longHolds bool          // one hold in 50 takes ten times as long as the others
	deadline  time.Duration // of each caller's context, or Never
	burst     int           // callers who arrive at once as the first spell begins

	refreshes, pings []time.Duration // when they are called
	spells           []spell
}

func newDraw(seed uint64) *draw {
	d := newDice(seed, 0)
	w := &draw{
		seed:    seed,
		create:  choose(d, between(d, ms, 300*ms), between(d, ms, 300*ms), between(d, 100*ms, 2*time.Second)),
		check:   between(d, ms/10, 30*ms),
		reset:   choose(d, 0, 0, 0, between(d, ms/10, 30*ms)),
		destroy: choose(d, 0, between(d, ms/10, 50*ms)),
	}
	size := choose(d, between(d, 1, 1001), between(d, 1, 1001), 10, 1000)
	minIdle := choose(d, 0, 0, 0, size/10, size/2, size)
	span, interval := between(d, 2*time.Second, 20*time.Second), between(d, 5*ms, 200*ms)

	// Two kinds of day would otherwise be too rare.
	switch d.roll(8) {
	case 0: // a long and quiet one, on which keep-alive checks meet a queue
		span, interval, minIdle = 5*time.Minute, between(d, 200*ms, 2*time.Second), choose(d, minIdle, size/2, size)
		w.spells = choose(d, nil, []spell{{trouble: checksQueue, to: span, share: 1, takes: between(d, 2*ms, 20*ms)}})
	case 1: // a brisk one, on which a small pool with costly resources meets a stall
		span, interval, w.create = 4*time.Second, between(d, 3*ms, 10*ms), between(d, 50*ms, 500*ms)
		size, minIdle = between(d, 2, 30), 0
		w.spells = []spell{{trouble: queriesStall, from: 2 * time.Second, to: span, share: 1}}
	}
	w.config = cistern.Config{MaxSize: size, MinIdle: minIdle, Logger: slog.New(slog.DiscardHandler)}
	if d.roll(2) == 0 { // the other draws keep the default settings
		w.drawFeatures(d)
	}
	w.drawLoad(d, interval)
	w.drawStrategy(d)
	for n := 1 + d.roll(3); len(w.spells) < n; {
		w.spells = append(w.spells, w.drawSpell(d, span))
	}
	slices.SortFunc(w.spells, func(a, b spell) int { return cmp.Compare(a.from, b.from) })
	for range choose(d, 0, 0, 0, 1, 2) {
		w.refreshes = append(w.refreshes, scaled(w.lastSpellEnds(), d.fraction()))
	}
	for range choose(d, 0, 0, 10) {
		w.pings = append(w.pings, scaled(w.lastSpellEnds(), d.fraction()))
	}
	return w
}

func (w *draw) drawFeatures(d *dice) {
	sometimes := func() bool { return d.roll(3) == 0 }
	c := &w.config
	c.Rotate, c.TrustUse, c.RetryCreates, w.prepare = sometimes(), sometimes(), sometimes(), sometimes()
	c.MaxUses = choose(d, 0, 0, 0, 0, 1, 5, 50)
	c.ValidateAfter = choose(d, 0, 0, 0, cistern.Always, 30*time.Second)
	life := func() time.Duration { return 20*w.create + between(d, 5*time.Second, time.Minute) }
	if sometimes() {
		w.token = life()
	}
	if sometimes() {
		c.MaxLifetime = life()
	}
}

// drawLoad draws holds that fill a share of the pool, or overload it. A share is of
// all places but one, since the oldest hanging create keeps its place.
func (w *draw) drawLoad(d *dice, interval time.Duration) {
	places := float64(max(1, w.config.MaxSize-1)) * choose(d, between(d, 0.01, 0.7), 0.3, 0.7, 0.7, 0.7, 2)
	w.hold = max(ms, min(scaled(interval, places)-w.busy(), 2*time.Second))
	w.interval = max(interval, scaled(w.busy(), 1/places))
	w.longHolds = d.roll(4) == 0 && w.hold < 200*ms
	w.deadline = choose(d, cistern.Never, 5*time.Second+w.hold, 25*w.busy(), 25*w.busy(), 10*w.busy())
	w.burst = choose(d, 0, 0, min(300, 3*w.config.MaxSize))
}

func (w *draw) drawStrategy(d *dice) {
	w.strategy, w.maxWait = "default", 5*time.Second
	switch d.roll(10) {
	case 0:
		w.strategy, w.config.Strategy, w.maxWait = "Block()", cistern.Block(), cistern.Never
	case 1:
		w.maxWait = between(d, 50*ms, 2*time.Second)
		w.strategy, w.config.Strategy = fmt.Sprintf("Timeout(%v)", brief(w.maxWait)), cistern.Timeout(w.maxWait)
	case 2:
		w.strategy, w.config.Strategy = "Shed(nil)", cistern.Shed(nil)
	case 3:
		w.strategy, w.config.Strategy = "MaxWaiters(100, nil)", cistern.MaxWaiters(100, nil)
	case 4:
		w.strategy, w.config.Strategy = "FailFast()", cistern.FailFast()
	}
}

func (w *draw) drawSpell(d *dice, span time.Duration) spell {
	troubles := []trouble{
		createsRefused, createsRefused, createsSlow, createsHang, createsHang, serverLimit, checksFail, checksHang,
		checksQueue, checksQueue, usesFail, allButCreates, queriesStall, backendStalls, silentDeaths, noisyDeaths,
	}
	if w.token != 0 {
		troubles = append(troubles, createsExpired, createsExpired)
	}
	s := spell{trouble: choose(d, troubles...), share: choose(d, 1, 1, 1.0/3, between(d, 0.02, 1))}
	s.from = scaled(span, choose(d, 0, d.fraction()/2, d.fraction()/2))
	s.to = s.from + scaled(span-s.from, between(d, 0.2, 1))
	switch s.trouble {
	case createsRefused:
		s.takes = choose(d, ms, between(d, ms/10, w.create))
	case createsSlow:
		s.takes = w.create + between(d, 500*ms, 15*time.Second)
	case serverLimit:
		s.share, s.admits = 1, between(d, 1, w.config.MaxSize)
	case checksQueue: // the backend keeps up easily with one check for each caller
		s.share, s.takes = 1, min(w.interval/3, between(d, 2*ms, 20*ms))
	case queriesStall, backendStalls:
		s.share, s.to = 1, min(s.to, s.from+10*time.Second)
	case silentDeaths, noisyDeaths:
		s.to = s.from
	}
	return s
}

// busy is how long one loan takes up a place, at most, in good weather.
func (w *draw) busy() time.Duration {
	busy := w.hold + w.check + w.reset
	if w.config.MaxUses > 0 {
		busy += (w.create + w.destroy) / time.Duration(w.config.MaxUses)
	}
	return busy
}

// load is the mean number of places that the callers ask for.
func (w *draw) load() float64 { return float64(w.busy()) / float64(w.interval) }

// life is how long a resource may last.
func (w *draw) life() time.Duration {
	return min(cmp.Or(w.config.MaxLifetime, 30*time.Minute), cmp.Or(w.token, cistern.Never))
}

func (w *draw) lastSpellEnds() (end time.Duration) {
	for _, s := range w.spells {
		end = max(end, s.to)
	}
	return end
}

func (w *draw) String() string {
	var b strings.Builder
	c := w.config
	fmt.Fprintf(&b, "pool:    MaxSize %d, MinIdle %d, strategy %s", c.MaxSize, c.MinIdle, w.strategy)
	for _, setting := range []struct {
		on   bool
		text string
	}{
		{c.Rotate, "Rotate"}, {c.TrustUse, "TrustUse"}, {c.RetryCreates, "RetryCreates"}, {w.prepare, "Prepare"},
		{c.MaxUses != 0, fmt.Sprint("MaxUses ", c.MaxUses)},
		{c.MaxLifetime != 0, fmt.Sprint("MaxLifetime ", brief(c.MaxLifetime))},
		{w.token != 0, fmt.Sprint("Expires after ", brief(w.token))},
		{c.ValidateAfter != 0, fmt.Sprint("ValidateAfter ", brief(c.ValidateAfter))},
	} {
		if setting.on {
			b.WriteString(", " + setting.text)
		}
	}
	fmt.Fprintf(&b, "\nfactory: create %v, check %v, reset %v, destroy %v", brief(w.create), brief(w.check), brief(w.reset), brief(w.destroy))
	fmt.Fprintf(&b, "\ncallers: one in %v, hold %v (a few long ones: %t), deadline %v, a load of %.1f, a burst of %d, %d pings",
		brief(w.interval), brief(w.hold), w.longHolds, brief(w.deadline), w.load(), w.burst, len(w.pings))
	for _, at := range w.refreshes {
		fmt.Fprintf(&b, "\nRefresh: at %v", brief(at))
	}
	for _, s := range w.spells {
		fmt.Fprintf(&b, "\nweather: %v", s)
	}
	return b.String()
}

func scaled(d time.Duration, by float64) time.Duration { return time.Duration(float64(d) * by) }

func brief(d time.Duration) string {
	switch {
	case d == cistern.Never:
		return "never"
	case d == cistern.Always:
		return "always"
	case d < 100*ms:
		return d.Round(10 * time.Microsecond).String()
	}
	return d.Round(ms).String()
}
