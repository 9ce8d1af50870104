package sizing_test

import (
	"fmt"
	"time"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/sizing"
)

func ExampleSize() {
	load, _ := sizing.Load(2250, 2600*time.Microsecond)
	size, _ := sizing.Size(load, 0.01)
	fmt.Printf("%.2f Erlangs need %d, and %.2f%% wait\n", load, size, 100*sizing.WaitProbability(load, size))
	fmt.Println(sizing.Fleet{Instances: 8, Limit: 100, Reserve: 5}.Check(size))
	// Output:
	// 5.85 Erlangs need 13, and 0.79% wait
	// 8 instances × 13 is over the server's limit of 100 less a reserve of 5; each may have 11
}

func ExampleAdvise() {
	var pool *cistern.Pool[int] // a pool in service

	before := pool.Stats()
	time.Sleep(time.Minute)
	fmt.Println(sizing.Advise(before, pool.Stats(), time.Minute, pool.Loans()))
}
