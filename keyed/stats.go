package keyed

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/cistern/cistern"
)

// Stats returns the sum over all keys, forgotten ones too, so no counter ever falls.
// Each key is read at an instant of its own, and the cost grows with the live keys.
//
// With a quota, MaxSize and Limit are its size. Without one they are the sums over the
// live keys, or those of one key while there is none.
func (p *Pool[K, T]) Stats() cistern.Stats {
	total := p.front.Stats()
	parts, forgotten := p.snapshot()
	addCounters(&total, &forgotten)
	maxSize, limit := 0, 0
	for _, part := range parts {
		s, live := part.stats()
		addCounters(&total, &s)
		if live {
			addGauges(&total, &s)
			maxSize, limit = addSizes(maxSize, s.MaxSize), addSizes(limit, s.Limit)
		}
	}
	total.MaxSize, total.Limit = cmp.Or(total.QuotaSize, maxSize, total.MaxSize), cmp.Or(total.QuotaSize, limit, total.Limit)
	total.MinIdle = min(total.MinIdle, total.MaxSize)
	if total.QuotaWaits > 0 || (total.QuotaSize > 0 && total.Waiting > 0) {
		total.QuotaHolders = p.frontHook.QuotaHolders()
	}
	return total
}

// Keys yields the live keys in no particular order: those that have a resource or a
// caller, or had one a moment ago. A key whose creates fail stays for 15 seconds.
func (p *Pool[K, T]) Keys() iter.Seq[K] {
	return func(yield func(K) bool) {
		for part := range p.live {
			if !yield(part.key) {
				return
			}
		}
	}
}

// KeyStats yields each live key with its Stats. These start from zero when a forgotten
// key comes back.
func (p *Pool[K, T]) KeyStats() iter.Seq2[K, cistern.Stats] {
	return func(yield func(K, cistern.Stats) bool) {
		for part := range p.live {
			if s, live := part.stats(); live && !yield(part.key, s) {
				return
			}
		}
	}
}

// Parts is [Pool.KeyStats] for code that does not know K, such as package cisternhttp.
func (p *Pool[K, T]) Parts() iter.Seq[cistern.Stats] {
	return func(yield func(cistern.Stats) bool) {
		for _, s := range p.KeyStats() {
			if !yield(s) {
				return
			}
		}
	}
}

// Loans returns the open loans of all keys, oldest first.
func (p *Pool[K, T]) Loans() []cistern.Loan {
	var loans []cistern.Loan
	for part := range p.live {
		loans = append(loans, part.pool.Loans()...)
	}
	slices.SortStableFunc(loans, func(a, b cistern.Loan) int { return cmp.Compare(b.Held, a.Held) })
	return loans
}

func (p *Pool[K, T]) live(yield func(*part[K, T]) bool) {
	p.index.Range(func(_, v any) bool { return yield(v.(*part[K, T])) })
}

// snapshot returns the parts and the sum of those that are gone, so that each key is in one of the two.
func (p *Pool[K, T]) snapshot() ([]*part[K, T], cistern.Stats) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.AppendSeq(make([]*part[K, T], 0, p.parts.Len()), p.parts.All), p.forgotten
}

// stats gives every reader of a forgotten part the same answer, which is the one that
// stays in the sum.
func (part *part[K, T]) stats() (s cistern.Stats, live bool) {
	if s = part.pool.Stats(); part.hook.Forgotten() {
		return part.final(), false
	}
	return s, true
}

// addSizes stops at the largest int, which is a fair MaxSize for a key under a quota.
func addSizes(a, b int) int { return a + min(b, math.MaxInt-a) }

func addGauges(total, s *cistern.Stats) {
	total.MinIdle = addSizes(total.MinIdle, s.MinIdle)
	total.Total += s.Total
	total.Idle += s.Idle
	total.InUse += s.InUse
	total.Creating += s.Creating
	total.Checking += s.Checking
	total.Destroying += s.Destroying
	total.Stuck += s.Stuck
	total.Waiting += s.Waiting
}

func addCounters(total, s *cistern.Stats) {
	total.Acquired += s.Acquired
	total.Waited += s.Waited
	total.Timeouts += s.Timeouts
	total.Rejected += s.Rejected
	total.Canceled += s.Canceled
	total.Failed += s.Failed
	total.Deadlines += s.Deadlines
	total.Exhausted += s.Exhausted
	total.QuotaWaits += s.QuotaWaits
	total.Created += s.Created
	total.CreateFailures += s.CreateFailures
	total.Destroyed += s.Destroyed
	for reason, n := range s.DestroyedBy {
		total.DestroyedBy[reason] += n
	}
	total.Detached += s.Detached
	total.Leaked += s.Leaked
	total.Reclaimed += s.Reclaimed
	if s.LastErrorAt.After(total.LastErrorAt) {
		total.LastError, total.LastErrorAt = s.LastError, s.LastErrorAt
		if s.Name != "" { // a sum has no name, and its error names the key already
			total.LastError = s.Name + ": " + s.LastError
		}
	}
	total.WaitTime = total.WaitTime.Add(s.WaitTime)
	total.HoldTime = total.HoldTime.Add(s.HoldTime)
	total.CreateTime = total.CreateTime.Add(s.CreateTime)
}
