package keyed_test

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/internal/together"
)

func anyFactory[K any](K) factory { return new(ct.Fake).Factory() }

func TestASlowFactoryFunctionIsAskedOnceAndHoldsUpOnlyItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Int64
		p := newPool(t, func(key string) factory {
			if key == "slow" {
				asked.Add(1)
				time.Sleep(time.Minute)
			}
			return anyFactory(key)
		}, config{})
		start := time.Now()
		together.Run(10, func(i int) {
			if i > 0 {
				assert.NoError(t, p.Do(t.Context(), "slow", nothing))
				return
			}
			time.Sleep(ms)
			assert.NoError(t, p.Do(t.Context(), "quick", nothing))
			assert.ErrorIs(t, p.Do(within(t, ms), "slow", nothing), context.DeadlineExceeded)
			assert.Equal(t, 2*ms, time.Since(start))
		})
		assert.EqualValues(t, 1, asked.Load())
	})
}

func TestAKeyWhoseFactoryFunctionReturnsAfterCloseGetsNoPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := &ct.Fake{}
		p := newPool(t, func(int) factory { time.Sleep(time.Minute); return fake.Factory() }, config{MinIdle: 1})
		time.AfterFunc(time.Second, func() { assert.NoError(t, p.Close(t.Context())) })
		assert.ErrorIs(t, p.Do(t.Context(), 1, nothing), cistern.ErrClosed)
		assert.Zero(t, fake.Calls(ct.OpNew))
	})
}

func TestABadFactoryFunctionFailsOnlyThatCall(t *testing.T) {
	for want, bad := range map[string]func() factory{
		"Factory.New is missing":               func() factory { return factory{} },
		"the factory function panicked: boom":  func() factory { panic(errBoom) },
		"the factory function panicked: words": func() factory { panic("words") },
	} {
		synctest.Test(t, func(t *testing.T) {
			var log strings.Builder
			broken := true
			p := newPool(t, func(key int) factory {
				if broken {
					return bad()
				}
				return anyFactory(key)
			}, config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
			for range 3 {
				var refusal *cistern.AcquireError
				require.ErrorAs(t, p.Do(t.Context(), 7, nothing), &refusal)
				assert.ErrorContains(t, refusal, `pool "db[7]"`)
				assert.ErrorContains(t, refusal, want)
			}
			broken = false
			assert.NoError(t, p.Do(t.Context(), 7, nothing))

			synctest.Wait()
			assert.EqualValues(t, 3, p.Stats().Failed)
			assert.Contains(t, p.Stats().LastError, "key 7: "+want)
			assert.Equal(t, 1, strings.Count(log.String(), "key 7: "+want))
		})
	}
}

func TestAGoexitInTheFactoryFunctionLeavesTheKeyUsable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Int64
		p := newPool(t, func(key int) factory {
			if asked.Add(1) == 1 {
				time.Sleep(time.Second)
				runtime.Goexit()
			}
			return anyFactory(key)
		}, config{})
		together.Run(3, func(int) { assert.NoError(t, p.Do(t.Context(), 1, nothing)) })
		assert.EqualValues(t, 2, p.Stats().Acquired)
	})
}

func TestAKeyThatCannotBeFoundAgainIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, anyFactory[any], config{})
		for _, key := range []any{math.NaN(), [1]float32{float32(math.NaN())}, []int{1}, struct{ any }{func() {}}} {
			_, err := p.Acquire(t.Context(), key)
			assert.ErrorContains(t, err, "cannot be compared, or does not equal itself")
			p.Invalidate(key)
			assert.NoError(t, p.Remove(t.Context(), key))
		}
		assert.Empty(t, slices.Collect(p.Keys()))

		for _, key := range []any{nil, 0, 0.0, "0", 0} {
			assert.NoError(t, p.Do(t.Context(), key, nothing))
		}
		assert.ElementsMatch(t, []any{nil, 0, 0.0, "0"}, slices.Collect(p.Keys()))
	})
}

type account struct{ user, password string }

type discreetAccount account

func (a discreetAccount) String() string { return a.user }

func TestAKeysNameShowsNoMoreThanTheKeyDoes(t *testing.T) {
	pointer := &account{"ann", "secret"}
	for key, want := range map[any]string{pointer: fmt.Sprintf("db[%p]", pointer), discreetAccount(*pointer): "db[ann]"} {
		synctest.Test(t, func(t *testing.T) {
			p := newPool(t, anyFactory[any], config{})
			require.NoError(t, p.Do(t.Context(), key, nothing))
			assert.Equal(t, want, slices.Collect(p.Parts())[0].Name)
		})
	}
}

func TestALoanOnAHotKeyAllocatesNothing(t *testing.T) {
	type address struct {
		host string
		port int
	}
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, anyFactory[address], config{Quota: cistern.NewQuota(5)})
		key := address{strings.Repeat("h", 100), 5432}
		var used *ct.Resource
		assert.Zero(t, testing.AllocsPerRun(1000, func() {
			l, _ := p.Acquire(t.Context(), key)
			l.Release()
			_ = p.Do(t.Context(), key, func(v *ct.Resource) error { used = v; return nil })
		}))
		assert.EqualValues(t, 2002, p.Stats().Acquired)
		assert.Equal(t, 1, used.ID)
	})
}
