package main

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheTour(t *testing.T) {
	out, err := exec.Command("go", "run", ".").CombinedOutput()
	require.NoError(t, err, "%s", out)
	for _, line := range []string{
		`through a pool of 4: \d`,
		`FailFast\(\) .* refused`,
		`Timeout\(100ms\) .* timed out`,
		`Block\(\) .* served`,
		`open loans: 1; .* main\.main \(main\.go:\d+\)`,
		`timeouts 1, rejected 1, created 4, in use 1`,
	} {
		assert.Regexp(t, line, string(out))
	}
}
