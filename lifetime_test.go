package cistern_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

func TestMaxUses(t *testing.T) {
	for _, uses := range []int{1, 2, 150} {
		scenario(t, config{MaxSize: 1, MaxUses: uses}, func(t *testing.T, r *rig) {
			for i := range 3 * uses {
				require.Equal(t, 1+i/uses, r.cycle().ID)
			}
			synctest.Wait()
			assert.Zero(t, r.fake.Live())
		})
	}
}

// The housekeeper is up to 10 ms late here, so only the hand-over can tell.
func TestAnExpiredResourceIsNeverLent(t *testing.T) {
	scenario(t, config{MaxLifetime: ms}, func(t *testing.T, r *rig) {
		for range 500 {
			l := r.take()
			require.Less(t, time.Since(l.CreatedAt()), ms)
			l.Release()
			sleep(ms / 7)
		}
	})
}

func TestLifetimeIsKeptWithAWaiterAlwaysQueued(t *testing.T) {
	scenario(t, config{MaxSize: 1, MaxLifetime: time.Second}, func(t *testing.T, r *rig) {
		for l := r.take(); l.Value().ID < 5; {
			require.Less(t, time.Since(l.CreatedAt()), time.Second)
			next := r.queue()
			sleep(300 * ms)
			require.False(t, l.Value().Destroyed())
			l.Release()
			l = next.wait().loan
		}
	})
}

func TestLifetimesAreSpreadBelowTheLimit(t *testing.T) {
	const life = 10 * time.Second
	for _, busy := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			start, ends := time.Now(), make(chan time.Duration, 1000)
			r := newRig(t, config{MaxSize: 100, MaxLifetime: life}, always(ct.OpDestroy, func(context.Context) error {
				ends <- time.Since(start)
				return nil
			}))
			for r.fill(100); time.Since(start) < life; sleep(50 * ms) {
				if busy {
					r.fill(100)
				}
			}
			require.Len(t, ends, 100)
			first, last := <-ends, time.Duration(0)
			for len(ends) > 0 {
				last = <-ends
			}
			assert.GreaterOrEqual(t, first, life*9/10)
			assert.Greater(t, last-first, life/25)
		})
	}
}

func TestBusyResourcesAreReplacedBeforeTheyExpire(t *testing.T) {
	scenario(t, config{MaxSize: 20, MaxLifetime: time.Second}, func(t *testing.T, r *rig) {
		r.rush(4, ms)
		for range 5000 {
			require.Zero(t, r.rush(4, ms))
		}
		assert.LessOrEqual(t, r.fake.Peak(), 8)
		sleep(2 * time.Second)
		assert.Zero(t, r.fake.Live(), "what nobody borrows is not replaced")
	}, always(ct.OpNew, ct.Delay(50*ms)))
}

func expiresAfter(d time.Duration) option {
	return func(_ *rig, f *factory) { f.Expires = func(*ct.Resource) time.Time { return time.Now().Add(d) } }
}

func TestNothingIsLentPastTheTimeThatExpiresGave(t *testing.T) {
	for life, want := range map[time.Duration]time.Duration{3 * ms: 3 * ms, time.Second: 100 * ms} {
		scenario(t, config{MaxSize: 1, MaxLifetime: 100 * ms}, func(t *testing.T, r *rig) {
			var oldest time.Duration
			for range 2000 {
				l := r.take()
				oldest = max(oldest, time.Since(l.CreatedAt()))
				l.Release()
				sleep(ms / 7)
			}
			assert.Less(t, oldest, want)
			assert.Greater(t, oldest, want*9/10)
		}, expiresAfter(life))
	}
}

func TestAnIdleResourceIsReplacedWhenItExpires(t *testing.T) {
	scenario(t, config{MinIdle: 1}, func(t *testing.T, r *rig) {
		sleep(10500 * ms)
		assert.Equal(t, 11, r.fake.Calls(ct.OpNew))
	}, expiresAfter(time.Second))
}

func TestAZeroExpiryIsNever(t *testing.T) {
	scenario(t, config{MaxLifetime: cistern.Never}, func(t *testing.T, r *rig) {
		r.traffic(time.Minute, 3*time.Hour)
		assert.Equal(t, 1, r.fake.Calls(ct.OpNew))
	}, func(_ *rig, f *factory) { f.Expires = func(*ct.Resource) time.Time { return time.Time{} } })
}

func TestAResourceThatArrivesExpiredIsAFailedCreate(t *testing.T) {
	for text, expires := range map[string]option{
		"no time to be used":       expiresAfter(-time.Hour),
		"Factory.Expires panicked": func(_ *rig, f *factory) { f.Expires = func(*ct.Resource) time.Time { panic(errBoom) } },
	} {
		scenario(t, config{MinIdle: 5}, func(t *testing.T, r *rig) {
			arrivals(ms, 2*time.Second, func(time.Duration) { assert.ErrorContains(t, r.Do(t.Context(), use), text) })
			assert.Less(t, r.fake.Calls(ct.OpNew), 50)
		}, expires)
	}
}

func TestSteadyTrafficNeverWaitsForASlowSuccessor(t *testing.T) {
	for name, tc := range map[string]struct {
		config   config
		option   option
		interval time.Duration
	}{
		"MaxLifetime":             {config{MaxLifetime: time.Minute}, noValidate, 100 * ms},
		"Expires":                 {config{}, expiresAfter(20 * time.Second), 100 * ms},
		"Expires, rare callers":   {config{}, expiresAfter(time.Minute), 13 * time.Second},
		"Expires, a short life":   {config{}, expiresAfter(3 * time.Second), 100 * ms},
		"MaxUses":                 {config{MaxUses: 500}, noValidate, 100 * ms},
		"MaxUses, a few":          {config{MaxUses: 5}, noValidate, time.Second},
		"MaxUses, one":            {config{MaxUses: 1}, noValidate, 3 * time.Second},
		"MaxUses, with Reset":     {config{MaxUses: 100}, withReset, 100 * ms},
		"MaxUses, in rotation":    {config{MaxUses: 100, Rotate: true}, noValidate, 100 * ms},
		"Expires and in rotation": {config{Rotate: true}, expiresAfter(20 * time.Second), 100 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, tc.config, func(t *testing.T, r *rig) {
				require.NoError(t, r.Warm(t.Context()))
				for start := time.Now(); time.Since(start) < 15*time.Minute; sleep(tc.interval) {
					require.Zero(t, timed(func() { r.cycle() }), "after %v", time.Since(start))
				}
				assert.Greater(t, r.fake.Calls(ct.OpDestroy), 5)
				assert.LessOrEqual(t, r.fake.Peak(), 7)
			}, tc.option, always(ct.OpNew, ct.Delay(2*time.Second)))
		})
	}
}

func TestSuccessorsCatchUpWithResourcesThatWearOutFasterThanTheyAreMade(t *testing.T) {
	scenario(t, config{MaxSize: 50, MaxUses: 2}, func(t *testing.T, r *rig) {
		r.traffic(250*ms, time.Minute)
		assert.Equal(t, time.Minute, timed(func() { r.traffic(250*ms, time.Minute) }))
	}, always(ct.OpNew, ct.Delay(2*time.Second)))
}
