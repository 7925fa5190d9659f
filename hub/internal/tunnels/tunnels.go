// Package tunnels holds the agents' tunnels, learns through them who may enter
// each node, delivers denials, and finds a way to a node or to a cluster's API
// from any replica.
//
// Which replica holds which tunnel is known only in memory, and replicas ask
// each other. All else is in the database, so a node stays reachable after a
// restart of the hub with its control plane dead.
package tunnels

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"lanyard.dev/lanyard/hub/internal/core"
	"lanyard.dev/lanyard/hub/internal/store"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

const (
	// DenialsChanged has the id of a cluster whose denials or bars have changed.
	DenialsChanged store.Topic = "denials-changed"
	// nodeKeysChanged has the id of a cluster in which a node's key no longer holds.
	nodeKeysChanged store.Topic = "node-keys-changed"
)

// Config matters only where replicas share a database.
type Config struct {
	// PeerListen is the address for other replicas. With no host it is the one
	// that leads to Database, and with no port any free one.
	PeerListen string
	Database   string
}

// A Service is one replica's tunnels.
type Service struct {
	hub   *core.Hub
	peers *peers
	git   GitHandler

	turns      turns
	allowances allowances
	arriving   arrivalQueue

	streams *prometheus.CounterVec
	outages outageWatch

	mu       sync.Mutex
	clusters map[string]clusterLinks
	stopped  bool
	workers  sync.WaitGroup // added to under mu, unless stopped
}

// Mount adds the tunnels' routes and workers to h.
func Mount(h *core.Hub, config Config) (*Service, error) {
	s := &Service{
		hub: h, clusters: map[string]clusterLinks{},
		streams: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "lanyard_hub_streams_total", Help: "Streams asked of this replica, by the path they took; none if they failed.",
		}, []string{"path"}),
	}
	h.Metrics.MustRegister(linkCounter{s}, s.streams)
	h.ExportStored("nodes", s.countNodes, pathsMetric, agentsMetric, problemsMetric, unreachableMetric, reachableMetric)
	s.peers = &peers{hub: h, answer: s.answerPeer}
	if h.DB.Shared() {
		if err := s.peers.mount(config); err != nil {
			return nil, err
		}
	}

	h.HandleRaw(core.Route{
		Pattern: "GET " + hubapi.TunnelPath, Access: core.Agent, Stream: true, Status: 101, Queue: s.inArrivalsTurn,
		Summary: "Open an agent's tunnel, a WebSocket",
	}, s.accept)
	core.Handle(h, core.Route{
		Pattern: "GET /v1/clusters/{cluster}/routes", Access: core.Tenant,
		Summary: "List how each node is reached, and who may enter it",
	}, s.listRoutes)
	core.Handle(h, core.Route{
		Pattern: "GET /v1/clusters/{cluster}/denials", Access: core.Tenant, Summary: "List the keys that are shut out",
	}, s.listDenials)
	core.Handle(h, core.Route{
		Pattern: "POST /v1/clusters/{cluster}/denials", Access: core.Tenant, Summary: "Shut a key out, or lift its denial",
	}, s.deny)
	core.Handle(h, core.Route{
		Pattern: "DELETE /v1/clusters/{cluster}/nodes/{node}/key", Access: core.Tenant,
		Summary: "Close a node's own tunnel, and refuse its present key from now on",
	}, s.evict)
	core.Handle(h, core.Route{
		Pattern: "POST /v1/bars", Access: core.Tenant,
		Summary: "Bar the certificates and throw-away keys that a person has got so far, and wait for the nodes' receipts",
	}, s.bar)
	core.Handle(h, core.Route{
		Pattern: "POST /v1/logouts", Access: core.Admin,
		Summary: "End all of a person's logins, then bar them in every cluster, and wait for the nodes' receipts",
	}, s.logOut)

	h.Subscribe(core.AddressChanged, func(context.Context, string) { s.syncRoles() })
	h.Subscribe(DenialsChanged, func(_ context.Context, cluster string) { s.syncCluster(cluster) })
	for _, topic := range []store.Topic{nodeKeysChanged, store.ClusterDeleted, store.AgentKeysRevoked} {
		h.Subscribe(topic, s.dropRevoked)
	}
	h.Every("sync cluster roles", time.Minute, func(ctx context.Context) error { s.dropExpired(ctx); return nil })
	h.Every("review outages", reviewInterval, s.reviewOutages)
	h.Every("forget deleted nodes", time.Hour, s.forgetDeleted)
	h.Go("tunnels", func(ctx context.Context) error {
		<-ctx.Done()
		s.stop()
		return nil
	})
	return s, nil
}
