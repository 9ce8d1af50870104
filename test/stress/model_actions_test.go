package stress

import (
	"context"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

// shortDeadline is the only one that can be under ten typical holds, and so cost a caller its turn.
const shortDeadline = 47 * ms

func (m *model) Acquire(t *rapid.T) {
	r := &request{arrived: time.Now(), limit: pick(t, "limit", cistern.Never, 30*ms, 2*time.Second, 0), done: make(chan struct{})}
	strategy := cistern.Timeout(r.limit)
	if r.limit == 0 && len(m.open)+len(m.waiting) < m.maxSize {
		r.limit = 5 * time.Second
	}
	r.late, r.deadline = m.draining || m.closed, pick(t, "deadline", cistern.Never, cistern.Never, 24*time.Hour, shortDeadline)
	ctx := context.WithValue(context.Background(), requestKey{}, r)
	if r.deadline == cistern.Never {
		ctx, r.cancel = context.WithCancel(ctx)
	} else {
		ctx, r.cancel = context.WithTimeout(ctx, r.deadline)
	}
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
		r := &request{loan: l, late: m.draining}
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

func (m *model) Refresh(t *rapid.T) {
	if len(m.refreshes) > 1 {
		t.Skip("two at once are enough")
	}
	ctx, cancel := context.WithCancel(context.Background())
	r := &refresh{cancel: cancel, done: make(chan error, 1)}
	m.locked(func() { r.replaces = len(m.facts) })
	m.refreshes = append(m.refreshes, r)
	m.controls.Go(func() { r.done <- m.pool.Refresh(ctx) })
}

func (m *model) CancelRefresh(t *rapid.T) { pick(t, "Refresh", m.refreshes...).cancel() }

func (m *model) Ping(t *rapid.T) {
	if !m.pings {
		t.Skip("this run has no Ping")
	}
	limit, start := pick(t, "limit", 33*ms, 1500*ms), time.Now()
	ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), pingKey{}, true), limit)
	defer cancel()
	var before, after int
	m.locked(func() { before = m.proofs })
	err := m.pool.Ping(ctx)
	m.locked(func() { after = m.proofs })
	require.LessOrEqual(t, time.Since(start), limit)
	if err == nil {
		require.False(t, m.closed || m.draining)
		require.Greater(t, after, before, "Ping proved nothing")
	}
}

// seldom keeps an action rare that ends the interesting part of a run.
func seldom(t *rapid.T) {
	if rapid.IntRange(0, 20).Draw(t, "dice") != 7 {
		t.Skip("not this time")
	}
}

func (m *model) Shutdown(t *rapid.T) {
	seldom(t)
	m.draining = true
	m.controls.Go(func() {
		if err := m.pool.Shutdown(context.Background()); err != nil || m.pool.Stats().Total > 0 {
			m.locked(func() { m.misdeed = "Shutdown returned before the pool was empty" })
		}
	})
}

func (m *model) Close(t *rapid.T) {
	seldom(t)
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

func (m *model) ScriptPrepare(t *rapid.T) {
	next := pick(t, "Prepare",
		func() error { return cistern.ErrBroken }, func() error { return errBackend }, func() error { panic(errBackend) })
	m.locked(func() { m.prepares = append(m.prepares, next) })
}

func (m *model) ScriptExpires(t *rapid.T) {
	if !m.hasExpires {
		t.Skip("this run has no Expires")
	}
	token := pick(t, "token", 0, 3*time.Second, 3*time.Second, -time.Second)
	m.locked(func() { m.token = token })
}
