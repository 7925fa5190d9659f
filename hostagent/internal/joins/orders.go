package joins

import (
	"context"
	"errors"
	"slices"
	"time"

	"lanyard.dev/lanyard/internal/backoff"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

// FollowOrders makes the cluster hold exactly the tokens that the hub has ordered.
func (c Cluster) FollowOrders(ctx context.Context) error {
	retries := backoff.Backoff{First: 500 * time.Millisecond, Longest: 5 * time.Second}
	var seen string
	for {
		link, _, changed := c.Hub.Current()
		if link.Client == nil {
			select {
			case <-ctx.Done():
				return nil
			case <-changed:
				continue
			}
		}
		orders, err := link.Client.JoinOrders(ctx, seen)
		switch {
		case err != nil:
		case orders.Version != seen:
			err = c.carryOut(ctx, link.Client, orders.Orders)
		case slices.ContainsFunc(orders.Orders, func(o hubapi.JoinOrder) bool { return o.Answered }):
			// The hub may have missed the end of such an order. The pause is for a hub that is stopping, and answers at once.
			err = c.carryOut(ctx, link.Client, orders.Orders)
			backoff.Sleep(ctx, time.Second)
		}
		if err == nil {
			seen = orders.Version
			retries.Reset()
			continue
		}
		// The machine hears of its own problem from the hub, and the registration reports a hub that is down.
		c.Log.Debug("join orders will be tried again", "error", err)
		if seen = ""; !retries.Wait(ctx) {
			return nil
		}
	}
}

func (c Cluster) carryOut(ctx context.Context, hub *hubapi.Client, orders []hubapi.JoinOrder) error {
	tokens, orphansErr := c.tokens(ctx)
	for _, t := range tokens {
		if !slices.ContainsFunc(orders, func(o hubapi.JoinOrder) bool { return o.ID == t.Join && o.Attempt == t.Attempt && !o.Remove }) {
			orphansErr = errors.Join(orphansErr, c.deleteToken(ctx, t))
		}
	}
	failures := orphansErr
	for _, order := range orders {
		var report hubapi.JoinReport
		err := orphansErr // a name passes on only once its earlier tokens are gone
		switch {
		case order.Answered && !order.Remove:
			if err == nil && !slices.ContainsFunc(tokens, func(t token) bool { return t.Join == order.ID }) {
				failures = errors.Join(failures, c.repeatJoined(ctx, hub, order))
			}
			continue
		case err != nil:
		case order.Remove:
			report, err = c.remove(ctx, order)
		default:
			report, err = c.issue(ctx, order)
		}
		if err != nil {
			report = hubapi.JoinReport{Problem: "the cluster's agent: " + err.Error()}
		}
		report.Attempt = order.Attempt
		if err = errors.Join(err, hub.ReportJoin(ctx, order.ID, report)); err == nil && report.Removed {
			err = c.forget(ctx, order)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// repeatJoined tells of a Node whose token went while the hub did not answer.
func (c Cluster) repeatJoined(ctx context.Context, hub *hubapi.Client, order hubapi.JoinOrder) error {
	admitted, err := c.admission(ctx, order.Node)
	if err != nil || admitted.Join != order.ID {
		return err
	}
	if node, err := c.node(ctx, order.Node); node == nil || node.UID != admitted.NodeUID {
		return err
	}
	return hub.ReportJoin(ctx, order.ID, hubapi.JoinReport{Attempt: order.Attempt, Joined: true})
}

func (c Cluster) issue(ctx context.Context, order hubapi.JoinOrder) (hubapi.JoinReport, error) {
	server, ca, err := c.Kube.ClusterInfo(ctx)
	if err != nil {
		return hubapi.JoinReport{}, err
	}
	t, err := c.token(ctx, tokenID(order))
	if err != nil {
		return hubapi.JoinReport{}, err
	}
	if t != nil && t.Join != order.ID {
		t = nil
	}
	if t == nil {
		if err := c.checkConfined(ctx, tokenID(order)); err != nil {
			return hubapi.JoinReport{}, err
		}
		if obstacle, err := c.freeName(ctx, order); err != nil || obstacle != (hubapi.JoinReport{}) {
			return obstacle, err
		}
	}
	credential := &hubapi.JoinCredential{Server: server.String(), CA: ca}
	if order.WireGuard {
		if credential.WireGuard, err = c.claimWireGuard(ctx, order.Instance); err != nil {
			return hubapi.JoinReport{}, err
		}
	}
	if t == nil {
		addresses := slices.Concat(order.Addresses, wireGuardAddresses(credential.WireGuard))
		if t, err = c.createToken(ctx, order, admission{Version: formatVersion, Join: order.ID, Node: order.Node, Addresses: addresses}); err != nil {
			return hubapi.JoinReport{}, err
		}
		c.Log.Info("made a bootstrap token", "node", order.Node, "join", order.ID)
	}
	credential.Token = t.value()
	return hubapi.JoinReport{Credential: credential, LifeSeconds: int64(t.expires.Sub(c.now()) / time.Second)}, nil
}

// freeName deletes a Node of the order's name if an admin said so, or if its own machine has given
// it up. Otherwise it reports what stands in the way.
func (c Cluster) freeName(ctx context.Context, order hubapi.JoinOrder) (obstacle hubapi.JoinReport, err error) {
	node, err := c.node(ctx, order.Node)
	if node == nil {
		return obstacle, err
	}
	holder, err := c.admission(ctx, order.Node)
	switch own := holder.Join == order.ID && holder.covers(node); {
	case err != nil:
		return obstacle, err
	case own && !order.Retry:
		return hubapi.JoinReport{Joined: true}, nil
	case own:
		return obstacle, c.deleteNode(ctx, node, "its machine is starting its join again")
	case order.Replace:
		return obstacle, c.deleteNode(ctx, node, "an admin gave its name to another machine")
	}
	return hubapi.JoinReport{NameTaken: true}, nil
}

// remove spares a Node that is not this join's, as when a new instance has the old one's address and name.
func (c Cluster) remove(ctx context.Context, order hubapi.JoinOrder) (hubapi.JoinReport, error) {
	holder, err := c.admission(ctx, order.Node)
	if err != nil {
		return hubapi.JoinReport{}, err
	}
	node, err := c.node(ctx, order.Node)
	if err != nil {
		return hubapi.JoinReport{}, err
	}
	own := holder.Join == order.ID && holder.covers(node)
	withdrawn := own && node == nil && holder.NodeUID == "" // it never had a Node
	if own && node != nil {
		withdrawn = c.withdrawGrants(ctx, node)
		err = c.deleteNode(ctx, node, "its machine was removed")
	}
	if err == nil && order.Instance != "" {
		err = c.freeWireGuard(ctx, order.Instance)
	}
	return hubapi.JoinReport{Removed: true, NodeGone: own, Withdrawn: withdrawn}, err
}

// forget deletes the admission, and must come after the hub has heard of the removal. Without the admission, a
// retry could not show that the Node was this join's, and the node would keep its key. A leftover admission is
// swept later.
func (c Cluster) forget(ctx context.Context, order hubapi.JoinOrder) error {
	if holder, err := c.admission(ctx, order.Node); err != nil || holder.Join != order.ID {
		return err
	}
	return c.deleteAdmission(ctx, order.Node)
}
