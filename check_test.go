package cistern_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	ct "github.com/cistern/cistern/cisterntest"
)

func TestAResourceIsTrustedForValidateAfter(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.cycle()
		sleep(time.Second - 1)
		r.cycle()
		assert.Zero(t, r.fake.Calls(ct.OpValidate))
		sleep(1)
		r.cycle()
		r.cycle()
		assert.Equal(t, 1, r.fake.Calls(ct.OpValidate))
	})
}

func TestAlwaysValidatesEveryLoanButANewResourcesFirst(t *testing.T) {
	scenario(t, config{MaxSize: 1, ValidateAfter: cistern.Always}, func(t *testing.T, r *rig) {
		for i := range 5 {
			r.cycle()
			assert.Equal(t, i, r.fake.Calls(ct.OpValidate))
		}
		l, c := r.take(), r.queue()
		l.Release()
		assert.True(t, c.served())
		assert.Equal(t, 6, r.fake.Calls(ct.OpValidate))
	})
}

func TestBeingBorrowedIsNoProofOfHealth(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		dead := r.cycle()
		dead.Kill(false)
		r.traffic(10*ms, time.Second)
		assert.NotSame(t, dead, r.cycle())
		synctest.Wait()
		assert.True(t, dead.Destroyed())
	})
}

func TestAHangingValidationCostsOneCheckTimeout(t *testing.T) {
	for _, honoursContext := range []bool{true, false} {
		scenario(t, config{MaxSize: 2}, func(t *testing.T, r *rig) {
			r.fill(2)
			sleep(2 * time.Second)
			if honoursContext {
				r.fake.Next(ct.OpValidate, ct.Hang())
			} else {
				r.gateNext(ct.OpValidate)
			}
			assert.InDelta(t, time.Second, timed(func() { r.cycle() }), float64(5*ms))
			synctest.Wait()
			assert.Equal(t, honoursContext, r.fake.Calls(ct.OpDestroy) == 1, "a resource is not destroyed under a running check")
		})
	}
}

func TestFailoverCostsOneCheckTimeoutWhateverTheSize(t *testing.T) {
	for _, size := range []int{2, 20, 500} {
		scenario(t, config{MaxSize: size, CheckTimeout: 200 * ms}, func(t *testing.T, r *rig) {
			r.fill(size)
			sleep(2 * time.Second)
			r.fake.KillAll(true)
			r.fake.On(ct.OpNew, ct.Delay(10*ms))
			assert.Equal(t, 210*ms, timed(func() { assert.False(t, r.cycle().Dead()) }))
			sleep(200 * ms)
			assert.Equal(t, 1, r.fake.Live())
		})
	}
}

func TestValidationThatAlwaysFailsCausesNoFlood(t *testing.T) {
	const borrows, seconds = 1000, 10
	for _, minIdle := range []int{0, 20} {
		for after, forCallers := range map[time.Duration]int{time.Second: 2 * seconds, cistern.Always: borrows} {
			scenario(t, config{MaxSize: 30, MinIdle: minIdle, ValidateAfter: after}, func(t *testing.T, r *rig) {
				var calls atomic.Int64
				r.fake.On(ct.OpValidate, func(context.Context) error {
					time.Sleep(time.Duration(calls.Add(1)%7) * ms)
					return errBoom
				})
				r.traffic(seconds*time.Second/borrows, seconds*time.Second)
				sleep(time.Minute)
				assert.LessOrEqual(t, r.fake.Calls(ct.OpNew), forCallers+2*seconds*minIdle)
				assert.GreaterOrEqual(t, r.fake.Live(), minIdle, "the refill resumes")
			})
		}
	}
}

func TestOneBadResourceCastsDoubtOnTheOthers(t *testing.T) {
	failWith := func(err error) func(*rig) {
		return func(r *rig) { _ = r.Do(r.t.Context(), func(*ct.Resource) error { return err }) }
	}
	for name, tc := range map[string]struct {
		event func(*rig)
		doubt bool
	}{
		"discard":          {func(r *rig) { r.take().Discard() }, true},
		"error in Do":      {failWith(errBoom), true},
		"cancelled in Do":  {failWith(fmt.Errorf("query: %w", context.Canceled)), false},
		"deadline in Do":   {failWith(context.DeadlineExceeded), false},
		"ordinary release": {failWith(nil), false},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, config{}, func(t *testing.T, r *rig) {
				r.fill(5)
				held := r.take()
				v := held.Value()
				tc.event(r)
				synctest.Wait()
				assert.Zero(t, r.fake.Calls(ct.OpValidate), "only a loan calls for a check")
				sleep(ms)
				v.Kill(false)
				held.Release()
				for _, l := range r.takeN(5) {
					assert.False(t, tc.doubt && l.Value() == v, "the lent one before its next loan")
				}
				assert.Equal(t, tc.doubt, r.fake.Calls(ct.OpValidate) > 0)
			}, always(ct.OpValidate, ct.Delay(ms)))
		})
	}
}

