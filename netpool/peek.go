//go:build (unix && !aix) || windows

package netpool

import (
	"errors"
	"syscall"
)

// peeker returns a function that says why a read of the socket would not block, or
// returns nil. It uses Control, which unlike Read ignores deadlines.
func peeker(raw syscall.RawConn) func() error {
	var scratch [1]byte
	var outcome error
	peek := func(fd uintptr) {
		if outcome = nil; surelyQuiet(fd) {
			return
		}
		if n, err := peekNow(fd, scratch[:]); !errors.Is(err, errWouldBlock) {
			outcome = readOutcome(n, err)
		}
	}
	return func() error {
		if err := raw.Control(peek); err != nil {
			return readOutcome(0, err)
		}
		return outcome
	}
}
