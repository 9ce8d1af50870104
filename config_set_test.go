package cistern_test

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

func ExampleConfig_Set() {
	var c cistern.Config
	for _, setting := range [][2]string{
		{"max_size", "20"},
		{"Strategy", "Shed(MaxWaiters(100, Timeout(50 ms)))"},
		{"max-lifetime", "1800"},
	} {
		if err := c.Set(setting[0], setting[1]); err != nil {
			fmt.Println(err)
		}
	}
	fmt.Println(c.MaxSize, c.Strategy)
	// Output:
	// cistern: setting "max-lifetime": "1800" has a number without a unit; write a duration such as 50ms, 30s or 1h30m, or never for no limit
	// 20 shed(maxwaiters(100, timeout(50ms)))
}

func ExampleConfig_Set_flags() {
	var c cistern.Config
	flags := flag.NewFlagSet("server", flag.ExitOnError)
	flags.Func("pool", "a pool setting, as `name=value`; may be repeated", func(s string) error {
		name, value, _ := strings.Cut(s, "=")
		return c.Set(name, value)
	})

	_ = flags.Parse([]string{"-pool", "max-size=20", "-pool", "strategy=timeout(2s)"})
	fmt.Println(c.MaxSize, c.Strategy)
	// Output: 20 timeout(2s)
}

func ExampleConfig_Set_environment() {
	os.Setenv("ORDERS_POOL_IDLE_TIMEOUT", "5m")
	defer os.Unsetenv("ORDERS_POOL_IDLE_TIMEOUT")

	var c cistern.Config
	for _, variable := range os.Environ() {
		if setting, ours := strings.CutPrefix(variable, "ORDERS_POOL_"); ours {
			name, value, _ := strings.Cut(setting, "=")
			if err := c.Set(name, value); err != nil {
				log.Fatal(err)
			}
		}
	}
	fmt.Println(c.IdleTimeout)
	// Output: 5m0s
}

func ExampleConfig_Set_file() {
	// This is what os.ReadFile returns for a file that was saved on Windows.
	data := []byte("\ufeff# The orders database\r\nmax_size = 20\r\n\r\nkeep_alive = 45s # under the proxy's limit\r\n")

	var c cistern.Config
	for i, line := range strings.Split(strings.TrimPrefix(string(data), "\ufeff"), "\n") {
		if line, _, _ = strings.Cut(line, "#"); strings.TrimSpace(line) == "" {
			continue
		}
		name, value, _ := strings.Cut(line, "=")
		if err := c.Set(name, value); err != nil {
			log.Fatalf("line %d: %v", i+1, err)
		}
	}
	fmt.Println(c.MaxSize, c.KeepAlive)
	// Output: 20 45s
}

// spellingsOf returns the ways in which people write a name such as MaxSize.
func spellingsOf(name string) []string {
	split := func(separator string) string {
		return regexp.MustCompile(`(.)([A-Z])`).ReplaceAllString(name, "${1}"+separator+"${2}")
	}
	return []string{
		name, strings.ToLower(name), strings.ToUpper(split("_")), "--" + strings.ToLower(split("-")),
		split(" "), "\ufeff" + name + "\u00a0", strconv.Quote(name),
	}
}

