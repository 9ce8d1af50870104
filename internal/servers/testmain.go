//go:build unix

package servers

import (
	"fmt"
	"os"
	"slices"
	"testing"
)

// Main lets a TestMain, which has no testing.TB, start servers. It calls run with
// one that serves this package only, stops the servers and exits with run's code.
// Where a program is missing, all the tests are skipped, or fail if CI is set.
func Main(run func(tb testing.TB) (code int)) {
	var p program
	p.exit(run(&p))
}

// A program is the part of testing.TB that a Server uses.
type program struct {
	testing.TB
	cleanups []func()
}

func (*program) Helper()             {}
func (p *program) Cleanup(fn func()) { p.cleanups = append(p.cleanups, fn) }
func (p *program) Fatal(args ...any) { p.Fatalf("%s", fmt.Sprint(args...)) }

func (p *program) Fatalf(format string, args ...any) {
	fmt.Fprintln(os.Stderr, fmt.Sprintf(format, args...))
	p.exit(1)
}

func (p *program) Skipf(format string, args ...any) {
	fmt.Println(fmt.Sprintf(format, args...))
	p.exit(0)
}

func (p *program) exit(code int) {
	cleanups := p.cleanups
	p.cleanups = nil // one that fails comes back here
	for _, fn := range slices.Backward(cleanups) {
		fn()
	}
	os.Exit(code)
}
