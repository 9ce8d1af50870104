package netpool

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

var (
	errUnread       = errors.New("netpool: the peer sent bytes that nobody read")
	errHungUp       = errors.New("netpool: the peer closed the connection")
	errNoDeadline   = errors.New("netpool: the connection has no working read deadline, so it cannot be checked")
	errInconclusive = errors.New("netpool: the connection's reads were too slow for it to be checked")
)

const (
	glance      = time.Millisecond       // how long a read waits to find bytes that have arrived
	longestRead = 250 * time.Millisecond // a check gives up rather than wait for longer
	deafAfter   = 50 * time.Millisecond  // how long a wrapper may ignore a deadline
)

// check returns nil if the connection is open and has nothing to read.
//
// A read that times out proves nothing by itself, as its goroutine may have been
// held up until the deadline, and then it never reaches the socket.
func (s *Socket) check() error {
	switch {
	case s.peek == nil:
		return s.checkBlind()
	case !s.foreign && len(s.secure) == 0:
		return s.peek()
	}
	// Bytes under TLS may be mere session tickets, and only reading them tells. The
	// check passes when the socket is empty and so are the layers above it.
	var pending error
	for range 5 {
		var wait time.Duration
		if pending = s.pending(); pending != nil || s.guessed {
			wait = glance
		}
		if err := s.readNothing(wait); err != nil || pending == nil {
			return err
		}
	}
	return pending
}

// checkBlind is the check for a socket that is out of reach. It reads at least twice,
// each time for twice as long as the last read took, which outlasts whatever held
// that one up. It believes only a read that ended on time.
func (s *Socket) checkBlind() error {
	for wait, first := glance, true; wait <= longestRead; first = false {
		start := time.Now()
		if err := s.readNothing(wait); err != nil {
			return err
		}
		took := time.Since(start)
		if !first && took < 2*wait {
			return s.pending()
		}
		wait = 2 * max(took, wait)
	}
	return errInconclusive
}

// readNothing tries a read and expects a timeout. With no time to wait, the read
// stops short of the socket and finds only what the layers above have buffered.
func (s *Socket) readNothing(wait time.Duration) error {
	deadline := longAgo
	if wait > 0 {
		deadline = time.Now().Add(wait)
	}
	if err := s.conn.SetReadDeadline(deadline); err != nil {
		return fmt.Errorf("%w: %w", errNoDeadline, err)
	}
	n, err := s.readWatched(wait)
	if n > 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
		return readOutcome(n, err)
	}
	return s.conn.SetReadDeadline(time.Time{})
}

// readOutcome names the cause of a read or a peek that did not block.
func readOutcome(n int, err error) error {
	switch {
	case n > 0:
		return errUnread
	case err == nil || errors.Is(err, io.EOF):
		return errHungUp
	}
	return fmt.Errorf("netpool: checking the connection: %w", err)
}

// readWatched reads a byte, and ends a read that outlasts its deadline: by setting
// that again, for a wrapper that put its own in its place, and failing that by closing.
func (s *Socket) readWatched(wait time.Duration) (n int, err error) {
	if !s.foreign {
		return s.conn.Read(s.scratch[:])
	}
	var watchdog sync.WaitGroup
	finished, deaf := make(chan struct{}), false
	defer func() {
		close(finished)
		if watchdog.Wait(); deaf {
			err = errors.New("it ignores read deadlines")
		}
	}()
	overran := func(d time.Duration) bool {
		select {
		case <-finished:
			return false
		case <-time.After(d):
			return true
		}
	}
	watchdog.Go(func() {
		if deaf = overran(wait+glance) && (s.conn.SetReadDeadline(longAgo) != nil || overran(deafAfter)); deaf {
			s.abort()
		}
	})
	return s.conn.Read(s.scratch[:])
}
