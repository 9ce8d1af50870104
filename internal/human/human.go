// Package human rounds figures to what a person takes in at a glance.
package human

import (
	"fmt"
	"time"
)

// Duration keeps three significant digits, or whole seconds from a minute up.
func Duration(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 && unit < time.Second {
		unit *= 10
	}
	if d >= time.Minute {
		unit = time.Second
	}
	return d.Round(unit)
}

// Number keeps three significant digits, or the whole part if that is longer.
func Number(v float64) string {
	switch {
	case v >= 100:
		return fmt.Sprintf("%.0f", v)
	case v > 0 && v < 0.001:
		return "<0.001"
	}
	return fmt.Sprintf("%.3g", v)
}

// Percent shows a share of 1 as a percentage.
func Percent(share float64) string { return Number(100*share) + "%" }

// Count puts n before a noun, which takes an s unless n is 1.
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
