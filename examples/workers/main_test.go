package main

import (
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	serveIfWorker()
	goleak.VerifyTestMain(m)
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
