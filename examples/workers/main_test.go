package main

import (
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	if code, err := strconv.Atoi(os.Getenv("WORKER_EXITS")); err == nil {
		os.Exit(code)
	}
	serveIfWorker()
	goleak.VerifyTestMain(m)
}

func TestAWorkerThatExitsAtOnceIsAPlainError(t *testing.T) {
	for code, want := range map[string]string{"0": "it exited before it was ready", "3": "exit status 3"} {
		t.Setenv("WORKER_EXITS", code)
		_, err := start(t.Context())
		assert.EqualError(t, err, "the worker did not start: "+want)
	}
}

func Example() {
	main()
	// Output:
	// ONE
	// TWO
	// THREE
	// FOUR
	// FIVE
	// SIX
	// SEVEN
	// the busiest worker did 3 jobs, and 0 are left running
}
