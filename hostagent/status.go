package hostagent

import (
	"time"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/internal/cluster/health"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/host/fdstore"
	"lanyard.dev/lanyard/internal/node/nodestatus"
	"lanyard.dev/lanyard/internal/version"
)

func (a *agent) status() nodestatus.Status {
	status := nodestatus.FromCache(authkeys.Cache{}, time.Now())
	if a.config.NodeRole {
		state, link := a.keys.State(), a.node.Link()
		status = nodestatus.FromCache(state.Cache, time.Now())
		status.Refused = append(status.Refused, state.Refused...)
		status.Connected, status.LastContact, status.Kubeconfig = link.Node != nil, a.keys.LastContact(), link.Credential.Path
		if link.Node != nil {
			shown, _ := receipt.Of(link.Node.Meta) // none is as good as an empty one
			status.PublishedHostKeys = shown.SSH.HostKeys
		}
		if certificate := link.Credential.Certificate; certificate != nil {
			status.CredentialExpiry = certificate.NotAfter
		}
	}
	status.Running, status.Version = true, version.Version
	status.KeepsSessions = fdstore.Available()
	status.Problems = append([]health.Problem{}, a.health.Problems()...)
	return status
}
