// Autosizechart reads the results of BenchmarkAutoSize, prints their medians as a
// Markdown table, and draws throughput against size with AutoSize across it.
package main

import (
	"flag"
	"fmt"
	"log"

	"golang.org/x/perf/benchfmt"
	"golang.org/x/perf/benchmath"
)

var sizes = []int{2, 4, 8, 16, 32, 64, 128}

type workload struct{ name, other, title string }

var workloads = []workload{
	{"contended", "waiting", "Transactions that update one of two rows"},
	{"waiting", "contended", "Queries that wait 10 ms"},
}

// results holds transactions a second, round by round, for each case and pool.
type results map[string][]float64

func read(paths []string) (results, error) {
	r, files := results{}, benchfmt.Files{Paths: paths}
	for files.Scan() {
		if result, ok := files.Result().(*benchfmt.Result); ok {
			_, parts := result.Name.Parts() // /case=x, /pool=y, -2
			if rate, ok := result.Value("transactions/s"); ok && len(parts) >= 2 {
				name := string(parts[0]) + string(parts[1])
				r[name] = append(r[name], rate)
			}
		}
	}
	return r, files.Err()
}

func (r results) median(name, pool string) float64 {
	rates := r["/case="+name+"/pool="+pool]
	if rates == nil {
		log.Fatalf("there is no result for %s with %s", name, pool)
	}
	return benchmath.AssumeNothing.Summary(benchmath.NewSample(rates, &benchmath.DefaultThresholds), 0.95).Center
}

func (r results) fixed(w workload, pool string, size int) float64 {
	return r.median(fmt.Sprint(w.name, "-", size), pool)
}

func (r results) fresh(w workload) float64    { return r.median(w.name+"-new", "cistern") }
func (r results) switched(w workload) float64 { return r.median(w.other+"-then-"+w.name, "cistern") }

func (r results) print() {
	fmt.Print("| Workload | Best fixed size | Its throughput | AutoSize, new pool | AutoSize, after a switch |\n|---|--:|--:|--:|--:|\n")
	for _, w := range workloads {
		var best float64
		var bestSize int
		for _, size := range sizes {
			if rate := max(r.fixed(w, "pgxpool", size), r.fixed(w, "database-sql", size)); rate > best {
				best, bestSize = rate, size
			}
		}
		share := func(rate float64) string { return fmt.Sprintf("%.0f (%.0f%%)", rate, 100*rate/best) }
		fmt.Printf("| %s | %d | %.0f | %s | %s |\n", w.title, bestSize, best, share(r.fresh(w)), share(r.switched(w)))
	}
}

func main() {
	chart := flag.String("chart", "autosize.svg", "the SVG `file` to draw")
	flag.Parse()
	r, err := read(flag.Args())
	if err != nil {
		log.Fatal(err)
	}
	r.print()
	if err := r.draw(*chart); err != nil {
		log.Fatal(err)
	}
}
