package stress

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
	"github.com/cistern/cistern/keyed"
)

// TestQuotaChaos runs the chaos of several pools and of a keyed pool at once, on the
// real clock and under one quota, with a ledger across all of them.
func TestQuotaChaos(t *testing.T) { playRounds(t, quotaRound) }

// A headcount counts resources from the start of New to the end of Destroy.
type headcount struct {
	t     *testing.T
	what  string
	limit int
	taken atomic.Int64
}

func (h *headcount) watch(f cistern.Factory[*ct.Resource]) cistern.Factory[*ct.Resource] {
	create, destroy := f.New, f.Destroy
	f.New = func(ctx context.Context) (v *ct.Resource, err error) {
		assert.LessOrEqual(h.t, h.taken.Add(1), int64(h.limit), h.what)
		defer func() { // also after a panic or a Goexit
			if v == nil {
				h.taken.Add(-1)
			}
		}()
		return create(ctx)
	}
	f.Destroy = func(ctx context.Context, v *ct.Resource) error {
		defer h.taken.Add(-1)
		return destroy(ctx, v)
	}
	return f
}

// sharingChaos returns chaos without a pool, and the settings for one.
func sharingChaos(t *testing.T, d *dice, quota *cistern.Quota) (*chaos, cistern.Config) {
	c := &chaos{t: t, dice: d, size: choose(d, 1, 2, 4, 16), rarity: choose(d, 10, 300, 100_000), pings: d.roll(3) == 0}
	for op := range ct.OpDestroy + 1 {
		c.fake.On(op, c.misbehave)
	}
	return c, cistern.Config{
		MaxSize: c.size, MinIdle: d.roll(c.size+1) * d.roll(2), Quota: quota,
		CreateTimeout: 5 * ms, CheckTimeout: 5 * ms, DestroyTimeout: 5 * ms,
		ValidateAfter: choose(d, 0, ms, cistern.Always), IdleTimeout: choose(d, 0, 10*ms), MaxLifetime: choose(d, 0, 20*ms),
		Rotate: d.roll(3) == 0, AutoSize: d.roll(8) == 0, Logger: slog.New(slog.DiscardHandler),
	}
}

func quotaRound(t *testing.T, seed uint64) (loans int64) {
	d := newDice(seed, 0)
	all := &headcount{t: t, what: "the quota", limit: choose(d, 1, 2, 5, 12)}
	quota := cistern.NewQuota(all.limit)
	tenants := newKeyedChaos(t, newDice(seed, 1), quota, all)

	var pools []*chaos
	var workers, meddlers sync.WaitGroup
	for i := range choose[uint64](d, 0, 2, 6) {
		c, config := sharingChaos(t, newDice(seed, 2+i), quota)
		var err error
		c.pool, err = cistern.New(all.watch(c.factory()), config)
		require.NoError(t, err)
		pools = append(pools, c)
		for w := range choose[uint64](d, 1, 2, 8) {
			workers.Go(func() { c.work(rand.New(rand.NewPCG(seed, 100*i+w))) })
		}
		workers.Go(c.control)
		meddlers.Go(func() {
			if c.meddle(100 * ms); c.dice.roll(4) == 0 {
				c.close()
			}
		})
	}
	for w := range choose[uint64](d, 2, 16) {
		workers.Go(func() { tenants.work(rand.New(rand.NewPCG(seed, 1000+w))) })
	}
	tenants.meddle(100 * ms)
	meddlers.Wait()
	if d.roll(4) == 0 {
		tenants.close()
	}
	tenants.stop.Store(true)
	for _, c := range pools {
		c.stop.Store(true)
	}
	workers.Wait() // a lost wake-up or a starved pool leaves this blocked

	checkWholeQuota(t, quota, all)
	tenants.close()
	for _, c := range pools {
		c.close()
	}
	s := tenants.keyed.Stats()
	requireAddsUp(t, s)
	assert.Equal(t, tenants.loans.Load(), s.Acquired)
	assert.Equal(t, tenants.calls.Load(), s.WaitTime.Count(), "each call is counted once")
	assert.Equal(t, tenants.calls.Load(), tenants.events.Load(), "each call is observed once")
	for _, c := range append(pools, tenants.chaos) {
		assert.NoError(t, c.fake.Err())
		loans += c.loans.Load()
	}
	assert.Zero(t, all.taken.Load())
	checkWholeQuota(t, quota, all)
	return loans
}

