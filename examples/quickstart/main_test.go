package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheTour(t *testing.T) {
	screen, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	require.NoError(t, err)
	stdout := os.Stdout
	os.Stdout = screen
	main()
	os.Stdout = stdout
	require.NoError(t, screen.Close())
	out, err := os.ReadFile(screen.Name())
	require.NoError(t, err)

	for _, line := range []string{
		`through a pool of 4: \d`,
		`FailFast\(\) .* refused`,
		`Timeout\(100ms\) .* timed out`,
		`Block\(\) .* served`,
		`open loans: 1; .*\.main \(main\.go:\d+\)`,
		`timeouts 1, rejected 1, created 4, in use 1`,
	} {
		assert.Regexp(t, line, string(out))
	}
}
