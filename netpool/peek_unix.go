//go:build unix && !aix

package netpool

import "syscall"

const errWouldBlock = syscall.EAGAIN

func peekNow(fd uintptr, b []byte) (int, error) {
	n, _, err := syscall.Recvfrom(int(fd), b, syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
	return n, err
}
