// Package callsite groups open loans by where they were borrowed.
package callsite

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/cistern/cistern"
)

const (
	depth      = 3 // the frames that are named, which is enough to see past a small helper
	mostForks  = 3 // the callers that are named where stacks part
	unrecorded = "an unknown line (no stack was recorded; the pool will name it if it happens again)"
)

// A Site is the loans that share a stack.
type Site struct {
	Stack          string
	Loans          int
	Oldest, Newest time.Duration
}

// Group takes loans, and returns their sites, both oldest first.
func Group(loans []cistern.Loan) []Site {
	var sites []Site
	index := map[string]int{}
	for _, loan := range loans {
		i, known := index[loan.Stack]
		if !known {
			i, index[loan.Stack] = len(sites), len(sites)
			sites = append(sites, Site{Stack: loan.Stack, Oldest: loan.Held})
		}
		sites[i].Loans++
		sites[i].Newest = loan.Held
	}
	return sites
}

// frame names the line at the given depth of the stack, or is empty.
func (s Site) frame(n int) string {
	lines := strings.SplitN(s.Stack, "\n", 2*n+3)
	if len(lines) < 2*n+2 {
		return ""
	}
	return path.Base(lines[2*n]) + " (" + path.Base(strings.TrimSpace(lines[2*n+1])) + ")"
}

// Line names the borrowing line, such as "main.report (report.go:41)".
func (s Site) Line() string { return cmp.Or(s.frame(0), unrecorded) }

// Path names the borrowing line and its callers, as the pool's errors do.
func (s Site) Path() string { return Busiest([]Site{s}) }

// Busiest names the line that has the most loans, by whichever way it was reached,
// and then the callers that most of those loans came through. Where no caller has a
// majority it names the largest few. Loans without a stack have no say.
func Busiest(sites []Site) string {
	var names []string
	for n := range depth {
		branches, loans := split(sites, n)
		if len(branches) == 0 {
			break
		}
		if n > 0 && 2*branches[0].loans <= loans {
			names = append(names, either(branches))
			break
		}
		names, sites = append(names, branches[0].frame), branches[0].sites
	}
	return cmp.Or(strings.Join(names, " < "), unrecorded)
}

// NamedIn returns the index of the site that a text with the result of [Busiest] names
// to the greatest depth, or -1 if it names none. A tie goes to the oldest.
func NamedIn(text string, sites []Site) int {
	best, deepest := -1, 0
	for i, site := range sites {
		n := 0
		for n < depth && site.frame(n) != "" && strings.Contains(text, site.frame(n)) {
			n++
		}
		if n > deepest {
			best, deepest = i, n
		}
	}
	return best
}

// A branch is the sites that have the same frame at some depth.
type branch struct {
	frame string
	sites []Site
	loans int
}

// split returns the branches at depth n, largest and then oldest first, and their loans.
func split(sites []Site, n int) (branches []branch, loans int) {
	index := map[string]int{}
	for _, site := range sites {
		frame := site.frame(n)
		if frame == "" {
			continue
		}
		i, known := index[frame]
		if !known {
			i, index[frame] = len(branches), len(branches)
			branches = append(branches, branch{frame: frame})
		}
		branches[i].sites = append(branches[i].sites, site)
		branches[i].loans += site.Loans
		loans += site.Loans
	}
	slices.SortStableFunc(branches, func(a, b branch) int { return cmp.Compare(b.loans, a.loans) })
	return branches, loans
}

func either(branches []branch) string {
	var names []string
	for _, b := range branches[:min(len(branches), mostForks)] {
		names = append(names, b.frame)
	}
	if len(branches) > mostForks {
		names = append(names, "others")
	}
	return strings.Join(names, " or ")
}
