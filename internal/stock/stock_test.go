package stock

import (
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/internal/clock"
	"github.com/cistern/cistern/internal/loanstate"
)

// circulating returns a stock of n items, numbered from 0, that all circulate.
func circulating(n int, rotate bool) (*Stock[int, int], []Item[int, int]) {
	s, items := new(Stock[int, int]), make([]Item[int, int], n)
	s.Init(clock.Start(), rotate, true)
	for i := range items {
		items[i].Init(i, i, clock.Instant(i))
		items[i].TrustUntil(clock.Never)
		s.Circulate(&items[i], clock.Never, 1000)
	}
	return s, items
}

func giveBack(s *Stock[int, int], t *Token[int], l loanstate.Loan) bool {
	returned, mustList := t.State.Return(l, false)
	if returned {
		s.Offer(t, mustList)
	}
	return returned
}

func TestATokenIsOneCacheLine(t *testing.T) {
	assert.EqualValues(t, 64, reflect.TypeFor[Token[[3]uint64]]().Size())
}

func TestInRotationTheChannelLendsInTurn(t *testing.T) {
	s, _ := circulating(7, true)
	for turn := range 30 {
		it, loan, _ := s.Claim()
		require.Equal(t, turn%7, it.Tag)
		require.True(t, giveBack(s, it, loan))
	}
	s.Recall(0)
	assert.Equal(t, 1, s.Needed(0, time.Hour))
}

func TestEveryItemIsClaimedOnceWithoutItsShortcut(t *testing.T) {
	s, _ := circulating(50, false)
	for s.shortcut.Get() != nil {
		continue
	}
	seen := map[int]bool{}
	for it, _, _ := s.Claim(); it != nil; it, _, _ = s.Claim() {
		require.False(t, seen[it.Tag])
		seen[it.Tag] = true
	}
	assert.Len(t, seen, 50)
}

func TestWhatStopsAClaim(t *testing.T) {
	for name, stop := range map[string]func(*Stock[int, int], *Item[int, int]){
		"a recall":   func(s *Stock[int, int], _ *Item[int, int]) { s.Recall(0) },
		"lost trust": func(_ *Stock[int, int], it *Item[int, int]) { it.TrustUntil(0) },
		"its time":   func(s *Stock[int, int], it *Item[int, int]) { s.Recall(0); s.Remove(it); s.Circulate(it, 0, 1000) },
		"its last loan": func(s *Stock[int, int], it *Item[int, int]) {
			s.Recall(0)
			s.Remove(it)
			s.Circulate(it, clock.Never, 0)
		},
	} {
		for _, rotate := range []bool{false, true} {
			s, items := circulating(1, rotate)
			stop(s, &items[0])
			it, _, _ := s.Claim()
			assert.Nil(t, it, name)
			assert.Len(t, s.Idle(0), 1, "%s: the item is not lost", name)
		}
	}
}

func TestARecallFindsTheLoansAndEndsLockFreeReturns(t *testing.T) {
	s, _ := circulating(3, false)
	it, loan, at := s.Claim()
	for range 2 {
		open, ever := s.Count()
		assert.Equal(t, [2]int64{1, 1}, [2]int64{int64(open), ever})
		s.EachLoan(time.Hour, func(l Loan[int]) { assert.Equal(t, Loan[int]{it.Tag, loan, at}, l) })
		s.Recall(time.Hour)
	}
	assert.False(t, giveBack(s, it, loan))
	assert.Equal(t, [2]int{2, 1}, [2]int{s.Resting(), s.Lent()})
}

func TestWhichRestingItemIsNext(t *testing.T) {
	for rotate, want := range map[bool]int{false: 2, true: 0} {
		s, _ := circulating(3, rotate)
		assert.Equal(t, 0, s.LongestIdle(0, func(int) bool { return true }).Value)
		assert.Equal(t, want, s.FirstReady().Value)
		s.MarkDue(s.FirstReady())
		assert.Equal(t, [2]int{1, want}, [2]int{s.FirstReady().Value, s.FirstDue().Value})
	}
}

func TestAPeakIsRememberedForItsPeriod(t *testing.T) {
	s, _ := circulating(0, false)
	for at, step := range [][2]int{{5, 5}, {1, 5}, {3, 5}, {1, 3}, {1, 3}, {1, 1}} {
		s.noteNeed(step[0])
		assert.Equal(t, step[1], s.Needed(clock.Instant(at), 3), at)
	}
}
