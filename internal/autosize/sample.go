package autosize

import (
	"math"
	"time"
)

// fewestLoans is how many have to end for a sample to start a climb.
const fewestLoans = 4

// A sample is what happened during one stretch of time under one limit.
type sample struct {
	usage
	loans
}

func newSample(from time.Duration) sample {
	return sample{usage{from: from, to: from}, loans{ceiling: math.Inf(1)}}
}

// carried reports whether the backend kept up: the queue was mostly empty, and not
// because callers were turned away.
func (m *sample) carried() bool {
	return m.queued <= m.length()/2 && float64(m.left) <= m.ended/20
}

// A usage says how many loans were open, and whether callers were held back.
type usage struct {
	from, to          time.Duration
	busy, busySquares float64       // the open loans and their square, integrated over seconds
	queued            time.Duration // for how long callers waited
	left              int           // callers who were refused or gave up
}

// pass accounts for the time up to now, in which nothing changed.
func (u *usage) pass(now time.Duration, open, waiting int) {
	if now <= u.to {
		return
	}
	busy := float64(open) * (now - u.to).Seconds()
	u.busy += busy
	u.busySquares += busy * float64(open)
	if waiting > 0 {
		u.queued += now - u.to
	}
	u.to = now
}

func (u *usage) length() time.Duration { return max(u.to-u.from, 1) }

// open is the mean number of open loans.
func (u *usage) open() float64 { return u.busy / u.length().Seconds() }

// swing is how far the number of open loans strayed from its mean, rare moments aside.
func (u *usage) swing() float64 {
	return 2.5 * math.Sqrt(max(0, u.busySquares/u.length().Seconds()-u.open()*u.open()))
}

// standing is the number of loans that were open nearly all the time.
func (u *usage) standing() float64 { return u.open() - u.swing() }

// bunched reports whether callers come and go by chance, rather than stay in a loop.
func (u *usage) bunched() bool { return u.standing() < 0.8*u.open() }

// blocked reports whether any caller had to wait or was turned away.
func (u *usage) blocked() bool { return u.queued > 0 || u.left > 0 }

// loans sums up the loans that have ended.
type loans struct {
	ceiling      float64 // a longer hold counts as this many seconds
	ended, done  float64 // how many ended, and how many of them ended well
	sum, squares float64 // of their holds, in seconds
}

// ceiling returns the longest hold to count among about n loans. A rare long loan
// would drown out the rest, the more so the fewer they are.
func ceiling(hold, n float64) float64 { return hold * max(2*upheaval, math.Sqrt(n)/4) }

func (l *loans) add(held time.Duration, ok bool) {
	h := min(max(held, 1).Seconds(), l.ceiling)
	l.ended++
	l.sum += h
	l.squares += h * h
	if ok {
		l.done++
	}
}

// stretch makes every hold longer by a factor.
func (l *loans) stretch(by float64) { l.sum, l.squares = l.sum*by, l.squares*by*by }

// hold is the mean hold, in seconds.
func (l *loans) hold() float64 { return l.sum / l.ended }

// cost is the seconds of holding for each loan that ended well, the failed ones' time
// included. By Little's law, throughput is open over cost. That is far steadier than
// a count of loans, which tend to end in waves.
func (l *loans) cost() float64 { return l.sum / l.done }

// spread is the variance of what a loan adds to the cost, relative to its square.
func (l *loans) spread() float64 {
	return max(0, l.ended*(l.squares/(l.sum*l.sum)+1/max(1, l.done))-2)
}

// noise is the variance of the logarithm of cost, overstated for a small sample.
func (l *loans) noise() float64 { return l.spread() / l.ended * (1 + 8/l.ended) }

// error is the standard error of the logarithm of cost. It allows for a long kind of
// loan that a small sample has yet to see.
func (l *loans) error() float64 { return math.Hypot(math.Sqrt(l.noise()), 2/l.ended) }

// reach is the mean hold, weighted by length, in seconds.
func (l *loans) reach() float64 { return l.squares / l.sum }

// bound is the cost moved by n standard errors. If no loan ended well, it supposes
// that the next one will.
func (l *loans) bound(n float64) float64 {
	if l.done == 0 {
		return l.sum
	}
	return l.cost() * math.Exp(n*l.error())
}
