package stress

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

func TestMain(m *testing.M) {
	// Defaults that make a run repeatable; the command line overrides them.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500", "rapid.steps": "80", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(m)
}

const ms = time.Millisecond

var errBackend = errors.New("backend is down")

type loan = cistern.Pooled[*ct.Resource]

// A model knows what the promises allow, and nothing of how the pool keeps them.
// After each action it lets the pool come to rest, and Check compares the two.
type model struct {
	pool   *cistern.Pool[*ct.Resource]
	fake   ct.Fake
	config cistern.Config

	waiting []*request // in order of arrival
	open    []loan
	ended   []loan
	want    cistern.Stats // the counters
	closed  bool

	mu        sync.Mutex // the factory uses the rest
	maxSize   int
	era       int       // calls of Invalidate
	doubts    int       // discards
	failedAt  time.Time // of a create
	unwellAt  time.Time // of a validation
	overLimit bool
	facts     map[*ct.Resource]*facts
}

// facts are what the model knows of a resource.
type facts struct {
	era, doubts, uses        int
	created, checked, usedAt time.Time
	dirty, detached          bool
}

type request struct {
	arrived, answered time.Time
	limit             time.Duration // 0: must be refused unless something is ready
	cancel            context.CancelFunc
	canceled          bool
	done              chan struct{}
	loan              loan
	err               error
	seen              facts // of its resource, as it was served
}

func TestThePoolFollowsItsModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := newModel(t)
			defer m.finish(t)
			actions := rapid.StateMachineActions(m)
			actions["Acquire again"], actions["Release again"] = m.Acquire, m.Release
			t.Repeat(actions)
		})
	})
}

func pick[V any](t *rapid.T, label string, values ...V) V {
	if len(values) == 0 {
		t.Skip("no " + label)
	}
	return values[rapid.IntRange(0, len(values)-1).Draw(t, "index of "+label)]
}

func newModel(t *rapid.T) *model {
	m := &model{facts: map[*ct.Resource]*facts{}, maxSize: pick(t, "MaxSize", 1, 2, 3, 6)}
	m.config = cistern.Config{
		MaxSize:       m.maxSize,
		MinIdle:       min(m.maxSize, pick(t, "MinIdle", 0, 0, 1, 2)),
		MaxUses:       pick(t, "MaxUses", 0, 0, 1, 4),
		ValidateAfter: pick(t, "ValidateAfter", time.Second, cistern.Always, cistern.Never),
		KeepAlive:     pick(t, "KeepAlive", cistern.Never, 700*ms),
		IdleTimeout:   pick(t, "IdleTimeout", cistern.Never, 2*time.Second),
		MaxLifetime:   pick(t, "MaxLifetime", cistern.Never, 5*time.Second),
		CreateTimeout: 3 * time.Second,
		Logger:        slog.New(slog.DiscardHandler),
	}
	f := cistern.Factory[*ct.Resource]{New: m.create, Validate: m.validate, Destroy: m.fake.Destroy}
	if pick(t, "Reset", false, false, true) {
		f.Reset = m.fake.Reset
	}
	var err error
	m.pool, err = cistern.New(f, m.config)
	require.NoError(t, err)
	return m
}

func (m *model) locked(fn func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	fn()
}

func (m *model) create(ctx context.Context) (r *ct.Resource, err error) {
	var era int
	m.locked(func() {
		era = m.era
		m.overLimit = m.overLimit || m.fake.Live()-int(m.want.Detached)+m.fake.Running(ct.OpNew) >= m.maxSize
	})
	defer m.locked(func() { // the fake may panic
		if now := time.Now(); r == nil {
			m.failedAt = now
		} else {
			m.facts[r] = &facts{era: era, doubts: m.doubts, created: now, checked: now, usedAt: now}
		}
	})
	return m.fake.New(ctx)
}

func (m *model) validate(ctx context.Context, r *ct.Resource) error {
	err := errBackend // stays if the fake panics
	defer m.locked(func() {
		f := m.facts[r]
		f.checked, f.doubts, f.dirty = time.Now(), m.doubts, err != nil
		if f.dirty {
			m.unwellAt = f.checked
		}
	})
	err = m.fake.Validate(ctx, r)
	return err
}

func (m *model) Acquire(t *rapid.T) {
	r := &request{arrived: time.Now(), limit: pick(t, "limit", cistern.Never, 30*ms, 2*time.Second, 0), done: make(chan struct{})}
	strategy := cistern.Timeout(r.limit)
	if r.limit == 0 && len(m.open)+len(m.waiting) < m.maxSize {
		r.limit = 5 * time.Second
	}
	var ctx context.Context
	ctx, r.cancel = context.WithCancel(context.Background())
	m.waiting = append(m.waiting, r)
	go func() {
		defer close(r.done)
		r.loan, r.err = m.pool.AcquireWith(ctx, strategy)
		m.note(r)
	}()
}

