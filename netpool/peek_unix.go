//go:build unix && !aix

package netpool

import (
	"errors"
	"syscall"
)

// peeker returns a function that reports whether the socket has data, an end of
// file or an error to read. It uses Control, which unlike Read ignores deadlines.
func peeker(raw syscall.RawConn) func() bool {
	var scratch [1]byte
	var err error
	peek := func(fd uintptr) {
		_, _, err = syscall.Recvfrom(int(fd), scratch[:], syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
	}
	return func() bool { return raw.Control(peek) != nil || !errors.Is(err, syscall.EAGAIN) }
}
