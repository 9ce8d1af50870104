// Pgservice is an HTTP service over pooled PostgreSQL connections.
//
//	echo postgres://user:password@localhost/db > url.txt
//	go run ./pgservice -url-file url.txt
//	curl -X POST 'localhost:8080/transfer?from=a&to=b'
//
// It reads the file again on SIGHUP, and shuts down gracefully on SIGINT or SIGTERM.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/pgxcistern"
)

type service struct {
	login        atomic.Pointer[pgx.ConnConfig]
	users, batch *pgxcistern.Pool // separate, so that a slow report never makes a user wait
}

func newService(ctx context.Context, url string) (*service, error) {
	config, err := pgxcistern.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	s := &service{}
	s.login.Store(config.ConnConfig)
	config.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error {
		*c = *s.login.Load().Copy()
		return nil
	}
	config.Pool.Name, config.Pool.MaxSize, config.Pool.Strategy = "users", 4, cistern.MaxWaiters(8, cistern.Timeout(time.Second))
	if s.users, err = pgxcistern.NewWithConfig(ctx, config); err != nil {
		return nil, err
	}
	config.Pool.Name, config.Pool.MaxSize, config.Pool.Strategy = "batch", 1, cistern.Block()
	if s.batch, err = pgxcistern.NewWithConfig(ctx, config); err != nil {
		return nil, err
	}
	_, err = s.batch.Exec(ctx, "create table if not exists entries (account text check (account <> ''), amount int)")
	return s, err
}

// transfer moves one unit between two accounts.
func (s *service) transfer(w http.ResponseWriter, r *http.Request) {
	// The body is read before a connection is borrowed, or slow clients would hold them all.
	if err := r.ParseForm(); err != nil {
		http.Error(w, "the form could not be read", http.StatusBadRequest)
		return
	}
	ctx, from, to := r.Context(), r.FormValue("from"), r.FormValue("to")
	s.transact(ctx, w, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "insert into entries values ($1, -1)", from); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, "insert into entries values ($1, 1)", to)
		return err
	})
}

// transact runs work in a transaction, and answers the client.
func (s *service) transact(ctx context.Context, w http.ResponseWriter, work func(pgx.Tx) error) {
	// Only this error means that nothing was done and the client may safely retry.
	// An AcquireError that comes out of work is another pool's, from halfway through.
	conn, err := s.users.Acquire(ctx)
	if err != nil {
		w.Header().Set("Retry-After", "1")
		http.Error(w, "busy", http.StatusServiceUnavailable)
		return
	}
	defer conn.Release()
	if err := pgx.BeginFunc(ctx, conn, work); err != nil {
		log.Print(err)
		http.Error(w, "the request failed", http.StatusInternalServerError)
		return
	}
	fmt.Fprintln(w, "done")
}

// audit is the batch job.
func (s *service) audit(ctx context.Context) (entries, balance int, err error) {
	err = s.batch.QueryRow(ctx, "select count(*), coalesce(sum(amount), 0) from entries").Scan(&entries, &balance)
	return entries, balance, err
}

// rotate switches to new credentials. Running queries finish with the old ones.
func (s *service) rotate(url string) error {
	config, err := pgxcistern.ParseConfig(url)
	if err != nil {
		return err
	}
	s.login.Store(config.ConnConfig)
	s.users.Reset()
	s.batch.Reset()
	return nil
}

// serve runs until ctx ends. Then requests get to finish before the pools close.
func (s *service) serve(ctx context.Context, listener net.Listener) error {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /transfer", s.transfer)
	server := &http.Server{Handler: mux, ReadTimeout: 30 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(grace), s.users.Underlying().Close(grace), s.batch.Underlying().Close(grace))
}

func main() {
	urlFile := flag.String("url-file", "url.txt", "the `file` that holds the connection string")
	addr := flag.String("addr", "localhost:8080", "the address to serve on")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	url, err := os.ReadFile(*urlFile)
	check(err)
	s, err := newService(ctx, strings.TrimSpace(string(url)))
	check(err)
	listener, err := net.Listen("tcp", *addr)
	check(err)

	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	go func() {
		for range reload {
			url, err := os.ReadFile(*urlFile)
			if err == nil {
				err = s.rotate(strings.TrimSpace(string(url)))
			}
			if err != nil {
				log.Print(err)
			}
		}
	}()
	go func() {
		for range time.Tick(time.Minute) {
			entries, balance, err := s.audit(ctx)
			log.Printf("audit: %d entries, balance %d, error %v", entries, balance, err)
		}
	}()
	check(s.serve(ctx, listener))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
