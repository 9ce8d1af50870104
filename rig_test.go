package cistern_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/internal/together"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

var errBoom = errors.New("boom")

type (
	config  = cistern.Config
	factory = cistern.Factory[*ct.Resource]
	loan    = cistern.Pooled[*ct.Resource]
)

// A rig is a pool over a fake backend. When the test ends, the rig releases the
// loans that it made, closes the pool and checks the fake's ledger.
type rig struct {
	*cistern.Pool[*ct.Resource]
	t        *testing.T
	fake     *ct.Fake
	log      *logBook
	detached int

	mu       sync.Mutex
	teardown []func()
}

// An option prepares the fake or the factory before the pool starts.
type option func(*rig, *factory)

func withReset(r *rig, f *factory)  { f.Reset = r.fake.Reset }
func noValidate(_ *rig, f *factory) { f.Validate = nil }

func always(op ct.Op, step ct.Step) option {
	return func(r *rig, _ *factory) { r.fake.On(op, step) }
}

// scenario runs test in a bubble, on a pool with the given settings.
func scenario(t *testing.T, c config, test func(*testing.T, *rig), options ...option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, c, options...)) })
}

func newRig(t *testing.T, c config, options ...option) *rig {
	r := &rig{t: t, fake: &ct.Fake{}, log: &logBook{}}
	f := r.fake.Factory()
	for _, option := range options {
		option(r, &f)
	}
	if c.Logger == nil {
		c.Logger = slog.New(slog.NewTextHandler(r.log, nil))
	}
	var err error
	r.Pool, err = cistern.New(f, c)
	require.NoError(t, err)
	t.Cleanup(func() {
		synctest.Wait()
		for _, undo := range r.teardown {
			undo()
		}
		require.NoError(t, r.Close(within(t, time.Hour)))
		assert.NoError(t, r.fake.Err())
		assert.Equal(t, r.detached, r.fake.Live(), "resources left after Close")
	})
	return r
}

func (r *rig) later(undo func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.teardown = append(r.teardown, undo)
}

// gate returns a step that blocks until open is called or the test ends.
func (r *rig) gate() (step ct.Step, open func()) {
	step, open = ct.Gate()
	r.later(open)
	return step, open
}

func (r *rig) gateNext(op ct.Op) (open func()) {
	step, open := r.gate()
	r.fake.Next(op, step)
	return open
}

func (r *rig) take() loan {
	r.t.Helper()
	l, err := r.Acquire(r.t.Context())
	require.NoError(r.t, err)
	r.later(l.Release)
	return l
}

func (r *rig) takeN(n int) []loan {
	r.t.Helper()
	loans := make([]loan, n)
	for i := range loans {
		loans[i] = r.take()
	}
	return loans
}

// cycle borrows a resource and hands it back at once.
func (r *rig) cycle() *ct.Resource {
	r.t.Helper()
	l, err := r.Acquire(r.t.Context())
	require.NoError(r.t, err)
	defer l.Release()
	return l.Value()
}

// fill leaves n resources idle.
func (r *rig) fill(n int) {
	r.t.Helper()
	for _, l := range r.takeN(n) {
		l.Release()
	}
	synctest.Wait()
}

// staleAndFresh leaves two resources idle, the first in line due for validation.
// It returns the other.
func (r *rig) staleAndFresh() *ct.Resource {
	stale := r.take()
	sleep(600 * ms)
	fresh := r.take()
	v := fresh.Value()
	stale.Release()
	fresh.Release()
	sleep(600 * ms)
	return v
}

// traffic borrows one resource at each interval, for the given time.
func (r *rig) traffic(interval, total time.Duration) {
	r.t.Helper()
	for range total / interval {
		r.cycle()
		sleep(interval)
	}
}

// hasCapacity checks that exactly n resources can be borrowed at once.
func (r *rig) hasCapacity(n int) {
	r.t.Helper()
	loans := r.takeN(n)
	_, err := r.AcquireWith(r.t.Context(), cistern.FailFast())
	require.ErrorIs(r.t, err, cistern.ErrExhausted)
	for _, l := range loans {
		l.Release()
	}
}

// A caller is an acquire on its own goroutine.
type caller struct {
	loan
	err  error
	took time.Duration
	done chan struct{}
}

// call starts an acquire and returns when it has its answer or is queued.
func (r *rig) call(ctx context.Context, s cistern.Strategy) *caller {
	c := &caller{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.took = timed(func() { c.loan, c.err = r.AcquireWith(ctx, s) })
		r.later(c.Release)
	}()
	synctest.Wait()
	return c
}

func (r *rig) queue() *caller { return r.call(r.t.Context(), nil) }

func (r *rig) queueN(n int) []*caller {
	callers := make([]*caller, n)
	for i := range callers {
		callers[i] = r.queue()
	}
	return callers
}

func (c *caller) waiting() bool {
	synctest.Wait()
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

// served reports whether c has a resource, without letting time pass.
func (c *caller) served() bool { return !c.waiting() && c.err == nil }

func (c *caller) wait() *caller {
	<-c.done
	return c
}

// sleep lets d pass, and everything that is due by then happen.
func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func timed(fn func()) time.Duration {
	start := time.Now()
	fn()
	return time.Since(start)
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	t.Cleanup(cancel)
	return ctx
}

func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// here returns the caller's position as a stack shows it.
func here() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", file[strings.LastIndex(file, "/")+1:], line)
}

type strategyFunc func(context.Context, cistern.Load) time.Duration

func (f strategyFunc) MaxWait(ctx context.Context, load cistern.Load) time.Duration {
	return f(ctx, load)
}

// A logBook keeps what the pool logs.
type logBook struct {
	mu    sync.Mutex
	lines []string
}

func (b *logBook) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lines = append(b.lines, string(line))
	return len(line), nil
}

func (b *logBook) with(text string) (lines []string) {
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, line := range b.lines {
		if strings.Contains(line, text) {
			lines = append(lines, line)
		}
	}
	return lines
}

// rush has n callers arrive at once, and returns the longest wait.
func (r *rig) rush(n int, hold time.Duration) time.Duration {
	waits := make([]time.Duration, n)
	together.Run(n, func(i int) {
		waits[i] = timed(func() {
			assert.NoError(r.t, r.Do(r.t.Context(), func(*ct.Resource) error { time.Sleep(hold); return nil }))
		}) - hold
	})
	return slices.Max(waits)
}

// arrivals starts a caller at each interval for the given time, and waits for them all.
// Each is told when it arrived.
func arrivals(interval, total time.Duration, caller func(at time.Duration)) {
	together.Run(int(total/interval), func(i int) {
		at := time.Duration(i) * interval
		time.Sleep(at)
		caller(at)
	})
}

func holdFor(d time.Duration) func(*ct.Resource) error {
	return func(*ct.Resource) error { time.Sleep(d); return nil }
}

// every takes the step in each nth call, beginning with the first, and otherwise the other.
func every(n int64, step, other ct.Step) ct.Step {
	var calls atomic.Int64
	return func(ctx context.Context) error {
		if calls.Add(1)%n == 1 {
			return step(ctx)
		}
		return other(ctx)
	}
}

// oneAtATime is a backend that answers its calls in order, each in d.
func oneAtATime(d time.Duration) ct.Step {
	turn := make(chan struct{}, 1)
	return func(ctx context.Context) error {
		select {
		case turn <- struct{}{}:
			defer func() { <-turn }()
			return ct.Delay(d)(ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

var raceDetector = func() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}()
