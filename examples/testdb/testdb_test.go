//go:build unix

package testdb_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern/examples/testdb"
)

var runName = regexp.MustCompile(`testdb_[a-z2-7]{26}`)

func admin(t *testing.T) *pgx.Conn { return connect(t, os.Getenv("TESTDB_URL")) }

// onServer returns the databases of the run that text mentions.
func onServer(t *testing.T, text string) []string {
	run := runName.FindString(text)
	require.NotEmpty(t, run, text)
	rows, _ := admin(t).Query(t.Context(), "select datname from pg_database where starts_with(datname, $1)", run)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(t, err)
	return names
}

// open starts a run beside that of TestMain.
func open(t *testing.T, size int) *testdb.Databases {
	d, err := testdb.Open(t.Context(), os.Getenv("TESTDB_URL"), size, migrate)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	return d
}

func TestTestsHoldDifferentDatabasesAtOnceAndShareThemInTurn(t *testing.T) {
	t.Parallel()
	d := open(t, 3)
	var rounds [2][3]string
	for round := range rounds {
		var tests, holding sync.WaitGroup
		holding.Add(3)
		for i := range 3 {
			tests.Go(func() {
				t.Run("borrower", func(t *testing.T) {
					defer holding.Wait()
					defer holding.Done()
					rounds[round][i] = d.Borrow(t)
					_, err := connect(t, rounds[round][i]).Exec(t.Context(), "drop table users")
					assert.NoError(t, err)
				})
			})
		}
		tests.Wait()
		assert.NotContains(t, rounds[round][1:], rounds[round][0])
		assert.NotEqual(t, rounds[round][1], rounds[round][2])
	}
	assert.ElementsMatch(t, rounds[0], rounds[1])
}

func TestATestOutwaitsAResetOfSixSeconds(t *testing.T) {
	t.Parallel()
	d, blocker := open(t, 1), admin(t)
	var url string
	t.Run("first", func(t *testing.T) {
		url = d.Borrow(t)
		// The comment locks the database, which holds up the reset's drop.
		_, err := blocker.Exec(t.Context(), "begin; comment on database "+runName.FindString(url)+"_1 is 'busy'")
		require.NoError(t, err)
	})
	start := time.Now()
	var unblock sync.WaitGroup
	defer unblock.Wait()
	unblock.Go(func() {
		_, err := blocker.Exec(t.Context(), "select pg_sleep(6); rollback")
		assert.NoError(t, err)
	})
	assert.Equal(t, url, d.Borrow(t), "the database was reset, and not replaced")
	assert.Greater(t, time.Since(start), 5*time.Second)
}

func TestAFailedMigrationLeavesNoTemplate(t *testing.T) {
	var template string
	_, err := testdb.Open(t.Context(), os.Getenv("TESTDB_URL"), 1, func(_ context.Context, url string) error {
		template = url
		return errors.New("bad migration")
	})
	assert.ErrorContains(t, err, "bad migration")
	assert.Empty(t, onServer(t, template))
}

func TestTheServersOwnDatabaseIsNeverLent(t *testing.T) {
	_, err := testdb.Open(t.Context(), "host=127.0.0.1 dbname=postgres", 1, migrate)
	assert.ErrorContains(t, err, "must be a URL")

	server, query, _ := strings.Cut(os.Getenv("TESTDB_URL"), "?")
	d, err := testdb.Open(t.Context(), server+"?"+strings.TrimSuffix("dbname="+path.Base(server)+"&"+query, "&"), 1, migrate)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	assert.Regexp(t, runName, connect(t, d.Borrow(t)).Config().Database)
}

// suite runs this program again, on the same server.
func suite(t *testing.T, flags ...string) (output string, passed bool) {
	cmd := exec.CommandContext(t.Context(), os.Args[0], append([]string{"-test.v", "-test.timeout=5m"}, flags...)...)
	cmd.Env = append(os.Environ(), "TESTDB_CHILD=1")
	text, err := cmd.CombinedOutput()
	return string(text), err == nil
}

// child skips a test unless suite is running it, and logs the name of its run.
func child(t *testing.T) (url string) {
	if os.Getenv("TESTDB_CHILD") == "" {
		t.Skip("another test runs this one in a process of its own")
	}
	url = databases.Borrow(t)
	t.Log(runName.FindString(url))
	return url
}

func TestChildBehaves(t *testing.T) { child(t) }

func TestChildLeaksALoan(t *testing.T) {
	child(t)
	_, err := databases.Pool.Acquire(t.Context())
	require.NoError(t, err)
}

var leakedConn *pgx.Conn // keeps the collector from closing its socket

func TestChildLeaksAConnection(t *testing.T) {
	var err error
	leakedConn, err = pgx.Connect(t.Context(), child(t))
	require.NoError(t, err)
	_, err = leakedConn.Exec(t.Context(), "begin; lock table users")
	require.NoError(t, err)
}

func TestChildLeaksAGoroutine(t *testing.T) {
	child(t)
	go func() { select {} }()
}

func TestChildPanics(t *testing.T) {
	child(t)
	panic("on purpose")
}

func TestABusySuitePassesUnderGoleakAndLeavesNoDatabase(t *testing.T) {
	t.Parallel()
	output, passed := suite(t, "-test.run=TestChildBehaves|TestEveryTestStartsFromTheTemplate", "-test.parallel=12")
	assert.True(t, passed, output)
	assert.Equal(t, 12, strings.Count(output, "--- PASS: TestEveryTestStartsFromTheTemplate/"))
	assert.Empty(t, onServer(t, output))
}

func TestALeakingTestFailsByNameAndLeavesNoDatabase(t *testing.T) {
	t.Parallel()
	for test, report := range map[string]string{
		"TestChildLeaksALoan":       `never released; it was borrowed at\s+\S+\.TestChildLeaksALoan`,
		"TestChildLeaksAConnection": `left connections open.*lock table users.*\s+--- FAIL: TestChildLeaksAConnection`,
		"TestChildLeaksAGoroutine":  `(?s)unexpected goroutines.*TestChildLeaksAGoroutine`,
	} {
		t.Run(test, func(t *testing.T) {
			t.Parallel()
			output, passed := suite(t, "-test.run=^"+test+"$")
			assert.False(t, passed)
			assert.Regexp(t, report, output)
			assert.Empty(t, onServer(t, output))
		})
	}
}

func TestALaterRunDropsWhatACrashLeftAndNothingElse(t *testing.T) {
	alive, conn := databases.Borrow(t), admin(t)
	lookalike := "testdb_of_somebody_else_" + runName.FindString(alive)[len("testdb_"):]
	_, err := conn.Exec(t.Context(), "create database "+lookalike)
	require.NoError(t, err)

	crash, _ := suite(t, "-test.run=TestChildPanics")
	require.NotEmpty(t, onServer(t, crash))
	output, passed := suite(t, "-test.run=TestChildBehaves")
	require.True(t, passed, output)

	assert.Empty(t, onServer(t, crash))
	assert.NoError(t, connect(t, alive).Ping(t.Context()))
	_, err = conn.Exec(t.Context(), "drop database "+lookalike)
	assert.NoError(t, err)
}