func TestSetReachesEveryFieldOrRefusesItByName(t *testing.T) {
	samples := map[reflect.Type]struct {
		text string
		want any
	}{
		reflect.TypeFor[string]():           {"Orders DB", "Orders DB"},
		reflect.TypeFor[bool]():             {"Yes", true},
		reflect.TypeFor[int]():              {"7", 7},
		reflect.TypeFor[time.Duration]():    {"1m 30s", 90 * time.Second},
		reflect.TypeFor[cistern.Strategy](): {"block", cistern.Block()},
	}
	unknown := new(cistern.Config).Set("colour", "blue")
	for _, field := range reflect.VisibleFields(reflect.TypeFor[cistern.Config]()) {
		sample, settable := samples[field.Type]
		assert.Equal(t, settable, strings.Contains(unknown.Error(), field.Name), "%s in %q", field.Name, unknown)
		for _, name := range spellingsOf(field.Name) {
			var got, want cistern.Config
			if err := got.Set(name, " '"+sample.text+"'\r\n"); settable {
				assert.NoError(t, err)
				reflect.ValueOf(&want).Elem().FieldByIndex(field.Index).Set(reflect.ValueOf(sample.want))
			} else {
				assert.Contains(t, []string{"Quota", "Logger", "Observer"}, field.Name, "a new field needs a text form")
				assert.ErrorContains(t, err, strconv.Quote(name))
				assert.ErrorContains(t, err, "Config."+field.Name+" in code")
			}
			assert.Equal(t, want, got, "%q", name)
		}
	}
}

func TestSetKnowsNeverAlwaysAndTheWayBackToADefault(t *testing.T) {
	c := cistern.Config{Name: "old", MaxSize: 3, KeepAlive: time.Hour, Strategy: cistern.Block()}
	for name, value := range map[string]string{
		"IdleTimeout": "NEVER", "MaxLifetime": "cistern.Never", "ValidateAfter": " Always ",
		"Name": "", "MaxSize": "0", "KeepAlive": "0s", "Strategy": "nil",
	} {
		require.NoError(t, c.Set(name, value))
	}
	assert.Equal(t, cistern.Config{IdleTimeout: cistern.Never, MaxLifetime: cistern.Never, ValidateAfter: cistern.Always}, c)
}

// strategyTexts lists each strategy as it prints, and then as people also type it.
var strategyTexts = map[cistern.Strategy][]string{
	cistern.Block():                         {"block()", "Block", "cistern.Block()", "timeout(never)", "Timeout(cistern.Never)"},
	cistern.FailFast():                      {"failfast()", "fail_fast", "FAIL-FAST ( )", "timeout(0s)"},
	cistern.Timeout(1500 * time.Nanosecond): {"timeout(1.5µs)", "timeout(1500ns)"},
	cistern.Timeout(90 * time.Second):       {"timeout(1m30s)", `timeout("90 seconds")`},
	cistern.Shed(nil):                       {"shed(timeout(5s))", "Shed(nil)"},
	cistern.MaxWaiters(0, cistern.Block()):  {"maxwaiters(0, block())", "max_waiters(0,block)"},
	cistern.Shed(cistern.MaxWaiters(100, cistern.Timeout(50*time.Millisecond))): {
		"shed(maxwaiters(100, timeout(50ms)))",
		"“Shed( MaxWaiters (100 ,\u00a0Timeout(50 MS) )\r\n)”",
		"cistern.Shed(cistern.MaxWaiters(100, cistern.Timeout(50*time.Millisecond)))",
	},
}

func TestBuiltInStrategiesPrintAsTheTextThatSetsThem(t *testing.T) {
	for strategy, texts := range strategyTexts {
		assert.Equal(t, texts[0], fmt.Sprint(strategy))
		for _, text := range texts {
			var c cistern.Config
			assert.NoError(t, c.Set("strategy", text))
			assert.Equal(t, strategy, c.Strategy, text)
		}
	}
}

type unprintedStrategy struct{ wait time.Duration }

func (s *unprintedStrategy) MaxWait(context.Context, cistern.Load) time.Duration { return s.wait }

type printedStrategy struct{ cistern.Strategy }

func (printedStrategy) String() string { return "mine" }

func TestAWrappedCustomStrategyPrintsAsItsStringOrItsType(t *testing.T) {
	assert.Equal(t, "shed(*cistern_test.unprintedStrategy)", fmt.Sprint(cistern.Shed(&unprintedStrategy{})))
	assert.Equal(t, "maxwaiters(1, mine)", fmt.Sprint(cistern.MaxWaiters(1, printedStrategy{})))
}

