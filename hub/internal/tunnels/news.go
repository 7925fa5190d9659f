package tunnels

import (
	"context"
	"slices"

	"lanyard.dev/lanyard/hub/internal/store"
	"lanyard.dev/lanyard/internal/hubproto/agentid"
	"lanyard.dev/lanyard/internal/hubproto/linkproto"
)

// withNews leaves out the nodes for which storeVouched would change nothing. A cluster role repeats all its nodes on
// each new tunnel, and storing them one by one would hold up their own tunnels' return. It reads in one statement,
// so that a record and its keys are of the same moment.
func (s *Service) withNews(ctx context.Context, cluster string, nodes []linkproto.VouchedNode) ([]linkproto.VouchedNode, error) {
	var names [][]any
	for _, node := range nodes {
		if validNodeName(node.Name) {
			names = append(names, []any{node.Name})
		}
	}
	if len(names) == 0 {
		return nil, nil
	}
	query, args := store.WithRows(`SELECT n.name, n.reports, k.public_key FROM tunnel_nodes n
		JOIN agent_keys k ON k.cluster_id = n.cluster_id AND k.node = n.name AND k.expires_at = 0
		WHERE n.cluster_id = $1 AND n.deleted_at = 0 AND n.name IN (%s)
		AND (SELECT COUNT(*) FROM agent_keys a WHERE a.cluster_id = n.cluster_id AND a.node = n.name) = 1`, names, cluster)
	settled := map[string]*record{}
	if _, err := store.List(ctx, s.hub.DB, func(row store.Row) (struct{}, error) {
		var r record
		var key agentid.PublicKey
		err := row.Scan(&r.name.Node, store.JSON(&r.reports), &key)
		if err == nil && key == r.Vouched.Key {
			r.stored, settled[r.name.Node] = encode(r.reports), &r
		}
		return struct{}{}, err
	}, query, args...); err != nil {
		return nil, err
	}
	now := s.hub.Now()
	return slices.DeleteFunc(slices.Clone(nodes), func(node linkproto.VouchedNode) bool {
		r := settled[node.Name]
		delete(settled, node.Name) // if the name comes again, the record may have changed by then
		if r == nil {
			return false
		}
		r.hearCluster(node, now)
		return !r.changed()
	}), nil
}
