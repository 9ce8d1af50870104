package keyed

import (
	"time"

	"github.com/cistern/cistern/internal/list"
)

// The ways in which a key comes to have no resource and no caller.
const (
	emptied = iota
	failing
)

// retention says for how long the pool of such a key is kept, and how many are.
var retention = [...]struct {
	time time.Duration
	keys int
}{
	// A key that soon comes back still knows how long its creates take.
	emptied: {time.Second, 256},
	// Its backoff has to hold, and whoever samples the keys has to see it.
	failing: {15 * time.Second, 10_000},
}

// vacancies lists the parts that were vacant when last heard of, each kind in order of
// time. One timer serves them all, so an empty key has no goroutine.
type vacancies[K comparable, T any] struct {
	lists   [len(retention)]list.List[*part[K, T]]
	alarm   *time.Timer
	alarmAt time.Time // zero while the alarm is not set
}

func (v *vacancies[K, T]) stop() {
	if v.alarm != nil {
		v.alarm.Stop()
	}
}

// noteVacant is called by a key's pool that has been left with nothing.
func (p *Pool[K, T]) noteVacant(part *part[K, T], createsFail bool) {
	kind := emptied
	if part.removed.Load() && part.pool.Stats().Closed {
		p.index.CompareAndDelete(part.key, part)
	} else if createsFail {
		kind = failing
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keepLocked(part, kind)
}

// keepLocked has part looked at again when the retention for its kind is over.
func (p *Pool[K, T]) keepLocked(part *part[K, T], kind int) {
	if part.vacant.Unlink(); part.listed.Linked() {
		part.keepUntil = time.Now().Add(retention[kind].time)
		p.vacancies.lists[kind].Push(&part.vacant)
		p.wakeByLocked(part.keepUntil)
	}
}

func (p *Pool[K, T]) wakeByLocked(at time.Time) {
	v := &p.vacancies
	if p.closed || (!v.alarmAt.IsZero() && !at.Before(v.alarmAt)) {
		return
	}
	if v.alarmAt = at; v.alarm == nil {
		v.alarm = time.AfterFunc(time.Until(at), p.forgetOverdue)
	} else {
		v.alarm.Reset(time.Until(at))
	}
}

// forgetOverdue runs when the alarm goes off.
func (p *Pool[K, T]) forgetOverdue() {
	if !p.beginStep() {
		return
	}
	defer p.busy.Done()
	var overdue []*part[K, T]
	p.mu.Lock()
	p.vacancies.alarmAt = time.Time{}
	now := time.Now()
	for kind := range retention {
		for part := range p.vacancies.lists[kind].All {
			if part.keepUntil.After(now) {
				p.wakeByLocked(part.keepUntil)
				break
			}
			part.vacant.Unlink()
			overdue = append(overdue, part)
		}
	}
	p.mu.Unlock()
	for _, part := range overdue {
		p.forgetIfUnused(part)
	}
}

// forgetSurplus runs for each new key, so that a flood of keys cannot fill the memory
// with empty pools.
func (p *Pool[K, T]) forgetSurplus() {
	var surplus []*part[K, T]
	p.mu.Lock()
	for kind, keep := range retention {
		for l := &p.vacancies.lists[kind]; l.Len() >= keep.keys; l.Front().Unlink() {
			surplus = append(surplus, l.Front().Value)
		}
	}
	p.mu.Unlock()
	for _, part := range surplus {
		p.forgetIfUnused(part)
	}
}

// forgetIfUnused closes and drops a part, unless it is in use again. One that is not
// vacant will call noteVacant when it is.
func (p *Pool[K, T]) forgetIfUnused(part *part[K, T]) {
	vacant, forgotten := part.hook.CloseIfUnused()
	if forgotten {
		p.index.CompareAndDelete(part.key, part)
	}
	if forgotten && part.pool.Close(ended) == nil {
		final := part.final()
		p.mu.Lock()
		defer p.mu.Unlock()
		if part.vacant.Unlink(); part.listed.Linked() {
			part.listed.Unlink()
			addCounters(&p.forgotten, &final)
		}
	} else if vacant { // a caller is passing through, or a goroutine has yet to end
		p.mu.Lock()
		defer p.mu.Unlock()
		if !part.vacant.Linked() {
			p.keepLocked(part, emptied)
		}
	}
}
