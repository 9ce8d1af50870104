package sizing_test

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/sizing"
)

const ms = time.Millisecond

// A service is a real pool under Poisson arrivals with exponential hold times.
type service struct {
	t      *testing.T
	pool   *cistern.Pool[*ct.Resource]
	fake   ct.Fake
	random *rand.Rand
	calls  sync.WaitGroup
}

func simulate(t *testing.T, seed uint64, size int, test func(*testing.T, *service)) {
	simulateWith(t, seed, cistern.Config{MaxSize: size}, test)
}

func simulateWith(t *testing.T, seed uint64, c cistern.Config, test func(*testing.T, *service)) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, seed, c)
		defer s.finish()
		test(t, s)
	})
}

func newService(t *testing.T, seed uint64, c cistern.Config) *service {
	s := &service{t: t, random: rand.New(rand.NewPCG(seed, 0))}
	c.Logger = slog.New(slog.DiscardHandler)
	var err error
	s.pool, err = cistern.New(s.fake.Factory(), c)
	require.NoError(t, err)
	return s
}

func (s *service) finish() {
	s.calls.Wait()
	require.NoError(s.t, s.pool.Close(s.t.Context()))
}

func (s *service) exponential(mean time.Duration) time.Duration {
	return time.Duration(s.random.ExpFloat64() * float64(mean))
}

func (s *service) request(hold time.Duration, outcome error) {
	s.calls.Go(func() {
		_ = s.pool.Do(s.t.Context(), func(*ct.Resource) error { time.Sleep(hold); return outcome })
	})
}

// run makes n requests that add up to the load. It calls also, if set, with each one's number.
func (s *service) run(n int, load float64, hold time.Duration, also func(i int)) sizing.Advice {
	return adviseOn(s.pool, func() {
		for i := range n {
			time.Sleep(s.exponential(time.Duration(float64(hold) / load)))
			if s.request(s.exponential(hold), nil); also != nil {
				also(i)
			}
		}
	})
}

// adviseOn returns the advice for the time that work takes.
func adviseOn[T any](pool *cistern.Pool[T], work func()) sizing.Advice {
	before, start := pool.Stats(), time.Now()
	work()
	synctest.Wait()
	return sizing.Advise(before, pool.Stats(), time.Since(start), pool.Loans())
}

func TestTheShareWhoWaitAgreesWithErlangC(t *testing.T) {
	for _, size := range []int{8, 10, 13} {
		simulate(t, 1, size, func(t *testing.T, s *service) {
			const hold = 2600 * time.Microsecond
			advice := s.run(60_000, 5.85, hold, nil)
			want, err := sizing.Predict(2250, hold, size)
			require.NoError(t, err)
			waits := s.pool.Stats().WaitTime
			t.Logf("size %d: %.4f waited, and Erlang C says %.4f", size, advice.WaitShare, want.Probability)
			assert.InDelta(t, want.Probability, advice.WaitShare, 0.003+want.Probability/15)
			assert.InEpsilon(t, 5.85, advice.Load, 0.02)
			assert.Equal(t, 13, advice.Size)
			if size < 13 {
				assert.InEpsilon(t, want.Mean(), waits.Sum()/60_000, 0.2)
				assert.InEpsilon(t, want.Quantile(0.99), waits.Quantile(0.99), 0.25)
			}
		})
	}
}

func (s *service) forget() {
	if loan, err := s.pool.Acquire(s.t.Context()); assert.NoError(s.t, err) {
		s.calls.Go(func() { time.Sleep(time.Hour); loan.Release() })
	}
}

