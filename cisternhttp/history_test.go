package cisternhttp_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/cisternhttp"
	ct "github.com/cistern/cistern/cisterntest"
)

func TestTheChartsShowWhatHappenedWhileNobodyLooked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, cistern.Config{MaxSize: 4, Strategy: cistern.Timeout(time.Second)})
		s.run(10*time.Minute, 200*ms, 100*ms)
		s.run(5*time.Minute, 100*ms, 800*ms)
		s.run(5*time.Minute+time.Second, 200*ms, 100*ms)

		history := s.look().History
		require.Len(t, history, 180)
		for _, i := range []int{30, 170} {
			assert.InDelta(t, 0.1, history[i].Hold, 0.001)
			assert.Zero(t, history[i].Waiting+history[i].Unserved)
			assert.False(t, history[i].Trouble)
		}
		overload := history[90]
		assert.Equal(t, 4, overload.Limit)
		assert.InDelta(t, 4, overload.InUse, 1)
		assert.InDelta(t, 10, overload.Waiting, 2)
		assert.InDelta(t, 25, overload.Unserved, 3)
		assert.InDelta(t, 0.8, overload.Hold, 0.001)
		assert.True(t, overload.Trouble)

		text := page(t, s.page)
		assert.Regexp(t, `Mean hold <small>up to 800ms`, text)
		assert.Regexp(t, `class="trouble" d="M0 40H6[01]V0H13\dV40H180`, text, "the middle third is shaded")
	})
}

func TestTheTrendFollowsTheShareOfCallersWhoFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, cistern.Config{MaxSize: 4, Strategy: cistern.Timeout(time.Second)})
		began := time.Now()
		for _, step := range []struct {
			lasts, gap time.Duration
			want       string
		}{
			{7 * time.Second, 40 * ms, "just begun"},
			{17 * time.Minute, 40 * ms, "steady"},
			{20 * time.Second, 20 * ms, "worsening"},
			{20 * time.Second, 48 * ms, "easing"},
		} {
			s.run(step.lasts, step.gap, 200*ms)
			trouble := s.look().Trouble
			require.NotNil(t, trouble)
			assert.Equal(t, step.want, trouble.Trend)
			assert.WithinDuration(t, began, trouble.Since, 5*time.Second, "even beyond the charts")
		}
	})
}

func TestFewerCallersAreNoRecovery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, cistern.Config{})
		s.backend(ct.Fail(errRefused))
		s.run(time.Minute, 50*ms, ms)
		s.run(time.Minute, time.Second, ms)
		assert.Equal(t, "steady", s.look().Trouble.Trend)
	})
}

func TestALeakDatesFromItsOldestLoan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := newPool(t, "db", 10, nil)
		h := cisternhttp.Handler(pool)
		traffic(t, pool, 200, ms, 100*ms)
		began := time.Now()
		for range 4 {
			forget(t, pool, 1)
			traffic(t, pool, 200, ms, 100*ms)
		}
		got := alone(t, h, "db")
		assert.Equal(t, []string{"leak", "worsening"}, []string{got.Advice.Diagnosis, got.Trouble.Trend})
		assert.WithinDuration(t, began, got.Trouble.Since, 0)
	})
}
