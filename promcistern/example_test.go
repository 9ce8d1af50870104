package promcistern_test

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/promcistern"
)

func ExampleNewCollector() {
	var users, batch *cistern.Pool[int] // pools in service

	prometheus.MustRegister(promcistern.NewCollector(users), promcistern.NewCollector(batch))
}
