package callsite_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/internal/callsite"
)

// loans makes a loan of each word, whose letters are its functions from the inside out.
func loans(words string) (loans []cistern.Loan) {
	for word := range strings.FieldsSeq(words) {
		var stack strings.Builder
		for _, function := range strings.Trim(word, "-") {
			fmt.Fprintf(&stack, "example.com/app.%c\n\t/src/app/app.go:%d\n", function, function)
		}
		loans = append(loans, cistern.Loan{Stack: stack.String()})
	}
	return loans
}

func TestTheBusiestLineIsNamedWithItsCallers(t *testing.T) {
	for name, tc := range map[string]struct{ loans, want string }{
		"one loan":                        {"Labc", "L < a < b"},
		"one line from three callers":     {"Mx Mx La Lb Lc", "L < a or b or c"},
		"the same behind a helper":        {"hMx hMx hLa hLb hLc", "h < L < a or b or c"},
		"a caller with the majority":      {"Lb Lax Lax", "L < a < x"},
		"many callers":                    {"La Lb Lc Ld Ld", "L < d or a or b or others"},
		"a tie goes to the oldest":        {"M L", "M"},
		"loans with no stack have no say": {"- - - L", "L"},
	} {
		got := callsite.Busiest(callsite.Group(loans(tc.loans)))
		assert.Equal(t, tc.want, regexp.MustCompile(`app\.(\w) \(app\.go:\d+\)`).ReplaceAllString(got, "$1"), name)
	}
	assert.Contains(t, callsite.Busiest(callsite.Group(loans("- -"))), "no stack was recorded")
}

func TestTheSiteThatATextNamesIsFoundAgain(t *testing.T) {
	for words, want := range map[string]int{"Mx Mx La Lb Lc": 1, "hMx hMx hLa hLb hLc": 1, "Lb Lax Lax": 1, "- L": 1, "- -": -1} {
		sites := callsite.Group(loans(words))
		assert.Equal(t, want, callsite.NamedIn("at "+callsite.Busiest(sites)+".", sites), words)
		assert.Equal(t, -1, callsite.NamedIn("Nothing to do.", sites), words)
	}
}