// checkWholeQuota borrows every place for a new pool, from whoever has it idle.
func checkWholeQuota(t *testing.T, quota *cistern.Quota, all *headcount) {
	c := &chaos{t: t, dice: newDice(0, 0), size: all.limit}
	var err error
	c.pool, err = cistern.New(all.watch(c.fake.Factory()), cistern.Config{MaxSize: all.limit + 1, Quota: quota})
	require.NoError(t, err)
	c.checkCapacity()
	c.close()
}

// keyedChaos has few hot keys and many cold ones, so that keys are forgotten all the time.
type keyedChaos struct {
	*chaos
	keyed         *keyed.Pool[int, *ct.Resource]
	keys          int
	removes       bool
	closing       atomic.Bool
	calls, events atomic.Int64
}

func newKeyedChaos(t *testing.T, d *dice, quota *cistern.Quota, all *headcount) *keyedChaos {
	c, config := sharingChaos(t, d, quota)
	k := &keyedChaos{chaos: c, keys: choose(d, 3, 300, 1000), removes: d.roll(2) == 0}
	config.Observer.Acquired = func(context.Context, cistern.AcquireEvent) { k.events.Add(1) }
	f := all.watch(c.factory())
	perKey := make([]headcount, k.keys)
	for key := range perKey {
		perKey[key] = headcount{t: t, what: fmt.Sprint("MaxSize of key ", key), limit: c.size}
	}
	var err error
	k.keyed, err = keyed.New(func(key int) cistern.Factory[*ct.Resource] { return perKey[key].watch(f) }, config)
	require.NoError(t, err)
	return k
}

func (k *keyedChaos) work(random *rand.Rand) {
	for !k.stop.Load() {
		key, strategy := random.IntN(choose(k.dice, 3, k.keys)), cistern.Block()
		ctx, cancel := context.Background(), func() {}
		if random.IntN(4) == 0 {
			strategy = choose(k.dice, cistern.FailFast(), cistern.Timeout(ms/10), cistern.Shed(nil))
			ctx, cancel = context.WithTimeout(ctx, time.Duration(random.IntN(200))*time.Microsecond)
		}
		k.calls.Add(1)
		err := k.keyed.DoWith(ctx, key, strategy, func(v *ct.Resource) error {
			k.loans.Add(1)
			v.Enter()
			defer v.Leave()
			if runtime.Gosched(); random.IntN(3) == 0 {
				return errBackend
			}
			return nil
		})
		cancel()
		if errors.Is(err, cistern.ErrClosed) && !k.removes && !k.closing.Load() {
			k.t.Errorf("a caller saw that its key was forgotten: %v", err)
		}
	}
}

func (k *keyedChaos) meddle(total time.Duration) {
	var last cistern.Stats
	for start := time.Now(); time.Since(start) < total; time.Sleep(ms) {
		switch way, key := k.dice.roll(8), k.dice.roll(3); {
		case way == 0:
			k.keyed.Invalidate(key)
		case way == 1 && k.removes:
			ctx, cancel := context.WithTimeout(context.Background(), choose(k.dice, 0, ms))
			_ = k.keyed.Remove(ctx, key)
			cancel()
		case way == 2:
			for _, s := range k.keyed.KeyStats() {
				requireAddsUp(k.t, s)
			}
		default:
			s := k.keyed.Stats()
			requireAddsUp(k.t, s)
			assert.GreaterOrEqual(k.t, s.WaitTime.Count(), last.WaitTime.Count())
			assert.GreaterOrEqual(k.t, s.HoldTime.Count(), last.HoldTime.Count())
			assert.GreaterOrEqual(k.t, s.Destroyed, last.Destroyed)
			last = s
		}
	}
}

func (k *keyedChaos) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	k.closing.Store(true)
	assert.NoError(k.t, k.keyed.Close(ctx))
}