func TestAFailedValidationCastsDoubtOnAFreshResource(t *testing.T) {
	scenario(t, config{KeepAlive: 10 * time.Second, ValidateAfter: time.Hour}, func(t *testing.T, r *rig) {
		r.fill(2)
		held := r.take()
		r.fake.KillAll(false)
		sleep(11 * time.Second)
		held.Release()
		assert.False(t, r.cycle().Dead())
	})
}

func TestDiscardingALargePoolIsNotQuadratic(t *testing.T) {
	const size = 2000
	scenario(t, config{MaxSize: size}, func(t *testing.T, r *rig) {
		r.fill(size)
		for range size {
			r.take().Discard()
			synctest.Wait()
		}
		assert.Less(t, r.fake.Calls(ct.OpValidate), 10*size)
	})
}

func TestALateFailureCastsDoubtOnThoseThatPassedBeforeIt(t *testing.T) {
	scenario(t, config{MaxSize: 3}, func(t *testing.T, r *rig) {
		r.fill(3)
		r.fake.Next(ct.OpValidate, ct.Delay(100*ms).Then(ct.Fail(errBoom)))
		r.take().Discard()
		ctx, leave := context.WithCancel(t.Context())
		first := r.queue()
		r.call(ctx, nil)
		leave()
		first.wait().Value().Kill(false)
		first.Release()
		sleep(100 * ms)
		assert.False(t, r.cycle().Dead())
	})
}

func TestACheckThatPassesTooLateIsAFailure(t *testing.T) {
	scenario(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		open := r.gateNext(ct.OpReset)
		r.cycle()
		sleep(2 * time.Second)
		open()
		assert.Equal(t, 2, r.cycle().ID)
	}, withReset)
}

func TestFailuresWithinARoundStartNoOther(t *testing.T) {
	const size = 100
	scenario(t, config{MaxSize: size}, func(t *testing.T, r *rig) {
		r.fill(size)
		for i := range time.Duration(size / 2) {
			r.fake.Next(ct.OpValidate, ct.Delay((i+1)*ms).Then(ct.Fail(errBoom)))
		}
		sleep(time.Second)
		r.take()
		sleep(time.Minute)
		assert.Equal(t, size, r.fake.Calls(ct.OpValidate))
	})
}

func TestAFailedValidationThatStartsNoRoundStillCastsDoubt(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.fill(3)
		r.fake.Next(ct.OpValidate, ct.Fail(errBoom))
		require.NoError(t, r.Ping(t.Context()))
		synctest.Wait() // the round is over, and it is too soon for the next

		open := r.gateNext(ct.OpValidate)
		go func() { _ = r.Ping(within(t, ms)) }()
		sleep(2 * ms)
		r.cycle() // so the other resource circulates
		r.fake.KillAll(false)
		open()
		synctest.Wait()
		assert.False(t, r.cycle().Dead())
	})
}

func TestARoundEndsHoweverItRunsOutOfResources(t *testing.T) {
	for name, firstRound := range map[string]func(*rig){
		"none was idle":       func(r *rig) { r.fill(1); r.fake.KillAll(false) },
		"they were destroyed": func(r *rig) { r.fill(10); r.fake.KillAll(true); r.fake.Next(ct.OpValidate, ct.Fail(errBoom)) },
	} {
		scenario(t, config{}, func(t *testing.T, r *rig) {
			firstRound(r)
			time.AfterFunc(ms, r.Invalidate)
			require.NoError(t, r.Ping(t.Context()))
			sleep(time.Second)
			r.fill(10)
			r.fake.KillAll(false)
			sleep(2 * time.Second)
			r.cycle()
			sleep(time.Second)
			assert.Equal(t, 1, r.fake.Live(), name)
		})
	}
}

func TestHarmlessErrorsCostAboutOneCheckEach(t *testing.T) {
	scenario(t, config{MaxSize: 100, MinIdle: 100}, func(t *testing.T, r *rig) {
		require.NoError(t, r.Warm(t.Context()))
		for range 100 {
			_ = r.Do(t.Context(), func(*ct.Resource) error { return errBoom })
			sleep(10 * ms)
		}
		sleep(time.Minute)
		assert.LessOrEqual(t, r.fake.Calls(ct.OpValidate), 100)
	})
}

