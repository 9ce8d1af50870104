package parse

import (
	"fmt"
	"strings"
)

// maxDepth is far more nesting than any real setting has.
const maxDepth = 32

// Call splits text such as "f(1, g(2, 3))" into the name, as a [Word], and the
// text of each argument. A name without parentheses has no arguments.
func Call(text string) (name string, args []string, err error) {
	text = Trim(text)
	open := strings.IndexByte(text, '(')
	if open < 0 {
		return Word(text), nil, nil
	}
	depth, start := 0, open+1
	for i := open; i < len(text); i++ {
		switch text[i] {
		case '(':
			if depth++; depth > maxDepth {
				return "", nil, fmt.Errorf("%s is nested too deeply; write at most %d levels", Quote(text), maxDepth)
			}
		case ',':
			if depth == 1 {
				args, start = append(args, Trim(text[start:i])), i+1
			}
		case ')':
			if depth--; depth > 0 {
				continue
			}
			if extra := text[i+1:]; extra != "" {
				return "", nil, fmt.Errorf("%s has %s after its closing parenthesis; remove that", Quote(text), Quote(extra))
			}
			if last := Trim(text[start:i]); last != "" || args != nil {
				args = append(args, last)
			}
			return Word(text[:open]), args, nil
		}
	}
	return "", nil, fmt.Errorf(`%s lacks a closing parenthesis; write a ")" for each "("`, Quote(text))
}
