// Package integration tests the pool against real PostgreSQL, PgBouncer, Redis and
// OpenSSL servers, which it starts on loopback.
package integration
