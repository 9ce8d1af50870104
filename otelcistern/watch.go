package otelcistern

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/cistern/cistern"
)

// A Source is a pool to watch. Any *cistern.Pool[T] is one, and so is a keyed pool,
// which is reported as the sum of its keys.
type Source interface {
	Stats() cistern.Stats
	Loans() []cistern.Loan
}

// Watch reports a pool's gauges and counters until the registration is
// unregistered. Call it once for each pool; they need different names.
func Watch(pool Source, options ...Option) (metric.Registration, error) {
	meter, settings := resolve(options)
	var instruments []metric.Observable
	var errs error
	keep := func(i metric.Int64Observable, err error) metric.Int64Observable {
		instruments, errs = append(instruments, i), errors.Join(errs, err)
		return i
	}
	level := func(name, unit, description string) metric.Int64Observable {
		return keep(meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	total := func(name, unit, description string) metric.Int64Observable {
		return keep(meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	var (
		count    = level(settings.name("count"), "{connection}", "Connections by state.")
		idleMax  = level(settings.name("idle.max"), "{connection}", "The most idle connections allowed.")
		idleMin  = level(settings.name("idle.min"), "{connection}", "Connections kept ready beyond those in use.")
		limit    = level(settings.name("limit"), "{connection}", "The most connections allowed.")
		pending  = level(settings.name("pending_requests"), "{request}", "Callers in the queue.")
		timeouts = total(settings.name("timeouts"), "{timeout}", "Acquires whose strategy's wait or context's deadline ran out.")

		loanLimit      = level("cistern.limit", "{loan}", "The loans allowed at once now: the size, or less under AutoSize.")
		quotaSize      = level("cistern.quota_size", "{resource}", "The size of the quota that the pool shares, or 0.")
		closed         = level("cistern.closed", "{pool}", "1 once the pool is closed or shutting down.")
		calls          = level("cistern.factory_calls", "{call}", "Running factory calls, by cistern.kind.")
		stuck          = level("cistern.stuck_calls", "{call}", "Factory calls that run past their time limit.")
		acquires       = total("cistern.acquires", "{request}", "Acquires by cistern.outcome.")
		waited         = total("cistern.waited", "{request}", "Successful acquires that found no resource ready.")
		exhausted      = total("cistern.exhausted", "{request}", "Acquires that found the whole pool taken up.")
		quotaWaits     = total("cistern.quota_waits", "{request}", "Acquires that the quota held up.")
		created        = total("cistern.created", "{resource}", "Resources created.")
		createFailures = total("cistern.create_failures", "{call}", "Creates that failed.")
		destroyed      = total("cistern.destroyed", "{resource}", "Resources destroyed, by cistern.reason.")
		detached       = total("cistern.detached", "{resource}", "Resources that their holders kept.")
		leaked         = total("cistern.leaked", "{loan}", "Loans that outlasted LeakThreshold or ReclaimAfter.")
		reclaimed      = total("cistern.reclaimed", "{loan}", "Loans that outlasted ReclaimAfter.")
	)
	oldest, err := meter.Float64ObservableGauge("cistern.oldest_loan", metric.WithUnit("s"), metric.WithDescription("Age of the oldest open loan."))
	if err = errors.Join(errs, err); err != nil {
		return nil, fmt.Errorf("otelcistern: %w", err)
	}

	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		s := pool.Stats()
		ofPool := metric.WithAttributes(settings.attributes(s.Name)...)
		o.ObserveInt64(idleMax, int64(s.MaxSize), ofPool)
		o.ObserveInt64(idleMin, int64(s.MinIdle), ofPool)
		o.ObserveInt64(limit, int64(s.MaxSize), ofPool)
		o.ObserveInt64(pending, int64(s.Waiting), ofPool)
		o.ObserveInt64(timeouts, s.Timeouts+s.Deadlines, ofPool)
		o.ObserveInt64(loanLimit, int64(s.Limit), ofPool)
		o.ObserveInt64(quotaSize, int64(s.QuotaSize), ofPool)
		o.ObserveInt64(closed, oneIf(s.Closed), ofPool)
		o.ObserveInt64(quotaWaits, s.QuotaWaits, ofPool)
		o.ObserveInt64(stuck, int64(s.Stuck), ofPool)
		o.ObserveInt64(waited, s.Waited, ofPool)
		o.ObserveInt64(exhausted, s.Exhausted, ofPool)
		o.ObserveInt64(created, s.Created, ofPool)
		o.ObserveInt64(createFailures, s.CreateFailures, ofPool)
		o.ObserveInt64(detached, s.Detached, ofPool)
		o.ObserveInt64(leaked, s.Leaked, ofPool)
		o.ObserveInt64(reclaimed, s.Reclaimed, ofPool)

		split := func(instrument metric.Int64Observable, key string, values map[string]int64) {
			for value, n := range values {
				o.ObserveInt64(instrument, n, metric.WithAttributes(settings.attributes(s.Name, attribute.String(key, value))...))
			}
		}
		split(count, settings.name("state"), map[string]int64{"idle": int64(s.Idle), "used": int64(s.InUse)})
		split(calls, "cistern.kind", map[string]int64{"creating": int64(s.Creating), "checking": int64(s.Checking), "destroying": int64(s.Destroying)})
		split(acquires, "cistern.outcome", map[string]int64{
			"acquired": s.Acquired, "timeout": s.Timeouts, "rejected": s.Rejected, "canceled": s.Canceled, "failed": s.Failed,
		})
		for reason, n := range s.DestroyedBy.All() {
			split(destroyed, "cistern.reason", map[string]int64{reason.String(): n})
		}
		var age float64
		if loans := pool.Loans(); len(loans) > 0 {
			age = loans[0].Held.Seconds()
		}
		o.ObserveFloat64(oldest, age, ofPool)
		return nil
	}, append(instruments, oldest)...)
}

func oneIf(set bool) int64 {
	if set {
		return 1
	}
	return 0
}
