package inventory

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	lastContactMetric = clusterMetric("last_contact_timestamp_seconds", "When the cluster's last heartbeat came.")
	nodesMetric       = clusterMetric("nodes", "Nodes in the cluster.")
	cpusMetric        = clusterMetric("cpus", "CPUs in the cluster.")
	fluxMetric        = clusterMetric("flux_state", "1 for the state that the cluster's Flux is in.", "state")
	deployKeyMetric   = clusterMetric("deploy_key_state", "1 for the state that the cluster's deploy key is in.", "state")
	clustersMetric    = prometheus.NewDesc("lanyard_hub_clusters", "Clusters in the inventory.", nil, nil)
	tokenExpiryMetric = prometheus.NewDesc("lanyard_hub_token_expiry_timestamp_seconds",
		"When an admin's or tenant's token expires.", []string{"id", "name", "tenant"}, nil)
)

func clusterMetric(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("lanyard_hub_cluster_"+name, help, append([]string{"cluster", "tenant"}, labels...), nil)
}

func (i inventory) collect(ctx context.Context, metrics chan<- prometheus.Metric) error {
	gauge := func(d *prometheus.Desc, value int64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value), labels...)
	}
	clusters, err := i.DB.Clusters(ctx, "")
	if err != nil {
		return err
	}
	gauge(clustersMetric, int64(len(clusters)))
	for _, cluster := range clusters {
		if cluster.LastContact.IsZero() {
			continue
		}
		gauge(lastContactMetric, cluster.LastContact.Unix(), cluster.ID, cluster.Tenant)
		gauge(nodesMetric, int64(cluster.Facts.Nodes), cluster.ID, cluster.Tenant)
		gauge(cpusMetric, int64(cluster.Facts.CPUs), cluster.ID, cluster.Tenant)
		if cluster.Flux != nil {
			gauge(fluxMetric, 1, cluster.ID, cluster.Tenant, string(cluster.Flux.State))
		}
		if state := cluster.DeployKey.State; state != "" {
			gauge(deployKeyMetric, 1, cluster.ID, cluster.Tenant, string(state))
		}
	}
	tokens, err := i.DB.Tokens(ctx, "")
	for _, token := range tokens {
		if !token.Expires.IsZero() {
			gauge(tokenExpiryMetric, token.Expires.Unix(), token.ID, token.Name, token.Tenant)
		}
	}
	return err
}
