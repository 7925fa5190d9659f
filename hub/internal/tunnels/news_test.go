package tunnels

import (
	"testing"
	"time"

	"lanyard.dev/lanyard/hub/internal/store"
	"lanyard.dev/lanyard/internal/hubproto/agentid"
	"lanyard.dev/lanyard/internal/hubproto/linkproto"
)

func TestOnlyANodeThatIsStoredAsReportedIsLeftOut(t *testing.T) {
	const same = `SELECT 1`
	for name, test := range map[string]struct {
		meanwhile string
		change    func(*linkproto.VouchedNode)
		news      int
	}{
		"repeated":       {meanwhile: same},
		"revoked grant":  {same, func(n *linkproto.VouchedNode) { n.View = viewOf("v2") }, 1},
		"new key":        {same, func(n *linkproto.VouchedNode) { n.Key = agentid.NewKey().Public() }, 1},
		"key given up":   {same, func(n *linkproto.VouchedNode) { n.Key = "" }, 1},
		"marked deleted": {meanwhile: `UPDATE tunnel_nodes SET deleted_at = 1`, news: 1},
		"key lost":       {meanwhile: `DELETE FROM agent_keys WHERE node = 'w1'`, news: 1},
		"key expiring":   {meanwhile: `UPDATE agent_keys SET expires_at = 1 WHERE node = 'w1'`, news: 1},
		"key replaced":   {meanwhile: `UPDATE agent_keys SET public_key = 'other' WHERE node = 'w1'`, news: 1},
		"second key": {
			meanwhile: `INSERT INTO agent_keys (cluster_id, node, public_key, created_at) VALUES ('prod', 'w1', 'other', 1)`, news: 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, s := t.Context(), newService(t, time.Now)
			nodes := []linkproto.VouchedNode{{Name: "w1", View: viewOf("v1", "a"), Answered: true, Key: agentid.NewKey().Public()}}
			succeed(t, s.storeClusterReport(ctx, addCluster(t, s, "prod"), linkproto.ClusterReport{Nodes: nodes}))
			succeed(t, s.hub.DB.Tx(ctx, func(tx *store.Tx) error { _, err := tx.Exec(ctx, test.meanwhile); return err }))
			if test.change != nil {
				test.change(&nodes[0])
			}
			for cluster, want := range map[string]int{"prod": test.news, "dev": 1} {
				if news, err := s.withNews(ctx, cluster, nodes); err != nil || len(news) != want {
					t.Errorf("in %s, %d nodes have news, not %d: %v", cluster, len(news), want, err)
				}
			}
		})
	}
}
