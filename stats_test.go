package cistern_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/internal/together"
)

func TestStatsCountEveryOutcome(t *testing.T) {
	scenario(t, config{Name: "db", MaxSize: 2}, func(t *testing.T, r *rig) {
		start := time.Now()
		r.fake.Next(ct.OpNew, ct.Fail(errBoom))
		r.queue().wait()
		r.traffic(1, 1000)
		loans := r.takeN(2)
		r.call(t.Context(), cistern.FailFast())
		r.call(ended(), nil)
		r.call(within(t, ms), nil).wait()
		r.queue().wait()
		r.queue()

		s := r.Stats()
		assert.EqualValues(t, 1007, s.WaitTime.Count())
		assert.Equal(t, 5*time.Second+21*ms, s.WaitTime.Sum())
		assert.InEpsilon(t, 5*time.Second, s.WaitTime.Quantile(1), 0.15)
		assert.Zero(t, s.WaitTime.Quantile(0.5))
		assert.Equal(t, 20*ms, s.CreateTime.Sum())
		assert.EqualValues(t, 1000, s.HoldTime.Count())
		s.WaitTime, s.HoldTime, s.CreateTime = cistern.Histogram{}, cistern.Histogram{}, cistern.Histogram{}
		assert.Equal(t, cistern.Stats{
			Name: "db", MaxSize: 2, Limit: 2, Total: 2, InUse: 2, Waiting: 1,
			Acquired: 1002, Waited: 2, Timeouts: 1, Rejected: 1, Canceled: 2, Failed: 1, Deadlines: 1, Exhausted: 4,
			Created: 2, CreateFailures: 1, LastError: "boom", LastErrorAt: start,
		}, s)

		r.detached = 1
		loans[0].Detach()
		assert.EqualValues(t, 1, r.Stats().Detached)
	}, always(ct.OpNew, ct.Delay(10*ms)))
}

func TestEachDestroyHasItsReason(t *testing.T) {
	for reason, tc := range map[string]struct {
		config config
		cause  func(*rig, loan)
	}{
		"idle":         {config{}, func(_ *rig, l loan) { l.Release(); sleep(11 * time.Minute) }},
		"lifetime":     {config{}, func(_ *rig, l loan) { sleep(time.Hour); l.Release() }},
		"max_uses":     {config{MaxUses: 1}, func(_ *rig, l loan) { l.Release() }},
		"unhealthy":    {config{}, func(_ *rig, l loan) { l.Value().Kill(false); l.Release(); sleep(3 * time.Minute) }},
		"reset_failed": {config{}, func(r *rig, l loan) { r.fake.On(ct.OpReset, ct.Fail(errBoom)); l.Release() }},
		"unusable": {config{}, func(r *rig, l loan) {
			l.Release()
			_ = r.Do(r.t.Context(), func(*ct.Resource) error { return errBoom })
		}},
		"late": {config{}, func(r *rig, l loan) {
			r.fake.Next(ct.OpNew, func(ctx context.Context) error { <-ctx.Done(); return nil })
			r.TryAcquire()
			sleep(time.Minute)
			l.Release()
		}},
		"refreshed":   {config{}, func(r *rig, l loan) { l.Release(); assert.NoError(r.t, r.Refresh(r.t.Context())) }},
		"discarded":   {config{}, func(_ *rig, l loan) { l.Discard() }},
		"reclaimed":   {config{ReclaimAfter: ms}, func(*rig, loan) { sleep(time.Second) }},
		"invalidated": {config{}, func(r *rig, l loan) { r.Invalidate(); l.Release() }},
		"resized":     {config{}, func(r *rig, l loan) { _ = r.Resize(0); l.Release() }},
		"closed":      {config{}, func(r *rig, l loan) { _ = r.Close(ended()); l.Release() }},
	} {
		t.Run(reason, func(t *testing.T) {
			observed := make(chan string, 10)
			tc.config.Observer.Destroyed = func(e cistern.DestroyEvent) { observed <- e.Reason.String() }
			scenario(t, tc.config, func(t *testing.T, r *rig) {
				tc.cause(r, r.take())
				synctest.Wait()
				for got, n := range r.Stats().DestroyedBy.All() {
					assert.Equal(t, got.String() == reason, n == 1, got)
				}
			}, withReset)
			assert.Equal(t, reason, <-observed)
		})
	}
}

