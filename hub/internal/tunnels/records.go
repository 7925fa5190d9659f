package tunnels

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"lanyard.dev/lanyard/hub/internal/core"
	"lanyard.dev/lanyard/hub/internal/store"
	"lanyard.dev/lanyard/internal/hubproto/agentid"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/internal/hubproto/linkproto"
)

// keepDeleted is how long a node's own tunnel is still let in after its Node
// was deleted, which may be the very fault that someone needs to mend.
const keepDeleted = 7 * 24 * time.Hour

// A record is a row of tunnel_nodes on its way through a change.
type record struct {
	name hubapi.NodeName
	reports
	deleted time.Time

	stored string          // the reports as they were read
	keys   map[string]bool // what tunnel_keys holds for the node
}

func readRecord(ctx context.Context, q store.Querier, name hubapi.NodeName) (*record, error) {
	r := &record{name: name}
	err := q.QueryRow(ctx, `SELECT reports, deleted_at FROM tunnel_nodes WHERE cluster_id = $1 AND name = $2`, name.Cluster, name.Node).
		Scan(store.JSON(&r.reports), (*store.Time)(&r.deleted))
	if store.IsNotFound(err) {
		return r, nil
	}
	r.stored, r.keys = encode(r.reports), r.route().fingerprints()
	return r, err
}

func (r *record) changed() bool { return r.stored != encode(r.reports) }

func (r *record) write(ctx context.Context, tx *store.Tx) error {
	route := r.route()
	if _, err := tx.Exec(ctx, `
		INSERT INTO tunnel_nodes (cluster_id, name, reports, route, deleted_at) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (cluster_id, name) DO UPDATE SET reports = $3, route = $4, deleted_at = $5`,
		r.name.Cluster, r.name.Node, store.JSON(&r.reports), store.JSON(&route), store.Time(r.deleted)); err != nil {
		return err
	}
	keys := route.fingerprints()
	var added, removed [][]any
	for _, fingerprint := range slices.Sorted(maps.Keys(keys)) {
		if !r.keys[fingerprint] {
			added = append(added, []any{r.name.Cluster, r.name.Node, fingerprint})
		}
	}
	for _, fingerprint := range slices.Sorted(maps.Keys(r.keys)) {
		if !keys[fingerprint] {
			removed = append(removed, []any{fingerprint})
		}
	}
	if err := tx.ExecRows(ctx,
		`INSERT INTO tunnel_keys (cluster_id, node, fingerprint) VALUES %s ON CONFLICT DO NOTHING`, added); err != nil {
		return err
	}
	return tx.ExecRows(ctx, `DELETE FROM tunnel_keys WHERE cluster_id = $1 AND node = $2 AND fingerprint IN (%s)`,
		removed, r.name.Cluster, r.name.Node)
}

func (s *Service) storeNodeReport(ctx context.Context, l *link, report linkproto.NodeReport) error {
	name, now := hubapi.NodeName{Node: l.agent.Node, Cluster: l.agent.Cluster}, s.hub.Now()
	// Most reports say nothing new, and need not wait for their turn to write.
	r, err := readRecord(ctx, s.hub.DB, name)
	if err != nil {
		return err
	}
	if r.hearNode(report, now); !r.changed() {
		return nil
	}
	return s.hub.DB.Tx(ctx, func(tx *store.Tx) error {
		if err := s.checkKey(ctx, tx.Queries, l); err != nil {
			return err
		}
		r, err := readRecord(ctx, tx, name)
		if err != nil {
			return err
		}
		r.hearNode(report, now)
		return r.write(ctx, tx)
	})
}

func (s *Service) storeClusterReport(ctx context.Context, l *link, report linkproto.ClusterReport) error {
	news, err := s.withNews(ctx, l.agent.Cluster, report.Nodes)
	if err != nil || len(news) == 0 && report.Names == nil {
		return err
	}
	return s.hub.DB.Tx(ctx, func(tx *store.Tx) error {
		if err := s.checkKey(ctx, tx.Queries, l); err != nil {
			return err
		}
		nodes, err := s.withinLimit(ctx, tx, l.agent.Cluster, news)
		if err != nil {
			return err
		}
		revoked := false
		for _, node := range nodes {
			replaced, err := s.storeVouched(ctx, tx, l.agent, node)
			if err != nil {
				return err
			}
			revoked = revoked || replaced
		}
		if revoked {
			if err := tx.Publish(ctx, nodeKeysChanged, l.agent.Cluster); err != nil {
				return err
			}
		}
		if report.Names == nil {
			return nil
		}
		return s.markDeleted(ctx, tx, l.agent.Cluster, report.Names)
	})
}

// maxNodes bounds what one cluster can make the hub keep. It counts deleted Nodes until they are forgotten.
const maxNodes = 100_000

// withinLimit leaves out new nodes past maxNodes. Known ones stay, so that their revocations are heard.
func (s *Service) withinLimit(ctx context.Context, tx *store.Tx, cluster string, nodes []linkproto.VouchedNode) ([]linkproto.VouchedNode, error) {
	count, err := store.Column[int](tx.QueryRow(ctx, `SELECT COUNT(*) FROM tunnel_nodes WHERE cluster_id = $1`, cluster))
	if err != nil || count+len(nodes) <= maxNodes {
		return nodes, err
	}
	var kept []linkproto.VouchedNode
	for _, node := range nodes {
		r, err := readRecord(ctx, tx, hubapi.NodeName{Node: node.Name, Cluster: cluster})
		if err != nil {
			return nil, err
		}
		if r.stored == "" {
			count++
		}
		if r.stored != "" || count <= maxNodes {
			kept = append(kept, node)
		}
	}
	if len(kept) < len(nodes) {
		s.hub.Log.Warn("a cluster reports more nodes than the hub keeps; new ones cannot be reached", "cluster", cluster, "limit", maxNodes)
	}
	return kept, nil
}

