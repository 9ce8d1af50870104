package bench

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/cisternhttp"
	"github.com/cistern/cistern/keyed"
	"github.com/cistern/cistern/otelcistern"
	"github.com/cistern/cistern/promcistern"
)

// A watcher makes a pool with an adapter attached, and a function that reads it.
type watcher func(b *testing.B, size int) (pool *cistern.Pool[*conn], read func())

func get(h http.Handler) func() {
	return func() { h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)) }
}

func watchPrometheus(b *testing.B, size int) (*cistern.Pool[*conn], func()) {
	pool, registry := setup{size: size}.cistern(b), prometheus.NewRegistry()
	registry.MustRegister(promcistern.NewCollector(pool))
	return pool, get(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
}

func watchOTel(b *testing.B, size int) (*cistern.Pool[*conn], func()) {
	reader := sdkmetric.NewManualReader()
	provider := otelcistern.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	pool := newCistern(b, cistern.Factory[*conn]{New: ten.connect}, cistern.Config{MaxSize: size, Observer: otelcistern.Observer(provider)})
	_, err := otelcistern.Watch(pool, provider)
	require.NoError(b, err)
	return pool, func() { require.NoError(b, reader.Collect(context.Background(), &metricdata.ResourceMetrics{})) }
}

func watchPage(b *testing.B, size int) (*cistern.Pool[*conn], func()) {
	pool := setup{size: size}.cistern(b)
	return pool, get(cisternhttp.Handler(pool))
}

// BenchmarkWatching is an acquire and release while an adapter is read a hundred
// times a second, and one reading of a pool with many open loans.
func BenchmarkWatching(b *testing.B) {
	for _, adapter := range []struct {
		name  string
		watch watcher
	}{{"prometheus", watchPrometheus}, {"otel", watchOTel}, {"page", watchPage}} {
		measure(b, adapter.name+"-acquire", "cistern", func(b *testing.B) {
			pool, read := adapter.watch(b, 10)
			background(b, func() { read(); time.Sleep(10 * time.Millisecond) })
			cycles(1, nil)(b, useOf(pool))
		})
		for _, loans := range []int{10, 10_000} {
			measure(b, fmt.Sprint(adapter.name, "-read-", loans), "cistern", func(b *testing.B) {
				pool, read := adapter.watch(b, loans)
				for range loans {
					defer cisternBorrower(pool).must(b).Release()
				}
				for b.Loop() {
					read()
				}
			})
		}
	}
}

// BenchmarkWatchingMany is one visit to the page of 200 pools, and of a pool of 1,000 keys.
func BenchmarkWatchingMany(b *testing.B) {
	measure(b, "page-read-200-pools", "cistern", func(b *testing.B) {
		page := new(cisternhttp.Page)
		for range 200 {
			page.Add(setup{size: 10}.cistern(b))
		}
		read := get(page)
		for b.Loop() {
			read()
		}
	})
	measure(b, "page-read-1000-keys", "cistern", func(b *testing.B) {
		pool, err := keyed.New(func(int) cistern.Factory[*conn] { return cistern.Factory[*conn]{New: ten.connect} }, cistern.Config{})
		require.NoError(b, err)
		defer func() { require.NoError(b, pool.Close(b.Context())) }()
		for key := range 1000 {
			require.NoError(b, pool.Do(b.Context(), key, func(*conn) error { return nil }))
		}
		read := get(cisternhttp.Handler(pool))
		for b.Loop() {
			read()
		}
	})
}