func (m *model) note(r *request) {
	if r.answered = time.Now(); r.err == nil {
		m.locked(func() { r.seen = *m.facts[r.loan.Value()] })
	}
}

func (m *model) TryAcquire(t *rapid.T) {
	if l, ok := m.pool.TryAcquire(); ok {
		r := &request{loan: l}
		m.note(r)
		m.open = append(m.open, l)
		require.Empty(t, m.waiting, "it jumped the queue")
		m.checkLoan(t, r, true)
	}
}

func (m *model) Cancel(t *rapid.T) {
	r := pick(t, "waiter", m.waiting...)
	r.canceled = true
	r.cancel()
}

func (m *model) end(t *rapid.T, note func(*facts), end func(loan)) {
	l := pick(t, "loan", m.open...)
	m.open = slices.DeleteFunc(m.open, func(other loan) bool { return other == l })
	m.ended = append(m.ended, l)
	l.Value().Leave()
	m.locked(func() { note(m.facts[l.Value()]) })
	end(l)
}

func (m *model) Release(t *rapid.T) { m.end(t, func(f *facts) { f.usedAt = time.Now() }, loan.Release) }

func (m *model) Discard(t *rapid.T) {
	m.end(t, func(f *facts) { f.dirty = true; m.doubts++ }, loan.Discard)
}

func (m *model) Detach(t *rapid.T) {
	m.end(t, func(f *facts) { f.detached = true; m.want.Detached++ }, func(l loan) { l.Detach() })
}

func (m *model) EndAgain(t *rapid.T) {
	pick(t, "way", loan.Release, loan.Discard)(pick(t, "ended loan", m.ended...))
}

func (m *model) Resize(t *rapid.T) {
	size := pick(t, "size", 0, 1, 2, 4, 8)
	if m.closed {
		require.ErrorIs(t, m.pool.Resize(size), cistern.ErrClosed)
		return
	}
	m.locked(func() { m.maxSize = size })
	require.NoError(t, m.pool.Resize(size))
}

func (m *model) Invalidate(*rapid.T) {
	m.locked(func() { m.era++ })
	m.pool.Invalidate()
}

func (m *model) Close(t *rapid.T) {
	if rapid.IntRange(0, 20).Draw(t, "dice") != 7 {
		t.Skip("closing ends the interesting part")
	}
	m.closed = true
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	if err := m.pool.Close(ctx); err == nil {
		require.Empty(t, m.open)
	}
}

func (m *model) Sleep(t *rapid.T) {
	time.Sleep(pick(t, "time", ms, 25*ms, 300*ms, 1100*ms, 6*time.Second))
}

func (m *model) Kill(t *rapid.T) { m.fake.KillAll(pick(t, "silently", false, true)) }

func (m *model) Script(t *rapid.T) {
	op := pick(t, "function", ct.OpNew, ct.OpValidate, ct.OpReset, ct.OpDestroy)
	step := pick(t, "step", nil, ct.Fail(errBackend), ct.Delay(40*ms), ct.Hang(), func(context.Context) error { panic(errBackend) })
	if pick(t, "once", true, false) {
		m.fake.Next(op, step)
	} else {
		m.fake.On(op, step)
	}
}

// Stats is an action of its own, as reading them takes the pool off its fast path.
func (m *model) Stats(t *rapid.T) {
	s := m.pool.Stats()
	requireAddsUp(t, s)
	require.Len(t, m.pool.Loans(), len(m.open))
	require.Equal(t,
		[]int{m.maxSize, len(m.open), len(m.waiting), m.fake.Running(ct.OpNew), m.fake.Live() - int(m.want.Detached)},
		[]int{s.MaxSize, s.InUse, s.Waiting, s.Creating, s.Total - s.Creating})
	require.Equal(t,
		[]int64{m.want.Acquired, m.want.Timeouts, m.want.Rejected, m.want.Canceled, m.want.Failed, m.want.Detached},
		[]int64{s.Acquired, s.Timeouts, s.Rejected, s.Canceled, s.Failed, s.Detached})
}

func (m *model) Check(t *rapid.T) {
	synctest.Wait()
	var still, answered []*request
	for _, r := range m.waiting {
		select {
		case <-r.done:
			r.cancel()
			answered = append(answered, r)
			if r.err == nil {
				m.open = append(m.open, r.loan)
			}
		default:
			still = append(still, r)
		}
	}
	all := m.waiting
	m.waiting = still
	for _, r := range answered {
		if r.err != nil {
			m.checkFailure(t, r)
			continue
		}
		m.checkLoan(t, r, false)
		for _, earlier := range all[:slices.Index(all, r)] {
			require.False(t, slices.Contains(still, earlier) || earlier.answered.After(r.answered), "served out of order")
		}
	}
	for _, r := range still {
		require.False(t, m.closed || r.canceled || time.Since(r.arrived) >= r.limit, "a caller did not leave on time")
	}
	require.NoError(t, m.fake.Err())
	m.locked(func() { m.checkResources(t) })
}

