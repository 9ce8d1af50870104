module github.com/cistern/cistern/test/integration

go 1.26.0

replace (
	github.com/cistern/cistern => ../../
	github.com/cistern/cistern/pgxcistern => ../../pgxcistern
)

require (
	github.com/jackc/pgx/v5 v5.14.1
	github.com/cistern/cistern v0.0.0-20270102185754-197bdfea64ba
	github.com/cistern/cistern/pgxcistern v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1
	golang.org/x/net v0.65.0
)

require (
	github.com/jackc/pgpassfile v1.0.0 // indirect
	github.com/jackc/pgservicefile v0.0.0-20240606120523-5a60cdf6a761 // indirect
	github.com/jackc/puddle/v2 v2.2.4 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/text v0.45.0 // indirect
)
