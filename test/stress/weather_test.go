package stress

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
)

var (
	weatherSeeds = flag.Uint64("weather.seeds", 30, "how many seeds the weather test plays, counting from 1")
	weatherSeed  = flag.Uint64("weather.seed", 0, "the one seed that the weather test plays and gives an account of")
)

// TestWeather shows that the pool stays useful while its backend is partly unwell.
// Each seed draws a pool, its callers and some spells of bad weather. It is played
// twice with the same callers: as drawn, and as a calm day to compare with.
//
// A seed fixes the draw, but not the pool's own jitter or the order of goroutines
// within an instant, so a failure may need -count to show again.
func TestWeather(t *testing.T) {
	first, last := uint64(1), *weatherSeeds
	if *weatherSeed != 0 {
		first, last = *weatherSeed, *weatherSeed
	}
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { playSeed(t, seed) })
		})
	}
}

func playSeed(t *testing.T, seed uint64) {
	w := newDraw(seed)
	bad := newDay(w, w.spells)
	var r recovery
	bad.play(t, func() bool { return r.over(bad) })

	fair := *w
	if r.placeTaken {
		fair.config.MaxSize--
		fair.config.MinIdle = min(fair.config.MinIdle, fair.config.MaxSize)
	}
	calm := newDay(&fair, nil)
	calm.play(t, func() bool { return len(calm.outcomes) == len(bad.outcomes) })
	r.judge(bad, calm)

	switch {
	case len(bad.broken) > 0:
		t.Errorf("-weather.seed %d\n%v\n%s", seed, w, bad.account())
	case len(calm.broken) > 0:
		t.Errorf("-weather.seed %d, played without its weather\n%v\n%s", seed, w, calm.account())
	case *weatherSeed != 0:
		t.Logf("\n%v\n%s", w, bad.account())
	}
}

// An outcome is what became of one caller.
type outcome struct {
	arrived, waited, ended time.Duration
	succeeded              bool // in borrowing, and in its work
}

// play sends callers until over says so, and then shuts the pool down.
func (d *day) play(t *testing.T, over func() bool) {
	pool, err := cistern.New(d.factory(), d.config)
	require.NoError(t, err)
	var all sync.WaitGroup
	at := func(when time.Duration, fn func()) { all.Go(func() { time.Sleep(when); fn() }) }
	for _, s := range d.weather {
		at(s.from, func() { d.event(func() { d.spellBegins(s) }) })
	}
	for _, when := range d.refreshes {
		at(when, func() { d.refresh(pool) })
	}
	for _, when := range d.pings {
		at(when, func() { d.ping(pool) })
	}

	callers, burst, due := newDice(d.seed, 2), d.burst, time.Duration(0)
	for done := false; !done; {
		if gap := scaled(d.interval, callers.ExpFloat64()); burst > 0 && due+gap >= d.spells[0].from {
			burst, due = burst-1, max(due, d.spells[0].from)
		} else {
			due += gap
		}
		time.Sleep(due - time.Since(d.start))
		hold := d.drawHold(callers)
		d.event(func() {
			i := len(d.outcomes)
			d.outcomes = append(d.outcomes, outcome{arrived: d.now})
			all.Go(func() { d.call(pool, i, hold) })
			done = over()
		})
	}
	d.shutDown(t, pool)
	all.Wait()
}

func (w *draw) drawHold(d *dice) time.Duration {
	hold := scaled(w.hold, 0.5+d.fraction())
	if !w.longHolds {
		return hold
	}
	if d.roll(50) == 0 {
		hold *= 10
	}
	return hold * 50 / 59 // so that the mean stays the same
}

// spellBegins allows for checking and replacing the whole pool once.
func (d *day) spellBegins(s spell) {
	d.justify(float64(d.config.MaxSize))
	if s.trouble == silentDeaths || s.trouble == noisyDeaths {
		d.kill(s)
	}
}

func (d *day) call(pool *cistern.Pool[*link], i int, hold time.Duration) {
	ctx := context.Background()
	if d.deadline != cistern.Never {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.deadline)
		defer cancel()
	}
	d.event(func() {
		d.waiting++
		d.row(d.now).callers++
		d.justify(2)
	})
	answered := func() time.Duration {
		o := &d.outcomes[i]
		o.waited = d.now - o.arrived
		d.waiting--
		d.row(d.now).longestWait = max(d.row(d.now).longestWait, o.waited)
		d.justify(1)
		if o.waited > min(d.deadline, d.maxWait) {
			d.fault(leavesOnTime, "one has waited for %v", brief(o.waited))
		}
		return o.waited
	}
	served := false
	err := pool.Do(ctx, func(l *link) error {
		served = true
		d.event(func() { answered(); d.lent(l) })
		return d.use(ctx, l, hold)
	})
	d.event(func() {
		if !served {
			d.failed(err, answered())
		}
		d.outcomes[i].ended = d.now
		if d.outcomes[i].succeeded = err == nil; err == nil {
			d.row(d.now).succeeded++
		} else {
			d.row(d.now).failed++
		}
	})
}

func (d *day) ping(pool *cistern.Pool[*link]) {
	var called time.Duration
	d.event(func() { called = d.now; d.justify(3) })
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	err := pool.Ping(ctx)
	d.event(func() {
		if err == nil && d.provenAt < called {
			d.fault(controlsWork, "Ping succeeds, though no check or create has since it was called at %v", brief(called))
		}
	})
}

func (d *day) refresh(pool *cistern.Pool[*link]) {
	var called time.Duration
	d.event(func() { called = d.now; d.creates.burst += float64(d.config.MaxSize) })
	err := pool.Refresh(context.Background())
	d.event(func() {
		d.creates.burst -= float64(d.config.MaxSize)
		d.creates.earn(float64(d.config.MaxSize))
		if err == nil && called > d.refreshed.called {
			d.refreshed.called, d.refreshed.returned = called, d.now
		}
		if err != nil && d.weather == nil && !errors.Is(err, cistern.ErrClosed) {
			d.fault(controlsWork, "Refresh fails in good weather: %v", err)
		}
	})
}

func (d *day) shutDown(t *testing.T, pool *cistern.Pool[*link]) {
	synctest.Wait() // for the last caller to be in the queue
	unhealthy := pool.Stats().DestroyedBy[cistern.ReasonUnhealthy]
	d.event(func() {
		if unhealthy > d.deserved {
			d.fault(harmlessChecks, "%d have been destroyed as unhealthy, but the weather failed only %d checks", unhealthy, d.deserved)
		}
	})
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	require.NoError(t, pool.Shutdown(ctx), "-weather.seed %d\n%v", d.seed, d.draw)
	d.event(func() {
		if n := len(d.links) + len(d.attempts); n > 0 {
			d.fault(controlsWork, "Shutdown leaves %d resources", n)
		}
	})
}
