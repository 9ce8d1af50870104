package pgxcistern

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func second(n int) time.Time { return time.Unix(int64(n), 0) }

func TestAPoolThatCouldWriteLooksForAPrimaryWhileWritesAreRefused(t *testing.T) {
	var p primary
	assert.False(t, p.connected(false, second(0)))
	assert.False(t, p.connected(true, second(1)), "nobody has tried to write")

	assert.True(t, p.refused(second(0), false, second(10)))
	assert.False(t, p.refused(second(1), false, second(11)), "it has been replaced already")
	assert.True(t, p.connected(true, second(12)))
	assert.False(t, p.connected(false, second(12)))

	assert.False(t, p.refused(second(12), true, second(13)), "a stopgap expires by itself")
	assert.True(t, p.connected(true, second(72)))
	assert.False(t, p.connected(true, second(73)), "a minute has passed with no write")
}

func TestAPoolThatNeverCouldWriteLooksAgainEverMoreRarely(t *testing.T) {
	var p primary
	var replaced []int
	for now, born := 0, 0; now < 200; now++ {
		if p.refused(second(born), false, second(now)) {
			replaced, born = append(replaced, now), now
			assert.False(t, p.connected(true, second(now)))
		}
	}
	assert.Equal(t, []int{5, 15, 35, 75, 155}, replaced)
}
