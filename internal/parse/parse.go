// Package parse reads the names and values of settings as people type them. Each
// error quotes the part that is wrong and says what would be right.
package parse

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Quote quotes text for an error, and shortens it if it is very long.
func Quote(text string) string {
	const most = 100
	quoted := fmt.Sprintf("%.*q", most, text)
	if utf8.RuneCountInString(text[:min(len(text), (most+1)*utf8.UTFMax)]) > most {
		quoted += "..."
	}
	return quoted
}

// invisible is true of spaces of every kind, byte order marks and the like.
func invisible(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

// Trim removes the invisible characters and the pair of quotes around text.
func Trim(text string) string {
	text = strings.TrimFunc(text, invisible)
	for _, pair := range [][2]string{{`"`, `"`}, {"'", "'"}, {"`", "`"}, {"“", "”"}, {"‘", "’"}} {
		rest, opened := strings.CutPrefix(text, pair[0])
		if inner, after, closed := strings.Cut(rest, pair[1]); opened && closed && after == "" {
			return strings.TrimFunc(inner, invisible)
		}
	}
	return text
}

// fold returns text in lower case, with one plain space between its words.
func fold(text string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(Trim(text)), invisible), " ")
}

// Word returns the form in which all spellings of a name are equal: lower case,
// with no spaces, underscores or dashes, and without Go's prefix "cistern.".
func Word(text string) string {
	return strings.TrimPrefix(strings.Map(func(r rune) rune {
		if r == ' ' || r == '_' || unicode.Is(unicode.Dash, r) {
			return -1
		}
		return r
	}, fold(text)), "cistern.")
}

// Text returns one line of free text, with its letter case and inner spaces.
func Text(text string) (string, error) {
	if text = Trim(text); !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return "", fmt.Errorf("%s is not printable; write one line of UTF-8 text", Quote(text))
	}
	return text, nil
}

// Bool reads a switch.
func Bool(text string) (bool, error) {
	switch fold(text) {
	case "true", "t", "yes", "y", "on", "1":
		return true, nil
	case "false", "f", "no", "n", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%s is neither true nor false; write true, yes, on or 1, or false, no, off or 0", Quote(text))
}

// Count reads a whole number that is not negative. It is always decimal, so 010 is ten.
func Count(text string) (int, error) {
	n, err := strconv.Atoi(fold(text))
	switch {
	case n < 0:
		return 0, fmt.Errorf("%s is negative; write a whole number, 0 or more", Quote(text))
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("%s is too large; write a whole number up to %d", Quote(text), math.MaxInt)
	case err != nil:
		return 0, fmt.Errorf("%s is not a whole number; write digits only, such as 10", Quote(text))
	}
	return n, nil
}
