package tunnels

import (
	"cmp"
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"lanyard.dev/lanyard/hub/internal/store"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

// The nodes are counted by cluster, so that a large fleet does not make a series for each.
var (
	pathsMetric       = nodesMetric("by_path", "Nodes by the best kind of tunnel that leads to them.", "path")
	agentsMetric      = nodesMetric("by_agent", "Nodes by the version of their agent.", "version")
	problemsMetric    = nodesMetric("by_problem", "Nodes whose agent reports that problem.", "code")
	unreachableMetric = nodesMetric("unreachable", "Nodes that cannot be entered through the hub.", "cause")
	reachableMetric   = nodesMetric("reachable", "Nodes to which a tunnel leads, and on which an SSH server works.")
)

func nodesMetric(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("lanyard_hub_nodes_"+name, help, append([]string{"cluster"}, labels...), nil)
}

// maxNamedSeries bounds the series that one cluster's agents can make by naming versions and problems.
const maxNamedSeries = 200

func (s *Service) countNodes(ctx context.Context, to chan<- prometheus.Metric) error {
	outages, err := readOutages(ctx, s.hub.DB, "")
	if err != nil {
		return err
	}
	held := s.heldAnywhere(ctx, "")
	type series struct {
		metric         *prometheus.Desc
		cluster, label string
	}
	counts, named := map[series]int{}, map[string]int{}
	countNamed := func(s series) {
		if counts[s] == 0 {
			if named[s.cluster]++; named[s.cluster] > maxNamedSeries {
				s.label = "other"
			}
		}
		counts[s]++
	}
	count := func(n Node) {
		cluster := n.Name.Cluster
		path, status := n.path(held[cluster]), n.status(held[cluster], outages[n.Name])
		if n.deleted && path != hubapi.PathOwn {
			return
		}
		counts[series{pathsMetric, cluster, string(path)}]++
		if reachable := (series{reachableMetric, cluster, ""}); status.Reachable {
			counts[reachable]++
		} else {
			counts[reachable] += 0 // a cluster with none is not absent
			counts[series{unreachableMetric, cluster, status.Cause.Code}]++
		}
		if path == hubapi.PathOwn || n.route.heardOfAgent() {
			countNamed(series{agentsMetric, cluster, cmp.Or(status.Agent, "unknown")})
		}
		seen := map[string]bool{}
		for _, p := range status.Problems {
			if !seen[p.Code] {
				countNamed(series{problemsMetric, cluster, p.Code})
			}
			seen[p.Code] = true
		}
	}
	// No node is kept: the whole fleet in memory would raise the collector's goal at each scrape.
	if _, err := store.List(ctx, s.hub.DB, func(row store.Row) (struct{}, error) {
		n, err := scanStatus(row)
		count(n)
		return struct{}{}, err
	}, `SELECT `+nodeColumns+` FROM tunnel_nodes n ORDER BY cluster_id, name`); err != nil {
		return err
	}
	for s, count := range counts {
		labels := []string{s.cluster, s.label}
		if s.metric == reachableMetric {
			labels = labels[:1]
		}
		to <- prometheus.MustNewConstMetric(s.metric, prometheus.GaugeValue, float64(count), labels...)
	}
	return nil
}
