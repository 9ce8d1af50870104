package cistern_test

import (
	"context"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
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
		assert.Less(t, s.HoldTime.Count(), int64(1000), "sampled")
		s.WaitTime, s.HoldTime, s.CreateTime = cistern.Histogram{}, cistern.Histogram{}, cistern.Histogram{}
		assert.Equal(t, cistern.Stats{
			Name: "db", MaxSize: 2, Total: 2, InUse: 2, Waiting: 1,
			Acquired: 1002, Waited: 2, Timeouts: 1, Rejected: 1, Canceled: 2, Failed: 1, Exhausted: 4,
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

// holds makes one loan for each duration, and returns their histogram.
func (r *rig) holds(durations ...time.Duration) cistern.Histogram {
	before := r.Stats().HoldTime
	for _, d := range durations {
		l := r.take()
		time.Sleep(d)
		l.Release()
		time.Sleep(ms) // slow enough not to be sampled
	}
	return r.Stats().HoldTime.Sub(before)
}

func TestQuantilesAreWithinFifteenPercentAtEveryScale(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		for d := time.Duration(1); d < 365*24*time.Hour; d += d/20 + 1 {
			h := r.holds(d)
			require.InEpsilon(t, d, h.Quantile(0.5), 0.15)
			require.Equal(t, d, h.Sum())
		}
	})
}

func TestHistogram(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		h := r.holds(append(slices.Repeat([]time.Duration{ms}, 99), time.Second)...)
		assert.EqualValues(t, 100, h.Count())
		assert.Equal(t, []int64{0, 99, 99}, []int64{h.CountAtMost(ms / 2), h.CountAtMost(ms), h.CountAtMost(500 * ms)})
		assert.InDelta(t, 1.099, h.Seconds(), 1e-9)
		for q, want := range map[float64]time.Duration{-1: ms, 0: ms, 0.5: ms, 0.99: ms, 0.991: time.Second, 1: time.Second, 2: time.Second} {
			assert.InEpsilon(t, want, h.Quantile(q), 0.15, q)
		}
		assert.Zero(t, h.Quantile(math.NaN()))
		assert.Zero(t, cistern.Histogram{}.Quantile(0.5))
		assert.Equal(t, map[time.Duration]int64{ms: 99, time.Second: 1}, maps.Collect(h.Buckets()))
		assert.Equal(t, "n=100 p50=889µs p99=889µs max=889ms", h.String())

		text, err := json.Marshal(r.Stats())
		require.NoError(t, err)
		assert.Contains(t, string(text), `"HoldTime":{"Count":100,"Sum":1.099,`)
	})
}

func TestTheSumOfHoldsOutlastsADuration(t *testing.T) {
	scenario(t, config{MaxSize: 1000}, func(t *testing.T, r *rig) {
		const year = 365 * 24 * time.Hour
		r.rush(1000, year)
		h := r.Stats().HoldTime
		assert.Equal(t, cistern.Never, h.Sum())
		assert.InEpsilon(t, 1000*year.Seconds(), h.Seconds(), 1e-9)
		assert.Equal(t, ms, r.holds(ms).Sum())
	})
}
