// Package browser tests the debug page in headless Chromium. The tests are skipped
// where Chromium is not on PATH, unless CI is set.
package browser
