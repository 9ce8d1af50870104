package cistern

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// This is the one test that looks inside: the gap between a claim and its stamp
// is too short to hit from outside, and a wrong date there reclaims a fresh loan.
func TestAClaimThatIsNotYetStampedIsDatedNow(t *testing.T) {
	const earlier, now = time.Second, time.Hour
	const previous, current = 7*oneLoan | lent, 8*oneLoan | lent
	for stamped, want := range map[uint64]instant{current: earlier, previous: now, previous &^ lent: now} {
		var p Pool[int]
		var e entry[int]
		e.state.Store(current | fast)
		e.lastMove.Store(stamp(stamped, earlier))
		assert.False(t, p.freeze(&e, now))
		assert.Equal(t, want, e.movedAt)
	}
}
