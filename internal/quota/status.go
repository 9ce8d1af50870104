package quota

import (
	"time"

	"github.com/cistern/cistern/internal/clock"
)

// A Claim says how much a pool needs a place. A stronger claim is a larger one.
type Claim int

// The claims.
const (
	Spare   Claim = iota // for later, as for MinIdle; it takes nothing from another pool
	Likely               // nobody will wait for it, but another caller may well come
	Waiting              // a caller waits for it
)

// A Want is the places that a pool would take if it could. The zero Want is none.
type Want struct {
	Places int
	Claim  Claim
}

// Add takes in another want, and keeps the one with the stronger claim.
func (w *Want) Add(other Want) {
	if other.Claim > w.Claim || (other.Claim == w.Claim && other.Places > w.Places) {
		*w = other
	}
}

// An Offer is what a pool would give up first. The zero Offer is nothing.
type Offer struct {
	Kind   Kind
	Since  clock.Instant // when it became useless
	Places int           // how many it has of that kind, at most; 0 for a LastCreate
	Slow   bool          // its place may take long to come free
}

// A Kind is the kind of an Offer.
type Kind int

// The kinds of offer.
const (
	Nothing    Kind = iota
	Perhaps         // the pool has not looked; nothing of its own was useless before Since
	Useless         // an idle resource, or a hanging create beside an older one
	LastCreate      // the pool's only hanging create, which may just be slow
)

// rank is least for the offer to take up first.
func (o Offer) rank() time.Duration {
	if o.Slow {
		const century = 100 * 365 * 24 * time.Hour
		return clock.Add(o.Since, century)
	}
	return o.Since
}

// A Status is what a pool reports.
type Status struct {
	Want     Want
	Offer    Offer
	Freeing  int           // the places that it is about to free
	Hanging  bool          // a create hangs, and no later one has succeeded
	Patience time.Duration // the age from which a create hangs
	Cost     time.Duration // of destroying a resource and creating another
}

// An Answer is what a pool has to do after a report.
type Answer struct {
	Yield bool          // give up the offer now, and report again
	Again clock.Instant // report again by then
	Wake  []*Seat       // wake these, once its own lock is released
}
