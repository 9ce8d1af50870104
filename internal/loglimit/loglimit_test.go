package loglimit

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEachMessageIsLoggedOnceInAPause(t *testing.T) {
	var l Limiter
	for _, step := range []struct {
		text       string
		at         time.Duration
		ok         bool
		suppressed int
	}{{"a", 0, true, 0}, {"a", 0, false, 0}, {"b", 1, true, 0}, {"a", Pause - 1, false, 0}, {"a", Pause, true, 2}, {"a", 2 * Pause, true, 0}} {
		ok, suppressed := l.Allow(step.text, step.at)
		assert.Equal(t, step.ok, ok, step)
		assert.Equal(t, step.suppressed, suppressed, step)
	}
}
