package netpool_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/netpool"
)

func ExamplePool() {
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

// Syslog has no replies and no state, so its protocol needs no Setup.
func ExampleProtocol_syslog() {
	ctx := context.Background()
	client, server := net.Pipe() // a net.Dialer or tls.Dialer in real life
	dial := func(ctx context.Context) (net.Conn, error) { return client, ctx.Err() }
	go func() {
		syslog := netpool.Protocol[io.Writer]{Dial: dial, WriteOnly: true}
		pool, err := cistern.New(syslog.Factory(), cistern.Config{MaxSize: 1})
		if err != nil {
			log.Fatal(err)
		}
		defer pool.Close(ctx)

		for _, event := range []string{"started", "ready"} {
			err := pool.Do(ctx, netpool.Call(ctx, func(w io.Writer) error {
				_, err := fmt.Fprintf(w, "<14>shop: %s\n", event)
				return err
			}))
			if err != nil {
				log.Print(err)
			}
		}
	}()
	_, _ = io.Copy(os.Stdout, server)
	// Output:
	// <14>shop: started
	// <14>shop: ready
}
