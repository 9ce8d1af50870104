// Package testdb gives each test a PostgreSQL database of its own, from a pool of
// clones of one template. It is meant to be copied, with main_test.go, and needs
// PostgreSQL 13 or later and a role that may create databases.
package testdb

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/cisterntest"
)

const (
	patience    = 2 * time.Minute // for one clone or drop on a busy server
	hangUpGrace = 5 * time.Second // for the server to notice that a client has left
)

// Databases is the databases of one run of a package's tests. Several runs can
// share a server.
type Databases struct {
	// Pool lends the names of the databases.
	Pool *cistern.Pool[string]

	server *url.URL
	run    string    // the start of every database's name
	owner  *pgx.Conn // named after the run, to show other runs that it is alive
	clones atomic.Int64
}

// Open makes a template on the server, fills it by calling migrate with its URL,
// and returns a pool of up to size clones. Migrate must close its connections.
func Open(ctx context.Context, serverURL string, size int, migrate func(ctx context.Context, url string) error) (*Databases, error) {
	server, err := url.Parse(serverURL)
	if err != nil || server.Scheme != "postgres" && server.Scheme != "postgresql" {
		return nil, errors.New("testdb: the server's address must be a URL such as postgres://user@localhost/postgres")
	}
	d := &Databases{server: server, run: "testdb_" + strings.ToLower(rand.Text())}
	config, err := pgx.ParseConfig(serverURL)
	if err != nil {
		return nil, err
	}
	config.RuntimeParams["application_name"] = d.run
	if d.owner, err = pgx.ConnectConfig(ctx, config); err != nil {
		return nil, err
	}

	if err = d.exec(ctx, "create database "+d.template()); err == nil {
		err = migrate(ctx, d.URL(d.template()))
	}
	if err == nil {
		d.Pool, err = cistern.New(cistern.Factory[string]{New: d.create, Reset: d.reset, Destroy: d.drop}, cistern.Config{
			Name:           "testdb",
			MaxSize:        size,
			CreateTimeout:  patience,
			CheckTimeout:   patience, // it limits Reset, and its default of a second is for a ping
			DestroyTimeout: patience,
			LeakThreshold:  patience, // logs who holds a database while a suite hangs
		})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("testdb: %w", err), d.sweep())
	}
	return d, nil
}

// Borrow returns the URL of a database that is as migrate left it, and is the test's
// alone until it ends. The test fails if it leaves a connection to it open.
func (d *Databases) Borrow(t testing.TB) string {
	t.Helper()
	name := cisterntest.Borrow(t, d.Pool)
	t.Cleanup(func() {
		t.Helper()
		if err := d.awaitHangUp(name); err != nil {
			t.Errorf("testdb: %v", err)
		}
	})
	return d.URL(name)
}

// URL returns the address of the named database.
func (d *Databases) URL(name string) string {
	u, query := *d.server, d.server.Query()
	query.Del("dbname") // either would override the path
	query.Del("database")
	u.Path, u.RawQuery = "/"+name, strings.ReplaceAll(query.Encode(), "+", "%20")
	return u.String()
}

// Close drops the template and every clone, lent or not. Its error names each test
// that took a database from Pool and never released it.
func (d *Databases) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	return errors.Join(cisterntest.Close(ctx, d.Pool), d.sweep())
}

func (d *Databases) template() string { return d.run + "_template" }

func (d *Databases) create(ctx context.Context) (string, error) {
	name := fmt.Sprint(d.run, "_", d.clones.Add(1))
	return name, d.clone(ctx, name)
}

// reset clones the template again. Truncating the tables would lose the template's
// rows, and keep a test's changes to the schema.
func (d *Databases) reset(ctx context.Context, name string) error {
	if err := d.drop(ctx, name); err != nil {
		return err
	}
	return d.clone(ctx, name)
}

func (d *Databases) clone(ctx context.Context, name string) error {
	return d.exec(ctx, "create database "+name+" template "+d.template())
}

func (d *Databases) drop(ctx context.Context, name string) error {
	return d.exec(ctx, "drop database if exists "+name+" with (force)")
}
