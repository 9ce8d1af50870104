package autosize

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var (
	survey    = flag.Int("survey", 0, "simulate every backend with this many seeds, and log the results without judging them")
	firstSeed = flag.Int("seed", 0, "the first seed of a survey")
)

// A size is a backend's best number of loans, and how long one takes there.
type size struct {
	best int
	hold time.Duration
}

// judge checks that score is at least want on plain backends of each size, which meets
// two pairs of a shape and a spread in turn. A survey has it meet all sixteen of each family.
func judge(t *testing.T, want float64, sizes []size, score func(w *world) float64) {
	t.Parallel()
	for name, f := range map[string]family{"plain": plain, "rough": rough, "held out": heldOut} {
		if *survey == 0 && f != plain {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var scores []float64
			var misses string
			for n := range max(1, *survey) * len(sizes) * 16 {
				seed, i, j, k := *firstSeed+n/16/len(sizes), n/16%len(sizes), n/4%4, n%4
				if *survey == 0 && ((i+j)%4 != k || (i+j)%2 != j/2) {
					continue
				}
				b := backend{sizes[i].best, sizes[i].hold, f.shapes[j], f.spreads[k], services[(seed+i+j+k)%3]}
				got := score(newWorld(uint64(10000*seed+100*i+10*j+k), b))
				if scores = append(scores, got); got < want {
					misses += fmt.Sprintf("\n%.2f for %+v with seed %d", got, b, seed)
				}
			}
			if slices.Sort(scores); *survey == 0 {
				assert.Empty(t, misses, "scores under %v", want)
				return
			}
			missed, _ := slices.BinarySearch(scores, want)
			t.Logf("%s: median %.2f, worst %.2f, %d of %d under %.2f%s", t.Name(), scores[len(scores)/2], scores[0], missed, len(scores), want, misses)
		})
	}
}

// settled returns a pool that a crowd has had time to tune.
func (w *world) settled() (p *pool, stop func()) {
	p = w.pool(1000)
	stop = p.callers(w.crowd())
	w.settle()
	return p, stop
}

func (w *world) settle() { w.run(max(10*sec, 300*w.hold)) }

// share returns the throughput from now on, as a share of the best fixed size's.
func (w *world) share() float64 {
	return w.measure(max(4*sec, 400*w.hold, seconds(4000/w.capacity())))
}