var refusedSettings = []struct{ name, value, cause string }{
	{"max_conns", "10", "unknown name; the settings are Name, MaxSize"},
	{"", "10", "unknown name"},
	{"Max_Size", "", "not a whole number"},
	{"max-size", "-1", "negative"},
	{"name", "a\nb", "one line"},
	{"MAX_LIFETIME", "1800", "without a unit"},
	{"max_lifetime", "0", "never for no limit"},
	{"max_lifetime", "always", "only for ValidateAfter"},
	{"validate_after", "-1ns", "negative"},
	{"strategy", "", "not a strategy"},
	{"strategy", "5s", "timeout(5s)"},
	{"strategy", "shed(lifo())", `"lifo()" is not a strategy`},
	{"strategy", "block)", "not a strategy"},
	{"strategy", "timeout", "like timeout(5s)"},
	{"strategy", "block(1s)", "like block()"},
	{"strategy", "shed()", "like shed(timeout(5s))"},
	{"strategy", "maxwaiters(100)", "like maxwaiters(100, timeout(5s))"},
	{"strategy", "maxwaiters(100,)", "not a strategy"},
	{"strategy", "maxwaiters(block(), 100)", "not a whole number"},
	{"strategy", "maxwaiters(-1, nil)", "negative"},
	{"strategy", "timeout(1,5s)", "wrong number of arguments"},
	{"strategy", "shed(timeout(50))", `"50" has a number without a unit`},
	{"strategy", "timeout(always)", "only for ValidateAfter"},
	{"strategy", "shed(timeout(5s)", "closing parenthesis"},
	{"strategy", "shed(nil) block()", "after its closing parenthesis"},
}

func TestABadSettingIsNamedWithItsCauseAndChangesNothing(t *testing.T) {
	before := cistern.Config{Name: "old", MaxSize: 3, MaxLifetime: time.Hour, ValidateAfter: time.Minute, Strategy: cistern.Block()}
	for _, bad := range refusedSettings {
		c := before
		err := c.Set(bad.name, bad.value)
		assert.ErrorContains(t, err, strconv.Quote(bad.name))
		assert.ErrorContains(t, err, bad.cause)
		assert.Equal(t, before, c)
	}
}

func TestAbsurdTextIsRefusedWithAShortError(t *testing.T) {
	nested := func(n int) string { return strings.Repeat("shed(", n) + "nil" + strings.Repeat(")", n) }
	require.NoError(t, new(cistern.Config).Set("strategy", nested(31)))
	for _, bad := range [][3]string{
		{"strategy", nested(500), "nested too deeply"},
		{"strategy", nested(1 << 20), "too long"},
		{"name", strings.Repeat("x", 1<<20), "too long"},
		{strings.Repeat("x", 1<<20), "1", "too long"},
		{"keepalive", strings.Repeat("9", 4000) + "s", "out of range"},
	} {
		err := new(cistern.Config).Set(bad[0], bad[1])
		require.ErrorContains(t, err, bad[2])
		assert.Less(t, len(err.Error()), 300)
	}
}

func FuzzSet(f *testing.F) {
	for _, bad := range refusedSettings {
		f.Add(bad.name, bad.value)
	}
	for _, texts := range strategyTexts {
		for _, text := range texts {
			f.Add("strategy", text)
		}
	}
	f.Add("keep_alive", "1 hour 30 min")
	f.Add("max_size", "'010'")
	f.Add("name", "orders")
	f.Fuzz(func(t *testing.T, name, value string) {
		var c, again cistern.Config
		if err := c.Set(name, value); err != nil {
			require.Zero(t, c)
			require.Less(t, len(err.Error()), 4096)
			return
		}
		if c.Strategy != nil {
			require.NoError(t, again.Set(name, fmt.Sprint(c.Strategy)))
			require.Equal(t, c, again)
		}
		c.MinIdle = min(c.MinIdle, 1) // only New compares it with MaxSize
		ct.New(t, new(ct.Fake).Factory(), c)
	})
}
