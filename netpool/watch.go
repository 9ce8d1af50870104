package netpool

import (
	"context"
	"sync"
	"time"
)

// grace is how long a call may run before its cancellation is listened for. Most
// calls are over by then, and listening costs a tenth of a quick one.
const grace = 5 * time.Millisecond

// A watch interrupts a call when the call's context ends. It serves one call at a time.
type watch struct {
	interrupt func()
	timer     *time.Timer // runs listen

	mu   sync.Mutex
	ctx  context.Context // nil between calls
	stop func() bool     // nil until listen has run
}

func (w *watch) begin(ctx context.Context) {
	w.mu.Lock()
	w.ctx = ctx
	w.mu.Unlock()
	wait := grace
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline))
	}
	if w.timer == nil {
		w.timer = time.AfterFunc(wait, w.listen)
	} else {
		w.timer.Reset(wait)
	}
}

// listen may run late, during the next call, which is then merely watched early.
func (w *watch) listen() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx != nil && w.stop == nil {
		w.stop = context.AfterFunc(w.ctx, w.interrupt)
	}
}

// end reports whether the call was interrupted. If not, it will not be.
func (w *watch) end() (interrupted bool) {
	w.timer.Stop()
	w.mu.Lock()
	defer w.mu.Unlock()
	interrupted = w.stop != nil && !w.stop()
	w.ctx, w.stop = nil, nil
	return interrupted
}
