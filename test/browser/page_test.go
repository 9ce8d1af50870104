package browser

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestItKeepsReloadingAtAPoolsAddress(t *testing.T) {
	v := newVisit(t)
	v.addPool("users")
	orders := v.addPool("orders")
	v.open("?token=a%20b#pool1")
	for _, size := range []int{11, 12} {
		require.NoError(t, orders.Resize(size))
		v.await(fmt.Sprint("of at most ", size))
	}

	require.NoError(t, orders.Resize(0))
	v.await("orders: paused")
	assert.Equal(t, []string{"pool1", "pool0"}, eval[[]string](v, `[...document.querySelectorAll("section")].map((s) => s.id)`), "trouble moves up")
	assert.Equal(t, "1 in trouble · Pools", eval[string](v, "document.title"))
	assert.Equal(t, "?token=a%20b#pool1", eval[string](v, "location.search + location.hash"))
	assert.NotContains(t, eval[string](v, visibleText), "Reloading failed")
}

func TestItSaysWhenAReloadFailsAndCarriesOn(t *testing.T) {
	v := newVisit(t)
	pool := v.addPool("users")
	v.open("")
	size := 10
	for says, fail := range map[string]http.HandlerFunc{
		"HTTP 502":              func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no upstream", http.StatusBadGateway) },
		"another page answered": func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "<h1>Sign in</h1>") },
		"Failed to fetch":       func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		v.failure.Store(&fail)
		v.await(says)
		text := eval[string](v, visibleText)
		assert.Regexp(t, `so this is as of \d{4}-`, text)
		assert.Contains(t, text, fmt.Sprint("of at most ", size), "the last good page stays")

		size++
		require.NoError(t, pool.Resize(size))
		v.failure.Store(nil)
		v.await(fmt.Sprint("of at most ", size))
		assert.NotContains(t, eval[string](v, visibleText), "Reloading failed")
	}
}

func TestAnOpenStackStaysOpen(t *testing.T) {
	const stack = "page_test.go:" // with a slash before it, this shows only in an open stack
	v := newVisit(t)
	pool := v.addPool("users")
	loan, err := pool.Acquire(t.Context())
	require.NoError(t, err)
	v.open("")
	assert.NotContains(t, eval[string](v, visibleText), "/"+stack)

	v.click("#loans0 summary")
	selected := eval[string](v, `getSelection().selectAllChildren(document.querySelector("#loans0 pre")), String(getSelection())`)
	v.awaitReload()
	assert.Contains(t, eval[string](v, visibleText), "/"+stack)
	assert.Contains(t, selected, stack)
	assert.Equal(t, selected, eval[string](v, "String(getSelection())"), "and so does a selection in it")

	loan.Release()
	v.await("0 lent")
	assert.Contains(t, eval[string](v, visibleText), "/"+stack, "even once the loan has ended")
	v.click("#loans0 summary")
	v.awaitReload()
	assert.NotContains(t, eval[string](v, visibleText), stack)
}

func TestPausingFreezesThePageAndKeepsItsAddress(t *testing.T) {
	v := newVisit(t)
	pool := v.addPool("users")
	v.open("?token=x#pool0")
	v.click("#pause")
	assert.Equal(t, "?token=x&paused#pool0", eval[string](v, "location.search + location.hash"))
	require.NoError(t, pool.Resize(11))
	for range 2 { // the second time, it was loaded paused
		before := eval[string](v, visibleText)
		time.Sleep(500 * time.Millisecond)
		assert.Equal(t, before, eval[string](v, visibleText))
		v.do(chromedp.Reload())
		require.NoError(t, pool.Resize(pool.Stats().MaxSize+1))
	}
	v.click("#resume")
	v.await("of at most 13")
	assert.Equal(t, "?token=x#pool0", eval[string](v, "location.search + location.hash"))
}

func TestAPoolWithMarkupInItsNameCanBeShownAlone(t *testing.T) {
	const name = `<img src=x onerror="faults.push('ran')"> & #é?`
	v := newVisit(t)
	for i := range 20 {
		v.addPool(fmt.Sprint("shard", i))
	}
	v.open("")
	v.await("0 of 20 in trouble")
	v.addPool(name)
	v.await(name)
	assert.Zero(t, eval[int](v, "document.images.length"))

	v.click("#pool20 a")
	v.await("show all")
	v.awaitReload()
	text := eval[string](v, visibleText)
	assert.Contains(t, text, name)
	assert.NotContains(t, text, "shard")
}
