// Package pgxcistern is a pool of PostgreSQL connections with the methods of
// pgxpool, so that code written or generated for pgx v5 runs on it as it is.
//
// With no settings it recovers from a silent failover and from a primary that has
// turned read-only, stays in service when the server admits fewer connections than
// its size, and undoes a SET before the connection is lent again. Ordinary queries
// pay no round trip for any of this.
//
// It cannot see what a function does to the session, such as set_config or
// pg_advisory_lock, nor temporary tables. [Config].CleanAlways covers those.
//
// [Pool.Underlying] gives the [cistern.Pool], for statistics, metrics, the debug
// page and changes to a running pool.
package pgxcistern
