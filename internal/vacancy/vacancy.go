// Package vacancy lets package keyed forget an unused pool, without adding to the
// API of package cistern.
package vacancy

// Watch has a *cistern.Pool call vacant, with no lock held, each time that it is
// left with no resource, no factory call and no caller. It must be called before
// the pool is used. Package cistern sets it.
//
// The function that it returns closes the pool if that is still so, in one step,
// and reports whether it did. A caller who arrives just then gets ErrClosed.
var Watch func(pool any, vacant func()) (closeIfVacant func() bool)
