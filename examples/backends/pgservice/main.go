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
	"github.com/cistern/cistern/examples/backends/pgfactory"
)

type service struct {
	url          atomic.Pointer[string]
	users, batch *cistern.Pool[*pgx.Conn] // separate, so that a slow report never makes a user wait
}

func newService(ctx context.Context, url string) (s *service, err error) {
	s = &service{}
	s.url.Store(&url)
	factory := pgfactory.New(func() string { return *s.url.Load() })
	if s.users, err = cistern.New(factory, cistern.Config{Name: "users", MaxSize: 4, Strategy: cistern.MaxWaiters(8, cistern.Timeout(time.Second))}); err != nil {
		return nil, err
	}
	if s.batch, err = cistern.New(factory, cistern.Config{Name: "batch", MaxSize: 1, Strategy: cistern.Block()}); err != nil {
		return nil, err
	}
	return s, s.batch.Do(ctx, func(c *pgx.Conn) error {
		_, err := c.Exec(ctx, "create table if not exists entries (account text check (account <> ''), amount int)")
		return err
	})
}

// transfer moves one unit between two accounts, in a transaction.
func (s *service) transfer(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	err := s.users.Do(ctx, func(c *pgx.Conn) error {
		return pgx.BeginFunc(ctx, c, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, "insert into entries values ($1, -1)", r.FormValue("from")); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, "insert into entries values ($1, 1)", r.FormValue("to"))
			return err
		})
	})
	var noConnection *cistern.AcquireError
	switch {
	case errors.As(err, &noConnection): // nothing was done, so the client may safely retry
		w.Header().Set("Retry-After", "1")
		http.Error(w, "busy", http.StatusServiceUnavailable)
	case err != nil:
		log.Print(err)
		http.Error(w, "the transfer failed", http.StatusInternalServerError)
	default:
		fmt.Fprintln(w, "done")
	}
}

// audit is the batch job.
func (s *service) audit(ctx context.Context) (entries, balance int, err error) {
	err = s.batch.Do(ctx, func(c *pgx.Conn) error {
		return c.QueryRow(ctx, "select count(*), coalesce(sum(amount), 0) from entries").Scan(&entries, &balance)
	})
	return entries, balance, err
}

// rotate switches to new credentials. Running queries finish with the old ones.
func (s *service) rotate(url string) {
	s.url.Store(&url)
	s.users.Invalidate()
	s.batch.Invalidate()
}

// serve runs until ctx ends. Then requests get to finish before the pools close.
func (s *service) serve(ctx context.Context, listener net.Listener) error {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /transfer", s.transfer)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(grace), s.users.Close(grace), s.batch.Close(grace))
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
			if url, err := os.ReadFile(*urlFile); err != nil {
				log.Print(err)
			} else {
				s.rotate(strings.TrimSpace(string(url)))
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
