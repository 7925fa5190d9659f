package fleet

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/internal/admission"
	"lanyard.dev/lanyard/internal/cluster/granttext"
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/nodeaccess"
	"lanyard.dev/lanyard/internal/cluster/nodegrants"
	"lanyard.dev/lanyard/internal/cluster/receipt"
)

// Revoke removes grants, keys or a person from every node, and has the agents remember it. A result
// is OK only if nothing that was to go is left: no local grant, no certificate, no session, and no
// NodeAccess that brings it back.
func (f *Fleet) Revoke(ctx context.Context, v nodegrants.Revocation) []nodegrants.Result {
	plans, plansErr := f.accessPlans(ctx)
	dormant := f.dormantAccess(plans, v)
	caller := f.caller(ctx)
	revoke := removal(v.Edit, v.Name == "")
	revoke.complete = func(node kube.Meta, edits map[string]string, a *attempt) {
		a.notice, a.unnoticed = nil, false
		spareRefusedAccess(node, edits)
		if notice, needed := v.Notice(node, f.Now()); needed {
			notice.By = caller
			a.notice, a.unnoticed = &notice, !notice.AddTo(edits, node)
		}
	}
	defer f.clearNotices(ctx)
	return f.apply(ctx, revoke, func(a *attempt, node kube.Meta) {
		now := f.Now()
		var removed []authkeys.Grant
		for _, name := range slices.Sorted(maps.Keys(a.before)) {
			a.Removed, removed = append(a.Removed, name), append(removed, v.Edit(name, a.before[name]).Removed...)
		}
		a.judgeNotice(node)
		a.judgeAuthorities()
		if a.Outcome == nodegrants.Unanswered && len(a.Removed) > 0 && !a.Barred {
			if a.Lapses = lastEnd(removed, now); a.behind {
				a.Notes = append(a.Notes, "its agent had fallen behind before, so it may hold an earlier form of the grant, with another expiry")
			}
		}
		lost := func(fingerprint string) bool {
			return slices.ContainsFunc(removed, func(g authkeys.Grant) bool { return g.Fingerprint() == fingerprint })
		}
		a.judgeRemaining(v, node, lost, now)
		for _, plan := range plans {
			brings := func(g authkeys.Grant) bool { return v.Covers(plan.Name, g.Fingerprint()) || lost(g.Fingerprint()) }
			if plan.Selector.Matches(labels.Set(node.Labels)) && slices.ContainsFunc(plan.Grants, brings) {
				a.FallShort(blameAccess(plan.Name, "brings the key back"))
			}
		}
		a.FallShort(dormant...)
		if r, confirmed := nodegrants.Receipt(node); confirmed {
			a.FallShort(v.Lingering(r, a.Removed)...)
			if r.Sessions == nil {
				a.Notes = append(a.Notes, "its agent is too old to report sessions, so one may still be open; "+
					"'lanyard who' on the node lists them")
			}
		}
		if plansErr != nil {
			a.doubtNodeAccess(node, plansErr)
		}
		switch r, err := receipt.Of(node); {
		case err != nil && a.Outcome == nodegrants.Unchanged:
			a.Notes = append(a.Notes, "nothing to revoke on the Node, but "+err.Error())
		case r.Omitted > 0 && len(r.Local) > 0:
			a.FallShort("the receipt has no room for all local grants; run 'lanyard revoke --local' on the node too")
		}
	})
}

// spareRefusedAccess leaves a NodeAccess's grant alone while the node refuses some of it as revoked,
// as after a restore. The cluster role would write the removed lines anew, and so let them in.
func spareRefusedAccess(node kube.Meta, edits map[string]string) {
	r, _ := receipt.Of(node)
	for _, refusal := range r.Refused {
		text := node.Annotations[receipt.GrantPrefix+refusal.Grant]
		if strings.Contains(refusal.Reason, nodegrants.CameBack) && nodeaccess.Wrote(refusal.Grant, text) {
			delete(edits, refusal.Grant)
		}
	}
}

// judgeNotice checks that the agent remembers the revocation, and bars the certificates that it should.
func (a *attempt) judgeNotice(node kube.Meta) {
	if a.notice == nil || a.Outcome == nodegrants.Failed {
		return
	}
	r, _ := receipt.Of(node)
	a.Barred = a.notice.Certificates && !a.unnoticed
	switch {
	case a.unnoticed:
		a.FallShort("the Node has no room to tell its agent of the revocation, so certificates and restored grants are not barred; " +
			"run 'lanyard prune', and revoke again")
	case a.Outcome != nodegrants.Confirmed:
	case !r.Remembers && a.notice.Certificates:
		a.Barred = false
		a.FallShort(nodegrants.CannotBar)
	case !r.Remembers:
		a.Notes = append(a.Notes, "its agent is too old to remember this, so a restored backup would bring the grant back")
	case r.LastRevocation.Before(a.notice.At):
		a.FallShort("someone removed the notice of the revocation before the agent saw it; revoke again")
	}
}

