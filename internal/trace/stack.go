package trace

import (
	"fmt"
	"iter"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unique"

	"github.com/cistern/cistern/internal/loanstate"
)

// The frames that are recorded by default, and when every loan is recorded.
const (
	shortDepth = 8
	longDepth  = 32
)

// A Stack is where a loan was borrowed. Equal stacks share their memory, and are
// turned into text only when they are shown. The zero Stack is empty.
type Stack struct {
	counters unique.Handle[[longDepth]uintptr]
}

// A Note holds the stack of a resource's latest recorded loan. It is safe for
// concurrent use.
type Note struct {
	mu    sync.Mutex
	loan  loanstate.Loan
	stack Stack
}

// Counters is room for the result of runtime.Callers.
type Counters = [longDepth]uintptr

// Write notes the stack of loan l.
func (n *Note) Write(l loanstate.Loan, counters *Counters) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.loan = l; n.stack == (Stack{}) || n.stack.counters.Value() != *counters {
		n.stack = Stack{unique.Make(*counters)}
	}
}

// Read returns the stack of loan l, which is empty if none was recorded.
func (n *Note) Read(l loanstate.Loan) Stack {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.loan != l {
		return Stack{}
	}
	return n.stack
}

var module = strings.TrimSuffix(reflect.TypeFor[Stack]().PkgPath(), "/internal/trace")

// borrowsForOthers reports whether f is in one of the library's own packages that
// borrow on their callers' behalf.
func borrowsForOthers(f runtime.Frame) bool {
	rest, ours := strings.CutPrefix(f.Function, module)
	pkg, _, _ := strings.Cut(rest, ".")
	return ours && !strings.HasSuffix(f.File, "_test.go") &&
		slices.Contains([]string{"", "/cisterntest", "/keyed", "/netpool", "/pgxcistern"}, pkg)
}

// frames begins with the application's own call.
func (s Stack) frames() iter.Seq[runtime.Frame] {
	return func(yield func(runtime.Frame) bool) {
		if s == (Stack{}) {
			return
		}
		counters := s.counters.Value()
		frames := runtime.CallersFrames(slices.DeleteFunc(counters[:], func(pc uintptr) bool { return pc == 0 }))
		for more, leading := true, true; more; {
			var f runtime.Frame
			f, more = frames.Next()
			leading = leading && borrowsForOthers(f)
			if !leading && !strings.HasPrefix(f.Function, "runtime.") && !yield(f) {
				return
			}
		}
	}
}

// String returns the stack in the layout of a panic's.
func (s Stack) String() string {
	var b strings.Builder
	for f := range s.frames() {
		fmt.Fprintf(&b, "%s\n\t%s:%d\n", f.Function, f.File, f.Line)
	}
	return b.String()
}

// Line returns the stack on one line, with enough frames to see past a wrapper.
func (s Stack) Line() string {
	var sites []string
	for f := range s.frames() {
		if sites = append(sites, fmt.Sprintf("%s (%s:%d)", path.Base(f.Function), path.Base(f.File), f.Line)); len(sites) == 3 {
			break
		}
	}
	return strings.Join(sites, " < ")
}