func TestTheObserverSeesEveryLoan(t *testing.T) {
	var acquired []cistern.AcquireEvent
	var released []cistern.ReleaseEvent
	var created []cistern.CreateEvent
	scenario(t, config{Name: "db", MaxSize: 1, Observer: cistern.Observer{
		Acquired: func(_ context.Context, e cistern.AcquireEvent) { acquired = append(acquired, e) },
		Released: func(e cistern.ReleaseEvent) { released = append(released, e) },
		Created:  func(e cistern.CreateEvent) { created = append(created, e) },
	}}, func(t *testing.T, r *rig) {
		l := r.take()
		_, err := r.Acquire(t.Context())
		l.Release()
		r.traffic(1, 1000)
		require.Len(t, acquired, 1002)
		require.Len(t, released, 1001)
		assert.Equal(t, []cistern.AcquireEvent{{Pool: "db", Waited: ms}, {Pool: "db", Waited: 5 * time.Second, Err: err}, {Pool: "db"}}, acquired[:3])
		assert.Equal(t, cistern.ReleaseEvent{Pool: "db", Held: 5 * time.Second}, released[0])
		assert.Equal(t, []cistern.CreateEvent{{Pool: "db", Took: ms}}, created)
	}, always(ct.OpNew, ct.Delay(ms)))
}

func TestWatchingAPoolChangesNothingThatItLends(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.fill(4)
		sleep(time.Minute)
		first := r.cycle()
		for range 20 {
			r.Stats()
			r.Loans()
			assert.Same(t, first, r.cycle())
		}
	}, noValidate)
}

func TestHoldTimeAgreesWithTheRealHolds(t *testing.T) {
	const short, long = 10 * time.Microsecond, 2500 * time.Microsecond
	oneIn := func(n int) func(int) time.Duration {
		return func(i int) time.Duration {
			if i%n == 0 {
				return long
			}
			return short
		}
	}
	observed := cistern.Observer{Released: func(cistern.ReleaseEvent) {}}
	for name, tc := range map[string]struct {
		config  config
		callers int
		hold    func(i int) time.Duration
	}{
		"rare long holds":   {config{}, 4, oneIn(250)},
		"a lone caller":     {config{}, 1, oneIn(250)},
		"with a queue":      {config{MaxSize: 2}, 8, oneIn(250)},
		"with an observer":  {config{Observer: observed}, 4, oneIn(250)},
		"a period of 256":   {config{}, 4, oneIn(256)},
		"a period of 2":     {config{}, 4, func(i int) time.Duration { return short << (i % 2 * 2) }},
		"a fast, short run": {config{}, 4, func(i int) time.Duration { return oneIn(250)(i) / 10 }},
		"a change of pace":  {config{}, 4, func(i int) time.Duration { return []time.Duration{short, 50 * ms}[i/9800] }},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, tc.config, func(t *testing.T, r *rig) {
				const loans = 40_000
				var holds []time.Duration
				var sum time.Duration
				for i := range loans {
					holds = append(holds, tc.hold(i/tc.callers))
					sum += holds[i]
				}
				together.Run(tc.callers, func(caller int) {
					time.Sleep(time.Duration(caller) * long / 2)
					for i := range loans / tc.callers {
						assert.NoError(t, r.Do(t.Context(), holdFor(tc.hold(i))))
					}
				})
				slices.Sort(holds)
				h := r.Stats().HoldTime
				assert.InEpsilon(t, loans, h.Count(), 0.08)
				assert.InEpsilon(t, sum, h.Sum(), 0.3)
				for _, q := range []float64{0.25, 0.9, 0.99} {
					assert.InEpsilon(t, holds[int(q*loans)], h.Quantile(q), 0.15, q)
				}
			}, noValidate)
		})
	}
}
