package cistern_test

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/internal/together"
)

type key struct{}

func TestACreatesContextHasItsCallersValuesAndOutlivesSuccess(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		made, values := make(chan context.Context, 2), make(chan any, 2)
		r.fake.On(ct.OpNew, func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			assert.Equal(t, 30*time.Second, time.Until(deadline))
			child, cancel := context.WithCancel(ctx)
			t.Cleanup(cancel)
			made <- child
			values <- ctx.Value(key{})
			return ct.Delay(time.Second)(ctx)
		})
		for i := range 2 {
			r.call(context.WithValue(within(t, ms), key{}, i), nil)
		}
		sleep(time.Minute)
		require.NoError(t, r.Close(t.Context()))
		for i := range 2 {
			ctx := <-made
			assert.Equal(t, i, <-values)
			assert.Nil(t, ctx.Value(key{}), "the values last only until New returns")
			require.NoError(t, ctx.Err())
			require.NoError(t, context.Cause(ctx))
			_, limited := ctx.Deadline()
			assert.False(t, limited)
		}
	})
}

func TestEachCallEndsAtItsOwnLimit(t *testing.T) {
	c := config{CreateTimeout: 3 * time.Second, CheckTimeout: 2 * time.Second, DestroyTimeout: 7 * time.Second, ValidateAfter: cistern.Always}
	for op, limit := range []time.Duration{c.CreateTimeout, c.CheckTimeout, c.CheckTimeout, c.DestroyTimeout} {
		scenario(t, c, func(t *testing.T, r *rig) {
			took := make(chan time.Duration, 1)
			r.fake.Next(ct.Op(op), func(ctx context.Context) error {
				child, cancel := context.WithCancel(ctx)
				defer cancel()
				took <- timed(func() { <-child.Done() })
				assert.ErrorIs(t, child.Err(), context.DeadlineExceeded)
				return ctx.Err()
			})
			r.queue().wait().Release()
			r.queue().wait().Discard()
			assert.Equal(t, limit, <-took)
		}, withReset)
	}
}

func TestALateResourceIsLentOnlyIfItsContextIsAlive(t *testing.T) {
	for watched, wantID := range map[bool]int{false: 1, true: 2} {
		scenario(t, config{MaxSize: 1, CreateTimeout: time.Second}, func(t *testing.T, r *rig) {
			r.fake.Next(ct.OpNew, func(ctx context.Context) error {
				if watched {
					ctx.Done()
				}
				time.Sleep(time.Minute)
				return nil
			})
			require.ErrorIs(t, r.queue().wait().err, context.DeadlineExceeded)
			assert.Equal(t, 1, r.Stats().Stuck)
			require.ErrorContains(t, r.queue().wait().err, "stuck")
			sleep(time.Minute)
			assert.Equal(t, wantID, r.cycle().ID)
			assert.Equal(t, 1, r.fake.Peak())
		})
	}
}

func TestASlowResetDoesNotHoldUpCallersWhileThereIsRoom(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.fake.Next(ct.OpReset, ct.Delay(ms), ct.Hang())
		first := r.cycle()
		assert.Same(t, first, r.cycle(), "a quick reset is worth waiting for")
		assert.LessOrEqual(t, timed(func() { r.cycle() }), 10*ms)
	}, withReset)
}

func TestAPanicOrGoexitInTheFactoryCostsNoCapacity(t *testing.T) {
	for name, crash := range map[string]func(){"panicked": func() { panic(errBoom) }, "Goexit": runtime.Goexit} {
		for _, function := range []string{"New", "Validate", "Reset", "Destroy", "Reusable"} {
			t.Run(function+" "+name, func(t *testing.T) {
				var crashed atomic.Bool
				maybeCrash := func(in string) {
					if in == function && !crashed.Swap(true) {
						crash()
					}
				}
				scenario(t, config{MaxSize: 1, ValidateAfter: cistern.Always}, func(t *testing.T, r *rig) {
					first := r.queue().wait()
					together.Run(1, func(int) { first.Release() })
					second := r.take()
					if function != "New" && function != "Destroy" {
						assert.Equal(t, 2, second.Value().ID)
					}
					second.Discard()
					r.hasCapacity(1)

					if function == "New" {
						require.ErrorContains(t, first.err, "factory_test.go")
						assert.Equal(t, name == "panicked", errors.Is(first.err, errBoom))
					}
					if function != "Reusable" || name != "Goexit" {
						lines := r.log.with("Factory." + function)
						require.Len(t, lines, 1)
						assert.Contains(t, lines[0], name)
						assert.Contains(t, lines[0], "factory_test.go")
					}
				}, withReset, func(r *rig, f *factory) {
					f.Reusable = func(*ct.Resource, error) bool { maybeCrash("Reusable"); return true }
					for op, in := range []string{"New", "Validate", "Reset", "Destroy"} {
						r.fake.On(ct.Op(op), func(context.Context) error { maybeCrash(in); return nil })
					}
				})
			})
		}
	}
}

type (
	errorCloser   struct{ closes *int }
	plainCloser   struct{ closes *int }
	contextCloser struct{ closes *int }
)

func (c errorCloser) Close() error                      { *c.closes++; return nil }
func (c plainCloser) Close()                            { *c.closes++ }
func (c contextCloser) Close(ctx context.Context) error { *c.closes++; return ctx.Err() }

func openAndClose[T any](t *testing.T, v T) {
	pool := ct.New(t, cistern.Factory[T]{New: func(context.Context) (T, error) { return v, nil }}, config{})
	require.NoError(t, pool.Warm(t.Context()))
	require.NoError(t, pool.Close(t.Context()))
}

func TestDestroyDefaultsToTheResourcesOwnClose(t *testing.T) {
	var closes int
	openAndClose(t, errorCloser{&closes})
	openAndClose(t, plainCloser{&closes})
	openAndClose(t, contextCloser{&closes})
	openAndClose(t, "has no Close")
	assert.Equal(t, 3, closes)
}

func TestTheLogNamesTheFunctionAndTheSettingThatRanOut(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.cycle()
		sleep(time.Minute)
		require.Len(t, r.log.with(""), 1)
		assert.Len(t, r.log.with("Factory.Reset ran past CheckTimeout (1s)"), 1)
	}, withReset, always(ct.OpReset, ct.Hang()))
}
