package cisternhttp_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

func TestTheFirstVisitShowsThePresentTrouble(t *testing.T) {
	for name, tc := range map[string]struct {
		strategy  cistern.Strategy
		creates   ct.Step
		gap, hold time.Duration
		want      string
	}{
		"creates are refused":       {nil, ct.Fail(errRefused), 50 * ms, 20 * ms, "failing backend"},
		"creates hang":              {nil, ct.Hang(), 50 * ms, 20 * ms, "failing backend"},
		"creates hang, under Block": {cistern.Block(), ct.Hang(), 50 * ms, 20 * ms, "failing backend"},
		"twice the capacity":        {nil, nil, 10 * ms, 80 * ms, "undersized"},
		"a little too much":         {cistern.Block(), nil, 20 * ms, 85 * ms, "undersized"},
		"every query has slowed":    {nil, nil, 50 * ms, 3 * time.Second, "slow holders"},
	} {
		for _, lasted := range []time.Duration{12 * time.Second, 2 * time.Minute} {
			t.Run(fmt.Sprint(name, "/", lasted), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s := newService(t, cistern.Config{MaxSize: 4, Strategy: tc.strategy})
					s.run(5*time.Minute, 50*ms, 20*ms)
					began := time.Now()
					if tc.creates != nil {
						s.backend(tc.creates)
					}
					s.run(lasted, tc.gap, tc.hold)
					got := s.look()
					assert.Equal(t, tc.want, got.Advice.Diagnosis, got.Advice)
					require.NotNil(t, got.Trouble)
					assert.WithinRange(t, got.Trouble.Since, began, began.Add(12*time.Second))
					assert.NotEqual(t, "easing", got.Trouble.Trend)
					assert.Contains(t, page(t, s.page), "In trouble since")
				})
			})
		}
	}
}

func TestAGoodMinuteHidesNoOverloadThatHasJustBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, cistern.Config{MaxSize: 20})
		s.run(time.Minute, 200*ms, 200*ms)
		s.run(11*time.Second, 10*ms, 210*ms)
		got := s.look().Advice
		assert.Equal(t, "undersized", got.Diagnosis, got)
	})
}

func TestALongGoodSpellHidesNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, cistern.Config{})
		s.run(6*time.Hour, 5*time.Second, 20*ms)
		s.backend(ct.Fail(errRefused))
		s.run(2*time.Second, 100*ms, 20*ms)
		got := s.look()
		assert.Equal(t, "failing backend", got.Advice.Diagnosis, got.Advice)
		assert.Len(t, got.History, 180)
	})
}

func TestAQuietPoolIsHealthyAMinuteAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, cistern.Config{})
		s.run(time.Minute, time.Second, 10*ms)
		s.backend(ct.Fail(errRefused))
		s.run(15*time.Second, time.Second, 10*ms)
		s.backend(nil)
		s.run(20*time.Second, time.Second, 10*ms)
		require.NotNil(t, s.look().Trouble)
		assert.Equal(t, "easing", s.look().Trouble.Trend)

		s.run(40*time.Second, time.Second, 10*ms)
		for range 200 {
			s.run(7*time.Second, time.Second, 10*ms)
			got := s.look()
			require.Equal(t, "healthy", got.Advice.Diagnosis, got.Advice)
			require.Nil(t, got.Trouble)
		}
		assert.Contains(t, page(t, s.page), "Earlier trouble: failing backend")
	})
}

func TestAPoolThatNobodyHasTriedSinceItFailedIsNotHealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, cistern.Config{})
		s.run(time.Minute, 100*ms, 10*ms)
		s.backend(ct.Fail(errRefused))
		s.run(15*time.Second, time.Second, 10*ms)
		time.Sleep(5 * time.Minute)
		assert.Equal(t, "too little data", s.look().Advice.Diagnosis)
	})
}

func TestAQuietPoolWhoseLastCreateFailedIsNotHealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, cistern.Config{})
		s.run(2*time.Minute, 10*time.Second, 10*ms)
		s.backend(ct.Fail(errRefused))
		require.Error(t, s.pool.Refresh(t.Context()))
		assert.NotEqual(t, "healthy", s.look().Advice.Diagnosis)
	})
}

func TestAQuietPoolWhoseCallersWaitGetsALongerLook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, cistern.Config{MaxSize: 1})
		for range 100 {
			s.run(2*ms, ms, time.Second)
			time.Sleep(5 * time.Second)
		}
		assert.Equal(t, "undersized", s.look().Advice.Diagnosis)
	})
}

