package autosize

import (
	"math"
	"time"
)

// A sample is what happened during one stretch of time under one limit.
type sample struct {
	from, to time.Duration
	ceiling  float64 // a longer hold counts as this many seconds

	busy, busySquares float64       // the open loans and their square, integrated over seconds
	queued            time.Duration // for how long callers waited
	backlog           int           // how many waited when the first loan ended
	left              int           // callers who were refused or gave up

	ended, done  float64 // loans that ended, and those of them that ended well
	sum, squares float64 // of their holds, in seconds
}

func newSample(from time.Duration) sample {
	return sample{from: from, to: from, ceiling: math.Inf(1)}
}

// pass accounts for the time up to now, in which nothing changed.
func (m *sample) pass(now time.Duration, open, waiting int) {
	if now <= m.to {
		return
	}
	busy := float64(open) * (now - m.to).Seconds()
	m.busy += busy
	m.busySquares += busy * float64(open)
	if waiting > 0 {
		m.queued += now - m.to
	}
	m.to = now
}

func (m *sample) add(held time.Duration, ok bool, waiting int) {
	if m.ended == 0 {
		m.backlog = waiting
	}
	h := min(max(held, 1).Seconds(), m.ceiling)
	m.ended++
	m.sum += h
	m.squares += h * h
	if ok {
		m.done++
	}
}

func (m *sample) length() time.Duration { return max(m.to-m.from, 1) }

// open is the mean number of open loans.
func (m *sample) open() float64 { return m.busy / m.length().Seconds() }

// standing is the number of loans that were open nearly all the time.
func (m *sample) standing() float64 {
	mean := m.open()
	return mean - 2.5*math.Sqrt(max(0, m.busySquares/m.length().Seconds()-mean*mean))
}

// hold is the mean hold, in seconds.
func (m *sample) hold() float64 { return m.sum / m.ended }

// cost is the seconds of holding for each loan that ended well, the failed ones' time
// included. By Little's law, throughput is open over cost. That is far steadier than
// a count of loans, which tend to end in waves.
func (m *sample) cost() float64 { return m.sum / m.done }

// noise is the variance of the logarithm of cost, overstated for a small sample.
func (m *sample) noise() float64 {
	return max(0, m.squares/(m.sum*m.sum)+1/max(1, m.done)-2/m.ended) * (1 + 8/m.ended)
}

// bound is the cost moved by n standard errors. If no loan ended well, it supposes
// that the next one will.
func (m *sample) bound(n float64) float64 {
	if m.done == 0 {
		return m.sum
	}
	return m.cost() * math.Exp(n*math.Sqrt(m.noise()))
}

// carried reports whether the backend kept up: the queue was mostly empty, and not
// because callers were turned away.
func (m *sample) carried() bool {
	return m.queued <= m.length()/2 && float64(m.left) <= m.ended/20
}

// blocked reports whether any caller had to wait or was turned away.
func (m *sample) blocked() bool { return m.queued > 0 || m.left > 0 }
