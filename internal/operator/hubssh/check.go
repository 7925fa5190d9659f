package hubssh

import (
	"context"
	"fmt"
	"slices"

	"lanyard.dev/lanyard/internal/cluster/nodegrants"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/internal/operator/fleet"
)

// Review warns where a login that would work directly would not through the hub.
func (w HubRoute) Review(ctx context.Context, findings []fleet.Finding) {
	routes, err := w.Hub.Routes(ctx, w.Cluster)
	var denials []hubapi.Denial
	if err == nil {
		denials, err = w.Hub.Denials(ctx, w.Cluster)
	}
	byName := map[string]hubapi.NodeRoute{}
	for _, r := range routes {
		byName[r.Name] = r
	}
	for i, f := range findings {
		warning := obstacle(f, byName[f.Node], denials)
		if err != nil {
			warning = fmt.Sprintf("the way through the hub was not checked: %v", err)
		}
		if warning != "" {
			findings[i].Warnings = append(findings[i].Warnings, warning)
		}
	}
}

func obstacle(f fleet.Finding, route hubapi.NodeRoute, denials []hubapi.Denial) string {
	passes := func(way nodegrants.Entry) bool {
		return slices.ContainsFunc(route.Grants, func(g hubapi.NodeGrant) bool { return g.Fingerprint == way.Fingerprint }) &&
			!slices.ContainsFunc(denials, func(d hubapi.Denial) bool { return d.Fingerprint == way.Fingerprint })
	}
	switch {
	case route.Name == "" || route.Path == hubapi.PathNone:
		return "the hub has no way to it"
	case route.Obstacle() != "":
		return "the hub cannot enter it: " + route.Obstacle()
	case len(f.Ways) > 0 && !slices.ContainsFunc(f.Ways, passes):
		return "the hub would refuse the key: it is denied there, or the hub has not heard of its grant"
	case route.Path != hubapi.PathOwn:
		return "it has no tunnel of its own, so the hub reaches it only while another agent relays"
	}
	return ""
}
