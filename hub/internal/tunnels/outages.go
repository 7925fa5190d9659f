package tunnels

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"lanyard.dev/lanyard/hub/internal/store"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/internal/hubproto/linkproto"
)

const (
	// reviewInterval is how soon a change in a cluster is noted, and sweepInterval how often every cluster is.
	reviewInterval = 3 * time.Second
	sweepInterval  = 30 * time.Second
	// auditAfter keeps a restart of the hub or of an agent out of the audit log.
	auditAfter = 30 * time.Second

	parallelKnocks = 64
	knockTimeout   = 10 * time.Second
	// knockingTime bounds one review. The nodes that were not tried have their turn in a later one.
	knockingTime = 20 * time.Second
)

// An outage is a row of node_outages.
type outage struct {
	since   time.Time
	silence string
	audited bool
}

func readOutages(ctx context.Context, q store.Querier, cluster string) (map[hubapi.NodeName]outage, error) {
	outages := map[hubapi.NodeName]outage{}
	_, err := store.List(ctx, q, func(row store.Row) (name hubapi.NodeName, err error) {
		var o outage
		err = row.Scan(&name.Cluster, &name.Node, (*store.Time)(&o.since), &o.silence, &o.audited)
		outages[name] = o
		return name, err
	}, `SELECT cluster_id, node, since, silence, audited FROM node_outages WHERE $1 IN ('', cluster_id)`, cluster)
	return outages, err
}

// An outageWatch notes since when each node cannot be entered, and audits that.
type outageWatch struct {
	mu      sync.Mutex
	changed map[string]bool // clusters
	doubted map[hubapi.NodeName]bool
	resting map[string]time.Time // clusters, and until when only a sweep reviews them

	// knocked has the nodes that were tried since the last sweep. It is replaced only between reviews.
	knocked map[hubapi.NodeName]bool
	swept   time.Time
}

func (w *outageWatch) touch(cluster string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed == nil {
		w.changed = map[string]bool{}
	}
	w.changed[cluster] = true
}

func (w *outageWatch) takeChanged() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.resting, func(_ string, until time.Time) bool { return time.Now().After(until) })
	var due []string
	for cluster := range w.changed {
		if _, rests := w.resting[cluster]; !rests {
			due = append(due, cluster)
			delete(w.changed, cluster)
		}
	}
	return due
}

// rest spaces the reviews of a cluster whose nodes are reconnecting. Each review reads all of them, and would take
// the processor from their handshakes. For under 600 absent nodes it is shorter than reviewInterval.
func (w *outageWatch) rest(cluster string, absent int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.resting == nil {
		w.resting = map[string]time.Time{}
	}
	w.resting[cluster] = time.Now().Add(min(time.Duration(absent)*5*time.Millisecond, sweepInterval))
}

func (s *Service) reviewOutages(ctx context.Context) error {
	w, now := &s.outages, s.hub.Now()
	if w.swept.IsZero() { // the agents have yet to connect
		w.swept, w.knocked = time.Now(), map[hubapi.NodeName]bool{}
		return nil
	}
	clusters := w.takeChanged()
	sweep := time.Since(w.swept) >= sweepInterval
	if sweep {
		w.swept, w.knocked = time.Now(), map[hubapi.NodeName]bool{}
		mine, err := s.hub.DB.Claim(ctx, "review outages", now, now.Add(sweepInterval-reviewInterval))
		if err == nil && mine {
			clusters, err = store.List(ctx, s.hub.DB, store.Column[string], `SELECT id FROM clusters`)
		}
		if err != nil {
			return err
		}
	}
	var reviews errgroup.Group
	reviews.SetLimit(4)
	for _, cluster := range clusters {
		reviews.Go(func() error { return s.review(ctx, cluster, sweep) })
	}
	return reviews.Wait()
}

