// Package list is a doubly linked list whose nodes live inside the values that
// they link, so that joining and leaving take constant time and never allocate.
package list

// Node links its Value into at most one List at a time.
type Node[V any] struct {
	Value      V
	prev, next *Node[V]
	list       *List[V]
}

// Linked reports whether n is in a list.
func (n *Node[V]) Linked() bool { return n.list != nil }

// In reports whether n is in l.
func (n *Node[V]) In(l *List[V]) bool { return n.list == l }

// Next returns the node after n, or nil.
func (n *Node[V]) Next() *Node[V] { return n.next }

// Unlink takes n out of the list that it is in, if any.
func (n *Node[V]) Unlink() {
	l := n.list
	if l == nil {
		return
	}
	if n.prev == nil {
		l.front = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.back = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.prev, n.next, n.list = nil, nil, nil
	l.len--
}

// List is a sequence of nodes. The zero List is empty.
type List[V any] struct {
	front, back *Node[V]
	len         int
}

// Len returns the number of nodes.
func (l *List[V]) Len() int { return l.len }

// Front returns the first node, or nil.
func (l *List[V]) Front() *Node[V] { return l.front }

// Back returns the last node, or nil.
func (l *List[V]) Back() *Node[V] { return l.back }

// Push appends n, which must not be linked.
func (l *List[V]) Push(n *Node[V]) { l.Insert(n, nil) }

// Insert puts n, which must not be linked, in front of next, or at the back if next is nil.
func (l *List[V]) Insert(n, next *Node[V]) {
	n.next, n.list = next, l
	if next == nil {
		n.prev, l.back = l.back, n
	} else {
		n.prev, next.prev = next.prev, n
	}
	if n.prev == nil {
		l.front = n
	} else {
		n.prev.next = n
	}
	l.len++
}

// All yields the values from the front. The loop may unlink the node that it is at.
func (l *List[V]) All(yield func(V) bool) {
	for n := l.front; n != nil; {
		next := n.next
		if !yield(n.Value) {
			return
		}
		n = next
	}
}
