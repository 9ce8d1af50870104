// Package otelcistern reports pools to OpenTelemetry, by the conventions for
// db.client.connection. It has two parts, as histograms need every event while
// gauges and counters are read at each collection:
//
//	pool, err := cistern.New(factory, cistern.Config{Observer: otelcistern.Observer()})
//	registration, err := otelcistern.Watch(pool)
//
// Figures that the conventions lack are named cistern.*.
package otelcistern

import (
	"slices"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

const scope = "github.com/cistern/cistern/otelcistern"

// An Option changes a default. Give [Observer] and [Watch] the same ones.
type Option func(*settings)

// WithMeterProvider replaces the global provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(s *settings) { s.provider = provider }
}

// WithPrefix replaces "db.client.connection" in the names of metrics and
// attributes, for a pool of something else.
func WithPrefix(prefix string) Option {
	return func(s *settings) { s.prefix = strings.TrimSuffix(prefix, ".") + "." }
}

// WithAttributes adds attributes to every metric and span, such as the conventions'
// db.system.name and db.namespace. It cannot replace those that the package sets.
func WithAttributes(attributes ...attribute.KeyValue) Option {
	attributes = slices.Clone(attributes)
	return func(s *settings) { s.extra = append(s.extra, attributes...) }
}

type settings struct {
	provider metric.MeterProvider
	prefix   string
	extra    []attribute.KeyValue
}

func resolve(options []Option) (metric.Meter, *settings) {
	s := &settings{prefix: "db.client.connection."}
	for _, option := range options {
		option(s)
	}
	if s.provider == nil {
		s.provider = otel.GetMeterProvider()
	}
	return s.provider.Meter(scope), s
}

func (s *settings) name(rest string) string { return s.prefix + rest }

// attributes lists the package's own last, as the last of a key wins.
func (s *settings) attributes(pool string, own ...attribute.KeyValue) []attribute.KeyValue {
	name := attribute.String(s.name("pool.name"), strings.ToValidUTF8(pool, "\uFFFD"))
	return slices.Concat(s.extra, []attribute.KeyValue{name}, own)
}
