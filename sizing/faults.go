package sizing

// This file has the diagnoses that no change of size would cure.

import (
	"fmt"
	"strings"
	"time"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/callsite"
	"github.com/cistern/cistern/internal/human"
	"github.com/cistern/cistern/internal/outcome"
)

func (a *Advice) stopped(p *period) {
	switch {
	case p.after.Closed:
		evidence, nextStep := "Close or Shutdown was called.", "Nothing to do, if that was meant."
		if failed := p.after.Failed - p.before.Failed; failed > 0 {
			evidence += fmt.Sprintf(" %s got an error.", human.Count(failed, "caller"))
			nextStep = "Stop the callers before you close the pool."
		}
		if len(p.loans) > 0 {
			evidence += fmt.Sprintf(" It still has %s out, the oldest for %v.", human.Count(len(p.loans), "loan"), human.Duration(p.loans[0].Held))
			nextStep = "Close cannot finish without a release at " + busiestLine(p.loans) + "."
		}
		a.conclude(Closed, evidence, nextStep)
	case p.after.MaxSize == 0:
		a.conclude(Paused, "Resize(0) was called, so nothing is lent."+queueEvidence(p), "Call Resize with a size above 0 to resume.")
	}
}

func (a *Advice) backend(p *period) {
	created, failed := p.after.Created-p.before.Created, p.after.CreateFailures-p.before.CreateFailures
	gotError := p.after.Failed - p.before.Failed
	var evidence string
	switch {
	case p.after.Stuck > 0:
		evidence = fmt.Sprintf("Factory calls are stuck past their time limit (%d now), each keeping a place in the pool.", p.after.Stuck)
	case failed > 1 && 4*failed > created:
		evidence = fmt.Sprintf("%d of %d creates failed.", failed, failed+created)
	case p.many(gotError):
		evidence = "The factory is failing."
	case created == 0 && createsHang(p):
		evidence = fmt.Sprintf("Creates are hanging (%d now).", p.after.Creating)
	case callsSlow(p):
		evidence = "The pool has room, but its creates or checks are too slow."
	default:
		return
	}
	if gotError > 0 {
		evidence += fmt.Sprintf(" %d of %s got an error.", gotError, human.Count(p.seen(), "caller"))
	}
	isNew := failed+gotError > 0 || !p.after.LastErrorAt.Equal(p.before.LastErrorAt)
	if line, _, _ := strings.Cut(p.after.LastError, "\n"); line != "" && isNew {
		evidence += fmt.Sprintf(" The last error was %q.", line)
	}
	a.conclude(FailingBackend, evidence+queueEvidence(p), "Check the backend, the way to it and the credentials. A larger pool will not help.")
}

// createsHang reports, for a period in which none succeeded, whether callers depend
// on creates that should have ended.
func createsHang(p *period) bool {
	overdue := p.before.Creating > 0 && p.elapsed >= max(5*time.Second, scaled(p.after.CreateTime.Quantile(1), 2))
	return p.after.Creating > 0 && ((p.after.InUse == 0 && p.turnedAway > 0) || (overdue && p.after.Waiting > 0))
}

// callsSlow reports whether callers go unserved for want of a create or a check: they
// came when there was room, or they queue now for a pool that is mostly in such calls.
func callsSlow(p *period) bool {
	hadRoom := p.turnedAway - p.exhausted - p.quotaWaits - int64(p.before.Waiting)
	seldomLent := p.holds.Seconds() < p.elapsed.Seconds()*float64(p.limit)/2
	inCalls := p.after.Waiting > 0 && p.after.Creating+p.after.Checking > p.after.InUse
	return p.after.InUse < p.limit && (p.many(hadRoom) || (p.many(p.turnedAway-p.quotaWaits) && seldomLent && inCalls))
}

// leak looks for loans that have outlasted, by far, those that came back.
func (a *Advice) leak(p *period) {
	ever := &p.after.HoldTime
	limit := max(10*time.Second, min(scaled(ever.Quantile(1), 2), scaled(ever.Quantile(0.999), 10)))
	if ever.Count() < enoughLoans {
		limit = max(limit, time.Minute)
	}
	if overdue := p.openOver(limit); overdue != nil {
		evidence := fmt.Sprintf("%d of %d resources have not come back, the oldest for %v", len(overdue), p.after.MaxSize, human.Duration(overdue[0].Held))
		if ever.Count() > 0 {
			evidence += fmt.Sprintf("; a typical loan lasts %v", human.Duration(p.typical().Quantile(0.5)))
		}
		a.conclude(Leak, evidence+"."+queueEvidence(p),
			"Fix the missing release, or the call that never returns, at "+busiestLine(overdue)+". A larger pool would only run dry later.")
	} else if reclaimed := p.after.Reclaimed - p.before.Reclaimed; reclaimed > 0 {
		a.conclude(Leak, fmt.Sprintf("ReclaimAfter had to take back %d of the loans.", reclaimed),
			"Fix the missing release at the line that the log names. A larger pool would only run dry later.")
	}
}

