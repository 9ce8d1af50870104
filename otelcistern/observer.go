package otelcistern

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/trace"

	"github.com/cistern/cistern"
)

// Observer returns an observer, for any number of pools, that records the
// histograms wait_time, use_time and create_time. As the conventions ask, they leave
// out failed acquires and creates. An acquire that waits or fails becomes a span,
// "cistern.acquire", on the caller's trace.
//
// An instrument that cannot be made is reported to [otel.Handle].
func Observer(options ...Option) cistern.Observer {
	meter, settings := resolve(options)
	wait := histogram(meter, settings.name("wait_time"), "The time it took to obtain a connection from the pool.")
	use := histogram(meter, settings.name("use_time"), "The time between borrowing a connection and returning it.")
	create := histogram(meter, settings.name("create_time"), "The time it took to create a connection.")

	var byPool sync.Map // of options built once, as building them allocates
	record := func(ctx context.Context, h metric.Float64Histogram, pool string, d time.Duration) {
		options, ok := byPool.Load(pool)
		if !ok {
			options = []metric.RecordOption{metric.WithAttributes(settings.attributes(pool)...)}
			byPool.Store(pool, options)
		}
		h.Record(ctx, d.Seconds(), options.([]metric.RecordOption)...)
	}
	return cistern.Observer{
		Acquired: func(ctx context.Context, e cistern.AcquireEvent) {
			if e.Err == nil {
				record(ctx, wait, e.Pool, e.Waited)
			}
			if e.Waited > 0 || e.Err != nil {
				traceWait(ctx, settings, e)
			}
		},
		Released: func(e cistern.ReleaseEvent) { record(context.Background(), use, e.Pool, e.Held) },
		Created: func(e cistern.CreateEvent) {
			if e.Err == nil {
				record(context.Background(), create, e.Pool, e.Took)
			}
		},
	}
}

func histogram(meter metric.Meter, name, description string) metric.Float64Histogram {
	// The SDK's own buckets would put everything under 5 s into one.
	h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
		metric.WithExplicitBucketBoundaries(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50))
	if err != nil {
		otel.Handle(err)
		return noop.Float64Histogram{}
	}
	return h
}

func traceWait(ctx context.Context, settings *settings, e cistern.AcquireEvent) {
	parent := trace.SpanFromContext(ctx)
	if !parent.IsRecording() {
		return
	}
	now := time.Now()
	_, span := parent.TracerProvider().Tracer(scope).Start(ctx, "cistern.acquire",
		trace.WithTimestamp(now.Add(-e.Waited)), trace.WithAttributes(settings.attributes(e.Pool)...))
	if e.Err != nil {
		span.SetStatus(codes.Error, e.Err.Error())
	}
	span.End(trace.WithTimestamp(now))
}
