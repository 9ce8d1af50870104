package stress

import (
	"context"
	"errors"
	"flag"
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
)

var soak = flag.Duration("soak", 3*time.Second, "how long each chaos test runs")

// playRounds plays one seed after another, until the time is up or a round fails.
func playRounds(t *testing.T, round func(t *testing.T, seed uint64) (loans int64)) {
	var loans int64
	start := time.Now()
	for seed := uint64(0); time.Since(start) < *soak && !t.Failed(); seed++ {
		if loans += round(t, seed); t.Failed() {
			t.Logf("in round %d", seed)
		}
	}
	t.Logf("%d loans at GOMAXPROCS %d", loans, runtime.GOMAXPROCS(0))
}

// TestChaos runs short rounds on the real clock and scheduler, each with its own
// settings and its own rate of mishaps, from constant to almost none.
func TestChaos(t *testing.T) { playRounds(t, chaosRound) }

type chaos struct {
	t      *testing.T
	pool   *cistern.Pool[*ct.Resource]
	fake   ct.Fake
	dice   *dice
	size   int
	rarity int // one loan in so many has a mishap

	loans    atomic.Int64
	retired  atomic.Int64 // no resource up to this ID may be lent
	stop     atomic.Bool
	pings    bool     // which borrow unseen
	expiries sync.Map // of each resource, in a round with Expires
}

func chaosRound(t *testing.T, seed uint64) int64 {
	c := &chaos{t: t, dice: newDice(seed, 0)}
	d := c.dice
	c.size, c.rarity = choose(d, 1, 2, 5, 16), choose(d, 10, 300, 100_000)
	for op := range ct.OpDestroy + 1 {
		c.fake.On(op, c.misbehave)
	}
	c.pings = d.roll(3) == 0
	var err error
	c.pool, err = cistern.New(c.factory(), cistern.Config{
		MaxSize: c.size, MinIdle: d.roll(c.size+1) * d.roll(2), MaxUses: choose(d, 0, 0, 1000),
		CreateTimeout: 5 * ms, CheckTimeout: 5 * ms, DestroyTimeout: 5 * ms,
		ValidateAfter: choose(d, 0, ms, cistern.Always, cistern.Never), KeepAlive: choose(d, 0, 5*ms),
		IdleTimeout: choose(d, 0, 10*ms), MaxLifetime: choose(d, 0, 20*ms), LeakThreshold: choose(d, 0, 0, ms),
		Rotate: d.roll(3) == 0, TrustUse: d.roll(3) == 0, RetryCreates: d.roll(3) == 0,
		Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)

	var workers sync.WaitGroup
	for i := range choose[uint64](d, 2, 4, 32) {
		workers.Go(func() { c.work(rand.New(rand.NewPCG(seed, 1+i))) })
	}
	if d.roll(2) == 0 || c.pings {
		workers.Go(c.control)
	}
	c.meddle(100 * ms)
	closeUnderLoad := d.roll(3) == 0
	if closeUnderLoad {
		workers.Go(c.close)
		c.close()
	}
	c.stop.Store(true)
	workers.Wait()
	if !closeUnderLoad {
		c.checkCapacity()
		c.close()
	}

	s := c.pool.Stats()
	assert.NoError(t, c.fake.Err())
	assert.Zero(t, c.fake.Live())
	if assert.LessOrEqual(t, c.loans.Load(), s.Acquired); !c.pings {
		assert.Equal(t, c.loans.Load(), s.Acquired)
	}
	assert.EqualValues(t, s.Created, c.fake.Calls(ct.OpDestroy), "each resource is destroyed once")
	if s.Detached == 0 {
		assert.LessOrEqual(t, c.fake.Peak(), c.size)
	}
	return s.Acquired
}

func (c *chaos) work(random *rand.Rand) {
	var stale loan
	var loans int64
	defer func() { c.loans.Add(loans) }()
	var asked time.Time
	hold := func(v *ct.Resource, retired int64) {
		loans++
		if int64(v.ID) <= retired {
			c.t.Errorf("resource %d was lent after Invalidate or Refresh", v.ID)
		}
		if at, ok := c.expiries.Load(v); ok && asked.After(at.(time.Time)) {
			c.t.Errorf("resource %d was lent after it expired", v.ID)
		}
		v.Enter()
		if random.IntN(c.rarity) < 5 {
			runtime.Gosched()
		}
		v.Leave()
	}
	for !c.stop.Load() {
		retired := c.retired.Load()
		asked = time.Now()
		if random.IntN(c.rarity) > 0 {
			// A lost wake-up leaves this blocked, and the test times out.
			if l, err := c.pool.AcquireWith(context.Background(), cistern.Block()); err == nil {
				hold(l.Value(), retired)
				l.Release()
				stale = l
			}
			continue
		}
		stale.Release()
		stale.Discard()
		c.mishap(random, func(v *ct.Resource) { hold(v, retired) })
	}
}

func (c *chaos) mishap(random *rand.Rand, hold func(*ct.Resource)) {
	brief := time.Duration(random.IntN(200)) * time.Microsecond
	ctx, cancel := context.WithTimeout(context.Background(), brief)
	defer cancel()
	strategy := choose(c.dice, nil, cistern.FailFast(), cistern.Timeout(brief/2), cistern.MaxWaiters(2, nil), cistern.Shed(nil))
	switch way := random.IntN(7); way {
	case 0:
		_ = c.pool.DoWith(ctx, strategy, func(v *ct.Resource) error { hold(v); return errBackend })
	case 1:
		defer func() { assert.Contains(c.t, []any{nil, errBackend}, recover()) }()
		_ = c.pool.DoWith(ctx, strategy, func(v *ct.Resource) error { hold(v); panic(errBackend) })
	case 2:
		if l, ok := c.pool.TryAcquire(); ok {
			hold(l.Value())
			l.Release()
		}
	default:
		l, err := c.pool.AcquireWith(ctx, strategy)
		if err != nil {
			assert.NotEmpty(c.t, err.Error())
			return
		}
		hold(l.Value())
		switch {
		case way == 3:
			go l.Release()
			l.Discard()
		case way == 4:
			l.Value().Kill(random.IntN(2) == 0)
		case way == 5 && c.size == 5: // the other sizes keep an exact peak
			c.destroyDetached(l.Detach())
		}
		l.Release()
	}
}

func (c *chaos) destroyDetached(v *ct.Resource) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	var destroy sync.WaitGroup
	destroy.Go(func() { // the fake may panic or Goexit
		defer func() { _ = recover() }()
		_ = c.fake.Destroy(ctx, v)
	})
	destroy.Wait()
}

