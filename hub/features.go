package hub

import (
	"context"

	"lanyard.dev/lanyard/hub/internal/apiproxy"
	"lanyard.dev/lanyard/hub/internal/certificates"
	"lanyard.dev/lanyard/hub/internal/fleetpage"
	"lanyard.dev/lanyard/hub/internal/gitrelay"
	"lanyard.dev/lanyard/hub/internal/joins"
	"lanyard.dev/lanyard/hub/internal/jump"
	"lanyard.dev/lanyard/hub/internal/logins"
	"lanyard.dev/lanyard/hub/internal/recordings"
	"lanyard.dev/lanyard/hub/internal/rules"
	"lanyard.dev/lanyard/hub/internal/tokens"
	"lanyard.dev/lanyard/hub/internal/trail"
	"lanyard.dev/lanyard/hub/internal/tunnels"
)

// mountFeatures adds what stands on the inventory, each feature after those it
// uses. ctx is for start-up only.
func (s *Server) mountFeatures(ctx context.Context, gitHosts gitrelay.Hosts) error {
	h, config := s.core, s.config
	links, err := tunnels.Mount(h, tunnels.Config{PeerListen: config.PeerListen, Database: config.Database})
	if err != nil {
		return err
	}
	s.links = links
	gitrelay.Mount(h, links, gitHosts)
	trail.WatchTunnels(h, links.Holders)
	if err := jump.Mount(ctx, h, links, jump.Config{
		Listen: config.SSHListen, Optional: config.SSHListenOptional, Address: config.SSHAddress, ProxyProtocol: config.SSHProxyProtocol,
	}); err != nil {
		return err
	}
	people, err := logins.Mount(h, config.OIDC)
	if err != nil {
		return err
	}
	if config.Joins.Webhook, err = config.Certificates.Webhook(); err != nil {
		return err
	}
	queue, err := joins.Mount(ctx, h, config.Joins)
	if err != nil {
		return err
	}
	recorded := recordings.Mount(h, config.Recordings)
	rules.Mount(h)
	apiAgents := apiproxy.NewAgents(links.DialAPI)
	issuer, err := tokens.Mount(ctx, h, config.APITokens, people, apiAgents.Review)
	if err != nil {
		return err
	}
	apiproxy.Mount(h, issuer, apiAgents)
	requests, err := certificates.Mount(h, issuer, links, config.Certificates)
	if err != nil {
		return err
	}
	return fleetpage.Mount(h, fleetpage.Sources{
		People: people, Tunnels: links, Joins: queue, Requests: requests, Recordings: recorded,
	})
}
