// Poolsize prints how often and how long callers wait at each size of a pool, and
// marks the smallest that meets a target.
//
//	poolsize -rate 2250 -hold 2.6ms
//	poolsize -rate 2250 -hold 2.6ms -target 0.1% -instances 8 -limit 100 -reserve 5
//
// It exits with 2 for bad input, and with 1 if the fleet is over the server's limit.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/cistern/cistern/internal/human"
	"github.com/cistern/cistern/sizing"
)

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

func run(args []string, stdout, stderr io.Writer) int {
	q, err := parse(args, stdout)
	if err == nil {
		err = q.answer(stdout)
	}
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return 0
	}
	_, _ = fmt.Fprintln(stderr, "poolsize:", strings.TrimPrefix(err.Error(), "sizing: "))
	if errors.Is(err, sizing.ErrOverLimit) {
		return 1
	}
	return 2
}

type question struct {
	rate, target float64
	hold         time.Duration
	fleet        sizing.Fleet
}

func parse(args []string, help io.Writer) (question, error) {
	q := question{target: 0.01}
	flags := flag.NewFlagSet("poolsize", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Float64Var(&q.rate, "rate", 0, "acquires a second at the peak, on one instance (required)")
	flags.Func("hold", "the mean `duration` of a loan, such as 2.6ms (required)", func(s string) (err error) {
		q.hold, err = time.ParseDuration(s)
		return err
	})
	flags.Func("target", "the `share` of callers who may wait, as 1% or 0.01 (default 1%)", func(s string) (err error) {
		number, percent := strings.CutSuffix(s, "%")
		if q.target, err = strconv.ParseFloat(number, 64); percent {
			q.target /= 100
		}
		if err != nil || !(q.target > 0 && q.target < 1) {
			return errors.New("want a share between 0 and 1, such as 0.01, or a percentage, such as 1%")
		}
		return nil
	})
	flags.IntVar(&q.fleet.Instances, "instances", 1, "instances of the service, each with its own pool")
	flags.IntVar(&q.fleet.Limit, "limit", 0, "the server's connection limit (default none)")
	flags.IntVar(&q.fleet.Reserve, "reserve", 0, "connections of the limit that are kept for others")

	err := flags.Parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		flags.SetOutput(help)
		flags.Usage()
	case err != nil:
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q; try -h", flags.Arg(0))
	case q.rate == 0 || q.hold == 0:
		err = errors.New("-rate and -hold must be given and above 0, as in: poolsize -rate 2250 -hold 2.6ms")
	case q.fleet.Limit != 0 || q.fleet.Instances < 1:
		_, err = q.fleet.MaxSize()
	case q.fleet.Reserve != 0:
		err = errors.New("-reserve needs -limit")
	}
	return q, err
}

func (q question) answer(out io.Writer) error {
	load, err := sizing.Load(q.rate, q.hold)
	if err != nil {
		return err
	}
	best, err := sizing.Size(load, q.target)
	if err != nil {
		return err
	}

	var text strings.Builder
	fmt.Fprintf(&text, "Load: %s Erlangs (%v a second × %v)\n\n", human.Number(load), q.rate, q.hold)
	fmt.Fprint(&text, "size\twaiting\tmean wait\tp99 wait\t\n")
	// About ten rows, from the least size that keeps up to a little past the best.
	least := int(load) + 1
	step := (best-least)/8 + 1
	for size := best - (best-least)/step*step; size <= best+2*step; size += step {
		wait, err := sizing.Predict(q.rate, q.hold, size)
		if err != nil {
			return err
		}
		mark := ""
		if size == best {
			mark = "  <- the smallest with at most " + human.Percent(q.target) + " waiting"
		}
		fmt.Fprintf(&text, "%d\t%s\t%v\t%v\t%s\n", size, human.Percent(wait.Probability), human.Duration(wait.Mean()), human.Duration(wait.Quantile(0.99)), mark)
	}

	var overLimit error
	if q.fleet.Limit != 0 {
		overLimit = q.fleet.Check(best)
	}
	if f := q.fleet; overLimit == nil && (f.Limit != 0 || f.Instances > 1) {
		fmt.Fprintf(&text, "\nFleet: %d × %d = %.0f connections", f.Instances, best, float64(f.Instances)*float64(best))
		if f.Limit != 0 {
			fmt.Fprintf(&text, ", within the %d available", f.Limit-f.Reserve)
		}
		fmt.Fprintln(&text)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	_, err = io.WriteString(table, text.String())
	return errors.Join(err, table.Flush(), overLimit)
}
