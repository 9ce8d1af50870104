module github.com/cistern/cistern/pgxcistern

go 1.25.0

// For work in this repository; users get the version that is required below.
replace github.com/cistern/cistern => ../

require (
	github.com/jackc/pgx/v5 v5.14.1
	github.com/cistern/cistern v0.0.0-20270102185754-197bdfea64ba
	github.com/stretchr/testify v1.12.1
	go.uber.org/goleak v1.3.0
)

require (
	github.com/jackc/pgpassfile v1.0.0 // indirect
	github.com/jackc/pgservicefile v0.0.0-20240606120523-5a60cdf6a761 // indirect
	github.com/jackc/puddle/v2 v2.2.4 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/sync v0.22.0 // indirect
	golang.org/x/text v0.41.0 // indirect
)
