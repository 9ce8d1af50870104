module github.com/cistern/cistern/examples/testdb

go 1.25.0

replace github.com/cistern/cistern => ../../

require (
	github.com/jackc/pgx/v5 v5.14.1
	github.com/cistern/cistern v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1
	go.uber.org/goleak v1.3.0
)

require (
	github.com/jackc/pgpassfile v1.0.0 // indirect
	github.com/jackc/pgservicefile v0.0.0-20240606120523-5a60cdf6a761 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/text v0.41.0 // indirect
)
