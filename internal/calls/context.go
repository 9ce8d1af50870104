package calls

import (
	"context"
	"sync"
	"time"
)

// A callContext is what a factory function runs under. It differs from
// context.WithDeadline in that it can be kept alive for good once the function has
// succeeded: a resource such as a process started with exec.CommandContext lives
// only as long as the context that it was made with.
type callContext struct {
	mu       sync.Mutex
	values   context.Context // nil for none
	deadline time.Time
	err      error
	noticed  bool            // Done or Err has shown err to someone
	signal   context.Context // made when somebody first waits
	fire     context.CancelFunc
}

// end ends c with err, unless it has ended already.
func (c *callContext) end(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = err
		c.announce()
	}
}

// keep lifts the deadline, and takes back an end that nobody has noticed.
// If somebody has, it returns the error that c ended with.
func (c *callContext) keep() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.noticed {
		c.deadline, c.err = time.Time{}, nil
	}
	return c.err
}

// forgetValues lets go of the caller's context, as a resource may keep c.
func (c *callContext) forgetValues() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.values = nil
}

// announce closes the Done channel, if there is one and c has ended. It needs c.mu.
func (c *callContext) announce() {
	if c.err != nil && c.signal != nil {
		c.noticed = true
		c.fire()
	}
}

func (c *callContext) watch() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.signal == nil {
		c.signal, c.fire = context.WithCancel(context.Background())
		c.announce()
	}
	return c.signal
}

// Done implements context.Context.
func (c *callContext) Done() <-chan struct{} { return c.watch().Done() }

// AfterFunc lets derived contexts follow c without a goroutine each.
func (c *callContext) AfterFunc(f func()) func() bool { return context.AfterFunc(c.watch(), f) }

// Err implements context.Context.
func (c *callContext) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.noticed = c.err != nil
	return c.err
}

// Deadline implements context.Context.
func (c *callContext) Deadline() (time.Time, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.deadline, !c.deadline.IsZero()
}

// Value implements context.Context. WithoutCancel hides the parent's cause.
func (c *callContext) Value(key any) any {
	c.mu.Lock()
	values := c.values
	c.mu.Unlock()
	if values == nil {
		return nil
	}
	return context.WithoutCancel(values).Value(key)
}
