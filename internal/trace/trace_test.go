package trace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/clock"
)

const ms = time.Millisecond

// A run feeds a tracer with loans.
type run struct {
	Tracer
	now  clock.Instant
	seed uint64
}

// loans makes n loans at the given interval. It returns how many record a stack, how
// many are timed, and for how many those stand.
func (r *run) loans(n int, interval time.Duration) (stacks, timed, weight int) {
	for range n {
		r.now += interval
		if r.seed++; r.Wants(r.now, r.seed) {
			d := r.Begin(r.now, r.seed)
			stacks, timed, weight = stacks+min(d.Frames, 1), timed+int(min(d.Weight, 1)), weight+int(d.Weight)
		}
	}
	return stacks, timed, weight
}

func busy() *run {
	r := new(run)
	r.Init(false)
	r.loans(10_000, time.Microsecond)
	return r
}

func TestWhatIsRecordedInASecondAtEachPace(t *testing.T) {
	for _, tc := range []struct{ pace, stacks, timed int }{
		{100, 100, 100}, {1000, 1000, 1000}, {2000, 1000, 2000}, {5000, 62, 5000}, {50_000, 62, 4500}, {2_000_000, 62, 4500},
	} {
		r, interval := busy(), time.Second/time.Duration(tc.pace)
		r.loans(tc.pace, interval)
		stacks, timed, weight := r.loans(tc.pace, interval)
		assert.InEpsilon(t, tc.stacks, stacks, 0.05, tc)
		assert.InEpsilon(t, tc.timed, timed, 0.5, tc)
		assert.InEpsilon(t, tc.pace, weight, 0.1, tc)
	}
}

func TestARareLongLoanHasMoreLoansTimedForAWhile(t *testing.T) {
	r := busy()
	r.Ended(time.Microsecond, 1, false, true)
	r.Ended(10*ms, 16, false, true)
	_, timed, _ := r.loans(100_000, 20*time.Microsecond)
	assert.Greater(t, timed, 99_000)
	_, timed, _ = r.loans(100_000, 20*time.Microsecond)
	assert.Less(t, timed, 15_000)
}

func TestTheWeightsAddUpWhenNoTimePasses(t *testing.T) {
	_, timed, weight := busy().loans(1_000_000, 0)
	assert.Less(t, timed, 15_000)
	assert.InEpsilon(t, 1_000_000, weight, 0.1)
}

func TestNoLoanStandsForMuchOfAShortBusySpell(t *testing.T) {
	r := busy()
	r.loans(100, time.Second)
	for made := range 200_000 {
		_, _, weight := r.loans(1, 100)
		require.LessOrEqual(t, weight, max(1, made/900), made)
	}
}

func TestRunningOutRestoresTheBudgetOnceInAWhile(t *testing.T) {
	r := busy()
	for _, want := range []int{4096, 0} {
		r.RunningOut(r.now)
		stacks, _, _ := r.loans(10_000, 0)
		assert.InDelta(t, want, stacks, 1)
	}
}

func TestWhenALeakIsSuspected(t *testing.T) {
	var note Note
	note.Write(1, &Counters{1})
	type loan struct {
		age   time.Duration
		stack Stack
	}
	named, unnamed := note.Read(1), note.Read(2)
	for name, tc := range map[string]struct {
		loans    []loan
		suspects bool
		again    time.Duration
	}{
		"no loans":                   {nil, false, clock.Never},
		"a young one without a name": {[]loan{{400 * ms, unnamed}}, false, 600 * ms},
		"an old one":                 {[]loan{{time.Second, unnamed}}, true, clock.Never},
		"and a later name":           {[]loan{{3 * time.Second, unnamed}, {2 * time.Second, named}}, false, clock.Never},
		"and an earlier name":        {[]loan{{3 * time.Second, named}, {2 * time.Second, unnamed}}, true, clock.Never},
		"and a name that is young":   {[]loan{{3 * time.Second, unnamed}, {500 * ms, named}}, true, clock.Never},
	} {
		r := busy()
		r.now += time.Minute
		survey := NewSurvey(r.now)
		for _, l := range tc.loans {
			survey.Add(r.now-l.age, l.stack)
		}
		assert.Equal(t, clock.Add(r.now, tc.again), r.Review(survey), name)
		stacks, _, _ := r.loans(10_000, 1)
		assert.Equal(t, tc.suspects, stacks == 10_000, name)
	}
}
