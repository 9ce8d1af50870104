package otelcistern_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/semconv/v1.45.0/dbconv"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/keyed"
	"github.com/cistern/cistern/otelcistern"
)

const c, db, other = "db.client.connection.", "db.client.connection.pool.name=db", "db.client.connection.pool.name=other"

// collect returns each metric's unit, and each value under "name{attributes}". A
// histogram gives its sum, its count as "name.count", and the upper bound of its first
// used bucket as "name.first".
func collect(t *testing.T, reader sdkmetric.Reader) (units map[string]string, values map[string]float64) {
	var data metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &data))
	units, values = map[string]string{}, map[string]float64{}
	note := func(name string, attrs attribute.Set, v float64) {
		values[name+"{"+attrs.Encoded(attribute.DefaultEncoder())+"}"] = v
	}
	for _, m := range data.ScopeMetrics[0].Metrics {
		units[m.Name] = m.Unit
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				note(m.Name, p.Attributes, float64(p.Value))
			}
		case metricdata.Gauge[float64]:
			for _, p := range data.DataPoints {
				note(m.Name, p.Attributes, p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				note(m.Name, p.Attributes, p.Sum)
				note(m.Name+".count", p.Attributes, float64(p.Count))
				note(m.Name+".first", p.Attributes, p.Bounds[slices.IndexFunc(p.BucketCounts, func(n uint64) bool { return n > 0 })])
			}
		}
	}
	return units, values
}

// busyDay waits 20 ms for a resource, holds it for a second, borrows it again at
// once and keeps it, and then times out after five seconds.
func busyDay(ctx context.Context, t *testing.T, name string, observer cistern.Observer) *cistern.Pool[*ct.Resource] {
	var fake ct.Fake
	fake.On(ct.OpNew, ct.Delay(20*time.Millisecond))
	pool := ct.New(t, fake.Factory(), cistern.Config{Name: name, MaxSize: 1, ValidateAfter: time.Hour, Observer: observer})
	require.NoError(t, pool.Do(ctx, func(*ct.Resource) error { time.Sleep(time.Second); return nil }))
	loan, err := pool.Acquire(ctx)
	require.NoError(t, err)
	t.Cleanup(loan.Release)
	_, err = pool.Acquire(ctx)
	require.ErrorIs(t, err, cistern.ErrTimeout)
	return pool
}

func newReader() (sdkmetric.Reader, otelcistern.Option) {
	reader := sdkmetric.NewManualReader()
	return reader, otelcistern.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
}

func TestMetricsFollowTheConventions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, provider := newReader()
		observer := otelcistern.Observer(provider)
		gone, err := otelcistern.Watch(busyDay(t.Context(), t, "other", observer), provider)
		require.NoError(t, err)
		_, err = otelcistern.Watch(busyDay(t.Context(), t, "db", observer), provider)
		require.NoError(t, err)

		units, values := collect(t, reader)
		for _, convention := range []interface {
			Name() string
			Unit() string
		}{
			dbconv.ClientConnectionCount{}, dbconv.ClientConnectionIdleMax{}, dbconv.ClientConnectionIdleMin{},
			dbconv.ClientConnectionLimit{}, dbconv.ClientConnectionPendingRequests{}, dbconv.ClientConnectionTimeouts{},
			dbconv.ClientConnectionCreateTime{}, dbconv.ClientConnectionWaitTime{}, dbconv.ClientConnectionUseTime{},
		} {
			assert.Equal(t, convention.Unit(), units[convention.Name()], convention.Name())
		}
		assert.Subset(t, values, map[string]float64{
			c + "count{" + db + "," + c + "state=used}":             1,
			c + "count{" + db + "," + c + "state=idle}":             0,
			c + "limit{" + db + "}":                                 1,
			c + "limit{" + other + "}":                              1,
			c + "timeouts{" + db + "}":                              1,
			c + "wait_time{" + db + "}":                             0.02,
			c + "use_time{" + db + "}":                              1,
			c + "create_time{" + db + "}":                           0.02,
			c + "create_time.first{" + db + "}":                     0.025,
			"cistern.acquires{cistern.outcome=acquired," + db + "}": 2,
			"cistern.destroyed{cistern.reason=lifetime," + db + "}": 0,
			"cistern.oldest_loan{" + db + "}":                       5,
		})

		require.NoError(t, gone.Unregister())
		_, values = collect(t, reader)
		assert.NotContains(t, values, c+"limit{"+other+"}")
	})
}

func TestOnlyServedCallersHaveAWaitTimeAndDeadlinesAreTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, provider := newReader()
		pool := ct.New(t, new(ct.Fake).Factory(), cistern.Config{Name: "db", MaxSize: 1, Observer: otelcistern.Observer(provider)})
		_, err := otelcistern.Watch(pool, provider)
		require.NoError(t, err)
		ct.Borrow(t, pool)
		for i := range 99 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			if i >= 5 {
				time.AfterFunc(time.Millisecond, cancel)
			}
			_, err := pool.Acquire(ctx)
			require.Error(t, err)
			cancel()
		}
		_, values := collect(t, reader)
		assert.Subset(t, values, map[string]float64{c + "wait_time.count{" + db + "}": 1, c + "timeouts{" + db + "}": 5})
	})
}

func TestTheLimitTheQuotaAndClosingAreReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, provider := newReader()
		quota := cistern.NewQuota(1)
		ct.Borrow(t, ct.New(t, new(ct.Fake).Factory(), cistern.Config{Quota: quota}))
		pool := ct.New(t, new(ct.Fake).Factory(), cistern.Config{Name: "db", MaxSize: 3, Quota: quota})
		_, err := otelcistern.Watch(pool, provider)
		require.NoError(t, err)
		require.ErrorIs(t, pool.Ping(t.Context()), cistern.ErrTimeout)
		_, values := collect(t, reader)
		assert.Subset(t, values, map[string]float64{
			"cistern.limit{" + db + "}": 3, "cistern.quota_size{" + db + "}": 1, "cistern.quota_waits{" + db + "}": 1, "cistern.closed{" + db + "}": 0,
		})

		require.NoError(t, pool.Close(t.Context()))
		_, values = collect(t, reader)
		assert.Subset(t, values, map[string]float64{"cistern.closed{" + db + "}": 1})
	})
}

func TestExtraAttributesAreOnEverything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, provider := newReader()
		system := attribute.String("db.system.name", "postgresql")
		options := []otelcistern.Option{provider, otelcistern.WithAttributes(system), otelcistern.WithAttributes(attribute.String(c+"pool.name", "other"))}
		recorder := tracetest.NewSpanRecorder()
		ctx, _ := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)).Tracer("test").Start(t.Context(), "request")
		_, err := otelcistern.Watch(busyDay(ctx, t, "db", otelcistern.Observer(options...)), options...)
		require.NoError(t, err)

		_, values := collect(t, reader)
		require.Contains(t, values, c+"use_time{"+db+",db.system.name=postgresql}")
		for series := range values {
			assert.Regexp(t, db+".*db.system.name=postgresql", series)
		}
		assert.Contains(t, recorder.Ended()[0].Attributes(), system)
	})
}

func TestAKeyedPoolsSeriesDoNotGrowWithItsKeys(t *testing.T) {
	var fake ct.Fake
	reader, provider := newReader()
	pool, err := keyed.New(func(int) cistern.Factory[*ct.Resource] { return fake.Factory() }, cistern.Config{Name: "db", Observer: otelcistern.Observer(provider)})
	require.NoError(t, err)
	defer func() { require.NoError(t, pool.Close(t.Context())) }()
	_, err = otelcistern.Watch(pool, provider)
	require.NoError(t, err)
	for key := range 100 {
		require.NoError(t, pool.Do(t.Context(), key, func(*ct.Resource) error { return nil }))
	}
	_, values := collect(t, reader)
	for series := range values {
		assert.Regexp(t, db+"[,}]", series)
	}
	assert.Subset(t, values, map[string]float64{c + "use_time.count{" + db + "}": 100, "cistern.acquires{cistern.outcome=acquired," + db + "}": 100})
}

func TestThePrefixCanBeChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, provider := newReader()
		prefix := otelcistern.WithPrefix("workers")
		pool := busyDay(t.Context(), t, "pdf", otelcistern.Observer(provider, prefix))
		_, err := otelcistern.Watch(pool, provider, prefix)
		require.NoError(t, err)
		_, values := collect(t, reader)
		assert.Subset(t, values, map[string]float64{"workers.limit{workers.pool.name=pdf}": 1, "workers.use_time{workers.pool.name=pdf}": 1})
		for name := range values {
			assert.NotContains(t, name, "db.client")
		}

		_, err = otelcistern.Watch(pool, provider, otelcistern.WithPrefix("no spaces"))
		require.ErrorContains(t, err, "no spaces")
	})
}

func TestAWaitShowsOnTheCallersTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder := tracetest.NewSpanRecorder()
		ctx, request := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)).Tracer("test").Start(t.Context(), "request")
		busyDay(ctx, t, "db", otelcistern.Observer())

		spans := recorder.Ended()
		require.Len(t, spans, 2, "an acquire that does not wait makes no span")
		for i, took := range []time.Duration{20 * time.Millisecond, 5 * time.Second} {
			assert.Equal(t, "cistern.acquire", spans[i].Name())
			assert.Equal(t, request.SpanContext(), spans[i].Parent())
			assert.Equal(t, took, spans[i].EndTime().Sub(spans[i].StartTime()))
		}
		assert.Equal(t, codes.Unset, spans[0].Status().Code)
		assert.Contains(t, spans[1].Status().Description, "timed out")
	})
}
