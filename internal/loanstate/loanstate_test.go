package loanstate

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// Each script is a list of moves on loan 1. A move with a ! in front has to fail.
func TestWhoWinsEachMove(t *testing.T) {
	moves := map[string]func(*Word) bool{
		"circulate": func(w *Word) bool { w.Circulate(w.Load().Loan()); return true },
		"withdraw":  func(w *Word) bool { w.Withdraw(); return true },
		"unlist":    func(w *Word) bool { w.Unlist(); return true },
		"lend":      func(w *Word) bool { w.Lend(w.Load().Loan() + 1); return true },
		"claim":     func(w *Word) bool { s := w.Load(); return s.Claimable() && w.Claim(s) },
		"open":      func(w *Word) bool { return w.Load().IsOpen(1) },
		"return":    func(w *Word) bool { ok, _ := w.Return(1, false); return ok },
		"finish":    func(w *Word) bool { ok, _ := w.Return(1, true); return ok },
		"list":      func(w *Word) bool { _, mustList := w.Return(1, false); return mustList },
		"begin":     func(w *Word) bool { first, _ := w.BeginEnding(1); return first },
		"keep":      func(w *Word) bool { _, reclaimed := w.BeginEnding(1); return !reclaimed },
		"reclaim":   func(w *Word) bool { return w.Reclaim(1) },
	}
	for name, script := range map[string]string{
		"only what circulates is claimed":      "!claim circulate withdraw !claim circulate claim !claim",
		"a loan ends once":                     "circulate claim open return !open !return !begin",
		"a stale handle does nothing":          "circulate claim return claim !open !return !begin !reclaim",
		"an ending loan is its winner's":       "circulate claim begin !begin !open !return !claim finish claim",
		"a withdrawn loan ends under the lock": "circulate claim withdraw open !return begin !finish",
		"a listed resource is not sent again":  "circulate claim !list claim",
		"a received one is":                    "circulate unlist claim list",
		"a reclaimed loan stays open":          "lend reclaim open !keep !begin",
		"an ending loan is not reclaimed":      "lend keep !reclaim",
	} {
		var w Word
		for i, step := range strings.Fields(script) {
			move, fails := strings.CutPrefix(step, "!")
			assert.Equal(t, !fails, moves[move](&w), "%s: step %d, %s", name, i, step)
		}
	}
}

func TestAClaimFailsIfTheWordChangedSinceItWasRead(t *testing.T) {
	var w Word
	w.Circulate(0)
	read := w.Load()
	w.Withdraw()
	assert.False(t, w.Claim(read))
}
