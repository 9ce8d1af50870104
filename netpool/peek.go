//go:build (unix && !aix) || windows

package netpool

import (
	"errors"
	"syscall"
)

// peeker returns a function that says why a read of the socket would not block, or
// returns nil. It uses Control, which unlike Read ignores deadlines.
func peeker(raw syscall.RawConn) func() error {
	var (
		scratch [1]byte
		n       int
		err     error
	)
	peek := func(fd uintptr) { n, err = peekNow(fd, scratch[:]) }
	return func() error {
		if err := raw.Control(peek); err != nil {
			return readOutcome(0, err)
		}
		if errors.Is(err, errWouldBlock) {
			return nil
		}
		return readOutcome(n, err)
	}
}
