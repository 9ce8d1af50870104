// Workers pools subprocesses that are slow to start and to stop, and replaces each
// after three jobs, as one does with a converter that leaks memory. The program
// is its own worker.
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/cistern/cistern"
)

type worker struct {
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Reader
}

// start may use CommandContext: ctx kills a worker that is too slow to start, and
// never ends once start has succeeded.
func start(ctx context.Context) (*worker, error) {
	cmd := exec.CommandContext(ctx, os.Args[0])
	cmd.Env = append(os.Environ(), "WORKER=1")
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	w := &worker{cmd, in, bufio.NewReader(out)}
	if _, err := w.out.ReadString('\n'); err != nil {
		exit := cmp.Or(w.Close(ctx), errors.New("it exited before it was ready"))
		return nil, fmt.Errorf("the worker did not start: %w", exit)
	}
	return w, nil
}

// Close returns only when the process is gone, so MaxSize limits live processes.
func (w *worker) Close(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { _ = w.cmd.Process.Kill() })()
	_ = w.in.Close() // asks it to exit; Wait tells how that went
	return w.cmd.Wait()
}

func (w *worker) shout(job string) (string, error) {
	if _, err := fmt.Fprintln(w.in, job); err != nil {
		return "", err
	}
	return w.out.ReadString('\n')
}

func main() {
	serveIfWorker()
	ctx := context.Background()
	// MinIdle starts the next worker ahead of need, so jobs seldom wait for one.
	pool, err := cistern.New(cistern.Factory[*worker]{New: start}, cistern.Config{MaxSize: 3, MinIdle: 1, MaxUses: 3})
	if err != nil {
		log.Fatal(err)
	}
	busiest, jobs := 0, map[int]int{}
	for job := range strings.FieldsSeq("one two three four five six seven") {
		err := pool.Do(ctx, func(w *worker) error {
			jobs[w.cmd.Process.Pid]++
			busiest = max(busiest, jobs[w.cmd.Process.Pid])
			result, err := w.shout(job)
			fmt.Print(result)
			return err
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	if err := pool.Close(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println("the busiest worker did", busiest, "jobs, and", pool.Stats().Total, "are left running")
}

func serveIfWorker() {
	if os.Getenv("WORKER") == "" {
		return
	}
	time.Sleep(200 * time.Millisecond)
	fmt.Println("ready")
	for jobs := bufio.NewScanner(os.Stdin); jobs.Scan(); {
		fmt.Println(strings.ToUpper(jobs.Text()))
	}
	time.Sleep(200 * time.Millisecond)
	os.Exit(0)
}
