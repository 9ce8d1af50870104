// Package quota shares a number of places among pools.
//
// Each pool has a Seat, and reports to it after each change. The ledger never calls
// a pool: it returns the seats whose pools have to be woken, and the reporting pool
// wakes them once it has released its own lock. So no two pools' locks are ever
// held at once.
//
// A place that is free, or about to be, goes to the taker: the pool with the fewest
// among those that need one. If there is no such place, it falls to the giver: the
// pool whose offer has been useless longest. If nothing is on offer, a pool gives a
// place up as a loan ends. rules.go says when each of these has to.
//
// The methods are safe for concurrent use.
package quota

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/heap"
	"github.com/cistern/cistern/internal/list"
)

// A Ledger knows who holds and who needs the places.
type Ledger struct {
	size       int
	clock      clock.Clock   // only to compare the instants of different pools
	short      atomic.Bool   // there are takers
	createTime clock.Typical // in all pools

	mu        sync.Mutex
	now       clock.Instant // of the latest report
	used      int           // held, or granted and not yet taken
	freeing   int           // held, and about to be freed
	promises  []*Seat       // who gets those, in order
	waitedFor int           // by callers, and not yet promised
	offered   int

	takers  heap.Heap[*Seat] // the seats with an unmet need, fewest places first
	givers  heap.Heap[*Seat] // the seats with an offer other than LastCreate, oldest first
	hangers heap.Heap[*Seat] // the seats that offer their LastCreate, youngest first
	hopeful list.List[*Seat] // the seats that would use a free place, but take none from others
	doubted list.List[*Seat] // the seats that want a place although their creates hang
	holders list.List[*Seat]
	summary string // of the holders; empty when out of date

	nextAttempt clock.Instant // when the first of the doubted may have its turn
}

// Init readies a ledger of size places.
func (l *Ledger) Init(size int) { l.size, l.clock, l.nextAttempt = size, clock.Start(), -clock.Never }

// Size returns the number of places.
func (l *Ledger) Size() int { return l.size }

// Holders names the pools that hold the most places.
func (l *Ledger) Holders() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.summary != "" {
		return l.summary
	}
	const named = 3
	top := make([]*Seat, 0, named+1)
	for s := range l.holders.All {
		i := len(top)
		for i > 0 && top[i-1].held < s.held {
			i--
		}
		top = slices.Insert(top, i, s)[:min(len(top)+1, named)]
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

// The methods below need l.mu.

// balance gives out the places that are free or about to be, and appends the seats
// that have one to take to wake.
func (l *Ledger) balance(wake []*Seat) []*Seat {
	for l.unpromised() < 0 { // a destroy is taking too long
		l.unpromise(len(l.promises) - 1)
	}
	for l.unpromised() > 0 && l.taker() != nil {
		l.promise()
	}
	for l.used < l.size && len(l.promises) > 0 {
		s := l.promises[0]
		l.used++
		s.granted++
		if l.unpromise(0); s.granted == 1 { // or it has been woken already
			wake = append(wake, s)
		}
	}
	if first := l.hopeful.Front(); first != nil && l.used < l.size {
		first.Unlink()
		wake = append(wake, first.Value)
	}
	l.short.Store(l.taker() != nil)
	return wake
}

// unpromised counts the places that are free or about to be, and that nobody is to get.
func (l *Ledger) unpromised() int { return l.size - l.used + l.freeing - len(l.promises) }

// promise earmarks a place for the taker.
func (l *Ledger) promise() {
	s := l.taker()
	l.promises = append(l.promises, s)
	s.promised++
	s.rankAsTaker()
}

func (l *Ledger) unpromise(i int) {
	s := l.promises[i]
	l.promises = slices.Delete(l.promises, i, i+1)
	s.promised--
	s.rankAsTaker()
}

// taker returns the seat that gets the next place, or nil if nobody needs one.
func (l *Ledger) taker() *Seat { return first(&l.takers) }

// giver returns the seat whose offer is the next to be taken up, or nil.
func (l *Ledger) giver() *Seat {
	giver, hanger := first(&l.givers), first(&l.hangers)
	if l.hangers.Len() > sparedCreates(l.size) && (giver == nil || hanger.offer.rank() < giver.offer.rank()) {
		return hanger
	}
	return giver
}

func first(h *heap.Heap[*Seat]) *Seat {
	if n := h.First(); n != nil {
		return n.Value
	}
	return nil
}
