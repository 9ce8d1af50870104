package cistern

import (
	"time"

	"github.com/cistern/cistern/internal/autosize"
	"github.com/cistern/cistern/internal/quota"
)

// capacity decides how many resources and loans a pool may have. A place is the
// right to one resource, from the start of its create to the end of its destroy.
// The methods need the pool's lock.
type capacity struct {
	max   int
	taken int // places
	limit int // on loans

	search *autosize.Search // nil without AutoSize

	seat    *quota.Seat // nil without a quota
	want    quota.Want  // what the quota has refused in this dispatch
	refused uint64      // how often it has refused callers a place
}

func (c *capacity) init(config *Config) {
	c.max, c.limit = config.MaxSize, config.MaxSize
	if config.AutoSize {
		c.search = autosize.New(c.max, time.Now)
	}
}

func (c *capacity) maxSize() int   { return c.max }
func (c *capacity) loanLimit() int { return c.limit }
func (c *capacity) places() int    { return c.taken }

// room returns how many more places MaxSize allows, whatever the quota says.
func (c *capacity) room() int { return c.max - c.taken }

func (c *capacity) resize(maxSize int) {
	c.max, c.limit = maxSize, maxSize
	if c.search != nil {
		c.search.Resize(maxSize)
	}
}

// take takes one of the places that the pool wants and has room for. If the quota has
// none, it notes the want for the end of the dispatch.
func (c *capacity) take(want quota.Want, now instant) bool {
	if c.seat == nil || c.seat.Take(want.Claim, now) {
		c.taken++
		return true
	}
	if c.want.Add(want); want.Claim > quota.Spare {
		c.refused++
	}
	return false
}

// created notes a create that has succeeded.
func (c *capacity) created(took time.Duration) {
	if c.seat != nil {
		c.seat.Created(took)
	}
}

// asked reports whether the quota has turned down a create in this dispatch.
func (c *capacity) asked() bool { return c.want.Places > 0 }

// waitsForQuota reports whether that create was for a caller.
func (c *capacity) waitsForQuota() bool { return c.want.Claim > quota.Spare }

// refusals returns a number that changes while callers wait for the quota.
func (c *capacity) refusals() uint64 { return c.refused }

func (c *capacity) free() {
	if c.taken--; c.seat != nil {
		c.seat.Free()
	}
}

// beginDispatch moves the limit on loans, and returns when that is next due.
func (c *capacity) beginDispatch(waiting int, now instant) (again instant) {
	if c.seat != nil {
		c.want = quota.Want{}
	}
	if c.search == nil {
		return Never
	}
	c.limit, again = c.search.Step(now, waiting)
	return again
}

// turnedAway notes a TryAcquire that has missed at the limit on loans.
func (c *capacity) turnedAway(now instant) {
	if c.search != nil {
		c.search.Missed(now)
	}
}

// mayWiden reports whether a caller behind so many loans and callers meets only a new
// pool's first guess at the limit. It then waits as it would for a create.
func (c *capacity) mayWiden(ahead int) bool {
	return c.search != nil && ahead < c.max && c.search.Guessing()
}

func (c *capacity) loanBegan(now instant) {
	if c.search != nil {
		c.search.Lent(now)
	}
}

func (c *capacity) loanEnded(held time.Duration, ok bool, now instant) {
	if c.search != nil {
		c.search.Ended(now, held, ok)
	}
}

// watchesLoans reports whether every loan has to begin and end under the lock.
func (c *capacity) watchesLoans() bool { return c.search != nil || (c.seat != nil && c.seat.Short()) }
