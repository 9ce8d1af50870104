package cisternhttp_test

import (
	"net/http"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/cisternhttp"
)

func ExampleHandler() {
	var users, batch *cistern.Pool[int] // pools in service

	mux := http.NewServeMux()
	mux.Handle("/debug/pools", cisternhttp.Handler(users, batch))
}

func ExamplePage() {
	var shard *cistern.Pool[int] // a pool that was made at run time
	mux := http.NewServeMux()

	page := new(cisternhttp.Page)
	mux.Handle("/debug/pools", page)

	remove := page.Add(shard)
	defer remove()
}