func TestLongHoldsThatTimeCallersOutAreNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, cistern.Config{MaxSize: 4})
		s.run(30*time.Second, 200*ms, 5*time.Second)
		got := s.look().Advice
		assert.Equal(t, "undersized", got.Diagnosis, got)
		assert.Regexp(t, `The queue has 2\d callers`, got.Evidence)
	})
}

func TestClosedAndPausedPoolsSaySo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, cistern.Config{MaxSize: 4})
		s.run(time.Minute, 50*ms, 20*ms)
		require.NoError(t, s.pool.Resize(0))
		s.run(time.Minute, 50*ms, 20*ms)
		assert.Contains(t, page(t, s.page), ">paused<")
		assert.Equal(t, "paused", s.look().Advice.Diagnosis)

		require.NoError(t, s.pool.Resize(4))
		s.run(20*time.Second, 50*ms, 20*ms)
		assert.Equal(t, "healthy", s.look().Advice.Diagnosis, "the pause is not held against its size")

		require.NoError(t, s.pool.Close(t.Context()))
		assert.Contains(t, page(t, s.page), ">closed<")
		assert.Nil(t, s.look().Trouble)
		s.run(time.Second, 50*ms, 20*ms)
		assert.NotNil(t, s.look().Trouble, "it is trouble once somebody calls")
	})
}

func TestAnOutageShowsAndKeepsItsStartHoweverSeldomCallersCome(t *testing.T) {
	for name, creates := range map[string]ct.Step{"refused": ct.Fail(errRefused), "hanging": ct.Hang()} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const gap = 90 * time.Second
				s := newService(t, cistern.Config{})
				s.run(4*gap, gap, 10*ms)
				began := time.Now()
				s.backend(creates)
				s.run(20*gap, gap, 10*ms)
				s.run(10*time.Second, 10*time.Second, 10*ms)
				got := s.look()
				require.Equal(t, "failing backend", got.Advice.Diagnosis, got.Advice)
				assert.WithinRange(t, got.Trouble.Since, began, began.Add(gap+10*time.Second))

				s.backend(nil)
				s.run(2*gap, gap, 10*ms)
				s.run(10*time.Second, 10*time.Second, 10*ms)
				assert.Equal(t, "healthy", s.look().Advice.Diagnosis)
			})
		})
	}
}

func TestALoneCallerWhoIsKeptWaitingIsNotHealthy(t *testing.T) {
	for holder, want := range map[string]string{"another pool of the quota": "undersized", "a long loan": "too little data"} {
		t.Run(holder, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := cistern.Config{MaxSize: 1, Strategy: cistern.Block(), Quota: cistern.NewQuota(1)}
				s := newService(t, c)
				s.run(time.Minute, 2*time.Second, 10*ms)
				if want == "undersized" {
					ct.Borrow(t, ct.New(t, s.fake.Factory(), c))
				} else {
					ct.Borrow(t, s.pool)
				}
				s.run(20*time.Second, 20*time.Second, 10*ms)
				got := s.look().Advice
				assert.Equal(t, want, got.Diagnosis, got)
				assert.Contains(t, got.Evidence, "The queue has 1 caller")
			})
		})
	}
}

// A proxy goes on accepting connections while the server behind it is down.
func TestAPoolWhoseLoansAllFailIsNotHealthyHoweverQuiet(t *testing.T) {
	for _, gap := range []time.Duration{100 * ms, 10 * time.Second, 40 * time.Second, 90 * time.Second} {
		t.Run(gap.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newService(t, cistern.Config{})
				call := func(err error) shown {
					require.Equal(t, err, s.pool.Do(t.Context(), func(*ct.Resource) error { return err }))
					defer time.Sleep(gap)
					synctest.Wait()
					return s.look()
				}
				s.run(10*gap, gap, 10*ms)
				began := time.Now()
				var got shown
				for i := range 15 {
					if got = call(errRefused); i >= 12 || gap > time.Second {
						require.NotEqual(t, "healthy", got.Advice.Diagnosis, i)
					}
				}
				assert.Equal(t, "churn", got.Advice.Diagnosis, got.Advice)
				require.NotNil(t, got.Trouble)
				assert.WithinRange(t, got.Trouble.Since, began, began.Add(max(6*gap, 5*time.Second)))

				s.run(70*time.Second+gap, gap, 10*ms)
				assert.Nil(t, call(nil).Trouble)
			})
		})
	}
}

func TestAnOccasionalErrorInAQuietPoolIsNoTrouble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, cistern.Config{})
		for range 20 {
			s.run(40*time.Second, 10*time.Second, 10*ms)
			require.Error(t, s.pool.Do(t.Context(), func(*ct.Resource) error { return errRefused }))
			synctest.Wait()
			require.Nil(t, s.look().Trouble)
		}
	})
}
