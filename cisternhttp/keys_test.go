package cisternhttp_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/cisternhttp"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/keyed"
)

// tenants is a keyed pool called "db" on a page. The keys below down have no backend.
type tenants struct {
	t     *testing.T
	pool  *keyed.Pool[int, int]
	page  http.Handler
	down  atomic.Int64
	calls sync.WaitGroup
}

func newTenants(t *testing.T, c cistern.Config) *tenants {
	s := &tenants{t: t}
	c.Name, c.Logger = "db", quiet
	var err error
	s.pool, err = keyed.New(func(key int) cistern.Factory[int] {
		reach := func(context.Context, int) error {
			if int64(key) < s.down.Load() {
				return errRefused
			}
			return nil
		}
		return cistern.Factory[int]{New: func(ctx context.Context) (int, error) { return key, reach(ctx, key) }, Validate: reach}
	}, c)
	require.NoError(t, err)
	s.page = cisternhttp.Handler(s.pool)
	t.Cleanup(func() {
		s.calls.Wait()
		require.NoError(t, s.pool.Close(context.Background()))
	})
	return s
}

// run calls each of the first keys once a second, and gives each call a second to be served.
func (s *tenants) run(seconds, keys int, hold func(key int) time.Duration) {
	for i := range seconds * keys {
		s.calls.Go(func() {
			ctx, cancel := context.WithTimeout(s.t.Context(), time.Second)
			defer cancel()
			_ = s.pool.Do(ctx, i%keys, func(key int) error { time.Sleep(hold(key)); return nil })
		})
		time.Sleep(time.Second / time.Duration(keys))
	}
}

func brief(int) time.Duration { return 5 * ms }

func TestAKeyedPoolIsOneCardThatListsItsKeysInTrouble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTenants(t, cistern.Config{})
		s.run(70, 200, brief)
		got := alone(t, s.page, "db")
		assert.Equal(t, "healthy", got.Advice.Diagnosis, got.Advice)
		assert.Equal(t, 200, got.Keys.Live)

		began := time.Now()
		s.down.Store(1) // too small a share to show in the sum
		s.run(20, 200, brief)
		got = alone(t, s.page, "db")
		assert.Equal(t, "failing backend", got.Advice.Diagnosis, got.Advice)
		require.Len(t, got.Keys.Worst, 1)
		assert.Equal(t, "db[0]", got.Keys.Worst[0].Name)
		assert.Contains(t, got.Keys.Worst[0].Advice.Evidence, errRefused.Error())
		assert.WithinDuration(t, began, got.Keys.Worst[0].Since, 6*time.Second)

		s.down.Store(150)
		s.run(10, 200, brief)
		text := page(t, s.page)
		assert.Equal(t, 1, strings.Count(text, "<section"))
		assert.Contains(t, text, "the worst 20 of 150")
		assert.Less(t, len(text), 25_000)

		s.down.Store(0)
		s.run(70, 200, brief)
		got = alone(t, s.page, "db")
		assert.Equal(t, "healthy", got.Advice.Diagnosis, got.Advice)
		assert.Empty(t, got.Keys.Worst)
	})
}

func TestOneFullKeyIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTenants(t, cistern.Config{MaxSize: 1})
		s.run(30, 10, func(key int) time.Duration {
			if key == 7 {
				return 3 * time.Second
			}
			return 500 * ms
		})
		got := alone(t, s.page, "db")
		assert.Equal(t, "undersized", got.Advice.Diagnosis, got.Advice)
		assert.Contains(t, got.Advice.Evidence, "1 of 10 keys. The worst is db[7]")
	})
}

func TestKeysThatWaitForTheQuotaSaySo(t *testing.T) {
	for hold, want := range map[time.Duration]string{5 * ms: "healthy", time.Second: "undersized"} {
		t.Run(fmt.Sprint(hold), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newTenants(t, cistern.Config{Quota: cistern.NewQuota(5)})
				s.run(30, 20, func(int) time.Duration { return hold })
				got := alone(t, s.page, "db").Advice
				assert.Equal(t, want, got.Diagnosis, got)
				assert.NotContains(t, got.NextStep, "Raise MaxSize")
				assert.Contains(t, page(t, s.page), "quota of <b>5</b>")
				if want == "undersized" {
					assert.Contains(t, got.NextStep, "Raise the quota")
				}
			})
		})
	}
}

func TestRemovingAKeyDoesNotMakeThePoolLookClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTenants(t, cistern.Config{})
		loan, err := s.pool.Acquire(t.Context(), 0)
		require.NoError(t, err)
		defer loan.Release()
		s.calls.Go(func() { assert.NoError(t, s.pool.Remove(context.Background(), 0)) })
		s.run(3, 3, brief)
		got := alone(t, s.page, "db")
		assert.NotEqual(t, "closed", got.Advice.Diagnosis, got.Advice)
		assert.Empty(t, got.Keys.Worst)
	})
}

func TestAKeyThatWasForgottenStartsAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTenants(t, cistern.Config{IdleTimeout: 2 * time.Second})
		s.run(40, 3, brief)
		time.Sleep(time.Minute)
		assert.Zero(t, alone(t, s.page, "db").Keys.Live)
		s.down.Store(1)
		s.run(4, 3, brief)
		assert.Equal(t, 1, alone(t, s.page, "db").Keys.Troubled)
	})
}

// A token is a key that hides its value, so all of them have one name.
type token int

func (token) String() string { return "hidden" }

func TestKeysThatShareANameAreJudgedApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var backends [8]ct.Fake
		pool, err := keyed.New(func(key token) cistern.Factory[*ct.Resource] { return backends[key].Factory() }, cistern.Config{Logger: quiet})
		require.NoError(t, err)
		defer pool.Close(t.Context())
		h := cisternhttp.Handler(pool)
		troubledAfter := func(seconds int) int {
			for i := range seconds * len(backends) {
				_ = pool.Do(t.Context(), token(i%len(backends)), func(*ct.Resource) error { return nil })
				time.Sleep(time.Second / time.Duration(len(backends)))
			}
			return alone(t, h, "default").Keys.Troubled
		}
		for key := range 3 {
			backends[key].On(ct.OpNew, ct.Fail(errRefused))
		}
		assert.Equal(t, 3, troubledAfter(20))
		for key := range 3 {
			backends[key].On(ct.OpNew, nil)
			assert.Equal(t, 2-key, troubledAfter(70))
		}
	})
}

func TestAKeyWhoseLoansAllFailIsListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTenants(t, cistern.Config{})
		s.calls.Go(func() { s.run(60, 100, brief) })
		for range 120 {
			time.Sleep(500 * ms)
			require.Error(t, s.pool.Do(t.Context(), 999, func(int) error { return errRefused }))
		}
		got := alone(t, s.page, "db")
		assert.Equal(t, "churn", got.Advice.Diagnosis, got.Advice)
		require.Len(t, got.Keys.Worst, 1)
		assert.Contains(t, got.Keys.Worst[0].Name, "999")
	})
}
