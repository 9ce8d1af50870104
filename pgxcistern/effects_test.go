package pgxcistern

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func encode(t *testing.T, messages ...pgproto3.FrontendMessage) (p []byte) {
	for _, message := range messages {
		var err error
		p, err = message.Encode(p)
		require.NoError(t, err)
	}
	return p
}

func TestStatementsThatOutlastALoanAreFound(t *testing.T) {
	for want, scripts := range map[effects][]string{
		0: {
			"", ";", "-- ping", "select 1;", "update t set a = 1", "select 'set role a'", "settle", "/* set role a",
			"SET LOCAL role a; set /* c */ local b = 'c'", "set transaction read only", "set constraints all deferred",
			"-- name: Put :exec\n-- locks; set by the job\ninsert into t values (1) on conflict do update set a = 1",
			"prepare transaction 'a'",
		},
		changedSettings: {
			"set role a", "\t\nSeT\fsession characteristics as transaction read only", `set"a.b"=1`, "set/**/a=1",
			"set local.tenant = 1", "set transaction_timeout = 1", "reset all", "listen jobs", "do $$ begin set role a; end $$",
			"/* a /* nested; */ comment */ set a = 1", "-- c\rset a = 1", "select 1;set a = 1; select 2", "set local a = 1; -- c\nset b = 2",
		},
		changedStatements: {"prepare a as select 1", "deallocate all", "discard all"},
		changedSettings | changedStatements: {
			"select '; --'; set a = 1", "select ';/*'; set a = 1; select '*/'", strings.Repeat(";/*", 1<<20),
		},
	} {
		for _, sql := range scripts {
			assert.Equal(t, want, new(watcher).messages(encode(t, &pgproto3.Query{String: sql})), "%.80q", sql)
		}
	}
}

func TestAPreparedStatementCountsEachTimeThatItRuns(t *testing.T) {
	var w watcher
	run := func(name string) effects {
		return w.messages(encode(t, &pgproto3.Bind{PreparedStatement: name}, &pgproto3.Execute{}, &pgproto3.Sync{}))
	}
	assert.Zero(t, w.messages(encode(t,
		&pgproto3.Parse{Query: "set a = 1"}, &pgproto3.Parse{Name: "s", Query: " set a = 1"}, &pgproto3.Parse{Name: "q", Query: "select 1"})))
	assert.Equal(t, []effects{changedSettings, changedSettings, changedSettings, 0}, []effects{run(""), run("s"), run("s"), run("q")})

	w.messages(encode(t, &pgproto3.Parse{Query: "select 1"}, &pgproto3.Close{ObjectType: 'S', Name: "s"}))
	assert.Empty(t, w.prepared)
}

func TestPartOfAMessageCountsAsAChange(t *testing.T) {
	whole := encode(t, &pgproto3.Query{String: "select 1"})
	for n := 1; n < len(whole); n++ {
		assert.Equal(t, changedSettings, new(watcher).messages(whole[:n]))
	}
}
