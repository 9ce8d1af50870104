// Package stress looks for the faults that nobody has thought of: a property test
// against a model of the pool's promises, a concurrent chaos test, and a simulation
// of a backend in bad weather. It is a module of its own to keep its dependencies
// out of the core's go.mod.
package stress