func (s *Service) review(ctx context.Context, cluster string, sweep bool) error {
	nodes, err := store.List(ctx, s.hub.DB, scanStatus,
		`SELECT `+nodeColumns+` FROM tunnel_nodes n WHERE cluster_id = $1 ORDER BY name`, cluster)
	if err != nil {
		return err
	}
	before, err := readOutages(ctx, s.hub.DB, cluster)
	if err != nil {
		return err
	}
	notReady, err := store.List(ctx, s.hub.DB, store.Column[string],
		`SELECT name FROM nodes WHERE cluster_id = $1 AND NOT ready`, cluster)
	if err != nil {
		return err
	}
	held := s.heldAnywhere(ctx, cluster)[cluster]
	doubted := s.outages.takeDoubts(cluster)
	// A relay's tunnel says nothing of the node, so one that may be dead is tried.
	var suspects []Node
	for _, n := range nodes {
		path := n.path(held)
		relayed := path == hubapi.PathCluster || path == hubapi.PathNeighbour
		failed := doubted[n.Name] || before[n.Name].silence != ""
		if relayed && n.route.heardOfAgent() && (failed || n.route.HasKey || slices.Contains(notReady, n.Name.Node)) {
			suspects = append(suspects, n)
		}
	}
	s.outages.rest(cluster, len(suspects))
	// A crowd of suspects is most likely reconnecting, and is left to the next sweep.
	silences := s.knockAll(ctx, suspects, before, doubted, sweep || len(suspects) <= parallelKnocks)

	now, after := s.hub.Now(), map[hubapi.NodeName]outage{}
	var lost, back []string
	for _, n := range nodes {
		o := before[n.Name]
		o.since, o.silence = cmp.Or(o.since, now), silences[n.Name]
		switch status := n.status(held, o); {
		case n.deleted && !held.has(n.Name.Node):
		case status.Reachable && o.audited:
			back = append(back, n.Name.Node)
		case !status.Reachable:
			if !o.audited && now.Sub(o.since) >= auditAfter && status.Cause.Code != hubapi.CauseNoAgent {
				o.audited, lost = true, append(lost, fmt.Sprintf("%s (%s)", n.Name.Node, status.Cause.Code))
			}
			after[n.Name] = o
		}
	}
	if maps.Equal(before, after) {
		return nil
	}
	return s.hub.DB.Tx(ctx, func(tx *store.Tx) error {
		if current, err := readOutages(ctx, tx, cluster); err != nil || !maps.Equal(before, current) {
			s.outages.touch(cluster) // another replica was first
			return err
		}
		return errors.Join(writeOutages(ctx, tx, cluster, before, after),
			auditNodes(ctx, tx, "node.unreachable", cluster, lost, now), auditNodes(ctx, tx, "node.reachable", cluster, back, now))
	})
}

func writeOutages(ctx context.Context, tx *store.Tx, cluster string, before, after map[hubapi.NodeName]outage) error {
	var ended, changed [][]any
	for name := range before {
		if _, lasts := after[name]; !lasts {
			ended = append(ended, []any{name.Node})
		}
	}
	for name, o := range after {
		if o != before[name] {
			changed = append(changed, []any{cluster, name.Node, store.Time(o.since), o.silence, o.audited})
		}
	}
	err := tx.ExecRows(ctx, `DELETE FROM node_outages WHERE cluster_id = $1 AND node IN (%s)`, ended, cluster)
	if err != nil {
		return err
	}
	return tx.ExecRows(ctx, `INSERT INTO node_outages (cluster_id, node, since, silence, audited) VALUES %s
		ON CONFLICT (cluster_id, node) DO UPDATE SET silence = excluded.silence, audited = excluded.audited`, changed)
}

// auditNodes writes an entry for each detail, which begins with a node's name.
func auditNodes(ctx context.Context, tx *store.Tx, action, cluster string, details []string, now time.Time) error {
	for _, detail := range details {
		node, _, _ := strings.Cut(detail, " ")
		entry := hubapi.AuditEntry{Time: now, Actor: "hub", Action: action, Cluster: cluster, Node: node, Detail: detail}
		if err := tx.Audit(ctx, entry); err != nil {
			return err
		}
	}
	return nil
}

// knockAll returns why each of the nodes does not answer, or "". One that is not tried now stays as it was.
func (s *Service) knockAll(
	ctx context.Context, nodes []Node, before map[hubapi.NodeName]outage, doubted map[hubapi.NodeName]bool, tryAll bool,
) map[hubapi.NodeName]string {
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	results, began := make([]string, len(nodes)), time.Now()
	var knocking errgroup.Group
	knocking.SetLimit(parallelKnocks)
	for i, n := range nodes {
		results[i] = before[n.Name].silence
		late := time.Since(began) > knockingTime
		// A doubt may be all that makes the node a suspect, so it must not end without a knock.
		if late && doubted[n.Name] {
			s.outages.doubt(n.Name)
		}
		if late || !tryAll && !doubted[n.Name] || !s.outages.firstKnock(n.Name) {
			continue
		}
		knocking.Go(func() error {
			results[i] = s.knock(ctx, n)
			return nil
		})
	}
	_ = knocking.Wait() // failures are in the results
	silences := map[hubapi.NodeName]string{}
	for i, n := range nodes {
		silences[n.Name] = results[i]
	}
	return silences
}

func (w *outageWatch) firstKnock(name hubapi.NodeName) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	first := !w.knocked[name]
	w.knocked[name] = true
	return first
}

// knock has a relay read the greeting of one of the node's SSH servers.
func (s *Service) knock(ctx context.Context, n Node) (silence string) {
	for _, asked := range []int{hubapi.SSHPort, hubapi.RescuePort} {
		port, ok := n.route.Servers.Port(asked)
		if !ok {
			continue
		}
		var attempts []attempt
		for _, path := range []hubapi.NodePath{hubapi.PathCluster, hubapi.PathNeighbour} {
			target := linkproto.Target{Service: linkproto.Relay, Port: port, Voucher: n.route.Voucher}
			request := dialRequest{n.Name.Cluster, n.Name.Node, path, target}
			attempts = slices.Concat(attempts, s.attemptsHere(request), s.peers.attempts(request))
		}
		ctx, cancel := context.WithTimeout(ctx, knockTimeout)
		stream, _, err := race(ctx, attempts)
		cancel()
		if err == nil {
			_ = stream.Close()
			return ""
		}
		silence = cmp.Or(silence, err.Error())
	}
	clip(&silence)
	return silence
}
