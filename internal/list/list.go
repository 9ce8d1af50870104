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

// Next returns the node after n, or nil.
func (n *Node[V]) Next() *Node[V] { return n.next }

// Unlink takes n out of the list that it is in.
func (n *Node[V]) Unlink() {
	l := n.list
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
func (l *List[V]) Push(n *Node[V]) {
	n.prev, n.list = l.back, l
	if l.back == nil {
		l.front = n
	} else {
		l.back.next = n
	}
	l.back = n
	l.len++
}
