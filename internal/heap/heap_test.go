package heap

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestNodesLeaveInOrderOfKeyAndThenOfPush(t *testing.T) {
	var h Heap[string]
	nodes := map[string]*Node[string]{}
	for i, name := range []string{"c", "gone", "a", "moved", "b"} {
		nodes[name] = &Node[string]{Value: name}
		h.Push(nodes[name], time.Duration([]int{3, 2, 1, 0, 1}[i]))
	}
	h.PushAhead(&Node[string]{Value: "ahead"}, 1)
	h.Push(nodes["moved"], 9)
	nodes["gone"].Remove()
	nodes["gone"].Remove()

	var order []string
	for n := h.First(); n != nil; n = h.First() {
		order = append(order, n.Value)
		n.Remove()
	}
	assert.Equal(t, []string{"ahead", "a", "b", "c", "moved"}, order)
}
