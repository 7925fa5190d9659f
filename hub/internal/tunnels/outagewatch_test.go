package tunnels

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

func TestAReconnectingClusterIsReviewedLaterAndDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w outageWatch
		for cluster, absent := range map[string]int{"small": 100, "large": 100_000} {
			w.rest(cluster, absent)
			w.touch(cluster)
		}
		for _, step := range []struct {
			wait time.Duration
			due  []string
		}{{reviewInterval, []string{"small"}}, {reviewInterval, nil}, {sweepInterval, []string{"large"}}, {sweepInterval, nil}} {
			time.Sleep(step.wait)
			if due := w.takeChanged(); !slices.Equal(due, step.due) {
				t.Errorf("%v are due, not %v", due, step.due)
			}
		}
	})
}

func TestADoubtedNodeIsTriedEvenInACrowd(t *testing.T) {
	s := newService(t, time.Now)
	s.outages.knocked = map[hubapi.NodeName]bool{}
	doubted, other := hubapi.NodeName{Node: "w1", Cluster: "prod"}, hubapi.NodeName{Node: "w2", Cluster: "prod"}
	nodes := []Node{{Name: doubted}, {Name: other}}
	for i := range nodes {
		nodes[i].route.Servers.SSH.Ports = []int{hubapi.SSHPort}
	}
	silences := s.knockAll(t.Context(), nodes, nil, map[hubapi.NodeName]bool{doubted: true}, false)
	if silences[doubted] == "" || silences[other] != "" {
		t.Errorf("with no relay, and only w1 to be tried: %v", silences)
	}
}
