package otelcistern_test

import (
	"context"
	"log"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/otelcistern"
)

func Example() {
	factory := cistern.Factory[int]{New: func(context.Context) (int, error) { return 1, nil }}

	pool, err := cistern.New(factory, cistern.Config{Name: "users", Observer: otelcistern.Observer()})
	if err != nil {
		log.Fatal(err)
	}
	registration, err := otelcistern.Watch(pool)
	if err != nil {
		log.Fatal(err)
	}

	// At shutdown:
	_ = registration.Unregister()
	_ = pool.Close(context.Background())
}
