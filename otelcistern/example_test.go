package otelcistern_test

import (
	"context"
	"log"

	"go.opentelemetry.io/otel/attribute"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/otelcistern"
)

func Example() {
	factory := cistern.Factory[int]{New: func(context.Context) (int, error) { return 1, nil }}

	system := otelcistern.WithAttributes(attribute.String("db.system.name", "postgresql"))
	pool, err := cistern.New(factory, cistern.Config{Name: "users", Observer: otelcistern.Observer(system)})
	if err != nil {
		log.Fatal(err)
	}
	registration, err := otelcistern.Watch(pool, system)
	if err != nil {
		log.Fatal(err)
	}

	// At shutdown:
	_ = registration.Unregister()
	_ = pool.Close(context.Background())
}
