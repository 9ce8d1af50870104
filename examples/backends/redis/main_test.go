//go:build unix

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/servers"
)

func TestEveryVisitIsCounted(t *testing.T) {
	visits, err := run(t.Context(), servers.Redis(t).Addr)
	require.NoError(t, err)
	assert.Equal(t, 100, visits)
}
