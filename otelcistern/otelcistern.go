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

type settings struct {
	provider metric.MeterProvider
	prefix   string
}

func resolve(options []Option) (metric.Meter, prefix) {
	s := settings{prefix: "db.client.connection."}
	for _, option := range options {
		option(&s)
	}
	if s.provider == nil {
		s.provider = otel.GetMeterProvider()
	}
	return s.provider.Meter(scope), prefix(s.prefix)
}

type prefix string

func (p prefix) name(rest string) string { return string(p) + rest }

func (p prefix) pool(name string) attribute.KeyValue {
	return attribute.String(p.name("pool.name"), strings.ToValidUTF8(name, "\uFFFD"))
}
