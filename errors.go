package cistern

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cistern/cistern/internal/human"
)

var (
	// ErrClosed means that the pool has been closed.
	ErrClosed = errors.New("pool is closed")
	// ErrExhausted means that the strategy refused the caller, or that the caller
	// gave up while every resource was lent.
	ErrExhausted = errors.New("pool is exhausted")
	// ErrTimeout means that the strategy's wait ran out.
	ErrTimeout = errors.New("timed out")
)

// A failure is the way in which an acquire failed.
type failure int

const (
	refused failure = iota
	timedOut
	contextEnded
	createFailed
	poolClosed
	failureKinds
)

// errorLoans is the number of loans that an AcquireError names.
const errorLoans = 3

// An AcquireError says why an acquire failed, and what the pool was doing then.
//
// [errors.Is] finds in it whichever apply of [ErrTimeout], [ErrExhausted],
// [ErrClosed], the context's error and the factory's. Callers who fail alike may
// be given the same value, so do not change it.
type AcquireError struct {
	Pool   string        // the pool's name
	Waited time.Duration // how long the caller waited

	// The counts of [Stats] at the time; zero if the context had ended before the call.
	MaxSize, InUse, Creating, Checking, Destroying, Stuck, Waiting int

	// Cause is what ended the wait: ErrTimeout, ErrExhausted, ErrClosed, the
	// context's error or the factory's.
	Cause error

	why          failure
	endedEarly   bool  // the context had ended before the call
	exhausted    bool  // loans kept the caller waiting
	callsSlow    bool  // a factory call ran for half of the wait or more
	checksFailed bool  // factoryErr is from Validate or Reset
	factoryErr   error // the factory's latest error, if it bears on this wait
	contextCause error
	oldest       []openLoan
}

// endedError is for a caller whose context had ended before the call. It takes no
// lock and says nothing of the pool's state, which had no part in the failure.
func (p *Pool[T]) endedError(ctx context.Context, err error) *AcquireError {
	p.stats.endedEarly.Add(1)
	e, cause := p.lastEnded.Load(), context.Cause(ctx)
	if e == nil || e.Cause != err || cause != err || e.contextCause != err { //nolint:errorlint // identity is meant
		e = &AcquireError{Pool: p.config.Name, Cause: err, why: contextEnded, contextCause: cause, endedEarly: true}
		p.lastEnded.Store(e)
	}
	return e
}

// lastFailure lets errors, which come in floods, share what is costly to gather,
// for a millisecond and while the pool stays as it is.
type lastFailure struct {
	err   *AcquireError
	until instant
	state [4]int64
}

func (p *Pool[T]) acquireError(w *waiter[T], why failure, now instant) *AcquireError {
	last := &p.lastFail
	state := [...]int64{p.stats.immediate + p.stats.waited, int64(p.loans.Len()), int64(p.total), int64(p.maxSize)}
	var oldest []openLoan
	if now >= last.until || state != last.state {
		last.until, last.state = now+time.Millisecond, state
		oldest = p.loans.oldest(errorLoans, now)
	} else if e := last.err; why == refused && e.why == refused && e.Waited == now-w.arrived && e.Waiting == p.queue.Len() {
		return e
	} else {
		oldest = e.oldest
	}
	e := &AcquireError{
		Pool: p.config.Name, Waited: now - w.arrived, why: why, oldest: oldest,
		MaxSize: p.maxSize, InUse: p.loans.Len(), Waiting: p.queue.Len(),
	}
	e.Creating, e.Checking, e.Destroying, e.Stuck = p.callCounts()
	last.err = e

	switch why {
	case createFailed:
		e.Cause = p.throttle.err
		return e
	case poolClosed:
		e.Cause = ErrClosed
		return e
	case refused:
		e.Cause = ErrExhausted
	case timedOut:
		e.Cause = ErrTimeout
	default:
		e.Cause, e.contextCause = w.ctx.Err(), context.Cause(w.ctx)
	}
	p.blame(e, w, now)
	return e
}