func TestEachSituationGetsItsOwnDiagnosis(t *testing.T) {
	const load, requests, size = 4, 3000, 10
	every := func(n int, do func(*service, time.Duration)) func(*service, int, time.Duration) {
		return func(s *service, i int, hold time.Duration) {
			if i%n == 0 {
				do(s, hold)
			}
		}
	}
	outage := func(step ct.Step) func(*service, int, time.Duration) {
		return every(requests, func(s *service, _ time.Duration) { s.fake.On(ct.OpNew, step); s.pool.Invalidate() })
	}
	for name, tc := range map[string]struct {
		size, requests int
		also           func(s *service, i int, hold time.Duration)
		want           sizing.Diagnosis
		says           string
	}{
		"healthy":     {size, requests, nil, sizing.Healthy, "of 10 resources busy"},
		"oversized":   {50, requests, nil, sizing.Oversized, "lower MaxSize to about 1"},
		"tight":       {6, requests, nil, sizing.Undersized, "Raise MaxSize to 1"},
		"overwhelmed": {2, requests, nil, sizing.Undersized, "Raise MaxSize to 1"},
		"quiet":       {size, 20, nil, sizing.TooLittleData, "it takes 100"},
		"slow holders": {size, requests, every(50, func(s *service, hold time.Duration) { s.request(50*hold, nil) }),
			sizing.SlowHolders, "Do not grow"},
		"leak":           {size, requests, every(700, func(s *service, _ time.Duration) { s.forget() }), sizing.Leak, "(*service).forget (advice_test.go:"},
		"creates fail":   {size, requests, outage(ct.Fail(errors.New("no route"))), sizing.FailingBackend, "no route"},
		"creates hang":   {size, requests, outage(ct.Hang()), sizing.FailingBackend, "hanging"},
		"errors in Do":   {size, requests, every(10, func(s *service, hold time.Duration) { s.request(hold, errors.New("no rows")) }), sizing.Churn, "Set Reusable"},
		"one failover":   {size, requests, outage(nil), sizing.Healthy, "of 10 resources busy"},
		"one bad create": {size, requests, every(requests, func(s *service, _ time.Duration) { s.fake.Next(ct.OpNew, ct.Fail(errors.New("blip"))) }), sizing.Healthy, "of 10 resources busy"},
	} {
		for seed, hold := range []time.Duration{20 * ms, 30 * ms, 35 * ms} {
			t.Run(fmt.Sprint(name, "/", hold), func(t *testing.T) {
				simulate(t, uint64(seed), tc.size, func(t *testing.T, s *service) {
					advice := s.run(tc.requests, load, hold, func(i int) {
						if tc.also != nil {
							tc.also(s, i, hold)
						}
					})
					assert.Equal(t, tc.want, advice.Diagnosis, advice)
					assert.Contains(t, advice.String(), tc.says)
					if tc.want != sizing.Healthy {
						assert.Equal(t, tc.want == sizing.Undersized, advice.Size > tc.size)
					}
				})
			})
		}
	}
}

func TestAStallIsSlowHoldersAtFirstAndThenALeak(t *testing.T) {
	simulate(t, 1, 2, func(t *testing.T, s *service) {
		stall := s.run(10_000, 0.5, 10*ms, func(i int) {
			if i == 9900 || i == 9901 {
				s.forget()
			}
		})
		assert.Equal(t, sizing.SlowHolders, stall.Diagnosis, stall)
		assert.Equal(t, sizing.Leak, s.run(1000, 0.5, 10*ms, nil).Diagnosis)
	})
}

func TestBurstsThatTimeOutAreUndersizedThoughTheMeanFits(t *testing.T) {
	simulate(t, 1, 4, func(t *testing.T, s *service) {
		advice := s.run(100, 0.1, time.Second, func(i int) {
			for n := 0; i == 50 && n < 60; n++ {
				s.request(time.Second, nil)
			}
		})
		assert.Equal(t, sizing.Undersized, advice.Diagnosis, advice)
		assert.Greater(t, advice.Size, 4)
	})
}

func TestTheLoadIsRightAtAnyPace(t *testing.T) {
	for _, tc := range []struct {
		hold     time.Duration
		slowLoad float64
	}{{5 * time.Microsecond, 0}, {40 * time.Microsecond, 0}, {10 * time.Microsecond, 2}} {
		simulate(t, 1, 6+int(tc.slowLoad), func(t *testing.T, s *service) {
			const requests, slow = 40_000, 5 * ms
			total := requests * tc.hold / 4
			for range int(tc.slowLoad) {
				s.calls.Go(func() {
					for range total / slow {
						_ = s.pool.Do(t.Context(), func(*ct.Resource) error { time.Sleep(slow); return nil })
					}
				})
			}
			advice := s.run(requests, 4, tc.hold, nil)
			assert.InEpsilon(t, 4+tc.slowLoad, advice.Load, 0.1, advice)
			assert.Equal(t, tc.slowLoad > 0, advice.Diagnosis == sizing.SlowHolders, advice)
		})
	}
}

func TestSnapshotsInTheWrongOrder(t *testing.T) {
	simulate(t, 1, 10, func(t *testing.T, s *service) {
		before := s.pool.Stats()
		s.run(200, 4, ms, nil)
		assert.Contains(t, sizing.Advise(s.pool.Stats(), before, time.Second, nil).String(), "earlier one first")
		assert.Equal(t, sizing.TooLittleData, sizing.Advise(before, s.pool.Stats(), 0, nil).Diagnosis)
	})
}
