package netpool

import "syscall"

// Package syscall leaves out these constants of Winsock.
const (
	errWouldBlock = syscall.Errno(10035) // WSAEWOULDBLOCK
	msgPeek       = 0x2
	fionbio       = 0x8004667e
)

// peekNow makes the socket non-blocking for the length of a peek, as Windows has no
// flag that does so for one call.
func peekNow(fd uintptr, b []byte) (int, error) {
	socket := syscall.Handle(fd)
	if err := setNonblocking(socket, 1); err != nil {
		return 0, err
	}
	n, flags := uint32(0), uint32(msgPeek)
	peekErr := syscall.WSARecv(socket, &syscall.WSABuf{Len: uint32(len(b)), Buf: &b[0]}, 1, &n, &flags, nil, nil)
	if err := setNonblocking(socket, 0); err != nil {
		return 0, err
	}
	return int(n), peekErr
}

func setNonblocking(socket syscall.Handle, on byte) error {
	mode := [4]byte{on}
	var returned uint32
	return syscall.WSAIoctl(socket, fionbio, &mode[0], uint32(len(mode)), nil, 0, &returned, nil, 0)
}