// blame notes in e what kept w from being served.
func (p *Pool[T]) blame(e *AcquireError, w *waiter[T], now instant) {
	if e.exhausted = p.exhausted(); e.exhausted {
		return
	}
	e.callsSlow = e.why != refused && p.callRunningSince(now-e.Waited/2)
	switch t, h := &p.throttle, &p.health; {
	case t.err != nil && (t.failedAt >= w.arrived-refillBackoff || p.lanes[creating].stuck > 0):
		e.factoryErr = t.err
	case h.err != nil && (h.failedAt >= w.arrived || p.lanes[validating].stuck > 0):
		e.factoryErr, e.checksFailed = h.err, true
	default: // a resource that is just between two loans does not clear a full pool
		e.exhausted = w.foundFull && !e.callsSlow
	}
}

// Loans returns the oldest loans that were open at the time, at most three.
func (e *AcquireError) Loans() []Loan { return resolveLoans(e.oldest) }

// Unwrap returns every error that applies.
func (e *AcquireError) Unwrap() []error {
	errs := []error{e.Cause}
	if e.exhausted && e.why != refused {
		errs = append(errs, ErrExhausted)
	}
	for _, err := range []error{e.contextCause, e.factoryErr} {
		if err != nil {
			errs = append(errs, err)
		}
	}
	return errs
}

func (e *AcquireError) Error() string {
	var b strings.Builder
	fmt.Fprintf(&b, "cistern: pool %q: ", e.Pool)
	switch e.why {
	case poolClosed:
		return b.String() + ErrClosed.Error()
	case createFailed:
		return b.String() + "creating a resource failed: " + e.Cause.Error()
	case refused:
		fmt.Fprintf(&b, "refused, %v", e.Cause)
	default:
		fmt.Fprintf(&b, "%v after %v", e.Cause, human.Duration(e.Waited))
		if e.contextCause != nil && !errors.Is(e.Cause, e.contextCause) {
			fmt.Fprintf(&b, " (%v)", e.contextCause)
		}
	}
	if e.endedEarly {
		return b.String()
	}
	if e.MaxSize == 0 {
		return b.String() + ": paused by Resize(0)"
	}

	if e.InUse >= e.MaxSize {
		fmt.Fprintf(&b, ": all %d lent", e.InUse)
	} else {
		fmt.Fprintf(&b, ": %d of %d lent", e.InUse, e.MaxSize)
	}
	if e.Waiting > 0 {
		fmt.Fprintf(&b, ", %d more waiting", e.Waiting)
	}
	if calls := describeCalls(e.Creating, e.Checking, e.Destroying, e.Stuck); e.callsSlow {
		b.WriteString("; factory calls slow or hanging: " + calls)
	} else if calls != "" {
		b.WriteString(", " + calls)
	}
	if e.checksFailed {
		fmt.Fprintf(&b, "; checks failing: %v", e.factoryErr)
	} else if e.factoryErr != nil {
		fmt.Fprintf(&b, "; creates failing: %v", e.factoryErr)
	}
	b.WriteString(describeLoans(e.oldest))
	return b.String()
}

// closeErrorLoans is the number of loans that Close's error names.
const closeErrorLoans = 10

// closeError is what a Close that ran out of time left unfinished.
type closeError struct {
	pool   string
	cause  error
	open   int
	oldest []openLoan
	calls  string
}

func (p *Pool[T]) closeError(cause error, now instant) error {
	oldest := p.loans.oldest(closeErrorLoans, now)
	return &closeError{p.config.Name, cause, p.loans.Len(), oldest, describeCalls(p.callCounts())}
}

func (e *closeError) Unwrap() error { return e.cause }

func (e *closeError) Error() string {
	text := fmt.Sprintf("cistern: pool %q: Close: %v", e.pool, e.cause)
	if e.calls != "" {
		text += "; factory calls pending: " + e.calls
	}
	if e.open > 0 {
		text += fmt.Sprintf("; open loans: %d%s", e.open, describeLoans(e.oldest))
	}
	return text
}

func describeCalls(creating, checking, destroying, stuck int) string {
	var parts []string
	for i, n := range []int{creating, checking, destroying, stuck} {
		if n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", []string{"creating", "checking", "destroying", "stuck past the time limit"}[i]))
		}
	}
	return strings.Join(parts, ", ")
}

func describeLoans(loans []openLoan) string {
	var b strings.Builder
	for _, l := range loans {
		b.WriteString("; one " + l.String())
	}
	return b.String()
}
