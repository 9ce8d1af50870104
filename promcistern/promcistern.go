// Package promcistern exports a pool's statistics to Prometheus:
//
//	prometheus.MustRegister(promcistern.NewCollector(pool))
//
// It reads them at each scrape, and so adds nothing to an acquire.
package promcistern

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cistern/cistern"
)

// A Source is a pool to export. Any *cistern.Pool[T] is one, and so is a keyed pool,
// which is exported as the sum of its keys.
type Source interface {
	Stats() cistern.Stats
	Loans() []cistern.Loan
}

// NewCollector returns the collector for one pool. Its metrics carry the pool's
// name as the label "pool", so the pools in one registry need different names.
func NewCollector(pool Source) prometheus.Collector {
	c := &collector{pool: pool}
	labels := prometheus.Labels{"pool": strings.ToValidUTF8(pool.Stats().Name, "\uFFFD")}
	for _, m := range metrics {
		c.descs = append(c.descs, prometheus.NewDesc("cistern_"+m.name, m.help, m.labels, labels))
	}
	return c
}

type collector struct {
	pool  Source
	descs []*prometheus.Desc // in the order of metrics
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	s := &scrape{Stats: c.pool.Stats(), out: out}
	if loans := c.pool.Loans(); len(loans) > 0 {
		s.oldestLoan = loans[0].Held
	}
	for i, m := range metrics {
		s.desc = c.descs[i]
		m.write(s)
	}
}

var metrics = []struct {
	name, help string
	labels     []string
	write      func(*scrape)
}{
	{"max_size", "The most resources that may exist.", nil, func(s *scrape) { s.gauge(float64(s.MaxSize)) }},
	{"limit", "The loans allowed at once now: the size, or less under AutoSize.", nil, func(s *scrape) { s.gauge(float64(s.Limit)) }},
	{"quota_size", "The size of the quota that the pool shares, or 0.", nil, func(s *scrape) { s.gauge(float64(s.QuotaSize)) }},
	{"closed", "1 once the pool is closed or shutting down.", nil, func(s *scrape) { s.flag(s.Closed) }},
	{"min_idle", "Resources kept ready beyond those lent.", nil, func(s *scrape) { s.gauge(float64(s.MinIdle)) }},
	{"resources", "Resources by state.", []string{"state"}, func(s *scrape) {
		s.gauge(float64(s.Idle), "idle")
		s.gauge(float64(s.InUse), "in_use")
		s.gauge(float64(s.Creating), "creating")
		s.gauge(float64(s.Checking), "checking")
		s.gauge(float64(s.Destroying), "destroying")
	}},
	{"stuck_calls", "Factory calls that run past their time limit.", nil, func(s *scrape) { s.gauge(float64(s.Stuck)) }},
	{"waiting_callers", "Callers in the queue.", nil, func(s *scrape) { s.gauge(float64(s.Waiting)) }},
	{"oldest_loan_seconds", "Age of the oldest open loan.", nil, func(s *scrape) { s.gauge(s.oldestLoan.Seconds()) }},

	{"acquires_total", "Acquires by outcome.", []string{"outcome"}, func(s *scrape) {
		s.counter(s.Acquired, "acquired")
		s.counter(s.Timeouts, "timeout")
		s.counter(s.Rejected, "rejected")
		s.counter(s.Canceled, "canceled")
		s.counter(s.Failed, "failed")
	}},
	{"deadlines_total", "Canceled acquires whose context's deadline ran out.", nil, func(s *scrape) { s.counter(s.Deadlines) }},
	{"waited_total", "Successful acquires that found no resource ready.", nil, func(s *scrape) { s.counter(s.Waited) }},
	{"exhausted_total", "Acquires that found the whole pool taken up.", nil, func(s *scrape) { s.counter(s.Exhausted) }},
	{"quota_waits_total", "Acquires that the quota held up.", nil, func(s *scrape) { s.counter(s.QuotaWaits) }},
	{"created_total", "Resources created.", nil, func(s *scrape) { s.counter(s.Created) }},
	{"create_failures_total", "Creates that failed.", nil, func(s *scrape) { s.counter(s.CreateFailures) }},
	{"destroyed_total", "Resources destroyed, by reason.", []string{"reason"}, func(s *scrape) {
		for reason, n := range s.DestroyedBy.All() {
			s.counter(n, reason.String())
		}
	}},
	{"detached_total", "Resources that their holders kept.", nil, func(s *scrape) { s.counter(s.Detached) }},
	{"leaked_total", "Loans that outlasted LeakThreshold or ReclaimAfter.", nil, func(s *scrape) { s.counter(s.Leaked) }},
	{"reclaimed_total", "Loans that outlasted ReclaimAfter.", nil, func(s *scrape) { s.counter(s.Reclaimed) }},

	{"wait_seconds", "Time that acquires took, failed ones too.", nil, func(s *scrape) { s.histogram(&s.WaitTime) }},
	{"hold_seconds", "Length of loans; estimated from a sample in a busy pool.", nil, func(s *scrape) { s.histogram(&s.HoldTime) }},
	{"create_seconds", "Time that successful creates took.", nil, func(s *scrape) { s.histogram(&s.CreateTime) }},
}

// A scrape writes one snapshot, a metric at a time.
type scrape struct {
	cistern.Stats
	oldestLoan time.Duration
	out        chan<- prometheus.Metric
	desc       *prometheus.Desc
}

func (s *scrape) gauge(v float64, label ...string) {
	s.out <- prometheus.MustNewConstMetric(s.desc, prometheus.GaugeValue, v, label...)
}

func (s *scrape) flag(set bool) {
	var v float64
	if set {
		v = 1
	}
	s.gauge(v)
}

func (s *scrape) counter(n int64, label ...string) {
	s.out <- prometheus.MustNewConstMetric(s.desc, prometheus.CounterValue, float64(n), label...)
}

// histogram uses bounds from 100 µs to 50 s at which the pool's counts are exact.
func (s *scrape) histogram(h *cistern.Histogram) {
	buckets := make(map[float64]uint64, 18)
	for decade := 100 * time.Microsecond; decade <= 10*time.Second; decade *= 10 {
		for _, bound := range []time.Duration{decade, decade * 5 / 2, decade * 5} {
			buckets[bound.Seconds()] = uint64(h.CountAtMost(bound))
		}
	}
	s.out <- prometheus.MustNewConstHistogram(s.desc, uint64(h.Count()), h.Seconds(), buckets)
}
