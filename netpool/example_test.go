package netpool_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/netpool"
)

func Example() {
	ctx := context.Background()
	dial := func(context.Context) (net.Conn, error) { // a net.Dialer or tls.Dialer in real life
		client, server := net.Pipe()
		go func() { _, _ = io.Copy(server, server) }()
		return client, nil
	}
	pool, err := netpool.New(dial, cistern.Config{MaxSize: 4})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close(ctx)

	echo := func(request []byte) error {
		conn, err := pool.Get(ctx)
		if err != nil {
			return err
		}
		defer conn.Close() // hands it back
		if _, err := conn.Write(request); err != nil {
			return err
		}
		_, err = io.ReadFull(conn, make([]byte, len(request)))
		return err
	}
	fmt.Println(echo([]byte("one")), echo([]byte("two")), "dialled:", pool.Underlying().Stats().Created)
	// Output: <nil> <nil> dialled: 1
}
