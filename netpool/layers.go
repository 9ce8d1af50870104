package netpool

import (
	"crypto/tls"
	"net"
	"reflect"
	"slices"
	"syscall"
)

// layers describes what lies between a connection and the operating system's socket.
type layers struct {
	// peek returns nil if a read of the socket would block, and otherwise why not. It
	// is nil if the socket is out of reach.
	peek    func() error
	secure  []*tls.Conn // outermost first
	foreign bool        // a layer of unknown make may hold bytes, and override or ignore deadlines
	guessed bool        // such a layer has no method that vouches for what is beneath it
}

// A wrapper gives access to the connection beneath it, as a *tls.Conn does.
type wrapper interface{ NetConn() net.Conn }

// maxLayers stops the descent into a wrapper that leads back to itself.
const maxLayers = 32

func inspect(c net.Conn) (l layers) {
	for depth := 0; c != nil && depth < maxLayers; depth++ {
		switch c := c.(type) {
		case *net.TCPConn, *net.UnixConn, *net.UDPConn:
		case *tls.Conn:
			l.secure = append(l.secure, c)
		default:
			l.foreign = true
		}
		next := embedded(c)
		switch c := c.(type) {
		case wrapper:
			if _, promoted := next.(wrapper); !promoted { // a promoted method would skip a layer
				next = c.NetConn()
			}
		case syscall.Conn:
			if raw, err := c.SyscallConn(); err == nil {
				l.peek = peeker(raw)
			}
		default:
			l.guessed = l.guessed || l.peek == nil
		}
		c = next
	}
	return l
}

// embedded returns the connection that c embeds, which is how most wrappers are
// written, or nil.
func embedded(c net.Conn) net.Conn {
	v := reflect.Indirect(reflect.ValueOf(c))
	if v.Kind() != reflect.Struct {
		return nil
	}
	for i := range v.NumField() {
		field := v.Type().Field(i)
		if field.Anonymous && field.IsExported() && field.Type.Implements(reflect.TypeFor[net.Conn]()) && !v.Field(i).IsZero() {
			return v.Field(i).Interface().(net.Conn)
		}
	}
	return nil
}

// pending returns nil if no bytes wait in the socket or on their way through TLS.
func (l *layers) pending() error {
	if slices.ContainsFunc(l.secure, holdsCiphertext) {
		return errUnread
	}
	if l.peek == nil {
		return nil
	}
	return l.peek()
}

// holdsCiphertext reports whether c has taken bytes from its socket that it has not
// decrypted, such as half of a record. Neither a read nor any method of c reveals
// those, so this looks at the length of its buffer. Should a release of Go rename the
// fields, the answer is false, and a test fails.
func holdsCiphertext(c *tls.Conn) bool {
	if tlsBuffer == nil || tlsOffset == nil {
		return false
	}
	v := reflect.ValueOf(c).Elem()
	return int64(v.FieldByIndex(tlsBuffer).Len()) > v.FieldByIndex(tlsOffset).Int()
}

var tlsBuffer, tlsOffset = tlsInputField("buf", reflect.Slice), tlsInputField("off", reflect.Int)

func tlsInputField(name string, kind reflect.Kind) []int {
	input, ok := reflect.TypeFor[tls.Conn]().FieldByName("rawInput")
	if !ok || input.Type.Kind() != reflect.Struct {
		return nil
	}
	field, ok := input.Type.FieldByName(name)
	if !ok || field.Type.Kind() != kind {
		return nil
	}
	return slices.Concat(input.Index, field.Index)
}
