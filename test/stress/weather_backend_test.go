package stress

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

var (
	errRefused = errors.New("connection refused")
	errTooMany = errors.New("too many connections")
	errClosed  = errors.New("connection closed by the server")
)

// A link is the resource of the weather test. Its times count from the start of the day.
type link struct {
	id        int
	born      time.Duration
	expires   time.Duration
	checkedAt time.Duration // when its create or its last good check began
	usedAt    time.Duration // when its last good loan ended
	uses      int
	death     *death
}

// A death is one spell's killing. It goes on troubling the pool until it is found out.
type death struct {
	silent         bool
	byUse, byCheck bool
}

// An attempt is a call of New that is under way.
type attempt struct {
	began    time.Duration
	troubled bool
	hopeful  bool // no create had failed since the last success
}

// An answer is how the backend treats one call.
type answer struct {
	after time.Duration // Never: it hangs until its context ends
	err   error
}

func (a answer) await(ctx context.Context) error {
	if a.after == cistern.Never {
		return ct.Hang()(ctx)
	}
	return ct.Delay(a.after).Then(ct.Fail(a.err))(ctx)
}

func (d *day) factory() cistern.Factory[*link] {
	f := cistern.Factory[*link]{New: d.newLink, Validate: d.validate, Destroy: d.destroyLink}
	if d.reset != 0 {
		f.Reset = d.resetLink
	}
	if d.prepare {
		f.Prepare = d.prepareLink
	}
	if d.token != 0 {
		f.Expires = func(l *link) time.Time { return d.start.Add(l.expires) }
	}
	return f
}

// struck returns a spell of one of these kinds that strikes the present call, or nil.
func (d *day) struck(kinds ...trouble) *spell {
	for i := range d.weather {
		s := &d.weather[i]
		if s.from <= d.now && d.now < s.to && slices.Contains(kinds, s.trouble) && d.dice.fraction() < s.share {
			return s
		}
	}
	return nil
}

// about varies a time a little, so that calls seldom end at the same instant.
func (d *day) about(t time.Duration) time.Duration { return scaled(t, 0.9+0.2*d.dice.fraction()) }

func (d *day) answerCreate() (a answer, troubled bool) {
	a.after = d.about(d.create)
	if s := d.struck(serverLimit); s != nil && len(d.links)+len(d.attempts) >= s.admits {
		return answer{a.after, errTooMany}, true
	}
	s := d.struck(createsRefused, createsSlow, createsHang, backendStalls)
	if s == nil {
		return a, false
	}
	switch s.trouble {
	case createsRefused:
		a = answer{d.about(s.takes), errRefused}
	case createsSlow:
		a.after = d.about(s.takes)
	case createsHang:
		a.after = cistern.Never
	default:
		a.after += s.to - d.now
	}
	return a, true
}

func (d *day) newLink(ctx context.Context) (l *link, err error) {
	var a answer
	try := &attempt{}
	d.event(func() {
		a, try.troubled = d.answerCreate()
		try.began, try.hopeful = d.now, !d.createsFailing
		d.createBegan(try)
	})
	err = a.await(ctx)
	d.event(func() {
		if err == nil {
			l = &link{born: d.now, expires: d.now + d.life(), checkedAt: try.began}
			if d.struck(createsExpired) != nil {
				l.expires = d.now - time.Second
			}
		}
		d.createEnded(try, l)
	})
	return l, err
}

// answerOn is the answer to a use, a check or a reset that takes so long in good weather.
func (d *day) answerOn(l *link, takes time.Duration) (a answer, troubled bool) {
	switch s := d.struck(queriesStall, backendStalls); {
	case l.death != nil && l.death.silent:
		return answer{after: cistern.Never}, true
	case l.death != nil:
		return answer{err: errClosed}, true
	case s != nil:
		return answer{after: s.to - d.now + takes}, true
	}
	return answer{after: takes}, false
}

// answerCheck does not count a queue as trouble, since only the pool's checks are in it.
func (d *day) answerCheck(l *link) (a answer, troubled bool) {
	a, troubled = d.answerOn(l, d.about(d.check))
	switch {
	case troubled:
		return a, true
	case d.struck(checksFail, allButCreates) != nil:
		return answer{a.after, errBackend}, true
	case d.struck(checksHang) != nil:
		return answer{after: cistern.Never}, true
	}
	if s := d.struck(checksQueue); s != nil {
		d.checksDoneAt = max(d.checksDoneAt, d.now) + s.takes
		a.after = d.checksDoneAt - d.now
	}
	return a, false
}

func (d *day) validate(ctx context.Context, l *link) error {
	var a answer
	var troubled bool
	var began time.Duration
	d.event(func() {
		a, troubled = d.answerCheck(l)
		began = d.now
		d.checkBegan(l)
	})
	err := a.await(ctx)
	d.event(func() {
		if err != nil && l.death != nil {
			d.foundOut(&l.death.byCheck)
		}
		d.checkEnded(l, began, err, troubled)
	})
	return err
}

func (d *day) resetLink(ctx context.Context, l *link) error {
	var a answer
	d.event(func() {
		a, _ = d.answerOn(l, d.about(d.reset))
		delete(d.idle, l)
	})
	err := a.await(ctx)
	d.event(func() { d.cameBack(l, err) })
	return err
}

// prepareLink is a look at the socket, which shows that the server has closed it.
func (d *day) prepareLink(_ context.Context, l *link) (err error) {
	d.event(func() {
		if l.death != nil && !l.death.silent {
			err = fmt.Errorf("%w: %w", cistern.ErrBroken, errClosed)
			d.foundOut(&l.death.byUse)
			d.cameBack(l, err)
		}
	})
	return err
}

// use is a borrower's work. On a silent link it gives up after a second.
func (d *day) use(ctx context.Context, l *link, hold time.Duration) error {
	var a answer
	d.event(func() {
		if a, _ = d.answerOn(l, hold); a.after == cistern.Never {
			a = answer{time.Second, errBackend}
		} else if d.struck(usesFail, allButCreates) != nil {
			a.err = errBackend
		}
	})
	err := a.await(ctx)
	d.event(func() {
		if err == nil {
			l.usedAt = d.now
		} else if l.death != nil {
			d.foundOut(&l.death.byUse)
		}
		d.cameBack(l, err)
	})
	return err
}

func (d *day) destroyLink(_ context.Context, l *link) error {
	d.event(func() { d.destroyBegan(l) })
	time.Sleep(d.about(d.destroy))
	d.event(func() { delete(d.links, l) })
	return nil
}

func (d *day) kill(s spell) {
	killing := &death{silent: s.trouble == silentDeaths}
	for l := range d.links {
		// The choice goes by the link's number, as a map's order is not the seed's.
		if _, part := math.Modf(float64(l.id) * math.Phi); l.death == nil && part < s.share {
			l.death = killing
		}
	}
}

// foundOut notes the first time that a death shows in one way. No pool can
// recover from what it has had no means of knowing.
func (d *day) foundOut(already *bool) {
	if !*already {
		*already, d.clearAt = true, max(d.clearAt, d.now)
	}
}
