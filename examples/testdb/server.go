package testdb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// connected calls fn with a new connection to the server. It does not pass on ctx's
// cancellation: the server would carry on with an abandoned statement, and a clone
// could then appear after the sweep.
func (d *Databases) connected(ctx context.Context, fn func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, d.server.String())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return fn(ctx, conn)
}

func (d *Databases) exec(ctx context.Context, sql string) error {
	return d.connected(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sql)
		return err
	})
}

// awaitHangUp returns an error if the database keeps a client for hangUpGrace.
func (d *Databases) awaitHangUp(name string) error {
	return d.connected(context.Background(), func(ctx context.Context, conn *pgx.Conn) error {
		for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
			rows, _ := conn.Query(ctx, "select query from pg_stat_activity where datname = $1 and backend_type = 'client backend'", name)
			queries, err := pgx.CollectRows(rows, pgx.RowTo[string])
			if err != nil || len(queries) == 0 {
				return err
			}
			if time.Since(start) > hangUpGrace {
				return fmt.Errorf("the test left connections open, whose last queries were %q", queries)
			}
		}
	})
}

// leftovers finds the databases of the given run, and of the role's runs that are
// no longer connected, having panicked, timed out or been killed.
const leftovers = `
	select datname
	from pg_database, substring(datname::text from '^(testdb_[a-z2-7]{26})_(?:template|[0-9]+)$') as run
	where pg_get_userbyid(datdba) = current_user and run is not null
	and (run = $1 or not exists (select from pg_stat_activity where application_name = run))`

// sweep drops the leftovers, and ends the run.
func (d *Databases) sweep() error {
	defer d.owner.Close(context.Background())
	return d.connected(context.Background(), func(ctx context.Context, conn *pgx.Conn) error {
		rows, _ := conn.Query(ctx, leftovers, d.run)
		names, err := pgx.CollectRows(rows, pgx.RowTo[string])
		for _, name := range names {
			err = errors.Join(err, d.drop(ctx, name))
		}
		return err
	})
}
