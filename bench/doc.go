// Package bench measures cistern beside other Go pools. It is a module of its
// own so that their dependencies burden nothing else. Run it with "make bench".
package bench