// validNodeName also refuses the empty name, which would make a node's key the cluster role's.
func validNodeName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

// storeVouched reports whether a key that spoke for the node no longer does.
func (s *Service) storeVouched(ctx context.Context, tx *store.Tx, by agentid.Identity, node linkproto.VouchedNode) (revoked bool, err error) {
	if !validNodeName(node.Name) {
		return false, nil
	}
	if node.Key.Validate() != nil {
		node.Key = ""
	}
	r, err := readRecord(ctx, tx, hubapi.NodeName{Node: node.Name, Cluster: by.Cluster})
	if err != nil {
		return false, err
	}
	now, before := s.hub.Now(), r.Vouched.Key
	if r.hearCluster(node, now); r.changed() || !r.deleted.IsZero() {
		r.deleted = time.Time{}
		if err := r.write(ctx, tx); err != nil {
			return false, err
		}
	}
	// Without a receipt no key is vouched for, and the last one may have been revoked since.
	if !node.Answered {
		return false, nil
	}

	id, key := agentid.Identity{Cluster: by.Cluster, Node: node.Name}, r.Vouched.Key
	var changed bool
	entry := hubapi.AuditEntry{
		Time: now, Actor: by.String(), Action: "node.vouch", Cluster: by.Cluster, Node: node.Name, Detail: node.Name + " has no key",
	}
	if key != "" {
		entry.Key, entry.Detail = key.Fingerprint(), fmt.Sprintf("%s has the key %s", node.Name, key.Fingerprint())
		changed, err = tx.SetAgentKey(ctx, id, key)
	} else if before != "" {
		changed, err = tx.DeleteAgentKeys(ctx, id)
	}
	if err != nil || !changed {
		return false, err
	}
	return before != "" && before != key, tx.Audit(ctx, entry)
}

// evict needs neither the node nor its cluster, and may be repeated.
func (s *Service) evict(r *core.Request, _ hubapi.None) (hubapi.None, error) {
	ctx, name := r.Context(), r.PathValue("node")
	return hubapi.None{}, s.hub.DB.Tx(ctx, func(tx *store.Tx) error {
		cluster, err := r.Cluster(tx)
		if err != nil {
			return err
		}
		node, err := readRecord(ctx, tx, hubapi.NodeName{Node: name, Cluster: cluster.ID})
		switch {
		case err != nil:
			return err
		case node.Vouched.Key == "" && node.Evicted == "":
			return hubapi.NotFound("%s has no node %.300q with a tunnel key", cluster.ID, name)
		case node.Vouched.Key == "":
			return nil
		}
		node.evict()
		if err := node.write(ctx, tx); err != nil {
			return err
		}
		if _, err := tx.DeleteAgentKeys(ctx, agentid.Identity{Cluster: cluster.ID, Node: name}); err != nil {
			return err
		}
		entry := r.Entry("node.evict", cluster.ID, "%s loses the key %s", name, node.Evicted.Fingerprint())
		entry.Node, entry.Key = name, node.Evicted.Fingerprint()
		if err := tx.Audit(ctx, entry); err != nil {
			return err
		}
		return tx.Publish(ctx, nodeKeysChanged, cluster.ID)
	})
}

// markDeleted also clears the mark, since an agent with a stale view may have set it.
func (s *Service) markDeleted(ctx context.Context, tx *store.Tx, cluster string, living []string) error {
	nodes, err := store.List(ctx, tx, func(row store.Row) (n Node, err error) {
		err = row.Scan(&n.Name.Node, &n.deleted)
		return n, err
	}, `SELECT name, deleted_at <> 0 FROM tunnel_nodes WHERE cluster_id = $1`, cluster)
	if err != nil {
		return err
	}
	alive := make(map[string]bool, len(living))
	for _, name := range living {
		alive[name] = true
	}
	for _, n := range nodes {
		gone := !alive[n.Name.Node]
		if gone == n.deleted {
			continue
		}
		var deleted time.Time
		if gone {
			deleted = s.hub.Now()
		}
		if _, err := tx.Exec(ctx, `UPDATE tunnel_nodes SET deleted_at = $1 WHERE cluster_id = $2 AND name = $3`,
			store.Time(deleted), cluster, n.Name.Node); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) forgetDeleted(ctx context.Context) error {
	return s.hub.DB.Tx(ctx, func(tx *store.Tx) error {
		old, err := store.List(ctx, tx, func(row store.Row) (id agentid.Identity, err error) {
			err = row.Scan(&id.Cluster, &id.Node)
			return id, err
		}, `SELECT cluster_id, name FROM tunnel_nodes WHERE deleted_at <> 0 AND deleted_at < $1`, store.Time(s.hub.Now().Add(-keepDeleted)))
		if err != nil {
			return err
		}
		clusters := map[string]bool{}
		for _, id := range old {
			clusters[id.Cluster] = true
			for _, statement := range []string{
				`DELETE FROM tunnel_nodes WHERE cluster_id = $1 AND name = $2`,
				`DELETE FROM tunnel_keys WHERE cluster_id = $1 AND node = $2`,
				`DELETE FROM agent_addresses WHERE cluster_id = $1 AND node = $2`,
			} {
				if _, err := tx.Exec(ctx, statement, id.Cluster, id.Node); err != nil {
					return err
				}
			}
			if _, err := tx.DeleteAgentKeys(ctx, id); err != nil {
				return err
			}
		}
		for cluster := range clusters {
			if err := tx.Publish(ctx, nodeKeysChanged, cluster); err != nil {
				return err
			}
		}
		return nil
	})
}
