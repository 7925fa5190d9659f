// Package moves changes the hub's URL and CA with no agent cut off. The hub tells each cluster role its address
// through the tunnel, the role tells its nodes, and each agent leaves the old address only once the new one works.
package moves

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"lanyard.dev/lanyard/hub/internal/core"
	"lanyard.dev/lanyard/hub/internal/store"
	"lanyard.dev/lanyard/internal/hubproto/agentid"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

// Config is how the hub was started.
type Config struct {
	// Abandoned are URLs that are no longer served although agents use them.
	Abandoned []string
	// GivenCA is what clients should trust, unless OwnCA says that it is the hub's own CA.
	GivenCA []byte
	OwnCA   bool
	// Changed is called when what clients should trust may have changed.
	Changed func() error
}

// Mount settles what clients should trust, and adds the routes. It refuses to start a hub that agents could
// no longer reach.
func Mount(ctx context.Context, h *core.Hub, config Config) error {
	if err := checkURLs(ctx, h, config.Abandoned); err != nil {
		return err
	}
	t := &trust{Hub: h, config: config}
	if err := t.load(ctx); err != nil {
		return err
	}
	h.Every("the hub's CA", time.Minute, t.reload)
	h.Subscribe(core.AddressChanged, func(ctx context.Context, _ string) {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		_ = t.reload(ctx) // the worker tries again, and logs
	})
	exportMetrics(h)

	core.Handle(h, core.Route{
		Pattern: "GET /v1/address", Access: core.Public, Query: []string{"serves"},
		Summary: "Say which URL clients should use and which CAs to trust; with serves, only if that URL is the hub's too",
	}, func(r *core.Request, _ hubapi.None) (hubapi.Address, error) {
		if query := r.URL.Query(); query.Has("serves") && !h.Serves(query.Get("serves")) {
			return hubapi.Address{}, hubapi.NotFound("this hub does not serve %.200q", query.Get("serves"))
		}
		return h.Address(), nil
	})
	core.Handle(h, core.Route{
		Pattern: "GET /v1/move", Access: core.Admin, Summary: "List the agents that have not followed the hub's URL or CA",
	}, func(r *core.Request, _ hubapi.None) (hubapi.Move, error) {
		if err := t.reload(r.Context()); err != nil { // another replica may have begun a rotation just now
			return hubapi.Move{}, err
		}
		return progress(r.Context(), h, h.DB)
	})
	core.Handle(h, core.Route{
		Pattern: "POST /v1/ca/rotate", Access: core.Admin, Summary: "Make the hub's next CA, and have agents trust it too",
	}, t.rotate)
	core.Handle(h, core.Route{
		Pattern: "POST /v1/ca/finish", Access: core.Admin, Summary: "Sign with the next CA, and destroy the old one",
	}, t.finish)
	return nil
}

// An agent is a holder of a key, with its row of agent_addresses if it has one.
type agent struct {
	agentid.Identity
	url, ca, stays string
}

// agents leaves out deleted Nodes, of which an autoscaler leaves many.
func agents(ctx context.Context, q store.Querier) ([]agent, error) {
	return store.List(ctx, q, func(row store.Row) (a agent, err error) {
		err = row.Scan(&a.Cluster, &a.Node, &a.url, &a.ca, &a.stays)
		return a, err
	}, `SELECT DISTINCT k.cluster_id, k.node, COALESCE(a.url, ''), COALESCE(a.ca_digest, ''), COALESCE(a.stays, '')
		FROM agent_keys k
		LEFT JOIN agent_addresses a ON a.cluster_id = k.cluster_id AND a.node = k.node
		LEFT JOIN tunnel_nodes n ON n.cluster_id = k.cluster_id AND n.name = k.node
		WHERE COALESCE(n.deleted_at, 0) = 0 ORDER BY k.cluster_id, k.node`)
}

