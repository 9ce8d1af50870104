package promcistern_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/keyed"
	"github.com/cistern/cistern/promcistern"
)

func assertLines(t *testing.T, registry *prometheus.Registry, lines ...string) {
	t.Helper()
	w := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	for _, line := range lines {
		assert.Contains(t, w.Body.String(), "\ncistern_"+line+"\n")
	}
}

func TestAScrapeOfSeveralPools(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fake ct.Fake
		fake.On(ct.OpNew, ct.Delay(20*time.Millisecond))
		db := ct.New(t, fake.Factory(), cistern.Config{Name: "db", MaxSize: 1})
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(promcistern.NewCollector(db), promcistern.NewCollector(ct.New(t, fake.Factory(), cistern.Config{Name: "a \"b\"\n\xff"})))
		require.Error(t, registry.Register(promcistern.NewCollector(db)), "the same name twice")

		loan, err := db.Acquire(t.Context())
		require.NoError(t, err)
		time.Sleep(time.Minute)
		loan.Discard()
		loan, err = db.Acquire(t.Context())
		require.NoError(t, err)
		defer loan.Release()
		_, err = db.Acquire(t.Context())
		require.ErrorIs(t, err, cistern.ErrTimeout)

		problems, err := testutil.GatherAndLint(registry)
		require.NoError(t, err)
		assert.Empty(t, problems)

		assertLines(t, registry,
			`max_size{pool="db"} 1`,
			`max_size{pool="a \"b\"\n`+"\uFFFD"+`"} 10`,
			`resources{pool="db",state="in_use"} 1`,
			`resources{pool="db",state="idle"} 0`,
			`oldest_loan_seconds{pool="db"} 5`,
			`acquires_total{outcome="acquired",pool="db"} 2`,
			`acquires_total{outcome="timeout",pool="db"} 1`,
			`exhausted_total{pool="db"} 1`,
			`created_total{pool="db"} 2`,
			`destroyed_total{pool="db",reason="discarded"} 1`,
			`wait_seconds_bucket{pool="db",le="0.01"} 0`,
			`wait_seconds_bucket{pool="db",le="0.025"} 2`,
			`wait_seconds_bucket{pool="db",le="2.5"} 2`,
			`wait_seconds_bucket{pool="db",le="5"} 3`,
			`wait_seconds_count{pool="db"} 3`,
			`wait_seconds_sum{pool="db"} 5.04`,
			`hold_seconds_bucket{pool="db",le="50"} 0`,
			`hold_seconds_bucket{pool="db",le="+Inf"} 1`,
			`create_seconds_sum{pool="db"} 0.04`,
		)
	})
}

func TestTheLimitTheQuotaAndClosingAreExported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fake ct.Fake
		quota := cistern.NewQuota(1)
		batch := ct.New(t, fake.Factory(), cistern.Config{Name: "batch", MaxSize: 3, Quota: quota})
		web := ct.New(t, fake.Factory(), cistern.Config{Name: "web", Quota: quota})
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(promcistern.NewCollector(batch), promcistern.NewCollector(web))

		ct.Borrow(t, batch)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, web.Ping(ctx), context.DeadlineExceeded)
		require.NoError(t, web.Close(t.Context()))
		assertLines(t, registry,
			`limit{pool="batch"} 3`,
			`quota_size{pool="batch"} 1`,
			`quota_waits_total{pool="web"} 1`,
			`deadlines_total{pool="web"} 1`,
			`closed{pool="batch"} 0`,
			`closed{pool="web"} 1`,
			`destroyed_total{pool="web",reason="quota"} 0`,
		)
	})
}

func TestAKeyedPoolsSeriesDoNotGrowWithItsKeys(t *testing.T) {
	var fake ct.Fake
	pool, err := keyed.New(func(int) cistern.Factory[*ct.Resource] { return fake.Factory() }, cistern.Config{Name: "db"})
	require.NoError(t, err)
	defer func() { require.NoError(t, pool.Close(t.Context())) }()
	collector, registry := promcistern.NewCollector(pool), prometheus.NewPedanticRegistry()
	registry.MustRegister(collector)
	series := testutil.CollectAndCount(collector)
	for key := range 100 {
		require.NoError(t, pool.Do(t.Context(), key, func(*ct.Resource) error { return nil }))
	}
	assert.Equal(t, series, testutil.CollectAndCount(collector))
	assertLines(t, registry, `acquires_total{outcome="acquired",pool="db"} 100`, `hold_seconds_count{pool="db"} 100`)
}
