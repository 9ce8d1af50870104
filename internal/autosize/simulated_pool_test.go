package autosize

import (
	"slices"
	"time"
)

type waiter struct {
	since time.Duration
	lent  func(end func(ok bool))
}

// A strategy is what becomes of a caller at the limit.
type strategy string

const (
	queues   strategy = ""
	failFast strategy = "FailFast"
	tries    strategy = "TryAcquire"
	bounded  strategy = "MaxWaiters" // up to 200 callers wait
)

// A pool drives a Search as the engine does. Without one, its size is fixed.
type pool struct {
	*world
	search      *Search
	born, skew  time.Duration
	limit, open int
	queue       []waiter
	alarm       time.Duration
	strategy    strategy
	hidesErrors bool // its callers release after an error

	done, refused int
	waits         []time.Duration
}

func (w *world) fixedPool(size int) *pool {
	p := &pool{world: w, born: w.now, limit: size, alarm: never}
	w.pools = append(w.pools, p)
	return p
}

func (w *world) pool(maxSize int) *pool {
	p := w.fixedPool(maxSize)
	p.search = New(maxSize, func() time.Time { return w.epoch.Add(w.now + p.skew) })
	return p
}

func (p *pool) step() {
	if p.search == nil {
		return
	}
	var again time.Duration
	if p.limit, again = p.search.Step(p.now-p.born, len(p.queue)); again < p.alarm {
		if p.alarm = again; again <= p.now-p.born {
			panic("the search asked to be called in the past")
		}
		p.after(again+p.born-p.now, func() {
			if p.alarm == again {
				p.alarm = never
				p.dispatch()
			}
		})
	}
}

func (p *pool) dispatch() {
	for p.step(); len(p.queue) > 0 && p.open < p.limit; {
		first, began := p.queue[0], p.now
		p.queue, p.waits = p.queue[1:], append(p.waits, p.now-first.since)
		if p.open++; p.search != nil {
			p.search.Lent(p.now - p.born)
		}
		first.lent(func(ok bool) {
			if p.open--; p.search != nil {
				p.search.Ended(p.now-p.born, p.now-began, ok || p.hidesErrors)
			}
			p.dispatch()
		})
	}
}

func (p *pool) resize(maxSize int) {
	p.search.Resize(maxSize)
	p.dispatch()
}

// acquire reports whether the caller was served or queued, and not refused.
func (p *pool) acquire(lent func(end func(ok bool))) bool {
	if p.strategy == tries && p.open >= p.limit {
		p.search.Missed(p.now - p.born)
		p.step()
		return false
	}
	refuse := p.strategy == failFast && !p.search.Guessing() || p.strategy == bounded && len(p.queue) >= 200
	p.queue = append(p.queue, waiter{p.now, lent})
	if p.dispatch(); refuse && len(p.queue) > 0 {
		p.queue = p.queue[:len(p.queue)-1]
		p.step()
		return false
	}
	return true
}

// do borrows, has the backend work, and then calls next. It reports whether it was served or queued.
func (p *pool) do(next func()) bool {
	accepted := p.acquire(func(end func(bool)) {
		p.work(func(ok bool) {
			if end(ok); ok {
				p.done++
			}
			next()
		})
	})
	if !accepted {
		p.refused++
	}
	return accepted
}

// callers starts n callers who borrow in a loop until stop is called. They pause when refused.
func (p *pool) callers(n int) (stop func()) {
	stopped := false
	var loop func()
	loop = func() {
		if !stopped && !p.do(loop) {
			p.after(time.Duration(p.random.ExpFloat64()*float64(10*p.hold)), loop)
		}
	}
	for range n {
		loop()
	}
	return func() { stopped = true }
}

// arrivals sends callers at random, at a mean rate a second, whatever becomes of them.
func (p *pool) arrivals(rate float64) {
	p.after(seconds(p.random.ExpFloat64()/rate), func() {
		p.do(func() {})
		p.arrivals(rate)
	})
}

// wait returns a quantile of the waits in the last measurement.
func (p *pool) wait(q float64) time.Duration {
	slices.Sort(p.waits)
	return p.waits[int(q*float64(len(p.waits)-1))]
}
