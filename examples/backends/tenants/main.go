// Tenants serves 200 tenants from one PostgreSQL server that allows 50 connections.
//
// Each tenant has a schema of its own, and connections that see only that schema. A
// keyed pool holds them, and a quota moves the 50 places to whoever needs them. The
// program makes the schemas tenant_0 to tenant_199, and drops them as it ends.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/keyed"
)

const (
	tenants     = 200
	connections = 50
	visitsEach  = 20
)

type pool = keyed.Pool[string, *pgx.Conn]

func newPool(server *pgx.ConnConfig) (*pool, error) {
	return keyed.New(func(tenant string) cistern.Factory[*pgx.Conn] {
		config := server.Copy()
		config.RuntimeParams["search_path"] = pgx.Identifier{tenant}.Sanitize()
		return cistern.Factory[*pgx.Conn]{
			New:      func(ctx context.Context) (*pgx.Conn, error) { return pgx.ConnectConfig(ctx, config) },
			Validate: func(ctx context.Context, c *pgx.Conn) error { return c.Ping(ctx) },
			Reusable: reusable,
			Destroy:  disconnect,
		}
	}, cistern.Config{
		Name:     "db",
		MaxSize:  5,                             // for each tenant
		Quota:    cistern.NewQuota(connections), // for all of them
		Strategy: cistern.Timeout(time.Minute),
	})
}

// reusable keeps a connection after an SQL error, but not in the middle of something.
func reusable(c *pgx.Conn, _ error) bool {
	return !c.IsClosed() && !c.PgConn().IsBusy() && c.PgConn().TxStatus() == 'I'
}

// disconnect returns once the server has let go of the connection. Close returns
// sooner, and the tenant who got the place next could be told "too many clients".
func disconnect(ctx context.Context, c *pgx.Conn) error {
	pg := c.PgConn()
	if c.IsClosed() { // after an error, pgx closes in the background
		select {
		case <-pg.CleanupDone():
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	socket := pg.Conn()
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	pg.Frontend().Send(&pgproto3.Terminate{})
	if err := pg.Frontend().Flush(); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, socket) // until the server hangs up
	return err
}

// visit counts a visit in the tenant's own table, and returns the count.
func visit(ctx context.Context, db *pool, tenant string) (visits int, err error) {
	err = db.Do(ctx, tenant, func(c *pgx.Conn) error {
		return c.QueryRow(ctx, "update visits set n = n + 1 returning n").Scan(&visits)
	})
	return visits, err
}

// serve is one tenant's life, from its schema's beginning to its end.
func serve(ctx context.Context, db *pool, tenant string) (err error) {
	exec := func(sql string) error {
		return db.Do(ctx, tenant, func(c *pgx.Conn) error {
			_, err := c.Exec(ctx, sql)
			return err
		})
	}
	schema := pgx.Identifier{tenant}.Sanitize()
	if err := exec("create schema " + schema + "; create table visits as select 0 as n"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, exec("drop schema "+schema+" cascade"), db.Remove(ctx, tenant)) }()
	for want := 1; want <= visitsEach; want++ {
		if got, err := visit(ctx, db, tenant); err != nil {
			return err
		} else if got != want {
			return fmt.Errorf("%s counted %d visits, and not %d", tenant, got, want)
		}
	}
	return nil
}

// run serves all the tenants at once.
func run(ctx context.Context, url string) (cistern.Stats, error) {
	server, err := pgx.ParseConfig(url)
	if err != nil {
		return cistern.Stats{}, err
	}
	db, err := newPool(server)
	if err != nil {
		return cistern.Stats{}, err
	}
	errs := make([]error, tenants)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { errs[i] = serve(ctx, db, fmt.Sprint("tenant_", i)) })
	}
	wg.Wait()
	err = errors.Join(errors.Join(errs...), db.Close(ctx))
	return db.Stats(), err
}

func main() {
	url := flag.String("url", "postgres://localhost/postgres", "the PostgreSQL server")
	flag.Parse()
	s, err := run(context.Background(), *url)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d loans on %d connections, of which the server refused %d; waits: %v\n", s.Acquired, s.Created+s.CreateFailures, s.CreateFailures, s.WaitTime)
}
