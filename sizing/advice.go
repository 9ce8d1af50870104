package sizing

import (
	"fmt"
	"time"

	"github.com/cistern/cistern"
)

// A Diagnosis is a pool's condition in a word or two.
type Diagnosis string

// The diagnoses, in the order in which [Advise] considers them.
const (
	Closed         Diagnosis = "closed"
	Paused         Diagnosis = "paused"
	FailingBackend Diagnosis = "failing backend"
	Leak           Diagnosis = "leak"
	Churn          Diagnosis = "churn"
	SlowHolders    Diagnosis = "slow holders"
	TooLittleData  Diagnosis = "too little data"
	Undersized     Diagnosis = "undersized"
	Oversized      Diagnosis = "oversized"
	Healthy        Diagnosis = "healthy"
)

// Advice is what a period in a pool's life shows.
type Advice struct {
	Diagnosis Diagnosis
	Evidence  string // what was seen, in plain words
	NextStep  string

	Rate      float64       // acquires a second, failed ones too
	Hold      time.Duration // the mean
	Load      float64       // Rate × Hold, in Erlangs
	WaitShare float64       // of the callers, those who found the pool exhausted

	// Size is the recommended MaxSize, at which 1% of callers would wait; half as
	// much again as the present one if bursts turn callers away. Where the trouble
	// is not MaxSize, or the data are too few, it is the present MaxSize.
	Size int
}

// String returns the diagnosis, its evidence and the next step.
func (a Advice) String() string { return fmt.Sprintf("%s: %s %s", a.Diagnosis, a.Evidence, a.NextStep) }

const (
	targetWaitShare = 0.01
	enoughLoans     = 100
)

// Advise diagnoses a pool from two of its snapshots, taken elapsed apart, and the
// loans that were open at the second. A minute of typical traffic is a good period.
//
// The limits of a keyed pool apply to each key, so advise on a key's Stats.
func Advise(before, after cistern.Stats, elapsed time.Duration, loans []cistern.Loan) Advice {
	p := newPeriod(&before, &after, elapsed, loans)
	a := Advice{Size: after.MaxSize}
	if elapsed < 0 || p.arrivals < 0 || p.ended < 0 || (before.Name != "" && before.Name != after.Name) {
		a.conclude(TooLittleData, "These are not an earlier and a later snapshot of one pool.", "Pass the earlier one first.")
		return a
	}
	if elapsed > 0 {
		a.Rate, a.Hold = float64(p.arrivals)/elapsed.Seconds(), p.meanHold()
		a.Load, a.WaitShare = a.Rate*a.Hold.Seconds(), min(1, float64(p.exhausted)/float64(max(1, p.arrivals)))
	}
	for _, diagnose := range []func(*period){a.stopped, a.backend, a.leak, a.churn, a.slowHolders, a.quota, a.data, a.autoSize, a.size} {
		if diagnose(p); a.Diagnosis != "" {
			break
		}
	}
	if p.quotaBinds() {
		a.Evidence += quotaEvidence(p)
	}
	return a
}

func (a *Advice) conclude(d Diagnosis, evidence, nextStep string) {
	a.Diagnosis, a.Evidence, a.NextStep = d, evidence, nextStep
}
