package cistern_test

import (
	"fmt"
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

// eachSetting calls test once for each number in Config, set to value.
func eachSetting(t *testing.T, value int64, test func(t *testing.T, name string, c config)) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[config]()) {
		var c config
		if v := reflect.ValueOf(&c).Elem().FieldByIndex(field.Index); v.CanInt() {
			v.SetInt(min(value, math.MaxInt64>>(64-v.Type().Bits())))
			t.Run(fmt.Sprint(field.Name, "=", value), func(t *testing.T) { test(t, field.Name, c) })
		}
	}
}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	refused := func(t *testing.T, name string, c config) {
		pool, err := cistern.New(new(ct.Fake).Factory(), c)
		require.ErrorContains(t, err, name)
		assert.Nil(t, pool)
	}
	eachSetting(t, -2, refused)
	refused(t, "IdleTimeout", config{IdleTimeout: cistern.Always})
	refused(t, "MinIdle", config{MaxSize: 2, MinIdle: 3})
	refused(t, "MinIdle", config{MinIdle: 11})
	refused(t, "Strategy", config{Strategy: cistern.Shed(cistern.MaxWaiters(-1, nil))})
	_, err := cistern.New(factory{}, config{})
	require.ErrorContains(t, err, "Factory.New")
}

func TestTheDefaults(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		assert.Equal(t, "default", r.Stats().Name)
		r.hasCapacity(10)
		r.traffic(time.Minute, 27*time.Minute)
		assert.Equal(t, 1, r.fake.Live())
		assert.Equal(t, 10, r.fake.Calls(ct.OpNew))
		r.traffic(time.Minute, 4*time.Minute)
		assert.Equal(t, 11, r.cycle().ID)
		assert.Empty(t, r.log.with(""))
	})
}

func works(t *testing.T, c config) {
	scenario(t, c, func(t *testing.T, r *rig) {
		for range 3 {
			r.rush(3, ms)
			sleep(time.Second)
		}
		calls := r.fake.Calls(ct.OpNew) + r.fake.Calls(ct.OpValidate)
		assert.Less(t, calls, 4*300+50, "at most one round of work in each 10 ms")
	}, withReset)
}

func TestEachSettingWorksAtItsExtremes(t *testing.T) {
	for _, value := range []int64{1, math.MaxInt64 - 1, math.MaxInt64} {
		eachSetting(t, value, func(t *testing.T, name string, c config) {
			if name != "MinIdle" {
				works(t, c)
				c.MinIdle = 1
				works(t, c)
			}
		})
	}
}

func TestAllDurationsWorkTogetherAtTheirExtremes(t *testing.T) {
	for _, d := range []time.Duration{1, cistern.Never - 1, cistern.Never} {
		works(t, config{
			MinIdle: 1, CreateTimeout: d, CheckTimeout: d, DestroyTimeout: d, ValidateAfter: d,
			KeepAlive: d, IdleTimeout: d, MaxLifetime: d, LeakThreshold: d, ReclaimAfter: d,
		})
	}
}
