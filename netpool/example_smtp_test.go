package netpool_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/smtp"
	"net/textproto"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/netpool"
)

func smtpProtocol(addr string, secure *tls.Config) netpool.Protocol[*smtp.Client] {
	return netpool.Protocol[*smtp.Client]{
		Dial: func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", addr) },
		Setup: func(_ context.Context, w *netpool.Wire) (*smtp.Client, error) {
			c, err := smtp.NewClient(w, secure.ServerName)
			if err != nil {
				return nil, err
			}
			return c, c.StartTLS(secure)
		},
		Ping:     func(_ context.Context, c *smtp.Client) error { return c.Noop() },
		Reset:    func(_ context.Context, c *smtp.Client) error { return c.Reset() },
		Quit:     func(_ context.Context, c *smtp.Client) error { return c.Quit() },
		Harmless: func(err error) bool { return errors.As(err, new(*textproto.Error)) }, // such as "550 no such user"
	}
}

func sendMail(ctx context.Context, pool *cistern.Pool[*netpool.Conn[*smtp.Client]], from, to, message string) error {
	return pool.Do(ctx, netpool.Call(ctx, func(c *smtp.Client) error {
		if err := c.Mail(from); err != nil {
			return err
		}
		if err := c.Rcpt(to); err != nil {
			return err
		}
		body, err := c.Data()
		if err != nil {
			return err
		}
		if _, err := io.WriteString(body, message); err != nil {
			return err
		}
		return body.Close()
	}))
}

// The greeting and the TLS handshake happen once for each connection, however many
// mails it carries.
func ExampleProtocol_smtp() {
	ctx := context.Background()
	protocol := smtpProtocol("mail.example.com:587", &tls.Config{ServerName: "mail.example.com"})
	pool, err := cistern.New(protocol.Factory(), cistern.Config{MaxSize: 4})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close(ctx)

	if err := sendMail(ctx, pool, "shop@example.com", "buyer@example.com", "Subject: Shipped\r\n\r\nIt is on its way."); err != nil {
		log.Print(err)
	}
}