func progress(ctx context.Context, h *core.Hub, q store.Querier) (hubapi.Move, error) {
	all, err := agents(ctx, q)
	address := h.Address()
	move := hubapi.Move{
		URL: h.URL, AlsoURLs: h.AlsoURLs, Rotating: h.CA.Rotating(), Agents: len(all), Behind: []hubapi.AgentBehind{},
	}
	for _, a := range all {
		behind := hubapi.AgentBehind{Cluster: a.Cluster, Node: a.Node, URL: a.url, OldCA: address.Outdates(a.ca)}
		if !behind.OldCA && (a.url == h.URL || a.url == "" && len(h.AlsoURLs) == 0) {
			continue
		}
		switch {
		case a.url == "":
			behind.Reason = "the hub has no record of a tunnel from it"
		case a.ca == "" && a.Node == "":
			behind.Reason = "it is too old to follow the hub; upgrade it"
		case a.ca == "":
			behind.Reason = "it follows its cluster role, but is too old to tell which CAs it trusts"
		case a.stays != "":
			behind.Reason = a.stays
		case a.Node == "":
			behind.Reason = "it has not moved yet, for which it needs its tunnel and the API server"
		default:
			behind.Reason = "it has not moved yet, for which it needs its cluster role and the API server"
		}
		move.Behind = append(move.Behind, behind)
	}
	return move, err
}

// some names the first few.
func some(names []string) string { return core.FirstFew(names, 5) }

func nameOf(cluster, node string) string {
	if node == "" {
		return "the cluster " + cluster
	}
	return hubapi.NodeName{Node: node, Cluster: cluster}.String()
}

func checkURLs(ctx context.Context, h *core.Hub, abandoned []string) error {
	all, err := agents(ctx, h.DB)
	if err != nil {
		return err
	}
	stranded := map[string][]string{}
	for _, a := range all {
		if a.url != "" && !h.Serves(a.url) {
			stranded[a.url] = append(stranded[a.url], nameOf(a.Cluster, a.Node))
		}
	}
	for url, names := range stranded {
		if !slices.Contains(abandoned, url) {
			return fmt.Errorf("the hub would no longer serve %[1]s, which would cut off %[2]s. To move to %[3]s, add "+
				"--also-url %[1]s until \"lanyard hub move\" lists nobody. To cut them off, add --abandon-url %[1]s",
				url, some(names), h.URL)
		}
	}
	for url, names := range stranded {
		if err := h.DB.Tx(ctx, func(tx *store.Tx) error {
			if _, err := tx.Exec(ctx, `DELETE FROM agent_addresses WHERE url = $1`, url); err != nil {
				return err
			}
			return tx.Audit(ctx, hubapi.AuditEntry{
				Time: h.Now(), Actor: "hub", Action: "url.abandon", Detail: url + ", which cuts off " + some(names),
			})
		}); err != nil {
			return err
		}
	}
	return nil
}

// RoleURL returns the URL by which a cluster's role knows the hub, and so the issuer that it expects in a token.
func RoleURL(ctx context.Context, h *core.Hub, cluster string) (string, error) {
	if len(h.AlsoURLs) == 0 {
		return h.URL, nil
	}
	url, err := store.Column[string](h.DB.QueryRow(ctx,
		`SELECT url FROM agent_addresses WHERE cluster_id = $1 AND node = ''`, cluster))
	if store.IsNotFound(err) {
		err = nil
	}
	return h.URLOr(url), err
}

// RedirectBrowsers sends a browser from another of the hub's URLs to the main one, where its cookies belong.
func RedirectBrowsers(h *core.Hub, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && (r.URL.Path == "/" || r.URL.Path == "/login/start") {
			if asked, _ := hubapi.ParseURL("https://" + r.Host); slices.Contains(h.AlsoURLs, asked) {
				http.Redirect(w, r, h.URL+r.URL.RequestURI(), http.StatusFound)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

func exportMetrics(h *core.Hub) {
	behind := prometheus.NewDesc("lanyard_hub_agents_not_moved",
		"Agents that have not followed the hub to its present URL and CA.", nil, nil)
	h.ExportStored("move", func(ctx context.Context, to chan<- prometheus.Metric) error {
		move, err := progress(ctx, h, h.DB)
		if err == nil {
			to <- prometheus.MustNewConstMetric(behind, prometheus.GaugeValue, float64(len(move.Behind)))
		}
		return err
	}, behind)
}
