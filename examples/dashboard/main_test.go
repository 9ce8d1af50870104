package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEachPoolGetsItsDiagnosis(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		page, w := simulate(ctx), httptest.NewRecorder()
		time.Sleep(time.Minute)
		page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?format=json", nil))
		assert.Regexp(t, `"leak".*placeOrder.*"healthy".*"Troubled":2.*"Name":"search".*"failing backend"`, w.Body.String())
		stop()
		time.Sleep(time.Minute)
	})
}
