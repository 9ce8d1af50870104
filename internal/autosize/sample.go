package autosize

import (
	"math"
	"time"
)

// A sample is what happened during one stretch of time under one limit.
type sample struct {
	from, to time.Duration
	ceiling  float64 // a longer hold counts as this many seconds

	busy   float64       // the open loans, integrated over seconds
	least  int           // the fewest loans that were open for any time
	queued time.Duration // for how long callers waited
	left   int           // callers who were refused or gave up

	ended, done  float64 // loans that ended, and those of them that ended well
	sum, squares float64 // of their holds, in seconds
}

func newSample(from time.Duration) sample {
	return sample{from: from, to: from, ceiling: math.Inf(1), least: math.MaxInt}
}

// pass accounts for the time up to now, in which nothing changed.
func (m *sample) pass(now time.Duration, open, waiting int) {
	if now <= m.to {
		return
	}
	m.busy += float64(open) * (now - m.to).Seconds()
	m.least = min(m.least, open)
	if waiting > 0 {
		m.queued += now - m.to
	}
	m.to = now
}

func (m *sample) add(held time.Duration, ok bool) {
	h := min(max(held, 1).Seconds(), m.ceiling)
	m.ended++
	m.sum += h
	m.squares += h * h
	if ok {
		m.done++
	}
}

// open is the mean number of open loans.
func (m *sample) open() float64 { return m.busy / max(m.to-m.from, 1).Seconds() }

// hold is the mean hold, in seconds.
func (m *sample) hold() float64 { return m.sum / m.ended }

// cost is the seconds of holding that each loan which ended well took, the failed
// ones' time included. By Little's law, throughput is open over cost. That is far
// steadier than a count of loans, which tend to end in waves.
func (m *sample) cost() float64 { return m.sum / m.done }

// noise is the variance of the logarithm of cost.
func (m *sample) noise() float64 {
	return max(0, m.squares/(m.sum*m.sum)+1/m.done-2/m.ended) + 1/(m.ended*m.ended)
}

// leastCost is the lowest true cost that chance could have turned into this one.
func (m *sample) leastCost() float64 {
	if m.done == 0 {
		return m.sum
	}
	return m.cost() * math.Exp(-2*math.Sqrt(m.noise()))
}

// carried reports whether the backend kept up: the queue was mostly empty, and not
// because callers were turned away.
func (m *sample) carried() bool {
	return m.queued <= (m.to-m.from)/2 && float64(m.left) <= m.ended/20
}
