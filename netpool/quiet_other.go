//go:build ((unix && !aix) || windows) && !(linux && (amd64 || arm64))

package netpool

// surelyQuiet reports false: this system has no cheaper peek than peekNow.
func surelyQuiet(uintptr) bool { return false }
