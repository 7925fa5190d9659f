// Package inventory serves the tenants, their tokens and their clusters, and
// the history of each. A tenant's token finds nothing of another tenant's, and
// every change is audited in the transaction that makes it.
package inventory

import (
	"net/http"
	"regexp"
	"unicode/utf8"

	"lanyard.dev/lanyard/hub/internal/core"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

type inventory struct {
	*core.Hub

	// checkRelay refuses a catalog that is to go through the hub, and may not.
	checkRelay func(hubapi.Catalog) error
}

// Mount adds the inventory's routes and metrics.
func Mount(h *core.Hub, checkRelay func(hubapi.Catalog) error) {
	i := inventory{h, checkRelay}
	core.Handle(h, core.Route{Pattern: "GET /v1/tenants", Access: core.Tenant, Summary: "List tenants"}, i.listTenants)
	core.Handle(h, core.Route{Pattern: "POST /v1/tenants", Status: http.StatusCreated, Summary: "Create a tenant"}, i.createTenant)
	core.Handle(h, core.Route{Pattern: "DELETE /v1/tenants/{tenant}", Summary: "Delete a tenant that has no clusters"}, i.deleteTenant)

	core.Handle(h, core.Route{Pattern: "GET /v1/admin-tokens", Access: core.Tenant, Summary: "List admins' and tenants' tokens"}, i.listTokens)
	core.Handle(h, core.Route{Pattern: "POST /v1/admin-tokens", Status: http.StatusCreated, Summary: "Create an admin's or a tenant's token"}, i.createToken)
	core.Handle(h, core.Route{Pattern: "DELETE /v1/admin-tokens/{token}", Access: core.Tenant, Summary: "Revoke a token"}, i.deleteToken)

	core.Handle(h, core.Route{Pattern: "GET /v1/clusters", Access: core.Tenant, Summary: "List clusters"}, i.listClusters)
	core.Handle(h, core.Route{Pattern: "POST /v1/clusters", Access: core.Tenant, Status: http.StatusCreated, Summary: "Create a cluster"}, i.createCluster)
	core.Handle(h, core.Route{Pattern: "GET /v1/clusters/{cluster}", Access: core.Tenant, Summary: "Read a cluster"}, i.showCluster)
	core.Handle(h, core.Route{Pattern: "PATCH /v1/clusters/{cluster}", Access: core.Tenant, Summary: "Change a cluster"}, i.changeCluster)
	core.Handle(h, core.Route{Pattern: "DELETE /v1/clusters/{cluster}", Access: core.Tenant, Summary: "Delete a cluster and cut off its agents"}, i.deleteCluster)
	core.Handle(h, core.Route{Pattern: "GET /v1/clusters/{cluster}/nodes", Access: core.Tenant, Summary: "List a cluster's nodes"}, i.listNodes)

	core.Handle(h, core.Route{Pattern: "GET /v1/usage", Access: core.Tenant, Query: []string{"cluster", "from", "until"},
		Summary: "Read facts over time, of deleted clusters too"}, i.usage)
	core.Handle(h, core.Route{Pattern: "GET /v1/audit", Access: core.Tenant, Query: []string{"cluster", "before", "limit"},
		Summary: "Read the audit log, the latest entry first"}, i.audit)

	h.ExportStored("inventory", i.collect,
		lastContactMetric, nodesMetric, cpusMetric, fluxMetric, deployKeyMetric, clustersMetric, tokenExpiryMetric)
}

var dnsLabel = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

func checkID(what, id string) error {
	if !dnsLabel.MatchString(id) {
		return hubapi.Invalid("%.80q will not do as %s: use up to 63 lower-case letters, digits and inner hyphens", id, what)
	}
	return nil
}

const maxDisplayName = 200

func checkDisplayName(name string) error {
	if utf8.RuneCountInString(name) > maxDisplayName || hubapi.Printable(name) != name {
		return hubapi.Invalid("a display name is one line of at most %d characters", maxDisplayName)
	}
	return nil
}
