module github.com/cistern/cistern/test/stress

go 1.25.0

replace github.com/cistern/cistern => ../../

require (
	github.com/cistern/cistern v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1
	go.uber.org/goleak v1.3.0
	pgregory.net/rapid v1.3.0
)

require go.yaml.in/yaml/v3 v3.0.5 // indirect
