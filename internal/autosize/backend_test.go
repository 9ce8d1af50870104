package autosize

import (
	"math"
	"math/rand/v2"
	"time"
)

// A backend is what the pools of a world share.
type backend struct {
	best    int
	hold    time.Duration
	shape   shape
	spread  spread
	service service
}

// capacity is the number of loans a second at the best fixed size.
func (b backend) capacity() float64 { return float64(b.best) / b.hold.Seconds() / b.spread.mean() }

// crowd returns a number of callers that is far too many for b.
func (b backend) crowd() int { return 60 + 3*b.best }

// A family is a set of shapes and spreads. The search's constants were tuned on plain
// and rough. heldOut is for checking a change, and not for tuning.
type family struct {
	shapes  [4]shape
	spreads [4]spread
}

var (
	plain   = family{[4]shape{"flat", "sagging", "thrashing", "rounded"}, [4]spread{"constant", "even", "exponential", "rare long"}}
	rough   = family{[4]shape{"soft", "plateau", "ledge", "fading"}, [4]spread{"narrow", "lognormal", "two kinds", "rarer longer"}}
	heldOut = family{[4]shape{"taxed", "steep", "arched", "long plateau"}, [4]spread{"wide", "gamma", "pareto", "some long"}}
)

// A shape gives a backend's throughput, as a share of its best, when it has x
// times its best number of loans.
type shape string

func (s shape) at(x float64) float64 {
	switch s {
	case "sagging": // like PostgreSQL with contended rows
		return min(x, 1/math.Sqrt(x))
	case "thrashing":
		return min(x, 1/x)
	case "rounded": // the universal scalability law
		return 3 * x / (1 + x + x*x)
	case "soft": // it has no knee, and is within 1% of its best from x = 1
		return math.Tanh(2.7 * x)
	case "plateau": // it is flat up to twice the best size, and then collapses
		return min(x, 1, math.Pow(2/x, 1.5))
	case "ledge": // it loses 60% between 1.25 and 1.75 times the best size, as when a cache overflows
		return min(x, 1, max(0.4, 1-1.2*(x-1.25)))
	case "fading":
		return min(x, max(0.05, math.Exp((1-x)/3)))
	case "taxed": // each loan too many slows the others a little
		return min(x, 1/(0.7+0.3*x))
	case "steep":
		return min(x, max(0.1, 1/(x*x)))
	case "arched":
		return 2 * x / (1 + x*x)
	case "long plateau":
		return min(x, 1, math.Sqrt(4/x))
	}
	return min(x, 1)
}

// A spread draws a loan's work, as a multiple of the usual.
type spread string

func (s spread) draw(r *rand.Rand) float64 {
	switch {
	case s == "constant":
		return 1
	case s == "exponential":
		return r.ExpFloat64()
	case s == "narrow":
		return 0.9 + 0.2*r.Float64()
	case s == "lognormal":
		return math.Exp(0.8*r.NormFloat64() - 0.32)
	case s == "two kinds" && r.IntN(10) == 0:
		return 5.5
	case s == "two kinds":
		return 0.5
	case s == "rare long" && r.IntN(100) == 0:
		return 50
	case s == "rarer longer" && r.IntN(500) == 0:
		return 100
	case s == "wide":
		return 0.1 + 1.8*r.Float64()
	case s == "gamma":
		return (r.ExpFloat64() + r.ExpFloat64()) / 2
	case s == "pareto":
		return 0.6 * math.Exp(r.ExpFloat64()/2.5)
	case s == "some long" && r.IntN(50) == 0:
		return 10
	}
	return 0.5 + r.Float64()
}

func (s spread) mean() float64 {
	switch s {
	case "rare long":
		return 1.49
	case "rarer longer":
		return 1.198
	case "some long":
		return 1.18
	}
	return 1
}

// A service is how a backend's load slows a loan down.
type service string

const (
	atStart service = "at start" // the load at the start of a loan settles its length
	sliced  service = "sliced"   // the loans share the backend's time, so a hold changes while it runs
	inLine  service = "in line"  // the loans queue for as many workers as the best size
)

var services = []service{atStart, sliced, inLine}
