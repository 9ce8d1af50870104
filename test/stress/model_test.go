package stress

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

func TestMain(m *testing.M) {
	// Defaults that make a run repeatable; the command line overrides them.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.steps": "80", "rapid.nofailfile": "true"} {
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

	pings, hasExpires bool

	waiting   []*request // in order of arrival
	open      []loan
	ended     []loan
	refreshes []*refresh // that have not returned
	refreshed int        // no resource up to this ID may be lent
	lentAt    time.Time
	draining  bool // Shutdown has been called
	closed    bool
	controls  sync.WaitGroup

	mu       sync.Mutex    // the factory uses the rest
	want     cistern.Stats // the counters
	maxSize  int
	era      int            // calls of Invalidate
	doubts   int            // discards
	proofs   int            // creates and validations that have succeeded
	failedAt time.Time      // of a create
	unwellAt time.Time      // of a validation
	token    time.Duration  // what Expires gives the next resources; 0 for no limit
	prepares []func() error // what the next calls of Prepare do
	misdeed  string
	facts    map[*ct.Resource]*facts
}

// facts are what the model knows of a resource.
type facts struct {
	era, doubts, uses                 int
	created, expires, checked, usedAt time.Time
	dirty, detached                   bool
}

type request struct {
	arrived, answered time.Time
	limit             time.Duration // 0: must be refused unless something is ready
	deadline          time.Duration // of its context
	late              bool          // it came after Shutdown
	broken            bool          // Prepare has failed for it
	cancel            context.CancelFunc
	canceled          bool
	done              chan struct{}
	loan              loan
	err               error
	seen              facts // of its resource, as it was served
}

// requestKey finds a caller's *request in its context, and pingKey marks Ping's.
type (
	requestKey struct{}
	pingKey    struct{}
)

type refresh struct {
	replaces int // the resources up to this ID
	cancel   context.CancelFunc
	done     chan error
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
		Rotate:        pick(t, "Rotate", false, false, true),
		TrustUse:      pick(t, "TrustUse", false, false, true),
		RetryCreates:  pick(t, "RetryCreates", false, false, true),
		CreateTimeout: 3 * time.Second,
		Logger:        slog.New(slog.DiscardHandler),
	}
	f := cistern.Factory[*ct.Resource]{New: m.create, Validate: m.validate, Destroy: m.fake.Destroy}
	if pick(t, "Reset", false, false, true) {
		f.Reset = m.fake.Reset
	}
	if pick(t, "Prepare", false, false, true) {
		f.Prepare = m.prepare
	}
	if pick(t, "Expires", false, true) {
		f.Expires = m.expires
	}
	if m.pings = pick(t, "Ping", false, false, true); m.pings { // without it, an acquire takes a shorter path
		m.config.Observer.Acquired = m.countPing
	}
	m.hasExpires = f.Expires != nil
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
		if era = m.era; m.fake.Live()-int(m.want.Detached)+m.fake.Running(ct.OpNew) >= m.maxSize {
			m.misdeed = "a create began with the pool full"
		}
	})
	defer m.locked(func() { // the fake may panic
		now := time.Now()
		if r == nil || m.token < 0 {
			m.failedAt = now
		}
		if r == nil {
			return
		}
		m.proofs++
		m.facts[r] = &facts{era: era, doubts: m.doubts, created: now, checked: now, usedAt: now}
		if m.token != 0 {
			m.facts[r].expires = now.Add(m.token)
		}
	})
	return m.fake.New(ctx)
}

func (m *model) expires(r *ct.Resource) (at time.Time) {
	m.locked(func() { at = m.facts[r].expires })
	return at
}

func (m *model) validate(ctx context.Context, r *ct.Resource) error {
	var doubts int // a discard during the check leaves the resource in doubt
	m.locked(func() {
		if doubts = m.doubts; ctx.Value(requestKey{}) != nil {
			m.misdeed = "Validate was given a caller's values"
		}
	})
	err := errBackend // stays if the fake panics
	defer m.locked(func() {
		f := m.facts[r]
		if f.checked, f.doubts, f.dirty = time.Now(), doubts, err != nil; f.dirty {
			m.unwellAt = f.checked
		} else {
			m.proofs++
		}
	})
	err = m.fake.Validate(ctx, r)
	return err
}

// prepare follows its script, and otherwise finds a killed resource broken.
func (m *model) prepare(ctx context.Context, v *ct.Resource) error {
	v.Enter()
	defer v.Leave()
	m.mu.Lock()
	defer m.mu.Unlock()
	err := errBackend // stays if the script panics
	defer func() {
		m.facts[v].dirty = m.facts[v].dirty || err != nil
		if r, ok := ctx.Value(requestKey{}).(*request); ok && err != nil {
			r.broken = true
		}
	}()
	switch {
	case len(m.prepares) > 0:
		next := m.prepares[0]
		m.prepares = m.prepares[1:]
		err = next()
	case v.Dead():
		err = cistern.ErrBroken
	default:
		err = nil
	}
	return err
}

// countPing counts the acquires that Ping makes, which only an observer can see.
func (m *model) countPing(ctx context.Context, e cistern.AcquireEvent) {
	if ctx.Value(pingKey{}) != nil {
		m.count(e.Err)
	}
}

// count adds an acquire to the counter that Stats should have it in.
func (m *model) count(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var failure *cistern.AcquireError
	switch {
	case !errors.As(err, &failure):
		m.want.Acquired++
	case errors.Is(failure.Cause, cistern.ErrTimeout):
		m.want.Timeouts++
	case errors.Is(failure.Cause, cistern.ErrExhausted):
		m.want.Rejected++
	case failure.Timeout(), errors.Is(failure.Cause, context.Canceled):
		m.want.Canceled++
	default:
		m.want.Failed++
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
	m.controls.Wait()
	for _, r := range m.refreshes {
		r.cancel()
	}
	require.EqualValues(t, m.want.Detached, m.fake.Live())
}
