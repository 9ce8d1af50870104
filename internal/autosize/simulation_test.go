package autosize

import (
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"time"
)

// A shape gives a backend's throughput, as a share of its best, when it has x
// times its best number of loans.
type shape string

var shapes = []shape{"flat", "sagging", "thrashing", "rounded"}

func (s shape) at(x float64) float64 {
	switch s {
	case "sagging": // like PostgreSQL with contended rows
		return min(x, 1/math.Sqrt(x))
	case "thrashing":
		return min(x, 1/x)
	case "rounded": // the universal scalability law
		return 3 * x / (1 + x + x*x)
	}
	return min(x, 1)
}

// A spread draws a loan's work, as a multiple of the usual.
type spread string

var spreads = []spread{"constant", "even", "exponential", "rare long"}

func (s spread) draw(r *rand.Rand) float64 {
	switch {
	case s == "constant":
		return 1
	case s == "exponential":
		return r.ExpFloat64()
	case s == "rare long" && r.IntN(100) == 0:
		return 50
	}
	return 0.5 + r.Float64()
}

// A backend is what the pools of a world share.
type backend struct {
	best   int
	hold   time.Duration
	shape  shape
	spread spread
	// sliced shares the backend's time among the loans from moment to moment.
	// Otherwise the load at the start of a loan settles its length.
	sliced bool
}

type event struct {
	at float64
	fn func()
}

// events are in order, with the next one last.
type events []event

func (e *events) push(at float64, fn func()) {
	i := sort.Search(len(*e), func(i int) bool { return (*e)[i].at <= at })
	*e = slices.Insert(*e, i, event{at, fn})
}

func (e events) next() float64 {
	if len(e) == 0 {
		return math.Inf(1)
	}
	return e[len(e)-1].at
}

func (e *events) pop() func() {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last.fn
}

// A world is a discrete-event simulation of pools and their backend.
type world struct {
	backend
	random  *rand.Rand
	now     time.Duration
	epoch   time.Time
	timers  events  // by time
	jobs    events  // by progress
	served  float64 // the progress that a job present from the start would have made
	active  int
	stalled bool
	// reject decides whether the backend answers a new loan with a quick error.
	reject func() bool
	pools  []*pool
}

func newWorld(seed uint64, b backend) *world {
	random := rand.New(rand.NewPCG(seed, 0))
	return &world{backend: b, random: random, epoch: time.Unix(1e9, random.Int64N(1e12))}
}

func (w *world) after(d time.Duration, fn func()) { w.timers.push(float64(w.now+d), fn) }

// speed is how fast each loan goes now, where 1 is the speed at the best size.
func (w *world) speed() float64 {
	x := float64(max(1, w.active)) / float64(w.best)
	return w.shape.at(x) / x
}

// work has the backend do one loan's work.
func (w *world) work(done func(ok bool)) {
	if w.reject != nil && w.reject() {
		w.after(w.hold/10, func() { done(false) })
		return
	}
	w.active++
	amount := float64(w.hold) * w.spread.draw(w.random)
	if !w.sliced {
		amount /= w.speed()
	}
	w.jobs.push(w.served+amount, func() { w.active--; done(true) })
}

func (w *world) run(d time.Duration) {
	for end := w.now + d; w.now < end; {
		speed, next, from := 1.0, float64(end), (*events)(nil)
		if w.stalled {
			speed = 0
		} else if w.sliced {
			speed = w.speed()
		}
		if w.timers.next() < next {
			next, from = w.timers.next(), &w.timers
		}
		if speed > 0 {
			if at := float64(w.now) + max(0, w.jobs.next()-w.served)/speed; at < next {
				next, from = at, &w.jobs
			}
		}
		w.served += speed * float64(time.Duration(next)-w.now)
		w.now = time.Duration(next)
		if from != nil {
			from.pop()()
		}
	}
}

// measure runs for d and returns the loans that ended well in each second of it.
func (w *world) measure(d time.Duration) (rate float64) {
	for _, p := range w.pools {
		p.done, p.waits = 0, nil
	}
	w.run(d)
	for _, p := range w.pools {
		rate += float64(p.done) / d.Seconds()
	}
	return rate
}

// capacity is the throughput at the best fixed size.
func (b backend) capacity() float64 {
	mean := 1.0
	if b.spread == "rare long" {
		mean = 1.49
	}
	return float64(b.best) / b.hold.Seconds() / mean
}