func (c *chaos) retire(id int64) {
	for old := c.retired.Load(); old < id && !c.retired.CompareAndSwap(old, id); {
		old = c.retired.Load()
	}
}

// control calls Refresh and Ping, some of which run out of time.
func (c *chaos) control() {
	for ; !c.stop.Load(); time.Sleep(3 * ms) {
		ctx, cancel := context.WithTimeout(context.Background(), choose(c.dice, ms/10, 20*ms))
		created := c.pool.Stats().Created
		if c.pings && c.dice.roll(4) > 0 {
			_ = c.pool.Ping(ctx) // the ledger and the counters judge it
		} else if c.pool.Refresh(ctx) == nil {
			c.retire(created)
		}
		cancel()
	}
}

// meddle watches and reconfigures the pool for a while.
func (c *chaos) meddle(total time.Duration) {
	var last cistern.Stats
	for start := time.Now(); time.Since(start) < total; time.Sleep(ms) {
		switch c.dice.roll(12) {
		case 0:
			created := c.pool.Stats().Created
			c.pool.Invalidate()
			c.retire(created) // each of these IDs was handed out by a create begun earlier
		case 1:
			assert.NoError(c.t, c.pool.Resize(c.dice.roll(c.size+1)))
		case 2, 3, 4:
			assert.NoError(c.t, c.pool.Resize(c.size))
		case 5:
			assert.LessOrEqual(c.t, len(c.pool.Loans()), c.size)
		default:
			s := c.pool.Stats()
			requireAddsUp(c.t, s)
			assert.LessOrEqual(c.t, s.Total, c.size)
			assert.GreaterOrEqual(c.t, s.Acquired, last.Acquired)
			last = s
		}
	}
	assert.NoError(c.t, c.pool.Resize(c.size))
}

func (c *chaos) checkCapacity() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for held := 0; held < c.size; {
		l, err := c.pool.AcquireWith(ctx, cistern.Block())
		if errors.Is(err, cistern.ErrExhausted) || ctx.Err() != nil {
			c.t.Errorf("capacity was lost: %v", err)
			return
		}
		if err == nil { // or it is the end of a backoff, or a failure of Prepare
			defer l.Release()
			c.loans.Add(1)
			held++
		}
	}
}

func (c *chaos) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	assert.NoError(c.t, choose(c.dice, c.pool.Close, c.pool.Shutdown)(ctx))
}
