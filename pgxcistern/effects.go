package pgxcistern

import (
	"bytes"
	"encoding/binary"
)

// effects is a set of things that may have happened to a session during a loan.
type effects uint32

const (
	changedSettings   effects = 1 << iota // by SET, RESET or LISTEN, or by a DO block
	changedStatements                     // pgx's record of prepared statements may be wrong
	refusedWrite                          // the server answered that it is read-only
)

// A watcher reads the messages that go to the server, and finds the statements
// that outlast a loan. It reads the wire because a tracer misses what is sent
// through pgconn, and the server's reply does not tell SET from SET LOCAL.
type watcher struct {
	prepared map[string]effects // only the statements that have any
}

// messages takes whole messages, as pgx writes them.
func (w *watcher) messages(p []byte) (found effects) {
	for len(p) > 0 {
		if len(p) < 5 {
			return found | changedSettings
		}
		end := 1 + int64(binary.BigEndian.Uint32(p[1:]))
		if end < 5 || end > int64(len(p)) { // a borrower is writing to the socket itself
			return found | changedSettings
		}
		if kind := p[0]; kind == 'Q' || kind == 'P' || len(w.prepared) > 0 {
			found |= w.message(kind, p[5:end])
		}
		p = p[end:]
	}
	return found
}

func (w *watcher) message(kind byte, body []byte) effects {
	first, rest, _ := bytes.Cut(body, []byte{0})
	switch kind {
	case 'Q': // a simple query
		return scriptEffects(first)
	case 'P': // Parse, with a name and one statement
		if found := statementEffects(skipBlanks(rest)); found == 0 {
			delete(w.prepared, string(first))
		} else if w.prepared == nil {
			w.prepared = map[string]effects{string(first): found}
		} else {
			w.prepared[string(first)] = found
		}
	case 'B': // Bind, with a portal and the statement's name
		name, _, _ := bytes.Cut(rest, []byte{0})
		return w.prepared[string(name)]
	case 'C': // Close
		if name, ok := bytes.CutPrefix(first, []byte{'S'}); ok {
			delete(w.prepared, string(name))
		}
	}
	return 0
}

// scriptEffects takes every semicolon for the end of a statement, even one within
// quotes. At worst that cleans a session for nothing, and it can miss no statement.
func scriptEffects(sql []byte) effects {
	sql = skipBlanks(sql)
	found := statementEffects(sql)
	for {
		_, next, more := bytes.Cut(sql, []byte{';'})
		if !more {
			return found
		}
		sql = skipBlanks(next)
		if bytes.IndexByte(next[:len(next)-len(sql)], ';') >= 0 {
			// Within quotes, what looked like a comment may have hidden a statement.
			return found | changedSettings | changedStatements
		}
		found |= statementEffects(sql)
	}
}

// statementEffects judges a statement by its first two words.
func statementEffects(sql []byte) effects {
	verb, rest := cutWord(sql)
	switch {
	case isOneOf(verb, "set"):
		if scope, _ := cutWord(skipBlanks(rest)); !isOneOf(scope, "local", "transaction", "constraints") {
			return changedSettings
		}
	case isOneOf(verb, "reset", "listen", "unlisten", "do"):
		return changedSettings
	case isOneOf(verb, "prepare", "deallocate", "discard"):
		if object, _ := cutWord(skipBlanks(rest)); !isOneOf(object, "transaction") {
			return changedStatements
		}
	}
	return 0
}

func cutWord(sql []byte) (word, rest []byte) {
	for i, c := range sql {
		letter := 'a' <= c|0x20 && c|0x20 <= 'z' || c >= 0x80
		if !letter && (c < '0' || c > '9') && c != '_' && c != '.' && c != '$' {
			return sql[:i], sql[i:]
		}
	}
	return sql, nil
}

func isOneOf(word []byte, keywords ...string) bool {
	for _, keyword := range keywords {
		if len(word) == len(keyword) && bytes.EqualFold(word, []byte(keyword)) {
			return true
		}
	}
	return false
}

// skipBlanks removes leading white space and comments, which may be nested.
func skipBlanks(sql []byte) []byte {
	for depth := 0; len(sql) > 0; {
		switch {
		case bytes.HasPrefix(sql, []byte("/*")):
			sql, depth = sql[2:], depth+1
		case depth > 0 && bytes.HasPrefix(sql, []byte("*/")):
			sql, depth = sql[2:], depth-1
		case depth > 0 || sql[0] <= ' ':
			sql = sql[1:]
		case bytes.HasPrefix(sql, []byte("--")):
			end := bytes.IndexAny(sql, "\r\n")
			if end < 0 {
				return nil
			}
			sql = sql[end:]
		default:
			return sql
		}
	}
	return nil
}