func TestChecksDoNotQueueAtTheBackendUntilTheyTimeOut(t *testing.T) {
	for name, cause := range map[string]func(*rig){
		"keep-alive": func(*rig) { sleep(10 * time.Minute) },
		"a burst":    func(r *rig) { r.rush(500, time.Minute) },
		"a round":    func(r *rig) { r.fake.Next(ct.OpValidate, ct.Fail(errBoom)); r.cycle(); sleep(time.Minute) },
	} {
		for _, each := range []time.Duration{7 * ms, 30 * ms} {
			t.Run(fmt.Sprint(name, "/", each), func(t *testing.T) {
				scenario(t, config{MaxSize: 500, MinIdle: 500, Strategy: cistern.Block()}, func(t *testing.T, r *rig) {
					r.fake.On(ct.OpValidate, oneAtATime(each))
					sleep(time.Second)
					cause(r)
					assert.GreaterOrEqual(t, r.fake.Calls(ct.OpValidate), 500)
					assert.Equal(t, strings.Count(name, "round"), r.fake.Calls(ct.OpDestroy))
				})
			})
		}
	}
}

func TestNobodyWaitsForACheckWhileAResourceIsTrusted(t *testing.T) {
	for _, size := range []int{2, 200} {
		for _, try := range []bool{false, true} {
			scenario(t, config{MaxSize: size, Strategy: cistern.Timeout(100 * ms)}, func(t *testing.T, r *rig) {
				stale := r.takeN(size - 1)
				sleep(600 * ms)
				want := r.cycle()
				sleep(ms)
				for _, l := range stale {
					l.Release()
				}
				sleep(600 * ms)
				l, ok := loan{}, true
				if try {
					l, ok = r.TryAcquire()
				} else {
					l = r.take()
				}
				require.True(t, ok)
				defer l.Release()
				assert.Same(t, want, l.Value())
			}, always(ct.OpValidate, ct.Delay(200*ms)))
		}
	}
}

func TestACheckBegunBeforeADiscardProvesNothing(t *testing.T) {
	scenario(t, config{MaxSize: 2}, func(t *testing.T, r *rig) {
		r.fill(2)
		l := r.take()
		sleep(time.Second)
		c := r.queue()
		r.gateNext(ct.OpDestroy)
		l.Discard()
		assert.Equal(t, 20*ms, c.wait().took)
	}, always(ct.OpValidate, ct.Delay(10*ms)))
}

func TestValidateHasNoCallersValues(t *testing.T) {
	scenario(t, config{ValidateAfter: cistern.Always}, func(t *testing.T, r *rig) {
		r.fake.On(ct.OpValidate, func(ctx context.Context) error { assert.Nil(t, ctx.Value(key{})); return nil })
		r.cycle()
		require.NoError(t, r.Do(context.WithValue(t.Context(), key{}, "tenant"), use))
		assert.Equal(t, 1, r.fake.Calls(ct.OpValidate))
	})
}

func TestTrustUseCountsFromTheLastLoanThatEndedWell(t *testing.T) {
	scenario(t, config{TrustUse: true}, func(t *testing.T, r *rig) {
		checksAfter := func(event func()) int {
			before := r.fake.Calls(ct.OpValidate)
			event()
			r.cycle()
			return r.fake.Calls(ct.OpValidate) - before
		}
		assert.Zero(t, checksAfter(func() { r.traffic(900*ms, time.Minute) }))
		assert.Zero(t, checksAfter(func() { r.rush(1, time.Minute) }))
		assert.Equal(t, 1, checksAfter(func() { sleep(time.Second) }))
		assert.Equal(t, 1, checksAfter(func() {
			_ = r.Do(t.Context(), func(*ct.Resource) error { time.Sleep(time.Second); return errBoom })
		}))
		assert.Equal(t, 1, checksAfter(func() {
			loans := r.takeN(2)
			loans[0].Discard()
			loans[1].Release()
		}))
	}, func(_ *rig, f *factory) { f.Reusable = func(*ct.Resource, error) bool { return true } })
}

func TestChecksThatFailAtOnceDoNotRushTheOthers(t *testing.T) {
	scenario(t, config{MaxSize: 600, Strategy: cistern.Block()}, func(t *testing.T, r *rig) {
		r.fill(600)
		sleep(2 * time.Second)
		r.fake.On(ct.OpValidate, every(3, ct.Fail(errBoom), oneAtATime(20*ms)))
		r.rush(600, time.Minute)
		assert.Equal(t, (r.fake.Calls(ct.OpValidate)+2)/3, r.fake.Calls(ct.OpDestroy))
	}, always(ct.OpNew, ct.Delay(ms)))
}

func TestAfterAMissAHangingCheckIsNotWaitedFor(t *testing.T) {
	scenario(t, config{}, func(t *testing.T, r *rig) {
		r.fill(1)
		sleep(2 * time.Second)
		r.fake.KillAll(true)
		_, ok := r.TryAcquire()
		require.False(t, ok)
		sleep(100 * ms)
		assert.Equal(t, 2, r.fake.Live())
	})
}