func (m *model) checkLoan(t *rapid.T, r *request, try bool) {
	v, f := r.loan.Value(), r.seen
	v.Enter()
	m.want.Acquired++
	m.locked(func() { m.facts[v].uses++ })

	require.False(t, m.closed || f.dirty || f.detached)
	require.LessOrEqual(t, len(m.open), m.maxSize)
	require.Equal(t, m.era, f.era, "lent after Invalidate")
	require.Equal(t, m.doubts, f.doubts, "not validated since a discard")
	require.Less(t, r.answered.Sub(f.created), m.config.MaxLifetime)
	require.Less(t, f.uses, cmp.Or(m.config.MaxUses, f.uses+1))
	require.Zero(t, r.loan.BorrowedAt().Sub(r.answered))
	trusted := max(1, m.config.ValidateAfter)
	if try {
		trusted = max(trusted, time.Second)
	}
	require.Less(t, r.answered.Sub(f.checked), trusted, "not validated lately")
}

func (m *model) checkFailure(t *rapid.T, r *request) {
	var failure *cistern.AcquireError
	require.ErrorAs(t, r.err, &failure)
	switch {
	case errors.Is(r.err, cistern.ErrClosed):
		require.True(t, m.closed)
		m.want.Failed++
	case errors.Is(failure.Cause, context.Canceled):
		require.True(t, r.canceled)
		m.want.Canceled++
	case errors.Is(r.err, cistern.ErrTimeout):
		require.Equal(t, r.limit, r.answered.Sub(r.arrived))
		m.want.Timeouts++
	case errors.Is(failure.Cause, cistern.ErrExhausted):
		require.Zero(t, r.limit)
		m.want.Rejected++
	default:
		require.True(t, errors.Is(r.err, errBackend) || errors.Is(r.err, context.DeadlineExceeded), r.err)
		m.want.Failed++
	}
}

// checkResources checks the limit, and that a pool with nothing under way has
// nothing left to do.
func (m *model) checkResources(t *rapid.T) {
	require.False(t, m.overLimit, "a create began with the pool full")
	for _, l := range m.open {
		require.False(t, l.Value().Destroyed())
	}
	for op := range ct.OpDestroy + 1 {
		if m.fake.Running(op) > 0 {
			return
		}
	}
	idle, overdue := 0, 0
	for v, f := range m.facts {
		if v.Destroyed() || f.detached || slices.ContainsFunc(m.open, func(l loan) bool { return l.Value() == v }) {
			continue
		}
		idle++
		require.False(t, m.closed || f.dirty || f.era != m.era, "it should have been destroyed")
		require.LessOrEqual(t, time.Since(f.created), m.config.MaxLifetime)
		if time.Since(f.usedAt)/11*10 > m.config.IdleTimeout {
			overdue++
		}
	}
	require.LessOrEqual(t, idle, max(0, m.maxSize-len(m.open)))
	require.False(t, idle > 0 && len(m.waiting) > 0, "a caller waits beside an idle resource")
	room := len(m.open)+idle < m.maxSize && !m.closed
	require.False(t, room && len(m.waiting) > 0 && time.Since(m.failedAt) > 250*ms, "a caller waits though there is room")
	refilling := time.Since(m.failedAt) > 5*time.Second && time.Since(m.unwellAt) > time.Second
	require.False(t, room && refilling && idle < m.config.MinIdle, "MinIdle is not met")
	if m.config.KeepAlive == cistern.Never && m.doubts == 0 { // or a check may have hidden it from the last sweep
		require.LessOrEqual(t, overdue, m.config.MinIdle)
	}
}

func (m *model) finish(t *rapid.T) {
	for _, r := range m.waiting {
		r.cancel()
		<-r.done
		r.loan.Release()
	}
	for _, l := range m.open {
		l.Value().Leave()
		l.Release()
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	require.NoError(t, m.pool.Close(ctx))
	require.EqualValues(t, m.want.Detached, m.fake.Live())
}

func requireAddsUp(t require.TestingT, s cistern.Stats) {
	require.Equal(t, s.Total, s.Idle+s.InUse+s.Creating+s.Checking+s.Destroying)
	require.EqualValues(t, s.Total-s.Creating, s.Created-s.Destroyed-s.Detached)
	require.Equal(t, s.WaitTime.Count(), s.Acquired+s.Timeouts+s.Rejected+s.Canceled+s.Failed)
	require.LessOrEqual(t, s.Waited, s.Acquired)
}
