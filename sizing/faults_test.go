package sizing_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/sizing"
)

func TestAPausedPoolAndAClosedOne(t *testing.T) {
	simulate(t, 1, 10, func(t *testing.T, s *service) {
		s.forget()
		require.NoError(t, s.pool.Resize(0))
		advice := s.run(1000, 4, 40*ms, nil)
		assert.Equal(t, sizing.Paused, advice.Diagnosis, advice)
		assert.Contains(t, advice.Evidence, "unserved")

		advice = adviseOn(s.pool, func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			require.Error(t, s.pool.Close(ctx))
		})
		assert.Equal(t, sizing.Closed, advice.Diagnosis, advice)
		assert.Contains(t, advice.Evidence, "1 loan out")
		assert.Contains(t, advice.NextStep, "(*service).forget")
	})
}

// These borrow through a helper, so that every stack begins with the same line.
func (s *service) leaks()     { s.forget() }
func (s *service) keeps()     { s.forget() }
func (s *service) viaList()   { s.leaks() }
func (s *service) viaEdit()   { s.leaks() }
func (s *service) viaExport() { s.leaks() }

func TestALeakIsNamedByItsLineHoweverThatWasReached(t *testing.T) {
	simulate(t, 1, 10, func(t *testing.T, s *service) {
		advice := adviseOn(s.pool, func() {
			for range 2 {
				s.keeps()
			}
			time.Sleep(time.Second)
			s.viaList()
			s.viaEdit()
			s.viaExport()
			time.Sleep(2 * time.Minute)
		})
		assert.Equal(t, sizing.Leak, advice.Diagnosis, advice)
		assert.Regexp(t, `forget \(.*\) < \S*leaks \(faults_test.go:\d+\) < \S*via.* or \S*via.* or \S*via`, advice.NextStep)
		assert.NotContains(t, advice.NextStep, "keeps")
	})
}

func TestAFailingPrepareIsAFailingBackend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := new(ct.Fake).Factory()
		f.Prepare = func(context.Context, *ct.Resource) error { return errors.New("no such role") }
		pool := ct.New(t, f, cistern.Config{Logger: slog.New(slog.DiscardHandler)})
		advice := adviseOn(pool, func() {
			for range 5 {
				_, err := pool.Acquire(t.Context())
				require.Error(t, err)
				time.Sleep(time.Second)
			}
		})
		assert.Equal(t, sizing.FailingBackend, advice.Diagnosis, advice)
		assert.Contains(t, advice.Evidence, "no such role")
	})
}

func TestSlowChecksAreNotBlamedOnTheSize(t *testing.T) {
	c := cistern.Config{MaxSize: 50, MinIdle: 50, ValidateAfter: cistern.Always, Strategy: cistern.Timeout(100 * ms)}
	simulateWith(t, 1, c, func(t *testing.T, s *service) {
		s.run(200, 1, 10*ms, nil)
		s.fake.On(ct.OpValidate, ct.Delay(900*ms))
		for _, load := range []float64{0.002, 10} {
			advice := s.run(2000, load, 10*ms, nil)
			assert.Equal(t, sizing.FailingBackend, advice.Diagnosis, advice)
			assert.Contains(t, advice.Evidence, "too slow")
		}
	})
}

func TestCallersWhoHadLeftAlreadyAreNotThePoolsFault(t *testing.T) {
	simulate(t, 1, 10, func(t *testing.T, s *service) {
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		advice := s.run(3000, 4, 20*ms, func(int) { _, _ = s.pool.Acquire(gone) })
		assert.Equal(t, sizing.Healthy, advice.Diagnosis, advice)
	})
}
