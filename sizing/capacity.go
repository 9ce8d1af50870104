package sizing

// This file has the diagnoses that weigh the load against the pool's limits.

import (
	"fmt"

	"github.com/cistern/cistern/internal/human"
)

// queueEvidence tells what callers have suffered, if anything, after another sentence.
func queueEvidence(p *period) (evidence string) {
	if p.turnedAway > 0 {
		evidence = fmt.Sprintf(" %d of %s went unserved in %v.", p.turnedAway, human.Count(p.seen(), "caller"), human.Duration(p.elapsed))
	}
	if p.after.Waiting > 0 {
		evidence += fmt.Sprintf(" The queue has %s now.", human.Count(p.after.Waiting, "caller"))
	}
	return evidence
}

func quotaEvidence(p *period) string {
	evidence := fmt.Sprintf(" The quota of %d held up %s of callers", p.after.QuotaSize, human.Percent(p.share(p.quotaWaits+int64(p.after.Waiting))))
	if p.after.QuotaHolders != "" {
		evidence += ", and its places are held: " + p.after.QuotaHolders
	}
	return evidence + "."
}

func (a *Advice) loadEvidence(p *period) string {
	if p.elapsed == 0 {
		return fmt.Sprintf("%d of %d resources are lent.", p.after.InUse, p.limit)
	}
	busy := "keep %s of %d resources busy"
	if a.Load > float64(p.limit) {
		busy = "would keep %s resources busy, but the limit is %d"
	}
	return fmt.Sprintf("%s acquires a second, held for %v on average, "+busy+"; %s of callers found them all taken.",
		human.Number(a.Rate), human.Duration(a.Hold), human.Number(a.Load), p.limit, human.Percent(a.WaitShare))
}

// quota leaves alone the short waits while a place moves from one pool to another.
func (a *Advice) quota(p *period) {
	waitsDominate := p.ended >= enoughLoans && p.waits.Seconds() > p.holds.Seconds()
	if p.quotaBinds() && (p.losing() || p.starved() || p.backedUp() || waitsDominate) {
		a.conclude(Undersized, "Callers wait for the quota that this pool shares."+queueEvidence(p),
			"Raise the quota if the backend can take it, or make the pools that hold it use less. A larger MaxSize will not help.")
	}
}

func (a *Advice) data(p *period) {
	if p.jammed() || (p.elapsed > 0 && p.ended >= enoughLoans) {
		return
	}
	evidence := fmt.Sprintf("%s ended in %v, and it takes %d to judge the size.", human.Count(p.ended, "loan"), human.Duration(p.elapsed), enoughLoans)
	a.conclude(TooLittleData, evidence+queueEvidence(p), "Measure for longer, or under more traffic.")
}

// autoSize is for a pool that has chosen a limit below MaxSize. Erlang C would ask for
// more, but the pool has measured that more gets no more done.
func (a *Advice) autoSize(p *period) {
	if p.limit >= p.after.MaxSize {
		return
	}
	evidence := a.loadEvidence(p) + fmt.Sprintf(" AutoSize allows %d loans at once of a possible %d, as more got no more work done.", p.limit, p.after.MaxSize)
	switch {
	case p.jammed():
		a.conclude(Undersized, evidence+queueEvidence(p), "The backend is what is too small: give it more capacity or less work. A larger MaxSize will not help.")
	case a.WaitShare > 2*targetWaitShare:
		a.conclude(Healthy, evidence, "Keep the settings: callers who did not wait here would wait in the backend.")
	default:
		a.conclude(Healthy, evidence, "Nothing to do.")
	}
}

func (a *Advice) size(p *period) {
	present, evidence := p.after.MaxSize, a.loadEvidence(p)
	a.Size, _ = Size(min(a.Load, MaxLoad), targetWaitShare) // both are in range
	waits := a.WaitShare > 2*targetWaitShare
	switch {
	case (waits || p.jammed()) && a.Size > present:
		a.grow(p, evidence)
	case p.jammed():
		a.Size = present + (present+1)/2
		a.grow(p, evidence+" That would fit if it came evenly, but it comes in bursts.")
	case waits || p.quotaBinds():
		a.Size = present
		a.conclude(Healthy, evidence, "Keep the size, unless the waits matter: hardly anybody is turned away.")
	case p.after.AutoSize || p.after.QuotaSize > 0: // either one guards the backend, so a generous MaxSize is meant
		a.Size = present
		a.conclude(Healthy, evidence, "Nothing to do.")
	case present >= 2*a.Size+5:
		a.conclude(Oversized, evidence, fmt.Sprintf("If this is the peak, lower MaxSize to about %d, so that a stall cannot flood the backend.", a.Size))
	default:
		a.conclude(Healthy, evidence, "Nothing to do.")
	}
}

func (a *Advice) grow(p *period, evidence string) {
	what := "MaxSize"
	if quota := p.after.QuotaSize; quota > 0 && a.Size > quota {
		what = "MaxSize and the quota"
	}
	a.conclude(Undersized, evidence+queueEvidence(p), fmt.Sprintf("Raise %s to %d if the backend can take it, or shorten the holds; then measure again.", what, a.Size))
}
