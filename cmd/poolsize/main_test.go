package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func poolsize(args string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	code = run(strings.Fields(args), &out, &errs)
	return code, out.String(), errs.String()
}

func TestTheTableMarksTheSmallestSize(t *testing.T) {
	for args, want := range map[string]string{
		"-rate 2250 -hold 2.6ms":                         `13 +0\.79% .* <-`,
		"-rate 2250 -hold 2.6ms -target 10%":             `10 +8\.84% .* <-`,
		"-rate 2250 -hold 2.6ms -target 0.1":             `10 +8\.84% .* <-`,
		"-rate 18000 -hold 2.6ms":                        `65 +0\.754% .* <-`,
		"-rate 1e6 -hold 1s":                             `1002\d\d\d .* <-`,
		"-rate 0.001 -hold 1us":                          ` 1 .* <-`,
		"-rate 2250 -hold 2.6ms -instances 7 -limit 100": `7 × 13 = 91 connections, within the 100`,
		"-h": `-rate`,
	} {
		code, stdout, stderr := poolsize(args)
		assert.Zero(t, code, stderr)
		assert.Regexp(t, want, stdout)
		assert.Less(t, strings.Count(stdout, "\n"), 20)
	}
}

func TestAFleetOverTheLimitFails(t *testing.T) {
	code, stdout, stderr := poolsize("-rate 2250 -hold 2.6ms -instances 8 -limit 100 -reserve 5")
	assert.Equal(t, 1, code)
	assert.Contains(t, stdout, "<-")
	assert.Equal(t, "poolsize: 8 instances × 13 is over the server's limit of 100 less a reserve of 5; each may have 11\n", stderr)
}

func TestBadInputGetsOneLine(t *testing.T) {
	const fine = "-rate 1 -hold 1s "
	for args, want := range map[string]string{
		"": "-rate and -hold", "-rate 1": "-hold", "-rate x": "-rate", "-rate 1 -hold 5": "missing unit",
		"-rate -1 -hold 1s": "rate", "-rate NaN -hold 1s": "rate", "-rate Inf -hold 1s": "rate",
		"-rate 1 -hold -1s": "hold", "-rate 1e9 -hold 1h": "load",
		fine + "-target 1": "1%", fine + "-target 0": "1%", fine + "-target NaN": "1%",
		fine + "-instances 0": "instance", fine + "-limit -1": "limit", fine + "-reserve 1": "-limit",
		fine + "extra": "extra", fine + "-nope": "-nope",
	} {
		code, stdout, stderr := poolsize(args)
		assert.Equal(t, 2, code, args)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, want)
		assert.Equal(t, 1, strings.Count(stderr, "\n"), stderr)
	}
}
