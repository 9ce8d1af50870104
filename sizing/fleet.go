package sizing

import (
	"errors"
	"fmt"
)

// ErrOverLimit means that a fleet's pools could ask a server for more connections
// than it allows.
var ErrOverLimit = errors.New("over the server's limit")

// A Fleet is several instances of a service that share one server.
type Fleet struct {
	Instances int // the most that run at once, counting the overlap in a deployment
	Limit     int // the server's connection limit
	Reserve   int // of Limit, what is kept for administrators and other clients
}

// MaxSize returns the largest pool that each instance may have, which may be 0.
func (f Fleet) MaxSize() (int, error) {
	switch {
	case f.Instances < 1:
		return 0, fmt.Errorf("sizing: there must be at least 1 instance, not %d", f.Instances)
	case f.Limit < 1:
		return 0, fmt.Errorf("sizing: the limit must be at least 1, but is %d", f.Limit)
	case f.Reserve < 0 || f.Reserve > f.Limit:
		return 0, fmt.Errorf("sizing: the reserve must be from 0 to the limit of %d, but is %d", f.Limit, f.Reserve)
	}
	return (f.Limit - f.Reserve) / f.Instances, nil
}

// Check returns an error that wraps [ErrOverLimit] unless a pool of the given size
// on every instance fits.
func (f Fleet) Check(size int) error {
	most, err := f.MaxSize()
	switch {
	case err != nil:
		return err
	case size < 0:
		return fmt.Errorf("sizing: the size must not be negative, but is %d", size)
	case size > most:
		return fmt.Errorf("%d instances × %d is %w of %d less a reserve of %d; each may have %d",
			f.Instances, size, ErrOverLimit, f.Limit, f.Reserve, most)
	}
	return nil
}
