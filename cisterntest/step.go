package cisterntest

import (
	"context"
	"sync"
	"time"
)

// A Step is what one call of a [Fake] does. An error fails the call.
type Step func(ctx context.Context) error

// Fail returns err at once.
func Fail(err error) Step { return func(context.Context) error { return err } }

// Delay succeeds after d, or fails when the context ends first.
func Delay(d time.Duration) Step {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Hang fails when the context ends.
func Hang() Step {
	return func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
}

// Gate returns a step that ignores its context and succeeds once open is called.
func Gate() (step Step, open func()) {
	opened := make(chan struct{})
	return func(context.Context) error {
		<-opened
		return nil
	}, sync.OnceFunc(func() { close(opened) })
}

// Then takes next after s has succeeded: Delay(d).Then(Fail(err)) fails slowly.
func (s Step) Then(next Step) Step {
	return func(ctx context.Context) error {
		if err := s(ctx); err != nil {
			return err
		}
		return next(ctx)
	}
}
