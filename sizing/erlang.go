// Package sizing says how large a pool should be, and what is wrong with one.
//
// A pool's load is measured in Erlangs: the mean number of resources in use if
// nobody had to wait. The formulas are Erlang C, which assumes that callers arrive
// independently of each other and wait for as long as it takes. Bursts wait more
// than it predicts, and very even hold times up to half as long.
package sizing

import (
	"fmt"
	"math"
	"time"

	"github.com/cistern/cistern"
)

// MaxLoad is the largest load that this package computes with.
const MaxLoad = 1e6

// Load is Little's law: rate acquires a second, each held for a mean of hold.
func Load(rate float64, hold time.Duration) (float64, error) {
	if hold < 0 {
		return 0, fmt.Errorf("sizing: the hold time must not be negative, but is %v", hold)
	}
	if !(rate >= 0) || math.IsInf(rate, 1) {
		return 0, fmt.Errorf("sizing: the rate must be a finite number from 0 up, but is %v", rate)
	}
	load := rate * hold.Seconds()
	if err := checkLoad(load); err != nil {
		return 0, err
	}
	return load, nil
}

func checkLoad(load float64) error {
	if load >= 0 && load <= MaxLoad {
		return nil
	}
	return fmt.Errorf("sizing: the load must be from 0 to %.0f Erlangs, but is %v", MaxLoad, load)
}

// WaitProbability returns the chance that a caller has to wait. It is 1 unless size
// exceeds load, and NaN for a negative size or a load that [Size] refuses.
func WaitProbability(load float64, size int) float64 {
	if checkLoad(load) != nil || size < 0 {
		return math.NaN()
	}
	_, p := grow(load, func(n int, _ float64) bool { return n == size })
	return p
}

// Size returns the smallest size at which callers wait with at most the given
// probability, which must be above 0 and at most 1.
func Size(load, maxWaitProbability float64) (int, error) {
	if err := checkLoad(load); err != nil {
		return 0, err
	}
	if !(maxWaitProbability > 0 && maxWaitProbability <= 1) {
		return 0, fmt.Errorf("sizing: the chance of waiting must be above 0 and at most 1, but is %v", maxWaitProbability)
	}
	size, _ := grow(load, func(n int, p float64) bool { return float64(n) > load && p <= maxWaitProbability })
	return size, nil
}

// grow tries each size in turn until enough says so or nobody waits. It carries
// Erlang B along, whose recurrence stays between 0 and 1, where the textbook's
// powers and factorials would overflow.
func grow(load float64, enough func(size int, waitProbability float64) bool) (int, float64) {
	for size, blocked := 0, 1.0; ; size++ {
		n, p := float64(size), 1.0
		if n > load {
			p = n * blocked / (n - load*(1-blocked))
		}
		if p == 0 || enough(size, p) {
			return size, p
		}
		if blocked = load * blocked / (n + 1 + load*blocked); blocked < 1e-300 {
			blocked = 0
		}
	}
}

// A Wait is how long callers are predicted to wait.
type Wait struct {
	Probability float64       // that a caller waits at all
	IfWaiting   time.Duration // the mean for those who do; cistern.Never if the queue grows without end
}

// Predict returns the wait for a pool of the given size; see [Load] for the rest.
func Predict(rate float64, hold time.Duration, size int) (Wait, error) {
	load, err := Load(rate, hold)
	if err != nil {
		return Wait{}, err
	}
	if size < 0 {
		return Wait{}, fmt.Errorf("sizing: the size must not be negative, but is %d", size)
	}
	if float64(size) <= load {
		return Wait{1, cistern.Never}, nil
	}
	return Wait{WaitProbability(load, size), scaled(hold, 1/(float64(size)-load))}, nil
}

// Mean returns the mean wait over all callers.
func (w Wait) Mean() time.Duration { return scaled(w.IfWaiting, w.Probability) }

// Quantile returns the wait that the share q of callers do not exceed.
func (w Wait) Quantile(q float64) time.Duration {
	if !(q > 1-w.Probability) {
		return 0
	}
	return scaled(w.IfWaiting, math.Log(w.Probability/(1-min(q, 1))))
}

func scaled(d time.Duration, factor float64) time.Duration {
	if product := math.Round(float64(d) * factor); d != cistern.Never && product < float64(cistern.Never) {
		return time.Duration(product)
	}
	return cistern.Never
}
