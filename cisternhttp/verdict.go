package cisternhttp

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/human"
	"github.com/cistern/cistern/internal/outcome"
	"github.com/cistern/cistern/sizing"
)

// A snapshot is a pool's Stats at one time. It is never changed.
type snapshot struct {
	cistern.Stats
	at time.Time
}

// failures counts the acquires, loans and creates that failed.
func failures(s *cistern.Stats) int64 {
	return outcome.Unserved(s) + outcome.Spoilt(s) + s.CreateFailures
}

// successes counts the loans that ended well.
func (s *snapshot) successes() int64 { return outcome.Ended(&s.Stats) - outcome.Spoilt(&s.Stats) }

// snapshots are the ones to compare the present with, oldest first. Each takes some
// kilobytes, so they thin out with age.
type snapshots []*snapshot

func (s snapshots) latest() *snapshot { return s[len(s)-1] }

func (s *snapshots) add(now *snapshot) {
	all, kept := *s, (*s)[:0]
	if len(all) > 0 && all.latest().MaxSize == 0 {
		all = nil // the callers whom a pause turned away say nothing about the pool after it
	}
	for _, old := range all {
		var gap time.Duration // the least distance from the one before
		switch age := now.at.Sub(old.at); {
		case age > memory:
			continue
		case age > window:
			gap = memory / 4
		case age > interval*3/2:
			gap = interval * 3 / 2
		}
		if len(kept) == 0 || old.at.Sub(kept.latest().at) >= gap {
			kept = append(kept, old)
		}
	}
	clear((*s)[len(kept):])
	*s = append(kept, now)
}

// within returns the oldest snapshot of at most the given age, or else the latest.
func (s snapshots) within(age time.Duration, now *snapshot) *snapshot {
	if i := slices.IndexFunc(s, func(old *snapshot) bool { return now.at.Sub(old.at) <= age }); i >= 0 {
		return s[i]
	}
	return s.latest()
}

// A verdict is the advice for the period between two snapshots.
type verdict struct {
	Advice      sizing.Advice
	Keys        *keyReport // nil unless the pool is keyed
	before, now *snapshot
}

func advise(before, now *snapshot, loans []cistern.Loan) verdict {
	return verdict{Advice: sizing.Advise(before.Stats, now.Stats, now.at.Sub(before.at), loans), before: before, now: now}
}

// judge goes by the last minute, except in two cases. Trouble that has just begun can
// be lost in a good minute, and a quiet minute has too few callers to go by.
func judge(past snapshots, now *snapshot, loans []cistern.Loan) verdict {
	minute := advise(past.within(window, now), now, loans)
	if recent := past.within(2*interval, now); now.Waiting > 0 || outcome.Unserved(&now.Stats) > outcome.Unserved(&recent.Stats) {
		if sudden := advise(recent, now, loans); sudden.severity() > minute.severity() {
			return sudden
		}
	}
	switch start := minute.before; {
	case minute.Advice.Diagnosis != sizing.TooLittleData:
		return minute
	case now.successes() == start.successes() && failures(&now.Stats) > failures(&start.Stats):
		return judgeFailing(past, minute, loans)
	default:
		return judgeQuiet(past, minute, loans)
	}
}

// judgeFailing is for a quiet minute with failures and no success. One failure proves
// little, so it looks back to the last success.
func judgeFailing(past snapshots, minute verdict, loans []cistern.Loan) verdict {
	since := slices.IndexFunc(past, func(s *snapshot) bool { return s.successes() == minute.now.successes() })
	v := advise(past[max(0, since-1)], minute.now, loans)
	if d := v.Advice.Diagnosis; d == sizing.FailingBackend || d == sizing.Churn {
		return v
	}
	return judgeQuiet(past, minute, loans)
}

// judgeQuiet looks further back than the minute, but never as far as an earlier
// failure, which is over. It calls no pool oversized, as a quiet spell is not its peak.
func judgeQuiet(past snapshots, minute verdict, loans []cistern.Loan) verdict {
	start, recent, now := minute.before, past.within(2*interval, minute.now), minute.now
	calm := slices.IndexFunc(past, func(s *snapshot) bool { return failures(&s.Stats) == failures(&start.Stats) })
	v := advise(past[calm], now, loans)
	served := now.Acquired - v.before.Acquired
	keptWaiting := now.Waiting > 1 || (now.Waiting > 0 && recent.Waiting > 0 && now.Acquired == recent.Acquired)
	hungUp := now.Canceled - now.Deadlines - (start.Canceled - start.Deadlines) // which is no fault of the pool's
	switch {
	case now.Exhausted > start.Exhausted && v.severity() > fine:
		return v
	case served <= 0 || keptWaiting || failures(&now.Stats)-failures(&start.Stats) > hungUp:
		return minute
	}
	v.Advice.Diagnosis, v.Advice.NextStep, v.Advice.Size = sizing.Healthy, "Nothing to do.", now.MaxSize
	v.Advice.Evidence = fmt.Sprintf("It served %s in %v, which is too quiet to judge its size by.", human.Count(served, "caller"), human.Duration(v.Period()))
	return v
}

// Limit is the most loans that the pool could have at once, its quota included.
func (v *verdict) Limit() int { return min(v.now.Limit, cmp.Or(v.now.QuotaSize, v.now.Limit)) }

// Period is the time that the advice covers.
func (v *verdict) Period() time.Duration { return v.now.at.Sub(v.before.at) }

// A severity ranks the diagnoses. Anything above fine is trouble.
type severity int

const (
	fine severity = iota
	poor
	bad
)

func (v *verdict) severity() severity {
	switch v.Advice.Diagnosis {
	case sizing.Healthy, sizing.Oversized, sizing.TooLittleData:
		return fine
	case sizing.Closed:
		if v.now.Failed > v.before.Failed {
			return bad
		}
		return fine
	case sizing.Leak, sizing.FailingBackend:
		return bad
	default:
		return poor
	}
}

// Mood is the CSS class of the diagnosis.
func (v *verdict) Mood() string {
	if d := v.Advice.Diagnosis; v.severity() == fine && (d == sizing.TooLittleData || d == sizing.Closed) {
		return "unsure"
	}
	return [...]string{fine: "good", poor: "poor", bad: "bad"}[v.severity()]
}

// An episode is a pool's latest spell of trouble, if it has had one.
type episode struct {
	Diagnosis sizing.Diagnosis // the latest
	Since     time.Time
	Until     time.Time // zero while it lasts

	successes int64 // when the trouble was last seen
}

// Lasts reports whether the pool is in trouble now.
func (e episode) Lasts() bool { return !e.Since.IsZero() && e.Until.IsZero() }

func (e *episode) note(v *verdict, loans []cistern.Loan) {
	if v.severity() == fine {
		if e.Lasts() {
			e.Until = v.now.at
		}
		return
	}
	// Where callers are rare, trouble is out of sight between them. It is still the same
	// spell if no loan has ended well meanwhile.
	resumes := e.Diagnosis == v.Advice.Diagnosis && e.successes == v.now.successes() && v.now.at.Sub(e.Until) < memory
	if !e.Lasts() && !resumes {
		e.Since = v.now.at
	}
	e.Diagnosis, e.Until, e.successes = v.Advice.Diagnosis, time.Time{}, v.now.successes()
	if e.Diagnosis == sizing.Leak && len(loans) > 0 { // a leak began well before it could be told
		if lent := v.now.at.Add(-loans[0].Held); lent.Before(e.Since) {
			e.Since = lent
		}
	}
}
