package core

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// metricsTimeout is half of the time that Prometheus gives a scrape by default.
const metricsTimeout = 5 * time.Second

// ExportStored adds metrics that read takes from the database at each scrape, so that every replica tells the same.
// A read that fails or takes too long leaves series out, which would end their alerts as if all were well. So
// lanyard_hub_metrics_complete says how the topic's read went.
func (h *Hub) ExportStored(topic string, read func(context.Context, chan<- prometheus.Metric) error, metrics ...*prometheus.Desc) {
	complete := prometheus.NewDesc("lanyard_hub_metrics_complete",
		"1 if this scrape could read the topic's metrics from the database in time.", nil, prometheus.Labels{"topic": topic})
	h.Metrics.MustRegister(storedMetrics{read: read, metrics: metrics, complete: complete})
}

type storedMetrics struct {
	read     func(context.Context, chan<- prometheus.Metric) error
	metrics  []*prometheus.Desc
	complete *prometheus.Desc
}

func (s storedMetrics) Describe(to chan<- *prometheus.Desc) {
	to <- s.complete
	for _, metric := range s.metrics {
		to <- metric
	}
}

func (s storedMetrics) Collect(to chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), metricsTimeout)
	defer cancel()
	complete := 1.0
	if s.read(ctx, to) != nil {
		complete = 0
	}
	to <- prometheus.MustNewConstMetric(s.complete, prometheus.GaugeValue, complete)
}
