package cistern

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cistern/cistern/internal/human"
	"github.com/cistern/cistern/internal/trace"
)

var (
	// ErrClosed means that the pool has been closed.
	ErrClosed = errors.New("pool is closed")
	// ErrExhausted means that the strategy refused the caller, or that the caller
	// gave up while every resource was lent.
	ErrExhausted = errors.New("pool is exhausted")
	// ErrTimeout means that the strategy's wait ran out.
	ErrTimeout = errors.New("timed out")
	// ErrBroken is for Factory.Prepare to wrap, when its caller should get another resource.
	ErrBroken = errors.New("resource is broken")
)

// A failure is the way in which an acquire failed.
type failure int

const (
	refused failure = iota
	timedOut
	contextEnded
	createFailed
	prepareFailed
	poolClosed
	failureKinds
)

// errorLoans is the number of loans that an AcquireError names.
const errorLoans = 3

// An AcquireError says why an acquire failed, and what the pool was doing then.
//
// [errors.Is] finds in it whichever apply of [ErrTimeout], [ErrExhausted],
// [ErrClosed], the context's error and the factory's.
type AcquireError struct {
	Pool   string        // the pool's name
	Waited time.Duration // how long the caller waited

	// The counts of [Stats] at the time; zero if the context had ended before the call.
	MaxSize, Limit, InUse, Creating, Checking, Destroying, Stuck, Waiting int

	// Cause is what ended the wait: ErrTimeout, ErrExhausted, ErrClosed, the
	// context's error or the factory's.
	Cause error

	why          failure
	endedEarly   bool  // the context had ended before the call
	exhausted    bool  // loans kept the caller waiting
	callsSlow    bool  // a factory call ran for half of the wait or more
	checksFailed bool  // factoryErr is from Validate or Reset
	factoryErr   error // the factory's latest error, if it bears on this wait
	contextErr   error
	contextCause error
	quotaSize    int // not 0 if the quota kept the caller waiting
	quotaHolders string
	oldest       []openLoan
	oldestRoom   [errorLoans]openLoan
}

// endedError is for a caller whose context had ended before the call. It takes no
// lock and says nothing of the pool's state, which had no part in the failure.
func (p *Pool[T]) endedError(ctx context.Context) *AcquireError {
	p.counters.endedEarly.Add(1)
	e := &AcquireError{Pool: p.config.Name, why: contextEnded, endedEarly: true}
	return e.withContext(ctx, &p.counters)
}

// refusal counts a failed acquire, and returns its error.
func (p *Pool[T]) refusal(why failure, waited time.Duration, now instant) *AcquireError {
	p.counters.failedAfter(waited, why)
	p.stock.Recall(now)
	e := &AcquireError{
		Pool: p.config.Name, Waited: waited, why: why,
		MaxSize: p.capacity.maxSize(), Limit: p.capacity.loanLimit(), InUse: p.stock.Lent(), Waiting: p.queue.Len(),
	}
	e.Creating, e.Checking, e.Destroying, e.Stuck = p.jobs.counts()
	e.oldest = p.oldestLoans(e.oldestRoom[:0], now)
	switch why {
	case createFailed:
		e.Cause = p.creator.err(now)
	case poolClosed:
		e.Cause = ErrClosed
	case refused:
		e.Cause = ErrExhausted
	case timedOut:
		e.Cause = ErrTimeout
	}
	return e
}

// oldestLoans fills room up to its capacity. If those loans may have leaked and none
// has a stack, the last gives way to the oldest that has one. It follows a Recall.
func (p *Pool[T]) oldestLoans(room []openLoan, now instant) []openLoan {
	named := false
	for l := range p.stock.OldestLoans {
		loan := newOpenLoan(l, now)
		if named = named || loan.stack != (trace.Stack{}); len(room) < cap(room) {
			room = append(room, loan)
		} else if named {
			room[len(room)-1] = loan
		}
		if len(room) == cap(room) && (named || room[0].held < trace.SuspectAge) {
			break
		}
	}
	return room
}

// withContext adds what the caller's context says. That is the user's code, so the
// caller does this itself, without the lock.
func (e *AcquireError) withContext(ctx context.Context, c *counters) *AcquireError {
	if e.why != contextEnded && e.why != prepareFailed {
		return e
	}
	if e.contextErr = ctx.Err(); e.contextErr != nil {
		e.contextCause = context.Cause(ctx)
	}
	if e.why == contextEnded {
		if e.Cause = cmp.Or(e.contextErr, context.Canceled); e.Timeout() {
			c.deadlines.Add(1)
		}
	}
	return e
}

// Timeout reports whether the strategy's wait or the context's deadline ran out. It
// is what [os.IsTimeout] asks.
func (e *AcquireError) Timeout() bool {
	return e.why == timedOut || errors.Is(e.contextErr, context.DeadlineExceeded)
}

// Loans returns the oldest loans that were open at the time, at most three. If
// none of those has a stack, the third is the oldest that has one.
func (e *AcquireError) Loans() []Loan { return resolveLoans(e.oldest) }

// Unwrap returns every error that applies.
func (e *AcquireError) Unwrap() []error {
	errs := []error{e.Cause}
	if e.exhausted && e.why != refused {
		errs = append(errs, ErrExhausted)
	}
	for _, err := range []error{e.contextErr, e.contextCause, e.factoryErr} {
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
	case prepareFailed:
		return b.String() + "preparing a resource failed: " + e.Cause.Error()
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
	if e.Limit < e.MaxSize {
		fmt.Fprintf(&b, " (AutoSize's limit is %d)", e.Limit)
	}
	if e.Waiting > 0 {
		fmt.Fprintf(&b, ", %d more waiting", e.Waiting)
	}
	if calls := describeCalls(e.Creating, e.Checking, e.Destroying, e.Stuck); e.callsSlow {
		b.WriteString("; factory calls slow or hanging: " + calls)
	} else if calls != "" {
		b.WriteString(", " + calls)
	}
	if e.quotaSize > 0 {
		fmt.Fprintf(&b, "; the quota of %d is used up: %s", e.quotaSize, e.quotaHolders)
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
	oldest := p.oldestLoans(make([]openLoan, 0, closeErrorLoans), now)
	return &closeError{p.config.Name, cause, p.stock.Lent(), oldest, describeCalls(p.jobs.counts())}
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
