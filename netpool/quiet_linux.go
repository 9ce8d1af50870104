//go:build amd64 || arm64

package netpool

import "syscall"

// surelyQuiet is a cheaper peek, which can only tell that a read would block. It asks
// for no bytes, so it needs no buffer, and it cannot block, so it skips the scheduler.
func surelyQuiet(fd uintptr) bool {
	_, _, errno := syscall.RawSyscall6(syscall.SYS_RECVFROM, fd, 0, 0, syscall.MSG_PEEK|syscall.MSG_DONTWAIT, 0, 0)
	return errno == syscall.EAGAIN
}
