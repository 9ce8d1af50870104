// Package integration tests the pool against real PostgreSQL, PgBouncer, Redis and
// OpenSSL servers, which it starts on loopback, and the manual against the code.
package integration
