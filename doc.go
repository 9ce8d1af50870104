// Package cistern is a generic pool for resources that are costly to create:
// connections, subprocesses, parsers, licences.
//
// Describe the resource with a [Factory], make a [Pool] with [New], and borrow
// with [Pool.Do], or with [Pool.Acquire] and [Pooled.Release]. The pool grows on
// demand up to [Config].MaxSize, checks what it lends, and shrinks again. When
// nothing is ready, a [Strategy] says how long a caller waits.
//
// # Promises
//
//   - The limit holds. A resource counts from the start of Factory.New until
//     Factory.Destroy returns or it is detached.
//   - A resource has one holder at a time, and ending a loan twice is harmless.
//   - Nothing is lost. Each resource is destroyed exactly once, and no error,
//     timeout, cancellation or panic costs capacity.
//   - Callers are served in order of arrival, if they can still use the answer,
//     and leave on time whatever the factory does.
//   - A caller gets the factory's error only when nothing else can serve it, and a
//     failing backend is retried with a backoff.
//   - Nothing stale is lent: age, uses, invalidation and health are checked at
//     every hand-over, and checking is no load of its own.
//   - Leaks are named with no setting: timeouts, [Pool.Loans] and [Pool.Close]
//     show the line that borrowed.
//
// Every channel, timer and clock base belongs to one pool or quota, so a pool that is
// made inside a [testing/synctest] bubble runs on the bubble's clock.
package cistern
