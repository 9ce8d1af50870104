//go:build unix

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/servers"
)

func TestTwoHundredTenantsShareFiftyConnections(t *testing.T) {
	s, err := run(t.Context(), servers.Postgres(t, "max_connections=50").URL())
	require.NoError(t, err)
	t.Logf("%d connections were made; waits: %v", s.Created, s.WaitTime)
	assert.EqualValues(t, tenants*(visitsEach+2), s.Acquired)
	assert.Zero(t, s.CreateFailures, s.LastError)
	assert.Positive(t, s.QuotaWaits)
	assert.Less(t, s.Created, s.Acquired/2, "places moved too often")
}
