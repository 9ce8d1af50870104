package cistern

// idleSet holds the idle entries in three buffered channels, which are used in
// this order and only under Pool.mu. A single channel would lend every entry in
// turn, so none would ever be idle for long and the pool could not shrink.
type idleSet[T any] struct {
	warm   chan *entry[T] // the fast entries, some of which are lent; empty while anyone waits
	recent chan *entry[T] // frozen, and used or wanted since the last sweep
	spare  chan *entry[T] // the rest, most recently used first
}

// frozen counts the entries that are certain to be idle.
func (s *idleSet[T]) frozen() int { return len(s.recent) + len(s.spare) }

// reserve makes room for n entries in each channel, so that no send blocks.
func (s *idleSet[T]) reserve(n int) {
	if n <= cap(s.warm) {
		return
	}
	for _, ch := range []*chan *entry[T]{&s.warm, &s.recent, &s.spare} {
		larger := make(chan *entry[T], max(2*n, 4))
		for len(*ch) > 0 {
			larger <- <-*ch
		}
		*ch = larger
	}
}

// takeIdle removes the idle entry that is next in line, or returns nil.
func (p *Pool[T]) takeIdle() *entry[T] {
	for len(p.idle.warm) > 0 {
		if e := <-p.idle.warm; p.freeze(e) {
			return e
		}
	}
	switch {
	case len(p.idle.recent) > 0:
		return <-p.idle.recent
	case len(p.idle.spare) > 0:
		return <-p.idle.spare
	}
	return nil
}

// takeLive is takeIdle that destroys the expired entries on its way.
func (p *Pool[T]) takeLive(now instant) *entry[T] {
	for {
		e := p.takeIdle()
		if e == nil || now < e.expiresAt {
			return e
		}
		p.destroy(e, ReasonLifetime, now)
	}
}

// drainIdle removes every idle entry and passes it to fn.
func (p *Pool[T]) drainIdle(fn func(*entry[T])) {
	for e := p.takeIdle(); e != nil; e = p.takeIdle() {
		fn(e)
	}
}

// settle freezes every fast entry. Afterwards the pool's counts are exact, and
// each acquire and release takes the lock, and so sees what changed under it.
// The cost is one step for each thaw since the last settle, whatever the size.
func (p *Pool[T]) settle() {
	for len(p.idle.warm) > 0 {
		if e := <-p.idle.warm; p.freeze(e) {
			p.idle.recent <- e
		}
	}
}
