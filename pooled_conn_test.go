package cistern_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/internal/together"
)

// eachPath runs test with the loans going through the lock-free path, through the
// lock, and past Reusable.
func eachPath(t *testing.T, test func(*testing.T, *rig)) {
	for name, option := range map[string]option{
		"plain":    noValidate,
		"reset":    withReset,
		"reusable": func(_ *rig, f *factory) { f.Reusable = func(v *ct.Resource, _ error) bool { return use(v) == nil } },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
				r.cycle()
				test(t, r)
			}, option)
		})
	}
}

func TestAStaleHandleCannotTouchTheNextLoan(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		a := r.take()
		copyOfA := a
		a.Release()
		b := r.take()
		b.Value().Enter()
		defer b.Value().Leave()

		a.Release()
		copyOfA.Discard()
		assert.True(t, r.queue().waiting())
		a.Release()
		assert.False(t, b.Value().Destroyed())
		assert.Equal(t, 1, r.Stats().Waiting)
	})
}

func TestRacingEndsOfOneLoanEndItOnce(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		for round := range 500 {
			l := r.take()
			together.Run(3, func(i int) {
				if i == 0 && round%2 == 0 {
					l.Discard()
				} else {
					l.Release()
				}
			})
		}
		r.hasCapacity(1)
		assert.Equal(t, 1, r.fake.Peak())
	})
}

func TestAnEndedLoanPanicsOnUse(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		r.detached = 1
		for _, end := range []func(loan){loan.Release, loan.Discard, func(l loan) { l.Detach() }} {
			l := r.take()
			end(l)
			for name, misuse := range map[string]func() *ct.Resource{"Value": l.Value, "Detach": l.Detach} {
				func() {
					defer func() { assert.Contains(t, recover(), name+" called on a loan that has ended") }()
					misuse()
				}()
			}
		}
	})
}

func TestTheZeroLoan(t *testing.T) {
	var l loan
	l.Release()
	l.Discard()
	assert.Zero(t, l.BorrowedAt())
	assert.Zero(t, l.CreatedAt())
	assert.Panics(t, func() { l.Value() })
	assert.Panics(t, func() { l.Detach() })
}

func TestDetachFreesThePlaceAndKeepsTheResource(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		r.detached = 1
		l := r.take()
		c := r.queue()
		v := l.Detach()
		l.Discard()
		require.True(t, c.served())
		assert.NotSame(t, v, c.Value())
		assert.False(t, v.Destroyed())
	})
}

func TestBorrowTimesAreExactHoweverBusy(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		created := time.Now()
		r.traffic(time.Microsecond, 6030*time.Microsecond)
		borrowed, l := time.Now(), r.take()
		sleep(time.Second)
		assert.Zero(t, l.BorrowedAt().Sub(borrowed))
		assert.Zero(t, l.CreatedAt().Sub(created))
		assert.InDelta(t, time.Second+ms/2, r.Loans()[0].Held, float64(ms/2))
	})
}

func TestDoDestroysAfterAnyErrorByDefault(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		require.NoError(t, r.Do(t.Context(), use))
		require.ErrorContains(t, r.Do(t.Context(), nil), "nil function")
		assert.Equal(t, 1, r.cycle().ID)
		assert.Same(t, errBoom, r.Do(t.Context(), func(*ct.Resource) error { return errBoom }))
		assert.Equal(t, 2, r.cycle().ID)
	})
}

func TestReusableDecides(t *testing.T) {
	var asked []error
	dirty := false
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		require.ErrorIs(t, r.DoWith(t.Context(), nil, func(*ct.Resource) error { return errBoom }), errBoom)
		l := r.take()
		assert.Equal(t, 1, l.Value().ID)

		next := r.queue()
		dirty = true
		l.Release()
		l.Release()
		require.True(t, next.served())
		assert.Equal(t, 2, next.Value().ID)
		assert.Equal(t, []error{errBoom, nil}, asked)
	}, func(_ *rig, f *factory) {
		f.Reusable = func(_ *ct.Resource, err error) bool {
			asked = append(asked, err)
			return !dirty
		}
	})
}

type socket struct{ closed bool }

func (s *socket) IsClosed() bool { return s.closed }

func TestAResourceThatSaysItIsClosedIsNotReused(t *testing.T) {
	type conn interface{} // the method is found on the value, not on T
	pool := ct.New(t, cistern.Factory[conn]{New: func(context.Context) (conn, error) { return &socket{}, nil }}, config{})
	for range 3 {
		require.NoError(t, pool.Do(t.Context(), func(c conn) error {
			s := c.(*socket)
			assert.False(t, s.closed)
			s.closed = true
			return nil
		}))
	}
}

func TestAPanicOrGoexitInDoDestroysTheResource(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		assert.PanicsWithValue(t, "mine", func() {
			_ = r.Do(t.Context(), func(*ct.Resource) error { panic("mine") })
		})
		together.Run(1, func(int) {
			_ = r.Do(t.Context(), func(*ct.Resource) error { runtime.Goexit(); return nil })
		})
		assert.Equal(t, 3, r.cycle().ID)
		r.hasCapacity(1)
	})
}

func TestADeferredReleaseLetsTheHoldersPanicThrough(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		assert.PanicsWithValue(t, "mine", func() {
			defer r.take().Release()
			panic("mine")
		})
	}, func(_ *rig, f *factory) { f.Reusable = func(*ct.Resource, error) bool { return false } })
}

func TestResetRunsInTheBackgroundBetweenLoans(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		r.fake.Next(ct.OpReset, ct.Delay(100*ms), ct.Fail(errBoom))
		assert.Zero(t, timed(r.take().Release))
		assert.Equal(t, 100*ms, timed(func() { assert.Equal(t, 1, r.cycle().ID) }))
		assert.Equal(t, 2, r.cycle().ID)
		assert.EqualValues(t, 1, r.Stats().DestroyedBy[cistern.ReasonResetFailed])
	}, withReset)
}
