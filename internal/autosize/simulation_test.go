package autosize

import (
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"time"
)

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
	seed    uint64
	random  *rand.Rand // for the callers
	works   *rand.Rand // for the backend, so that a seed gives any pool the same loans
	now     time.Duration
	epoch   time.Time
	timers  events  // by time
	jobs    events  // by progress
	served  float64 // the progress that a job present from the start would have made
	active  int
	lined   []func(ok bool) // the jobs that wait for a worker
	worked  float64         // the work of the jobs that have ended, in usual loans
	stalled bool
	// reject decides whether the backend answers a new loan with a quick error.
	reject func() bool
	pools  []*pool
}

func newWorld(seed uint64, b backend) *world {
	random := rand.New(rand.NewPCG(seed, 0))
	return &world{backend: b, seed: seed, random: random, works: rand.New(rand.NewPCG(seed, 1)), epoch: time.Unix(1e9, random.Int64N(1e12))}
}

func (w *world) after(d time.Duration, fn func()) { w.timers.push(float64(w.now+d), fn) }

// speed is how fast each job goes now, where 1 is the speed of a job on its own.
func (w *world) speed() float64 {
	x := float64(max(1, w.active)) / float64(w.best)
	if w.service == inLine {
		return w.shape.at(x) / min(x, 1)
	}
	return w.shape.at(x) / x
}

// work has the backend do one loan's work.
func (w *world) work(done func(ok bool)) {
	if w.reject != nil && w.reject() {
		w.after(w.hold/10, func() { done(false) })
		return
	}
	w.active++
	if w.service == inLine && len(w.jobs) >= w.best {
		w.lined = append(w.lined, done)
	} else {
		w.start(done)
	}
}

func (w *world) start(done func(ok bool)) {
	work := w.spread.draw(w.works)
	amount := work * float64(w.hold)
	if w.service != sliced {
		amount /= w.speed()
	}
	w.jobs.push(w.served+amount, func() {
		w.active--
		w.worked += work
		for ; len(w.lined) > 0 && len(w.jobs) < w.best; w.lined = w.lined[1:] {
			w.start(w.lined[0])
		}
		done(true)
	})
}

func (w *world) run(d time.Duration) {
	for end := w.now + d; w.now < end; {
		speed, next, from := 1.0, float64(end), (*events)(nil)
		if w.stalled {
			speed = 0
		} else if w.service == sliced {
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

// measure runs for d and returns the work done, as a share of the best fixed size's.
// It weighs loans by their work, as a count would mostly show how many long ones were drawn.
func (w *world) measure(d time.Duration) (share float64) {
	for _, p := range w.pools {
		p.done, p.waits, p.refused = 0, nil, 0
	}
	w.worked = 0
	w.run(d)
	return w.worked * w.hold.Seconds() / d.Seconds() / float64(w.best)
}
