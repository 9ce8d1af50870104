package parse

import (
	"fmt"
	"strings"
	"time"
	"unicode"
)

// Duration reads a length of time that is not negative, such as "1h30m", "50 ms",
// "2 minutes" or "50*time.Millisecond". Every number needs a unit, even 0.
func Duration(text string) (time.Duration, error) {
	fail := func(problem string) (time.Duration, error) {
		return 0, fmt.Errorf("%s %s; write a duration such as 50ms, 30s or 1h30m, or never for no limit", Quote(text), problem)
	}
	rest := fromGo(fold(text))
	if strings.HasPrefix(rest, "-") {
		return fail("is negative")
	}
	// Each number is taken with its own unit. Merely removing the spaces would
	// turn "1 5s" into 15 seconds.
	var plain string
	for rest != "" || plain == "" {
		var number, word string
		number, rest = span(rest, func(r rune) bool { return r == '.' || '0' <= r && r <= '9' })
		word, rest = span(rest, unicode.IsLetter)
		switch {
		case strings.Trim(number, ".") == "", strings.Count(number, ".") > 1, word == "" && rest != "":
			return fail("is not a duration")
		case word == "":
			return fail("has a number without a unit")
		case unit(word) == "":
			return fail("has a unit other than ns, us, ms, s, m or h")
		}
		plain += number + unit(word)
	}
	d, err := time.ParseDuration(plain)
	if err != nil || d == 0 && strings.ContainsAny(plain, "123456789") {
		return fail("is out of range")
	}
	return d, nil
}

// fromGo rewrites Go's "5 * time.second" or "time.second * 5" as "5 second", and
// leaves other text as it is.
func fromGo(text string) string {
	number, constant, product := strings.Cut(text, "*")
	if !product {
		number, constant = "1", text
	} else if strings.HasPrefix(number, "time.") {
		number, constant = constant, number
	}
	word, qualified := strings.CutPrefix(strings.TrimSpace(constant), "time.")
	if !qualified || unit(word) == "" || strings.ContainsFunc(number, unicode.IsLetter) {
		return text
	}
	return strings.TrimSpace(number) + " " + word
}

// span splits text after its leading runes of one kind, and drops the space between.
func span(text string, kind func(rune) bool) (head, rest string) {
	rest = strings.TrimLeftFunc(text, kind)
	return text[:len(text)-len(rest)], strings.TrimSpace(rest)
}

// unit returns package time's symbol for a unit, or "" if word is none.
func unit(word string) string {
	switch word {
	case "ns", "nanosecond", "nanoseconds":
		return "ns"
	case "us", "µs", "μs", "microsecond", "microseconds": // the micro sign, and the Greek letter
		return "us"
	case "ms", "msec", "millis", "millisecond", "milliseconds":
		return "ms"
	case "s", "sec", "secs", "second", "seconds":
		return "s"
	case "m", "min", "mins", "minute", "minutes":
		return "m"
	case "h", "hr", "hrs", "hour", "hours":
		return "h"
	}
	return ""
}