// judgeRemaining looks among the lines that still admit someone for those that the caller meant too.
// lost reports whether a key was among the removed lines.
func (a *attempt) judgeRemaining(v nodegrants.Revocation, node kube.Meta, lost func(fingerprint string) bool, now time.Time) {
	const byKey = "the grant %s still admits %s; 'lanyard revoke --key' removes a key under every name"
	r, _ := receipt.Of(node)
	barredLocally := func(key, user string) bool {
		return slices.ContainsFunc(r.Bars, func(b admission.Revocation) bool {
			return b.Local && b.Key == key && granttext.SameOwner(b.User, user)
		})
	}
	unbarred := (v.User != "" && !barredLocally("", v.User)) ||
		slices.ContainsFunc(v.Fingerprints, func(key string) bool { return !barredLocally(key, "") })
	for _, e := range nodegrants.Entries(node, now) {
		covered := v.Covers(e.Name, e.Fingerprint)
		if v.User != "" && e.User != "" {
			covered = granttext.SameOwner(e.User, v.User)
		}
		switch {
		case !e.MayAdmit():
		case covered && e.Local:
			a.FallShort(fmt.Sprintf("the local grant %s still admits %s; only 'lanyard revoke --local' on the node removes it", e.Name, e.Fingerprint))
		case covered:
		case e.Local && e.Authority && unbarred:
			a.FallShort(fmt.Sprintf("the local authority %s may still admit a certificate; only 'lanyard revoke --local' on the node bars that", e.Name))
		case lost(e.Fingerprint) && v.User != "":
			a.FallShort(fmt.Sprintf(byKey, e.Title(), e.Fingerprint))
		case lost(e.Fingerprint):
			a.Notes = nodegrants.Distinct(append(a.Notes, fmt.Sprintf(byKey, e.Title(), e.Fingerprint)))
		case v.User != "" && granttext.SameOwner(e.GrantedBy, v.User):
			a.Notes = nodegrants.Distinct(append(a.Notes, fmt.Sprintf("%s made the grant %s, which stays; check whose key it holds", v.User, e.Name)))
		}
	}
}

// dormantAccess names, for a revocation from all nodes, each NodeAccess that holds the key for nodes
// that are yet to come, as in a pool that is scaled to zero.
func (f *Fleet) dormantAccess(plans []nodeaccess.Plan, v nodegrants.Revocation) (reasons []string) {
	if !f.selection.All() {
		return nil
	}
	for _, plan := range plans {
		holds := slices.ContainsFunc(plan.Grants, func(g authkeys.Grant) bool { return v.Covers(plan.Name, g.Fingerprint()) })
		if holds && !slices.ContainsFunc(f.Nodes, func(n kube.Node) bool { return plan.Selector.Matches(labels.Set(n.Labels)) }) {
			reasons = append(reasons, blameAccess(plan.Name, "selects no node now, but brings the key back to any that it comes to select"))
		}
	}
	return reasons
}

// doubtNodeAccess handles a caller who may not read NodeAccess objects, by the traces that they leave.
func (a *attempt) doubtNodeAccess(node kube.Meta, err error) {
	for name, text := range a.before {
		if nodeaccess.Wrote(name, text) {
			a.FallShort(blameAccess(name, "wrote this grant and will bring the key back"))
		}
	}
	a.Notes = append(a.Notes, "could not look for a NodeAccess that would bring the key back: "+nodegrants.Explain(err, node.Name))
}

// blameAccess names the NodeAccess behind a grant, what it does, and the remedy.
func blameAccess(grant, deed string) string {
	return "the NodeAccess " + grant[len(granttext.AccessPrefix):] + " " + deed + "; change or delete it where it is kept"
}

func (f *Fleet) accessPlans(ctx context.Context) ([]nodeaccess.Plan, error) {
	objects, _, err := nodeaccess.Resource(f.client).List(ctx, kube.Selector{})
	if apierrors.IsNotFound(err) {
		return nil, nil // the cluster has no such resource
	}
	var plans []nodeaccess.Plan
	for _, access := range objects {
		if access.DeletionTimestamp == nil {
			plans = append(plans, access.Plan(f.Now()))
		}
	}
	return plans, err
}

// lastEnd returns when the last of the lines and their sessions ends, no earlier than now, or zero for never.
func lastEnd(lines []authkeys.Grant, now time.Time) time.Time {
	last := now.Truncate(time.Second)
	for _, g := range lines {
		end := g.SessionEnd()
		if end.IsZero() {
			return time.Time{}
		} else if end.After(last) {
			last = end
		}
	}
	return last
}

// Prune removes the lines that have expired and hold no session open. It waits for no receipt, as
// every node has stopped honouring them by itself.
func (f *Fleet) Prune(ctx context.Context) []nodegrants.Result {
	now := f.Now()
	unhurried := *f
	unhurried.Wait = 0
	expired := func(_, text string) granttext.Edit { return granttext.WithoutExpired(text, now) }
	defer unhurried.clearNotices(ctx)
	return unhurried.apply(ctx, removal(expired, true), func(a *attempt, _ kube.Meta) { a.Removed = slices.Sorted(maps.Keys(a.before)) })
}

func removal(edit func(name, text string) granttext.Edit, rewrites bool) change {
	return change{rewrites: rewrites, edits: func(grants map[string]string) map[string]string {
		edits := map[string]string{}
		for name, text := range grants {
			if e := edit(name, text); e.Changed {
				edits[name] = e.Rest
			}
		}
		return edits
	}}
}
