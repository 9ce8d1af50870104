package cistern

import (
	"cmp"
	"fmt"
	"iter"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cistern/cistern/internal/human"
	"github.com/cistern/cistern/internal/list"
)

// A Loan describes a resource that is lent now.
type Loan struct {
	// Held is how long the loan has been open.
	Held time.Duration

	// Stack is where it was borrowed, in the layout of a panic's stack. It is
	// empty where none was recorded, which happens only on a resource that is
	// lent over 10,000 times a second, and never with LeakThreshold set.
	Stack string
}

// Loans returns the open loans, oldest first.
func (p *Pool[T]) Loans() []Loan {
	now := p.lock()
	p.settle()
	open := p.loans.oldest(p.loans.Len(), now)
	p.mu.Unlock()
	return resolveLoans(open)
}

// Each entry records stacks and hold times on a budget: one in each
// traceInterval, with up to traceBurst of unused time saved up.
const (
	traceInterval = 100 * time.Microsecond
	traceBurst    = 100 * traceInterval
)

// Frames recorded by default, and with LeakThreshold or ReclaimAfter set.
const (
	shortStack = 8
	longStack  = 32
)

// A trace is the latest move of an entry's latest traced loan.
type trace struct {
	mu    sync.Mutex
	state uint64 // that the move led to
	at    instant
	stack stack // of the borrower
}

// returned notes the lock-free end of a loan, unless a later one is traced already.
func (t *trace) returned(loan uint64, at instant) {
	t.mu.Lock()
	if t.state == loan {
		t.state, t.at = idleAfter(loan), at
	}
	t.mu.Unlock()
}

// stackOf returns a copy of the given loan's stack, or nil if it was not traced.
func (t *trace) stackOf(loan uint64) stack {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.state != loan {
		return nil
	}
	return slices.Clone(t.stack)
}

// A stack is a list of program counters, turned into text only when it is shown.
type stack []uintptr

func (s stack) frames() iter.Seq[runtime.Frame] {
	return func(yield func(runtime.Frame) bool) {
		frames := runtime.CallersFrames(s)
		for more := len(s) > 0; more; {
			var f runtime.Frame
			if f, more = frames.Next(); !strings.HasPrefix(f.Function, "runtime.") && !yield(f) {
				return
			}
		}
	}
}

func (s stack) String() string {
	var b strings.Builder
	for f := range s.frames() {
		fmt.Fprintf(&b, "%s\n\t%s:%d\n", f.Function, f.File, f.Line)
	}
	return b.String()
}

// An openLoan is a Loan whose stack is not yet text.
type openLoan struct {
	held  time.Duration
	stack stack
}

func (e *entry[T]) openLoan(now instant) openLoan {
	return openLoan{max(0, now-e.movedAt), e.trace.stackOf(loanIn(e.state.Load()))}
}

// String names the loan on one line, with enough frames to see past a wrapper.
func (l openLoan) String() string {
	var sites []string
	for f := range l.stack.frames() {
		if sites = append(sites, fmt.Sprintf("%s (%s:%d)", path.Base(f.Function), path.Base(f.File), f.Line)); len(sites) == 3 {
			break
		}
	}
	if sites == nil {
		return fmt.Sprintf("held %v, with no stack recorded", human.Duration(l.held))
	}
	return fmt.Sprintf("held %v by %s", human.Duration(l.held), strings.Join(sites, " < "))
}

// resolveLoans turns each distinct stack into text once.
func resolveLoans(open []openLoan) []Loan {
	loans := make([]Loan, len(open))
	texts := map[[longStack]uintptr]string{}
	for i, l := range open {
		var key [longStack]uintptr
		copy(key[:], l.stack)
		text, known := texts[key]
		if !known {
			text = l.stack.String()
			texts[key] = text
		}
		loans[i] = Loan{Held: l.held, Stack: text}
	}
	return loans
}

// loanList holds the frozen entries that are lent. Errors come in floods and each
// names the oldest loans, so the list is kept in order at little cost: entries
// mostly join in order, and only the part behind one that did not is ever sorted.
type loanList[T any] struct {
	list.List[*entry[T]]
	unsorted     bool
	unsortedFrom instant // every loan that began earlier is in its place
}

func (l *loanList[T]) add(e *entry[T]) {
	if last := l.Back(); last != nil && e.movedAt < last.Value.movedAt && (!l.unsorted || e.movedAt < l.unsortedFrom) {
		l.unsorted, l.unsortedFrom = true, e.movedAt
	}
	l.Push(&e.node)
}

func (l *loanList[T]) sort() {
	var tail []*entry[T]
	for n := l.Back(); n != nil && n.Value.movedAt >= l.unsortedFrom; n = l.Back() {
		n.Unlink()
		tail = append(tail, n.Value)
	}
	slices.SortFunc(tail, func(a, b *entry[T]) int { return cmp.Compare(a.movedAt, b.movedAt) })
	for _, e := range tail {
		l.Push(&e.node)
	}
	l.unsorted = false
}

// oldest returns up to limit loans, the oldest first.
func (l *loanList[T]) oldest(limit int, now instant) []openLoan {
	if l.unsorted {
		l.sort()
	}
	loans := make([]openLoan, 0, min(limit, l.Len()))
	for n := l.Front(); len(loans) < cap(loans); n = n.Next() {
		loans = append(loans, n.Value.openLoan(now))
	}
	return loans
}
