// Package callsite groups open loans by where they were borrowed.
package callsite

import (
	"path"
	"strings"
	"time"

	"github.com/cistern/cistern"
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

// Line names the borrowing line, such as "main.report (report.go:41)".
func (s Site) Line() string {
	for lines := strings.Split(s.Stack, "\n"); len(lines) >= 2; lines = lines[2:] {
		if function := path.Base(lines[0]); function != "netpool.(*Pool).Get" {
			return function + " (" + path.Base(strings.TrimSpace(lines[1])) + ")"
		}
	}
	return "an unknown line (no stack was recorded; set LeakThreshold)"
}
