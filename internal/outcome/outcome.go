// Package outcome sums up, from a pool's Stats, how its acquires and loans have ended.
package outcome

import "github.com/cistern/cistern"

// Unserved counts the acquires that ended without a resource.
func Unserved(s *cistern.Stats) int64 { return s.Timeouts + s.Rejected + s.Canceled + s.Failed }

// Ended counts the loans that have ended.
func Ended(s *cistern.Stats) int64 { return s.Acquired - int64(s.InUse) }

// Spoilt counts those of them that left their resource unfit for another.
func Spoilt(s *cistern.Stats) int64 {
	return s.DestroyedBy[cistern.ReasonUnusable] + s.DestroyedBy[cistern.ReasonDiscarded]
}
