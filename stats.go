package cistern

import (
	"fmt"
	"iter"
	"sync/atomic"
	"time"
)

// Stats is a snapshot of a pool, taken at one instant, so that it adds up:
//
//	Total            = Idle + InUse + Creating + Checking + Destroying
//	Total - Creating = Created - Destroyed - Detached
//	WaitTime.Count() = Acquired + Timeouts + Rejected + Canceled + Failed
//
// Counters and histograms run from the pool's creation.
type Stats struct {
	Name    string
	MaxSize int
	MinIdle int // as far as MaxSize allows

	Total      int // resources in any state; above MaxSize only after a Resize down
	Idle       int
	InUse      int
	Creating   int
	Checking   int // being validated or reset
	Destroying int
	Stuck      int // of the last three, those that ignore their time limit
	Waiting    int // callers in the queue

	Acquired int64 // successful acquires
	Waited   int64 // those of them that found no resource ready
	Timeouts int64 // acquires whose strategy's wait ran out
	Rejected int64 // acquires that the strategy refused
	Canceled int64 // acquires whose context ended
	Failed   int64 // acquires that got the factory's error or ErrClosed

	// Exhausted counts the acquires, however they ended, that found all of MaxSize
	// taken up. Unlike Waited, it leaves out waits for a create or a check.
	Exhausted int64

	Created        int64
	CreateFailures int64
	Destroyed      int64
	DestroyedBy    DestroyCounts // Destroyed, split by reason
	Detached       int64
	Leaked         int64 // loans that outlasted LeakThreshold or ReclaimAfter
	Reclaimed      int64 // loans that outlasted ReclaimAfter

	LastError   string    // the latest failure of a factory function, if any
	LastErrorAt time.Time // when that was

	WaitTime   Histogram // of every acquire, failed ones too, but for misses of TryAcquire
	HoldTime   Histogram // of ended loans; sampled for a resource lent over 10,000 times a second
	CreateTime Histogram // of successful creates
}

// counters are the running totals behind Stats.
type counters struct {
	immediate, waited       int64 // successful acquires without and with a wait
	exhausted               int64
	waitTime, createTime    recorder
	failed                  [failureKinds]int64
	created, createFailures int64
	destroyed               DestroyCounts
	detached                int64
	leaked, reclaimed       int64
	lastErr                 error
	lastErrAt               instant

	// These two are written without the lock.
	holdTime   recorder
	endedEarly atomic.Int64 // acquires whose context had ended before the call
}

// Stats returns a snapshot of the pool. Its cost does not grow with the number of
// resources that have not moved since the last one.
func (p *Pool[T]) Stats() (s Stats) {
	p.mu.Lock()
	p.settle()
	c := &p.stats
	s.Name, s.MaxSize, s.MinIdle = p.config.Name, p.maxSize, p.minIdle()
	s.Total, s.Idle, s.InUse, s.Waiting = p.total, p.idle.frozen(), p.loans.Len(), p.queue.Len()
	s.Creating, s.Checking, s.Destroying, s.Stuck = p.callCounts()
	s.Acquired, s.Waited, s.Exhausted = c.immediate+c.waited, c.waited, c.exhausted
	s.Timeouts, s.Rejected, s.Canceled = c.failed[timedOut], c.failed[refused], c.failed[contextEnded]
	s.Failed = c.failed[createFailed] + c.failed[poolClosed]
	s.Created, s.CreateFailures, s.DestroyedBy, s.Detached = c.created, c.createFailures, c.destroyed, c.detached
	s.Leaked, s.Reclaimed = c.leaked, c.reclaimed
	c.waitTime.copyTo(&s.WaitTime)
	c.holdTime.copyTo(&s.HoldTime)
	c.createTime.copyTo(&s.CreateTime)
	endedEarly := c.endedEarly.Load()
	s.Canceled += endedEarly
	s.WaitTime.counts[0] += c.immediate + endedEarly
	lastErr, lastErrAt := c.lastErr, c.lastErrAt
	p.mu.Unlock()

	if lastErr != nil {
		s.LastError, s.LastErrorAt = lastErr.Error(), p.born.Add(lastErrAt)
	}
	for _, n := range s.DestroyedBy {
		s.Destroyed += n
	}
	return s
}

func (p *Pool[T]) callCounts() (creates, checks, destroys, stuck int) {
	for kind := range callKinds {
		stuck += p.lanes[kind].stuck
	}
	checks = p.lanes[validating].running() + p.lanes[resetting].running()
	return p.lanes[creating].running(), checks, p.lanes[destroying].running(), stuck
}

// A DestroyReason says why a resource was destroyed.
type DestroyReason int

// The reasons for which a resource is destroyed.
const (
	ReasonIdle        DestroyReason = iota // unused for IdleTimeout
	ReasonLifetime                         // reached MaxLifetime
	ReasonMaxUses                          // reached MaxUses
	ReasonUnhealthy                        // Validate failed
	ReasonResetFailed                      // Reset failed
	ReasonUnusable                         // Reusable, or its default, said no
	ReasonDiscarded                        // Discard, or a panic in Do
	ReasonReclaimed                        // lent for ReclaimAfter
	ReasonLate                             // New returned it after its context had ended
	ReasonInvalidated                      // Invalidate
	ReasonResized                          // surplus after Resize
	ReasonClosed                           // Close
)

var reasonNames = [...]string{
	"idle", "lifetime", "max_uses", "unhealthy", "reset_failed", "unusable",
	"discarded", "reclaimed", "late", "invalidated", "resized", "closed",
}

// String returns a name that suits a metric's label, such as "max_uses".
func (r DestroyReason) String() string {
	if r < 0 || int(r) >= len(reasonNames) {
		return fmt.Sprintf("DestroyReason(%d)", int(r))
	}
	return reasonNames[r]
}

// DestroyCounts holds a count for each [DestroyReason], which is its index.
type DestroyCounts [len(reasonNames)]int64

// All yields every reason with its count.
func (c DestroyCounts) All() iter.Seq2[DestroyReason, int64] {
	return func(yield func(DestroyReason, int64) bool) {
		for reason, n := range c {
			if !yield(DestroyReason(reason), n) {
				return
			}
		}
	}
}
