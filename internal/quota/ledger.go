// Package quota shares a number of places among pools.
//
// Each pool has a Seat, and reports to it after each change. The ledger never calls
// a pool: it returns the seats whose pools have to be woken, and the reporting pool
// wakes them once it has released its own lock. So no two pools' locks are ever
// held at once.
//
// A free place goes to the pool that needs one and has the fewest. If none is free,
// the pool with the longest-idle resource gives that up. If none is idle, a pool
// that has more gives one up as a loan ends.
//
// Instants are those of one clock for all seats. The methods are safe for concurrent use.
package quota

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/heap"
	"github.com/cistern/cistern/internal/list"
)

// A Ledger knows who holds and who needs the places.
type Ledger struct {
	size  int
	short atomic.Bool // there are takers

	mu       sync.Mutex
	used     int              // held, or granted and not yet taken
	freeing  int              // held, and about to be freed
	promises []*Seat          // who gets those, in order
	takers   heap.Heap[*Seat] // the seats with an unmet need, by their shares
	givers   heap.Heap[*Seat] // the seats that may have an idle resource, by its idle time
	hopeful  list.List[*Seat] // the seats that would use a free place, but take none from others
	holders  list.List[*Seat]
	summary  string // of the holders; empty when out of date
}

// Init readies a ledger of size places.
func (l *Ledger) Init(size int) { l.size = size }

// Size returns the number of places.
func (l *Ledger) Size() int { return l.size }

// Short reports whether a pool needs a place that is not on its way. It takes no lock.
func (l *Ledger) Short() bool { return l.short.Load() }

// Holders names the pools that hold the most places.
func (l *Ledger) Holders() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.summary != "" {
		return l.summary
	}
	const named = 3
	var top []*Seat
	for s := range l.holders.All {
		top = append(top, s)
		slices.SortStableFunc(top, func(a, b *Seat) int { return cmp.Compare(b.held, a.held) })
		top = top[:min(len(top), named)]
	}
	var parts []string
	for _, s := range top {
		parts = append(parts, fmt.Sprintf("%d by %q", s.held, s.name))
	}
	if others := l.holders.Len() - len(top); others > 0 {
		parts = append(parts, fmt.Sprintf("the rest by %d more", others))
	}
	l.summary = strings.Join(parts, ", ")
	return l.summary
}

// balance gives out the places that are free or about to be, and appends the seats
// that have to act to wake. It needs l.mu.
func (l *Ledger) balance(reporter *Seat, wake []*Seat) []*Seat {
	for len(l.promises)-l.freeing > l.size-l.used { // a destroy is taking too long
		last := len(l.promises) - 1
		l.promises[last].addPromise(-1)
		l.promises = slices.Delete(l.promises, last, last+1)
	}
	for len(l.promises)-l.freeing < l.size-l.used && l.takers.Len() > 0 {
		l.promise()
	}
	for l.used < l.size && len(l.promises) > 0 {
		s := l.promises[0]
		l.promises = slices.Delete(l.promises, 0, 1)
		l.used++
		s.granted++
		s.addPromise(-1)
		if !slices.Contains(wake, s) {
			wake = append(wake, s)
		}
	}
	l.short.Store(l.takers.Len() > 0)
	if giver := l.givers.First(); l.takers.Len() > 0 && giver != nil && giver.Value != reporter {
		wake = append(wake, giver.Value)
	}
	if first := l.hopeful.Front(); first != nil && l.used < l.size {
		first.Unlink()
		wake = append(wake, first.Value)
	}
	return wake
}

// promise earmarks a place for the taker with the least share. It needs l.mu.
func (l *Ledger) promise() {
	s := l.takers.First().Value
	l.promises = append(l.promises, s)
	s.addPromise(1)
}

// tenure is how long a place stays with a pool that keeps using it, when others
// have an equal claim. Moving it takes the given cost, during which it serves nobody.
func tenure(cost time.Duration) time.Duration {
	return min(clock.Times(8, cost), max(cost, 250*time.Millisecond))
}
