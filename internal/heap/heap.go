// Package heap is a priority queue whose nodes live inside the values that they
// rank, so that any value can leave it, and joining allocates no node.
package heap

import (
	"container/heap"
	"time"
)

// Node ranks its Value in at most one Heap at a time.
type Node[V any] struct {
	Value V
	key   time.Duration
	tie   int64
	index int
	heap  *Heap[V]
}

// Key returns the key with which n was pushed.
func (n *Node[V]) Key() time.Duration { return n.key }

// In reports whether n is in h.
func (n *Node[V]) In(h *Heap[V]) bool { return n.heap == h }

// Remove takes n out of the heap that it is in, if any.
func (n *Node[V]) Remove() {
	if n.heap != nil {
		heap.Remove(&n.heap.nodes, n.index)
		n.heap = nil
	}
}

// Heap yields the node with the least key first. The zero Heap is empty.
type Heap[V any] struct {
	nodes  nodes[V]
	pushes int64
}

// Len returns the number of nodes.
func (h *Heap[V]) Len() int { return len(h.nodes) }

// Push adds n behind the nodes with the same key, or moves it there.
func (h *Heap[V]) Push(n *Node[V], key time.Duration) { h.push(n, key, 1) }

// PushAhead is Push, but puts n ahead of the nodes with the same key.
func (h *Heap[V]) PushAhead(n *Node[V], key time.Duration) { h.push(n, key, -1) }

func (h *Heap[V]) push(n *Node[V], key time.Duration, side int64) {
	n.Remove()
	h.pushes++
	n.key, n.tie, n.heap = key, side*h.pushes, h
	heap.Push(&h.nodes, n)
}

// First returns the node with the least key, or nil.
func (h *Heap[V]) First() *Node[V] {
	if len(h.nodes) == 0 {
		return nil
	}
	return h.nodes[0]
}

// All yields the values in no particular order. The heap must not change meanwhile.
func (h *Heap[V]) All(yield func(V) bool) {
	for _, n := range h.nodes {
		if !yield(n.Value) {
			return
		}
	}
}

type nodes[V any] []*Node[V]

func (s *nodes[V]) Len() int { return len(*s) }

func (s *nodes[V]) Less(i, j int) bool {
	a, b := (*s)[i], (*s)[j]
	return a.key < b.key || (a.key == b.key && a.tie < b.tie)
}

func (s *nodes[V]) Swap(i, j int) {
	a, b := (*s)[i], (*s)[j]
	(*s)[i], (*s)[j], a.index, b.index = b, a, j, i
}

func (s *nodes[V]) Push(x any) {
	n := x.(*Node[V])
	n.index = len(*s)
	*s = append(*s, n)
}

func (s *nodes[V]) Pop() any {
	last := len(*s) - 1
	n := (*s)[last]
	(*s)[last], *s = nil, (*s)[:last]
	return n
}
