package keyed_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/keyed"
)

type session struct{ tenant string }

func sessionsOf(tenant string) cistern.Factory[*session] {
	return cistern.Factory[*session]{
		New: func(context.Context) (*session, error) { return &session{tenant}, nil },
	}
}

// Three tenants share two places. The third takes that of the longest-idle session.
func Example() {
	ctx := context.Background()
	pool, err := keyed.New(sessionsOf, cistern.Config{Name: "db", Quota: cistern.NewQuota(2)})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close(ctx)

	for _, tenant := range []string{"red", "green", "blue"} {
		err := pool.Do(ctx, tenant, func(s *session) error {
			fmt.Println("working for", s.tenant)
			return nil
		})
		if err != nil {
			fmt.Println(err)
		}
	}
	fmt.Println("sessions:", pool.Stats().Total)
	// Output:
	// working for red
	// working for green
	// working for blue
	// sessions: 2
}

func ExamplePool_Remove() {
	ctx := context.Background()
	pool, err := keyed.New(sessionsOf, cistern.Config{Name: "db"})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close(ctx)
	for _, tenant := range []string{"red", "green"} {
		_ = pool.Do(ctx, tenant, func(*session) error { return nil })
	}

	if err := pool.Remove(ctx, "red"); err != nil {
		fmt.Println(err)
	}
	for tenant, stats := range pool.KeyStats() {
		fmt.Println(tenant, stats.Name, stats.Idle)
	}
	// Output: green db[green] 1
}
