// Package together starts the goroutines of a test or a benchmark.
package together

import "sync"

// Run calls fn with each number below n, all at once, and waits for them.
func Run(n int, fn func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { fn(i) })
	}
	wg.Wait()
}
