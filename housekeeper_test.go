package cistern_test

import (
	"bytes"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

func TestIdleResourcesGoWithinATenthOfTheLimit(t *testing.T) {
	for _, limit := range []time.Duration{100 * ms, time.Second, 10 * time.Minute} {
		scenario(t, config{IdleTimeout: limit}, func(t *testing.T, r *rig) {
			r.fill(5)
			sleep(limit - 1)
			assert.Equal(t, 5, r.fake.Live())
			sleep(limit/10 + 1)
			assert.Zero(t, r.fake.Live())
		})
	}
}

func TestIdleTimeCountsFromTheReleaseOfASampledOutLoan(t *testing.T) {
	for _, hold := range []time.Duration{0, 30 * ms, 700 * ms, 5 * time.Second} {
		scenario(t, config{IdleTimeout: time.Second}, func(t *testing.T, r *rig) {
			r.traffic(1, 20_000)
			l := r.take()
			sleep(hold)
			l.Release()
			sleep(time.Second - 1)
			assert.Equal(t, 1, r.fake.Live())
			sleep(100 * ms)
			assert.Zero(t, r.fake.Live())
		})
	}
}

func TestThePoolShrinksToWhatTheTrafficNeeds(t *testing.T) {
	for name, c := range map[string]config{
		"plain":              {},
		"MinIdle":            {MinIdle: 2},
		"keep-alive":         {KeepAlive: 200 * ms, ValidateAfter: 120 * ms},
		"Rotate":             {Rotate: true},
		"Rotate and MinIdle": {Rotate: true, MinIdle: 2},
		"Always":             {ValidateAfter: cistern.Always},
	} {
		t.Run(name, func(t *testing.T) {
			c.IdleTimeout = time.Second
			scenario(t, c, func(t *testing.T, r *rig) {
				r.fill(10)
				r.traffic(50*ms, 2*time.Second)
				assert.Equal(t, 1+c.MinIdle, r.fake.Live())
				r.traffic(50*ms, 10*time.Second)
				assert.Equal(t, 10, r.fake.Calls(ct.OpNew))
			})
		})
	}
}

func TestMinIdleIsKeptBeyondTheLoans(t *testing.T) {
	for _, rotate := range []bool{false, true} {
		scenario(t, config{MaxSize: 5, MinIdle: 2, Rotate: rotate}, func(t *testing.T, r *rig) {
			require.NoError(t, r.Warm(t.Context()))
			for _, want := range []int{3, 4, 5, 5} {
				r.traffic(ms, 10*ms)
				r.take()
				synctest.Wait()
				assert.Equal(t, want, r.fake.Live())
			}
		})
	}
}

func TestMinIdleNeitherChurnsNorLags(t *testing.T) {
	scenario(t, config{MaxSize: 2, MinIdle: 2, IdleTimeout: time.Second}, func(t *testing.T, r *rig) {
		sleep(time.Minute)
		assert.Equal(t, 2, r.fake.Calls(ct.OpNew))
		r.take().Discard()
		synctest.Wait()
		assert.Equal(t, 3, r.fake.Calls(ct.OpNew))
		assert.Equal(t, 2, r.fake.Live())
	})
}

func TestKeepAliveValidatesIdleResourcesWithoutKeepingThem(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.fill(3)
		r.take()
		sleep(2*time.Minute - 1)
		assert.Zero(t, r.fake.Calls(ct.OpValidate))
		sleep(7 * time.Minute)
		assert.Equal(t, 2*4, r.fake.Calls(ct.OpValidate))
		sleep(2 * time.Minute)
		assert.Equal(t, 1, r.fake.Live())
	})
}

func TestAnIdlePoolWithNothingDueRunsNothing(t *testing.T) {
	housekeepers := func() int {
		stacks := make([]byte, 1<<20)
		return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte(").housekeep("))
	}
	scenario(t, config{MinIdle: 2, IdleTimeout: ms, LeakThreshold: ms, MaxLifetime: cistern.Never}, func(t *testing.T, r *rig) {
		for range 2 {
			r.fill(5)
			assert.Equal(t, 1, housekeepers())
			sleep(time.Minute)
			assert.Zero(t, housekeepers())
			assert.Equal(t, 2, r.fake.Live())
		}
	}, noValidate)
}

func TestRotationKeepsWhatTheTrafficNeeds(t *testing.T) {
	scenario(t, config{Rotate: true, IdleTimeout: time.Second}, func(t *testing.T, r *rig) {
		r.fill(10)
		for range 20 {
			r.traffic(ms, 500*ms)
			r.fill(4)
		}
		assert.Equal(t, 4, r.fake.Live())
		assert.Equal(t, 10, r.fake.Calls(ct.OpNew))
	}, noValidate)
}
