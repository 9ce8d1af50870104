package parse_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cistern/cistern/internal/parse"
)

// check asserts that each of good's texts gives its value, and that the error for
// each of bad's texts names its cause.
func check[V comparable](t *testing.T, read func(string) (V, error), good map[V][]string, bad map[string][]string) {
	t.Helper()
	for want, texts := range good {
		for _, text := range texts {
			got, err := read(text)
			assert.NoError(t, err, "%q", text)
			assert.Equal(t, want, got, "%q", text)
		}
	}
	for cause, texts := range bad {
		for _, text := range texts {
			_, err := read(text)
			assert.ErrorContains(t, err, cause, "%q", text)
		}
	}
}

func TestDurationsAreReadAsTypedOrRefusedWithTheCause(t *testing.T) {
	check(t, parse.Duration, map[time.Duration][]string{
		0:                     {"0s", "0 ms"},
		5 * time.Microsecond:  {"5us", "5µs", "5μs", strings.ToUpper("5µs")},
		50 * time.Millisecond: {"50ms", "50 MS", "50\u00a0ms", "50\u202fms", ".05s", "50*time.Millisecond", "time.Millisecond * 50"},
		time.Second:           {"1s", "1 sec", "1 Second", "time.Second", "'1s'", "\ufeff1s\r\n"},
		90 * time.Minute:      {"1h30m", "1h 30m", "1.5h", "90 minutes", "1 hour 30 min", "1h30m0s"},
		math.MaxInt64:         {time.Duration(math.MaxInt64).String()},
	}, map[string][]string{
		"without a unit":    {"1800", "0", "1.5", "1h30"},
		"negative":          {"-1s", "-5 * time.Second"},
		"a unit other than": {"1d", "2 weeks", "5 mss", "1e3s"},
		"out of range":      {"9999999h", "2562047h 48m", "99999999999999999999ns", "0.1ns"},
		"not a duration": {
			"", " ", "s", ".s", "soon", "1 5s", "1,5s", "1.2.3s", "00:30", "PT30S", "5s;", `"5s`, "1h-5m",
			"5*time.Day", "*time.Second", "time.Second*", "2*3*time.Second", "1h 2*time.Second", "time.Second 5s",
		},
	})
}

func TestCountsAreDecimalAndNeverGuessed(t *testing.T) {
	check(t, parse.Count, map[int][]string{
		0:  {"0"},
		10: {"10", "010", "+10", " 10\r", `"10"`, "\u200b10\u00a0"},
	}, map[string][]string{
		"not a whole number": {"", "ten", "1,000", "1.000", "1 000", "1\u00a0000", "0x10", "1e3", "10s", "10 # ten"},
		"negative":           {"-1", "-99999999999999999999"},
		"too large":          {"99999999999999999999"},
	})
}

func TestSwitchesTakeTheUsualWords(t *testing.T) {
	check(t, parse.Bool, map[bool][]string{
		true:  {"true", "TRUE", "T", "Yes", "y", " on ", "1"},
		false: {"false", "False", "f", "NO", "n", "'off'", "0"},
	}, map[string][]string{"neither true nor false": {"", "2", "-1", "maybe"}})
}

func TestFreeTextLosesOnlyWhatSurroundsIt(t *testing.T) {
	check(t, parse.Text, map[string][]string{
		"Orders  DB":  {"Orders  DB", ` " Orders  DB" `, "“Orders  DB”", "‘Orders  DB’", "`Orders  DB`", "\ufeffOrders  DB\r"},
		`"a" and "b"`: {`"a" and "b"`},
		`"`:           {`"`},
		"":            {"", `""`},
	}, map[string][]string{"not printable": {"a\nb", "a\x00", "caf\xe9"}})
}

func TestACallIsSplitAtItsOwnCommasOnly(t *testing.T) {
	check(t, func(text string) (string, error) {
		name, args, err := parse.Call(text)
		return strings.Join(append([]string{name}, args...), "|"), err
	}, map[string][]string{
		"failfast":    {"Fail-Fast", "fail_fast ( )", "cistern.FailFast()"},
		"f|1|g(2, 3)": {"f(1,g(2, 3))", "\"F (\n\t1 ,\u00a0g(2, 3)\n)\""},
		"f|1|":        {"f(1,)"},
	}, map[string][]string{
		"lacks a closing parenthesis":   {"f(", "f(g(1)"},
		"after its closing parenthesis": {"f())", "f(), g()"},
		"nested too deeply":             {strings.Repeat("f(", 33) + strings.Repeat(")", 33)},
	})
}

func TestOnlyLongTextIsShortenedInErrors(t *testing.T) {
	text := strings.Repeat("é", 100)
	assert.Equal(t, `"`+text+`"`, parse.Quote(text))
	assert.Equal(t, `"`+text+`"...`, parse.Quote(text+"x"))
}
