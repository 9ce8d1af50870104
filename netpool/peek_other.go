//go:build (!unix && !windows) || aix

package netpool

import "syscall"

// peeker returns nil: this system cannot peek at a socket without blocking.
func peeker(syscall.RawConn) func() error { return nil }
