// Quickstart pools connections to a small TCP server with a slow handshake.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"sync"
	"time"

	"github.com/cistern/cistern"
)

func main() {
	ctx := context.Background()
	server := listen()

	// A factory says how to make a resource. The pool finds net.Conn's Close itself.
	factory := cistern.Factory[net.Conn]{
		New:      func(ctx context.Context) (net.Conn, error) { return dial(ctx, server.Addr()) },
		Validate: func(_ context.Context, c net.Conn) error { return ping(c) },
	}
	pool, err := cistern.New(factory, cistern.Config{Name: "echo", MaxSize: 4})
	check(err)

	fmt.Println("1. 1,000 requests from 20 goroutines")
	fmt.Println("   dialling each time:", drive(func() error {
		c, err := dial(ctx, server.Addr())
		check(err)
		check(ping(c))
		return c.Close()
	}))
	fmt.Println("   through a pool of 4:", drive(func() error {
		return pool.Do(ctx, ping) // borrows, calls ping and hands back
	}))

	fmt.Println("2. The strategies, with all 4 connections lent for 300ms")
	for range 4 {
		loan, err := pool.Acquire(ctx)
		check(err)
		time.AfterFunc(300*time.Millisecond, loan.Release)
	}
	try := func(name string, s cistern.Strategy) {
		start := time.Now()
		outcome := "served"
		if err := pool.DoWith(ctx, s, ping); err != nil {
			outcome = fmt.Sprintf("%.72v...", err)
		}
		fmt.Printf("   %-15s %4dms  %s\n", name, time.Since(start).Milliseconds(), outcome)
	}
	try("FailFast()", cistern.FailFast())
	try("Timeout(100ms)", cistern.Timeout(100*time.Millisecond))
	try("Block()", cistern.Block())

	fmt.Println("3. A forgotten release, named by Close")
	_, err = pool.Acquire(ctx) // never released
	check(err)
	closing, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	fmt.Println("  ", pool.Close(closing))

	s := pool.Stats()
	fmt.Println("4. Stats")
	fmt.Printf("   acquired %d (%d waited), timeouts %d, rejected %d, created %d, in use %d\n",
		s.Acquired, s.Waited, s.Timeouts, s.Rejected, s.Created, s.InUse)
	fmt.Printf("   wait    %v\n   hold    %v\n   create  %v\n", s.WaitTime, s.HoldTime, s.CreateTime)
}

// drive makes the requests, and returns how long they took.
func drive(request func() error) time.Duration {
	start := time.Now()
	var wg sync.WaitGroup
	for range 20 {
		wg.Go(func() {
			for range 50 {
				check(request())
			}
		})
	}
	wg.Wait()
	return time.Since(start).Round(time.Millisecond)
}

// dial connects, and returns when the server is ready to answer.
func dial(ctx context.Context, addr net.Addr) (net.Conn, error) {
	c, err := new(net.Dialer).DialContext(ctx, "tcp", addr.String())
	if err != nil {
		return nil, err
	}
	if err := ping(c); err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

func ping(c net.Conn) error {
	if err := c.SetDeadline(time.Now().Add(time.Second)); err != nil {
		return err
	}
	b := []byte{'!'}
	if _, err := c.Write(b); err != nil {
		return err
	}
	_, err := c.Read(b)
	return err
}

// listen starts an echo server on loopback whose handshake takes 20ms.
func listen() net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	go func() {
		for {
			c, err := l.Accept()
			check(err)
			go func() {
				time.Sleep(20 * time.Millisecond)
				_, _ = io.Copy(c, c)
				_ = c.Close()
			}()
		}
	}()
	return l
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