func busiestLine(loans []cistern.Loan) string { return callsite.Busiest(callsite.Group(loans)) }

// churnRemedies has the reasons for destroying that can recur by themselves. It leaves
// out ReasonQuota, as moving places between pools is what a quota is for.
var churnRemedies = map[cistern.DestroyReason]string{
	cistern.ReasonIdle:          "Raise IdleTimeout or set MinIdle.",
	cistern.ReasonLifetime:      "Raise MaxLifetime, or what Expires returns.",
	cistern.ReasonMaxUses:       "Raise MaxUses.",
	cistern.ReasonUnhealthy:     "Find what breaks idle resources, such as a timeout in the server or a NAT, and ping them with a KeepAlive below it.",
	cistern.ReasonResetFailed:   "Find why Reset fails.",
	cistern.ReasonPrepareFailed: "Find why Prepare fails.",
	cistern.ReasonUnusable:      "Find why the holders' work fails. Set Reusable so that harmless errors keep the resource.",
	cistern.ReasonDiscarded:     "Find why holders discard or panic.",
	cistern.ReasonLate:          "Raise CreateTimeout.",
	cistern.ReasonInvalidated:   "Call Invalidate less often.",
	cistern.ReasonRefreshed:     "Call Refresh less often.",
}

// churn is a pool that was replaced twice over, at a pace of once a minute or more, or
// one where most loans spoil their resource, however seldom they come.
func (a *Advice) churn(p *period) {
	var destroyed, most int64
	var main cistern.DestroyReason
	for reason, n := range p.after.DestroyedBy.All() {
		if n -= p.before.DestroyedBy[reason]; n > 0 && churnRemedies[reason] != "" {
			if destroyed += n; n > most {
				main, most = reason, n
			}
		}
	}
	size, spoilt := float64(max(p.before.Total, p.after.Total, 5)), outcome.Spoilt(p.after)-outcome.Spoilt(p.before)
	if float64(destroyed) > size*max(2, p.elapsed.Minutes()) || (spoilt > 2 && 2*spoilt > p.ended) {
		a.conclude(Churn, fmt.Sprintf("%d resources were destroyed in %v, %d of them as %q.", destroyed, human.Duration(p.elapsed), most, main)+queueEvidence(p),
			churnRemedies[main])
	}
}

// slowHolders looks for loans of over 20 times the median that take up a quarter of
// all the time lent. Ordinary spread does not reach that: with exponential hold
// times, p99 is under 7 times the median.
func (a *Advice) slowHolders(p *period) {
	if p.after.HoldTime.Count() < enoughLoans {
		return
	}
	median := p.typical().Quantile(0.5)
	if p.jammed() { // when every loan has slowed, the period's own median hides it
		median = min(median, p.after.HoldTime.Quantile(0.5))
	}
	limit := max(scaled(median, 20), time.Millisecond)
	count, slow := p.heldOver(limit)
	total, open := p.holds.Seconds(), p.openOver(limit)
	for _, loan := range open {
		inPeriod := min(loan.Held, p.elapsed).Seconds()
		count, slow, total = count+1, slow+inPeriod, total+inPeriod
	}
	weighty := slow >= total/4 && slow > p.elapsed.Seconds()/10
	stalledNow := p.after.Waiting > 0 && 2*len(open) > p.limit // however long and calm the period
	if p.elapsed == 0 || (!weighty && !stalledNow) {
		return
	}
	evidence, where := fmt.Sprintf("%s of over %v took %s of the time lent. The usual hold is %v, and p99 is %v.", human.Count(count, "loan"),
		human.Duration(limit), human.Percent(slow/total), human.Duration(median), human.Duration(p.typical().Quantile(0.99))), ""
	if open != nil {
		evidence += fmt.Sprintf(" Of those loans, the pool has %d out now, the oldest for %v.", len(open), human.Duration(open[0].Held))
		where = ", starting at " + busiestLine(open)
	}
	a.conclude(SlowHolders, evidence+queueEvidence(p),
		"Shorten those holds"+where+": see whether the backend has slowed, borrow later, release sooner, or give that work a pool of its own. Do not grow this one.")
}
