package cisternhttp

import (
	"slices"
	"time"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/outcome"
)

// A point is what the charts keep of one reading. Its counts are of the interval
// that ended with the reading.
type point struct {
	At                    time.Time
	InUse, Limit, Waiting int
	Served, Unserved      int64 // acquires that ended with and without a resource
	CreateFailures        int64
	Hold                  float64 // the mean in seconds, or 0 if no loan ended
	Trouble               bool

	exhausted, destroyed int64
	longLoans            int
}

// longLoan is the age from which a loan counts towards the trend of a leak.
const longLoan = 10 * time.Second

func newPoint(last *snapshot, v *verdict, loans []cistern.Loan) point {
	now := v.now
	p := point{
		At: now.at, InUse: now.InUse, Limit: v.Limit(), Waiting: now.Waiting, Trouble: v.severity() > fine,
		Served:         now.Acquired - last.Acquired,
		Unserved:       outcome.Unserved(&now.Stats) - outcome.Unserved(&last.Stats),
		CreateFailures: now.CreateFailures - last.CreateFailures,
		exhausted:      now.Exhausted - last.Exhausted + now.QuotaWaits - last.QuotaWaits,
		destroyed:      now.Destroyed - last.Destroyed,
	}
	if holds := now.HoldTime.Sub(last.HoldTime); holds.Count() > 0 {
		p.Hold = holds.Seconds() / float64(holds.Count())
	}
	for p.longLoans < len(loans) && loans[p.longLoans].Held > longLoan {
		p.longLoans++
	}
	return p
}

// A history is the points of the last quarter of an hour, oldest first.
type history []point

const historyLength = int(memory / interval)

func (h *history) add(p point) {
	if len(*h) == historyLength {
		*h = slices.Delete(*h, 0, 1)
	}
	*h = append(*h, p)
}

// A trend says which way trouble is going.
type trend string

const (
	justBegun trend = "just begun"
	easing    trend = "easing"
	steady    trend = "steady"
	worsening trend = "worsening"
)

// A symptom is a measure of trouble: the sum of one figure over the sum of another.
type symptom struct {
	measure func(*point) (amount, of int64)
	noise   float64 // less than this is nothing
}

// symptoms are in the order in which they matter to callers. Failures are a share,
// so that a fall in traffic does not pass for a recovery.
var symptoms = []symptom{
	{func(p *point) (int64, int64) { return p.Unserved, p.Served + p.Unserved }, 0.01},
	{func(p *point) (int64, int64) { return int64(p.longLoans), 1 }, 0.1},
	{func(p *point) (int64, int64) { return int64(p.Waiting), 1 }, 5},
	{func(p *point) (int64, int64) { return p.exhausted, p.Served + p.Unserved }, 0.02},
	{func(p *point) (int64, int64) { return p.destroyed, 1 }, 1},
}

func (s symptom) over(h history) (level float64, known bool) {
	var amount, of int64
	for i := range h {
		a, o := s.measure(&h[i])
		amount, of = amount+a, of+o
	}
	return float64(amount) / float64(max(1, of)), of > 0
}

// trend compares the last ten seconds with the rest of the trouble, by the first
// symptom that either shows.
func (h history) trend(since time.Time) trend {
	const recent, change = 2, 1.33
	start := slices.IndexFunc(h, func(p point) bool { return !p.At.Before(since) })
	if start < 0 || len(h)-start <= recent {
		return justBegun
	}
	for _, s := range symptoms {
		was, _ := s.over(h[start : len(h)-recent])
		is, known := s.over(h[len(h)-recent:])
		switch {
		case !known || max(was, is) < s.noise:
		case is*change < was:
			return easing
		case is > was*change && len(h)-start > 2*recent: // the first interval was partly calm
			return worsening
		default:
			return steady
		}
	}
	return steady
}
