package cistern_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/cisterntest"
)

// Interactive and batch work share a server's 10 connections. Batch work never has
// more than 4, and requests get all that it does not use.
func ExampleQuota() {
	ctx, factory := context.Background(), new(cisterntest.Fake).Factory()

	server := cistern.NewQuota(10)
	web, webErr := cistern.New(factory, cistern.Config{Name: "web", MaxSize: 10, Quota: server})
	batch, batchErr := cistern.New(factory, cistern.Config{Name: "batch", MaxSize: 4, Quota: server})

	if err := errors.Join(webErr, batchErr); err != nil {
		log.Fatal(err)
	}
	defer web.Close(ctx)
	defer batch.Close(ctx)

	for range 10 {
		if request, err := web.Acquire(ctx); err == nil {
			defer request.Release()
		}
	}
	_, err := batch.AcquireWith(ctx, cistern.FailFast())
	fmt.Println(err)
	// Output: cistern: pool "batch": refused, pool is exhausted: 0 of 4 lent; the quota of 10 is used up: 10 by "web"
}
