// Report turns benchmark results into Markdown tables of medians, with the ratio
// of the best peer to cistern, and draws the README's chart.
package main

import (
	"flag"
	"fmt"
	"log"
	"math"
	"slices"
	"strings"

	"golang.org/x/perf/benchfmt"
	"golang.org/x/perf/benchmath"
)

// A table holds one benchmark's samples. Rows and pools are in the order first seen.
type table struct {
	name        string
	rows, pools []string
	samples     map[[2]string][]float64
}

func (t *table) add(row, pool string, value float64) {
	if !slices.Contains(t.rows, row) {
		t.rows = append(t.rows, row)
	}
	if !slices.Contains(t.pools, pool) {
		t.pools = append(t.pools, pool)
	}
	t.samples[[2]string{row, pool}] = append(t.samples[[2]string{row, pool}], value)
}

// median is NaN where a pool was not measured.
func (t *table) median(row, pool string) float64 { return median(t.samples[[2]string{row, pool}]) }

func median(values []float64) float64 {
	if values == nil {
		return math.NaN()
	}
	sample := benchmath.NewSample(slices.Clone(values), &benchmath.DefaultThresholds)
	return benchmath.AssumeNothing.Summary(sample, 0.95).Center
}

// ratio is how many times better cistern is than the pool. It is the median over
// the rounds, not a ratio of medians: a virtual machine's speed jumps between
// rounds, and two medians can fall on opposite sides of a jump.
func (t *table) ratio(row, pool string) float64 {
	ours, theirs := t.samples[[2]string{row, "cistern"}], t.samples[[2]string{row, pool}]
	if strings.HasSuffix(row, "/s)") { // a rate, so more is better
		ours, theirs = theirs, ours
	}
	var ratios []float64
	for round := range min(len(ours), len(theirs)) {
		ratios = append(ratios, theirs[round]/ours[round])
	}
	return median(ratios)
}

// lead is the ratio to the best other pool. A bare channel is a yardstick, not a pool.
func (t *table) lead(row string) float64 {
	least := math.Inf(1)
	for _, pool := range t.pools {
		if ratio := t.ratio(row, pool); pool != "cistern" && pool != "channel" && ratio < least {
			least = ratio
		}
	}
	return least
}

func main() {
	chart := flag.String("chart", "", "draw the first benchmark into this SVG `file`")
	flag.Parse()
	tables, err := read(flag.Args())
	if err != nil {
		log.Fatal(err)
	}
	for _, t := range tables {
		t.print()
	}
	if *chart != "" && len(tables) > 0 {
		if err := drawChart(tables[0], *chart); err != nil {
			log.Fatal(err)
		}
	}
}

func read(paths []string) (tables []*table, err error) {
	files := benchfmt.Files{Paths: paths}
	for files.Scan() {
		result, ok := files.Result().(*benchfmt.Result)
		if !ok {
			continue
		}
		base, parts := result.Name.Parts() // Cycle, /case=x, /pool=y, -2
		if len(parts) < 2 {
			return nil, fmt.Errorf("benchmark %s has no case and pool", result.Name)
		}
		i := slices.IndexFunc(tables, func(t *table) bool { return t.name == string(base) })
		if i < 0 {
			i, tables = len(tables), append(tables, &table{name: string(base), samples: map[[2]string][]float64{}})
		}
		row, pool := strings.TrimPrefix(string(parts[0]), "/case="), strings.TrimPrefix(string(parts[1]), "/pool=")
		for _, v := range result.Values {
			switch v.Unit {
			case "sec/op":
				tables[i].add(row, pool, v.Value*1e9)
			case "B/op", "allocs/op": // benchstat shows these
			default:
				tables[i].add(row+" ("+v.Unit+")", pool, v.Value)
			}
		}
	}
	return tables, files.Err()
}

func (t *table) print() {
	fmt.Printf("\n| %s | %s | cistern's lead |\n|---|%s\n", t.name, strings.Join(t.pools, " | "), strings.Repeat("--:|", len(t.pools)+1))
	for _, row := range t.rows {
		cells := []string{row}
		for _, pool := range t.pools {
			cells = append(cells, number(t.median(row, pool)))
		}
		fmt.Printf("| %s | %s |\n", strings.Join(cells, " | "), number(t.lead(row)))
	}
}

func number(v float64) string {
	switch {
	case math.IsNaN(v) || math.IsInf(v, 0):
		return ""
	case v >= 100:
		return fmt.Sprintf("%.0f", v)
	}
	return fmt.Sprintf("%.3g", v)
}
