package keyed_test

import (
	"context"
	"fmt"
	"math"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

// With one key, the sum has to equal that key's own figures, field by field. So this
// fails for a field of Stats that the sum leaves out.
func TestStatsCarryEveryFigureAndKeepTheCountersOfAForgottenKey(t *testing.T) {
	c := config{MaxSize: 3, MinIdle: 1, AutoSize: true, ReclaimAfter: time.Minute, Strategy: cistern.Timeout(time.Second)}
	scenario(t, c, func(t *testing.T, r *rig) {
		fake := r.fake("a")
		fake.Next(ct.OpNew, ct.Fail(errBoom), ct.Fail(errBoom))
		fake.On(ct.OpNew, ct.Delay(ms))
		assert.Error(t, r.Do(t.Context(), "a", nothing))
		sleep(time.Second)
		_ = fake.Destroy(t.Context(), r.take("a").Detach())
		loans := []loan{r.take("a"), r.take("a"), r.take("a")}
		assert.Error(t, r.Do(t.Context(), "a", nothing))
		assert.Error(t, r.Do(within(t, ms), "a", nothing))
		assert.Error(t, r.DoWith(t.Context(), "a", cistern.FailFast(), nothing))
		sleep(2 * time.Minute)
		loans = append(loans, r.take("a"))
		sleep(time.Second)

		own, sum := r.statsOf("a"), r.Stats()
		assert.Equal(t, "db[a]", own.Name)
		own.Name, own.LastError = "db", "db[a]: boom"
		assert.Equal(t, own, sum)

		for _, l := range loans {
			l.Release()
		}
		require.NoError(t, r.Remove(t.Context(), "a"))
		after := r.Stats()
		for _, field := range reflect.VisibleFields(reflect.TypeOf(after)) {
			was, is := reflect.ValueOf(sum).FieldByIndex(field.Index), reflect.ValueOf(after).FieldByIndex(field.Index)
			if field.Type.Kind() == reflect.Int64 {
				assert.GreaterOrEqual(t, is.Int(), was.Int(), field.Name)
			}
		}
		assert.Equal(t, sum.WaitTime, after.WaitTime)
		assert.Equal(t, after.Acquired, after.HoldTime.Count())
		assert.Equal(t, "db[a]: boom", after.LastError)
		assert.Zero(t, after.Total)
	})
}

func TestMaxSizeIsTheSumOverLiveKeys(t *testing.T) {
	for perKey, sum := range map[int]int{4: 12, math.MaxInt: math.MaxInt} {
		scenario(t, config{MaxSize: perKey}, func(t *testing.T, r *rig) {
			assert.Equal(t, perKey, r.Stats().MaxSize)
			for _, key := range []string{"a", "b", "c"} {
				r.cycle(key)
			}
			s := r.Stats()
			assert.Equal(t, []int{sum, sum, 3}, []int{s.MaxSize, s.Limit, s.Idle})
			sleep(time.Hour)
			assert.Equal(t, perKey, r.Stats().MaxSize)
		})
	}
}

func TestStatsShowTheQuotaAndWhoHoldsIt(t *testing.T) {
	scenario(t, config{Quota: cistern.NewQuota(2)}, func(t *testing.T, r *rig) {
		defer r.take("a").Release()
		defer r.take("a").Release()
		assert.ErrorContains(t, r.Do(t.Context(), "b", nothing), `the quota of 2 is used up: 2 by "db[a]"`)
		sleep(time.Minute)
		require.Equal(t, []string{"a"}, r.keys())

		s := r.Stats()
		assert.Equal(t, []int{2, 2, 2}, []int{s.MaxSize, s.Limit, s.QuotaSize})
		assert.EqualValues(t, 1, s.QuotaWaits)
		assert.Equal(t, `2 by "db[a]"`, s.QuotaHolders)
	})
}

func TestPartsAreNamedAfterTheirKeys(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.cycle("a")
		r.cycle("b")
		var names []string
		for s := range r.Parts() {
			names = append(names, s.Name)
		}
		assert.ElementsMatch(t, []string{"db[a]", "db[b]"}, names)
		for range r.Parts() {
			break
		}
		for key := range r.Keys() { // the loop may use the pool, and may stop early
			require.NoError(t, r.Remove(t.Context(), key))
			break
		}
		assert.Len(t, r.keys(), 1)
	})
}

func TestLoansOfAllKeysComeOldestFirstAndNameTheBorrower(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		for i := range 5 {
			defer r.take(fmt.Sprint(i % 3)).Release()
			sleep(time.Second)
		}
		loans := r.Loans()
		require.Len(t, loans, 5)
		for i, l := range loans {
			assert.Equal(t, time.Duration(5-i)*time.Second, l.Held)
			assert.Regexp(t, `^\S+keyed_test.\(\*rig\).take\n`, l.Stack)
		}
	})
}

func TestObserverEventsBearThePoolsOwnName(t *testing.T) {
	var mu sync.Mutex
	var seen []string
	note := func(kind, pool string) {
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, kind+" "+pool)
	}
	observer := cistern.Observer{
		Acquired:  func(_ context.Context, e cistern.AcquireEvent) { note("acquired", e.Pool) },
		Released:  func(e cistern.ReleaseEvent) { note("released", e.Pool) },
		Created:   func(e cistern.CreateEvent) { note("created", e.Pool) },
		Destroyed: func(e cistern.DestroyEvent) { note("destroyed", e.Pool) },
		Leaked:    func(e cistern.LeakEvent) { note("leaked", e.Pool) },
	}
	scenario(t, config{Observer: observer, LeakThreshold: time.Second}, func(t *testing.T, r *rig) {
		l := r.take("a")
		sleep(time.Minute)
		l.Release()
		assert.Error(t, r.Do(within(t, 0), "b", nothing))
	})
	slices.Sort(seen)
	assert.Equal(t, []string{"acquired db", "acquired db", "created db", "destroyed db", "leaked db", "released db"}, seen)
}
