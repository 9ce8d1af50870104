package stress

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

func (m *model) Check(t *rapid.T) {
	synctest.Wait()
	var still, answered []*request
	served := 0
	for _, r := range m.waiting {
		select {
		case <-r.done:
			r.cancel()
			answered = append(answered, r)
			if r.err == nil {
				m.open = append(m.open, r.loan)
				served++
			}
		default:
			still = append(still, r)
		}
	}
	all, heldAllAlong := m.waiting, len(m.open)-served
	m.waiting = still
	for _, r := range answered {
		if r.err != nil {
			m.checkFailure(t, r, heldAllAlong > 0)
			continue
		}
		m.checkLoan(t, r, false)
		for _, earlier := range all[:slices.Index(all, r)] {
			// While one caller finds its resource broken, the next may be given a good one.
			overtaken := slices.Contains(still, earlier) || earlier.answered.After(r.answered)
			require.False(t, overtaken && earlier.deadline != shortDeadline && !earlier.broken, "served out of order")
		}
	}
	for _, r := range still {
		overdue := time.Since(r.arrived) >= min(r.limit, r.deadline)
		require.False(t, m.closed || r.late || r.canceled || overdue, "a caller did not leave on time")
	}
	m.closed = m.closed || m.draining && len(still) == 0
	m.refreshes = slices.DeleteFunc(m.refreshes, func(r *refresh) bool { return m.checkRefresh(t, r) })
	require.NoError(t, m.fake.Err())
	calls := m.calls()
	m.locked(func() {
		require.Empty(t, m.misdeed)
		m.checkStats(t)
		m.checkResources(t)
	})
	synctest.Wait()
	require.Equal(t, calls, m.calls(), "reading Stats or Loans has set the pool to work")
}

func (m *model) calls() (n int) {
	for op := range ct.OpDestroy + 1 {
		n += m.fake.Calls(op)
	}
	return n
}

// checkRefresh reports whether r has returned.
func (m *model) checkRefresh(t *rapid.T, r *refresh) bool {
	select {
	case err := <-r.done:
		if r.cancel(); err == nil {
			m.refreshed = max(m.refreshed, r.replaces)
		} else if errors.Is(err, cistern.ErrClosed) {
			require.True(t, m.closed || m.draining)
		} else if !errors.Is(err, context.Canceled) {
			requireFromFactory(t, err)
		}
		return true
	default:
		require.False(t, m.closed, "Refresh outlasts the pool")
		return false
	}
}

func (m *model) checkStats(t *rapid.T) {
	s := m.pool.Stats()
	requireAddsUp(t, s)
	require.Len(t, m.pool.Loans(), len(m.open))
	require.Equal(t, m.closed || m.draining, s.Closed)
	require.Equal(t,
		[]int{m.maxSize, m.maxSize, len(m.open), len(m.waiting), m.fake.Running(ct.OpNew), m.fake.Live() - int(m.want.Detached)},
		[]int{s.MaxSize, s.Limit, s.InUse, s.Waiting, s.Creating, s.Total - s.Creating})
	require.Equal(t,
		[]int64{m.want.Acquired, m.want.Timeouts, m.want.Rejected, m.want.Canceled, m.want.Failed, m.want.Detached},
		[]int64{s.Acquired, s.Timeouts, s.Rejected, s.Canceled, s.Failed, s.Detached})
}

func (m *model) checkLoan(t *rapid.T, r *request, try bool) {
	v, f := r.loan.Value(), r.seen
	v.Enter()
	m.count(nil)
	m.lentAt = r.answered
	m.locked(func() { m.facts[v].uses++ })

	require.False(t, m.closed || r.late || f.dirty || f.detached)
	require.Greater(t, v.ID, m.refreshed, "lent after Refresh")
	require.True(t, f.expires.IsZero() || r.answered.Before(f.expires), "lent after it expired")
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
	if m.config.TrustUse && f.usedAt.After(f.checked) {
		f.checked = f.usedAt
	}
	require.Less(t, r.answered.Sub(f.checked), trusted, "not validated lately")
}

// checkFailure is given whether a loan was open, whose resource could have come back.
func (m *model) checkFailure(t *rapid.T, r *request, lent bool) {
	var failure *cistern.AcquireError
	require.ErrorAs(t, r.err, &failure)
	m.count(r.err)
	waited := r.answered.Sub(r.arrived)
	switch {
	case errors.Is(r.err, cistern.ErrClosed):
		require.True(t, m.closed || r.late, "Shutdown failed a caller who was waiting")
	case errors.Is(failure.Cause, context.Canceled):
		require.True(t, r.canceled)
	case errors.Is(r.err, cistern.ErrTimeout):
		require.True(t, failure.Timeout())
		require.Equal(t, r.limit, waited)
	case failure.Timeout():
		require.Equal(t, r.deadline, waited)
	case errors.Is(failure.Cause, cistern.ErrExhausted):
		require.Zero(t, r.limit)
	case r.broken && (errors.Is(r.err, cistern.ErrBroken) || errors.Is(r.err, errBackend)):
	default:
		requireFromFactory(t, r.err)
		require.False(t, m.config.RetryCreates, "it was to wait through failed creates: %v", r.err)
		require.False(t, lent && r.answered.Sub(m.lentAt) < 5*time.Second, "a loan could have come back: %v", r.err)
	}
}

func requireFromFactory(t *rapid.T, err error) {
	expired := strings.Contains(err.Error(), "Expires")
	require.True(t, expired || errors.Is(err, errBackend) || errors.Is(err, context.DeadlineExceeded), err)
}

// checkResources checks that a pool with nothing under way has nothing left to do.
func (m *model) checkResources(t *rapid.T) {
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
		require.False(t, m.closed || f.dirty || f.era != m.era || v.ID <= m.refreshed, "it should have been destroyed")
		require.LessOrEqual(t, time.Since(f.created), m.config.MaxLifetime)
		if time.Since(f.usedAt)/11*10 > m.config.IdleTimeout {
			overdue++
		}
	}
	require.LessOrEqual(t, idle, max(0, m.maxSize-len(m.open)))
	require.False(t, idle > 0 && len(m.waiting) > 0, "a caller waits beside an idle resource")
	room := len(m.open)+idle < m.maxSize && !m.closed
	require.False(t, room && len(m.waiting) > 0 && time.Since(m.failedAt) > 250*ms, "a caller waits though there is room")
	require.False(t, room && len(m.refreshes) > 0 && time.Since(m.failedAt) > 250*ms, "Refresh waits though there is room")
	hopeless := room && len(m.open)+idle == 0 && !m.config.RetryCreates
	require.False(t, hopeless && len(m.waiting) > 0, "a caller waits though nothing exists and creates fail")
	refilling := time.Since(m.failedAt) > 5*time.Second && time.Since(m.unwellAt) > time.Second
	require.False(t, room && refilling && idle < m.config.MinIdle, "MinIdle is not met")
	if m.config.KeepAlive == cistern.Never && m.doubts == 0 { // or a check may have hidden it from the last sweep
		require.LessOrEqual(t, overdue, m.config.MinIdle)
	}
}

func requireAddsUp(t require.TestingT, s cistern.Stats) {
	require.Equal(t, s.Total, s.Idle+s.InUse+s.Creating+s.Checking+s.Destroying)
	require.EqualValues(t, s.Total-s.Creating, s.Created-s.Destroyed-s.Detached)
	require.Equal(t, s.WaitTime.Count(), s.Acquired+s.Timeouts+s.Rejected+s.Canceled+s.Failed)
	require.LessOrEqual(t, s.Waited, s.Acquired)
}
