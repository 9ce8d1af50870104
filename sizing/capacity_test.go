package sizing_test

import (
	"context"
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

func TestAJamIsTroubleHoweverFewLoansHaveEnded(t *testing.T) {
	for name, tc := range map[string]struct {
		strategy      cistern.Strategy
		deadline, gap time.Duration
		callers       int
	}{
		"most time out":           {nil, time.Hour, 200 * ms, 150},
		"their deadlines run out": {cistern.Block(), time.Second, 200 * ms, 150},
		"they are refused":        {cistern.FailFast(), time.Hour, 200 * ms, 150},
		"they wait for good":      {cistern.Block(), time.Hour, 200 * ms, 150},
		"no loan has ended yet":   {nil, time.Hour, 100 * ms, 29},
		"all came at once":        {cistern.Timeout(time.Second), time.Hour, 0, 29},
	} {
		simulateWith(t, 1, cistern.Config{MaxSize: 4, Strategy: tc.strategy}, func(t *testing.T, s *service) {
			advice := adviseOn(s.pool, func() {
				for range tc.callers {
					s.calls.Go(func() {
						ctx, cancel := context.WithTimeout(t.Context(), tc.deadline)
						defer cancel()
						_ = s.pool.Do(ctx, func(*ct.Resource) error { time.Sleep(5 * time.Second); return nil })
					})
					time.Sleep(tc.gap)
				}
				if tc.gap == 0 {
					time.Sleep(10 * time.Second)
				}
			})
			assert.Equal(t, sizing.Undersized, advice.Diagnosis, "%s: %v", name, advice)
			assert.Greater(t, advice.Size, 4, name)
		})
	}
}

func TestTheAdviceSaysWhenTheQuotaIsTheCauseAndWhoHoldsIt(t *testing.T) {
	for name, tc := range map[string]struct {
		taken int
		want  sizing.Diagnosis
	}{"all of it": {20, sizing.Undersized}, "most of it": {17, sizing.Undersized}, "some of it": {13, sizing.Healthy}, "little of it": {1, sizing.Healthy}} {
		synctest.Test(t, func(t *testing.T) {
			quota := cistern.NewQuota(20)
			batch := ct.New(t, new(ct.Fake).Factory(), cistern.Config{Name: "batch", MaxSize: 20, Quota: quota})
			for range tc.taken {
				ct.Borrow(t, batch)
			}
			s := newService(t, 1, cistern.Config{Name: "web", MaxSize: 50, Quota: quota})
			defer s.finish()
			advice := s.run(3000, 4, 20*ms, nil)
			assert.Equal(t, tc.want, advice.Diagnosis, "%s: %v", name, advice)
			assert.Equal(t, 50, advice.Size, name)
			assert.NotContains(t, advice.NextStep, "Raise MaxSize", name)
			if tc.taken == 1 {
				assert.NotContains(t, advice.Evidence, "quota")
			} else {
				assert.Regexp(t, `The quota of 20 .*held: \d+ by "batch"`, advice.Evidence, name)
			}
		})
	}
}

func TestAPoolThatWaitsForTheQuotaForGoodBlamesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cistern.Config{Name: "batch", Quota: cistern.NewQuota(1), Strategy: cistern.Block()}
		loan, err := ct.New(t, new(ct.Fake).Factory(), c).Acquire(t.Context())
		require.NoError(t, err)
		c.Name = "web"
		s := newService(t, 1, c)
		defer s.finish()
		defer loan.Release()
		advice := s.run(30, 1, 20*ms, nil)
		assert.Equal(t, sizing.Undersized, advice.Diagnosis, advice)
		assert.Contains(t, advice.Evidence, "The quota of 1 held up 100% of callers")
	})
}

// crowd runs callers in a loop on a backend that is best with 4 queries at once.
func (s *service) crowd(callers int, d time.Duration) {
	var mu sync.Mutex
	var running time.Duration
	enter := func(n time.Duration) time.Duration {
		mu.Lock()
		defer mu.Unlock()
		running += n
		return 20*ms + running*running*20*ms/16
	}
	end := time.Now().Add(d)
	for range callers {
		s.calls.Go(func() {
			for time.Now().Before(end) {
				_ = s.pool.Do(s.t.Context(), func(*ct.Resource) error { time.Sleep(enter(1)); enter(-1); return nil })
			}
		})
	}
}

func TestUnderAutoSizeTheAdviceLeavesMaxSizeAlone(t *testing.T) {
	for wait, want := range map[time.Duration]sizing.Diagnosis{time.Hour: sizing.Healthy, 200 * ms: sizing.Undersized} {
		simulateWith(t, 1, cistern.Config{MaxSize: 30, AutoSize: true, Strategy: cistern.Timeout(wait)}, func(t *testing.T, s *service) {
			quiet := s.run(500, 0.5, 20*ms, nil)
			assert.Equal(t, sizing.Healthy, quiet.Diagnosis, quiet)

			s.crowd(40, time.Minute)
			time.Sleep(40 * time.Second)
			advice := adviseOn(s.pool, func() { time.Sleep(15 * time.Second) })
			assert.Equal(t, want, advice.Diagnosis, advice)
			assert.Regexp(t, `AutoSize allows \d+ loans at once of a possible 30`, advice.Evidence)
			assert.NotContains(t, advice.NextStep, "Raise")
			assert.Equal(t, 30, advice.Size)
		})
	}
}
