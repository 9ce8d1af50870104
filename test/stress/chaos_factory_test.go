package stress

import (
	"context"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

func (c *chaos) factory() cistern.Factory[*ct.Resource] {
	f := c.fake.Factory()
	if c.dice.roll(5) == 0 {
		f.Reset = c.fake.Reset
	}
	if c.dice.roll(2) == 0 {
		f.Reusable = func(v *ct.Resource, err error) bool {
			v.Enter()
			defer v.Leave()
			return err == nil
		}
	}
	if c.dice.roll(3) == 0 {
		f.Prepare = c.prepare
	}
	if c.dice.roll(3) == 0 {
		f.Expires = c.expires
	}
	return f
}

func (c *chaos) prepare(_ context.Context, v *ct.Resource) error {
	v.Enter()
	defer v.Leave()
	if v.Dead() {
		return cistern.ErrBroken
	}
	switch rand.N(10 * c.rarity) { // the dice's lock would keep the borrowers apart
	case 0, 1, 2:
		return cistern.ErrBroken
	case 3:
		return errBackend
	case 4:
		panic(errBackend)
	}
	return nil
}

func (c *chaos) expires(v *ct.Resource) time.Time {
	if c.stop.Load() {
		return time.Time{}
	}
	at := time.Now().Add(choose(c.dice, -ms, 2*ms, 15*ms, 15*ms, time.Hour))
	c.expiries.Store(v, at)
	return at
}

func (c *chaos) misbehave(ctx context.Context) error {
	if c.stop.Load() {
		return nil
	}
	switch c.dice.roll(max(40, c.rarity)) {
	case 0, 1:
		return errBackend
	case 2:
		panic(errBackend)
	case 3:
		runtime.Goexit()
	case 4:
		return ct.Hang()(ctx)
	case 5:
		time.Sleep(12 * ms)
	}
	return nil
}
