package stress

import (
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

// dice is a seeded source that goroutines can share.
type dice struct {
	mu sync.Mutex
	*rand.Rand
}

func newDice(seed, stream uint64) *dice { return &dice{Rand: rand.New(rand.NewPCG(seed, stream))} }

func (d *dice) fraction() float64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.Float64()
}

func (d *dice) roll(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.IntN(n)
}

func choose[V any](d *dice, values ...V) V { return values[d.roll(len(values))] }

// between draws each order of magnitude equally often.
func between[N int | float64 | time.Duration](d *dice, low, high N) N {
	return N(float64(low) * math.Pow(float64(high)/float64(low), d.fraction()))
}
