// Package callctx provides the context that a factory function runs under.
//
// It differs from context.WithDeadline in that it can be kept alive for good
// once the function has succeeded: a resource such as a process started with
// exec.CommandContext lives only as long as the context that it was made with.
package callctx

import (
	"context"
	"sync"
	"time"
)

// Context ends only when its owner calls End. It must not be copied after Init.
type Context struct {
	values context.Context

	mu       sync.Mutex
	deadline time.Time
	err      error
	noticed  bool            // Done or Err has shown err to someone
	signal   context.Context // made when somebody first waits
	fire     context.CancelFunc
}

// Init gives c the values of parent, and a deadline to report; zero for none.
func (c *Context) Init(parent context.Context, deadline time.Time) {
	c.values, c.deadline = parent, deadline
}

// End ends c with err, unless it has ended already.
func (c *Context) End(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = err
		c.announce()
	}
}

// Keep lifts the deadline, and takes back an end that nobody has noticed.
// If somebody has, it returns the error that c ended with.
func (c *Context) Keep() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.noticed {
		c.deadline, c.err = time.Time{}, nil
	}
	return c.err
}

func (c *Context) announce() {
	if c.err != nil && c.signal != nil {
		c.noticed = true
		c.fire()
	}
}

func (c *Context) watch() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.signal == nil {
		c.signal, c.fire = context.WithCancel(context.Background())
		c.announce()
	}
	return c.signal
}

// Done implements context.Context.
func (c *Context) Done() <-chan struct{} { return c.watch().Done() }

// AfterFunc lets derived contexts follow c without a goroutine each.
func (c *Context) AfterFunc(f func()) func() bool { return context.AfterFunc(c.watch(), f) }

// Err implements context.Context.
func (c *Context) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.noticed = c.err != nil
	return c.err
}

// Deadline implements context.Context.
func (c *Context) Deadline() (time.Time, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.deadline, !c.deadline.IsZero()
}

// Value implements context.Context. WithoutCancel hides the parent's cause.
func (c *Context) Value(key any) any { return context.WithoutCancel(c.values).Value(key) }
