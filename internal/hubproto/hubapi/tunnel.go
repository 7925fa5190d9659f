package hubapi

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"lanyard.dev/lanyard/internal/admission"
	"lanyard.dev/lanyard/tunnel"
)

// The routes that upgrade to a tunnel.
const (
	// TunnelPath is where agents connect.
	TunnelPath = "/v1/tunnel"
	// JumpPath carries one SSH connection to the jump host. Its optional query
	// parameter "to" has the hub accept only keys that may enter that node.
	JumpPath = "/v1/ssh/connect"
)

// NodeTunnelALPN is offered, and never chosen, in the TLS handshake of a node's tunnel. It lets a busy hub queue
// that handshake behind people's.
const NodeTunnelALPN = "lanyard-node"

// The ports that stand for a node's sshd and rescue SSH, wherever those listen.
const (
	SSHPort    = 22
	RescuePort = 2022
)

// HostSuffix may end a node's name at the hub.
const HostSuffix = ".lanyard"

// A NodePath says through whose tunnel the hub reaches a node.
type NodePath string

// The paths, best first.
const (
	PathOwn       NodePath = "own"
	PathCluster   NodePath = "cluster"
	PathNeighbour NodePath = "neighbour"
	PathNone      NodePath = "none"
)

// A NodeRoute is how the hub reaches a node, and whom it lets through. All its
// text comes from agents.
type NodeRoute struct {
	ID      string   `json:"id"` // NODE.CLUSTER
	Cluster string   `json:"cluster"`
	Name    string   `json:"name"`
	Path    NodePath `json:"path"`
	// Deleted says that the Node is gone from its cluster, though its tunnel is up.
	Deleted   bool        `json:"deleted,omitempty"`
	Addresses []string    `json:"addresses,omitempty"`
	Servers   NodeServers `json:"servers"`
	// Grants leaves out those that have expired, and all but local ones of denied keys.
	Grants []NodeGrant `json:"grants"`
	// Denied are the fingerprints that the node has confirmed it refuses.
	Denied []string `json:"denied,omitempty"`
	// Lingering are the sessions that those denials have not ended; nil if that is not known.
	Lingering []NodeSession `json:"lingering,omitzero"`
	// NoAgent says that no agent has ever answered for the node, so it holds no grant.
	NoAgent bool `json:"noAgent,omitempty"`
	// Status says whether the node can be entered. A Path alone does not.
	Status NodeStatus `json:"status"`
}

// A NodeSession is an open connection to a node. It has no Fingerprint if its key is not known, and no
// PID if it stands for several that the node had no room to tell of.
type NodeSession struct {
	Login       string `json:"login,omitempty"`
	Fingerprint string `json:"fingerprint,omitempty"`
	Authority   string `json:"authority,omitempty"`
	PID         int    `json:"pid,omitempty"`
}

// MayUse reports whether one of these keys opened the session or signed its certificate, or may have.
func (s NodeSession) MayUse(fingerprints []string) bool {
	return slices.ContainsFunc(fingerprints, func(f string) bool { return s.Fingerprint == "" || f == s.Fingerprint || f == s.Authority })
}

// NodeServers are the SSH servers of a node.
type NodeServers struct {
	SSH    NodeServer `json:"ssh,omitzero"`
	Rescue NodeServer `json:"rescue,omitzero"`
}

// A NodeServer is one of them, as in the receipt.
type NodeServer struct {
	Ports    []int    `json:"ports,omitempty"`
	HostKeys []string `json:"hostKeys,omitempty"`
}

// Port returns the port at which the node serves the one asked for, if it does.
func (s NodeServers) Port(asked int) (port int, ok bool) {
	switch {
	case slices.Contains(s.SSH.Ports, asked), slices.Contains(s.Rescue.Ports, asked):
		port = asked
	case asked == SSHPort && len(s.SSH.Ports) > 0:
		port = s.SSH.Ports[0]
	case asked == SSHPort: // the agent may have failed to read sshd's configuration
		port = SSHPort
	case asked == RescuePort && len(s.Rescue.Ports) > 0:
		port = s.Rescue.Ports[0]
	}
	return port, port > 0 && port < 1<<16
}

// A NodeGrant is as much of a grant's line as decides who passes the hub.
type NodeGrant struct {
	Name        string    `json:"name"`
	Fingerprint string    `json:"fingerprint"`
	Logins      []string  `json:"logins"`
	Authority   bool      `json:"authority,omitempty"`
	Principals  string    `json:"principals,omitempty"`
	From        string    `json:"from,omitempty"`
	Local       bool      `json:"local,omitempty"`
	Expires     time.Time `json:"expires,omitzero"`
	// User is whom the grant is for, if that is on record and is not the grant's name. Nothing verifies it.
	User string `json:"user,omitempty"`
}

// Expired reports whether the grant admits no new connection at now.
func (g NodeGrant) Expired(now time.Time) bool { return admission.Passed(g.Expires, now) }

// Line returns the grant as package admission judges it.
func (g NodeGrant) Line() admission.Line {
	return admission.Line{Key: g.Fingerprint, Local: g.Local, End: g.Expires}
}

// A Denial shuts a key out of a cluster, or lets it in again. Of two for one
// key, the later counts.
type Denial struct {
	Fingerprint string    `json:"id"`
	Lifted      bool      `json:"lifted,omitempty"`
	Changed     time.Time `json:"changed,omitzero"` // set by the hub
}

// ValidFingerprint reports whether text is a SHA-256 fingerprint as ssh-keygen -l prints it.
func ValidFingerprint(text string) bool {
	encoded, ok := strings.CutPrefix(text, "SHA256:")
	sum, err := base64.RawStdEncoding.Strict().DecodeString(encoded)
	return ok && err == nil && len(sum) == 32 && len(encoded) == 43
}

// JumpHost describes the hub's SSH jump host.
type JumpHost struct {
	// Address is HOST:PORT, or empty if the jump host is served over HTTPS alone.
	Address string `json:"address,omitempty"`
	HostKey string `json:"hostKey"` // TYPE BASE64
	// OtherHostKeys are for clients that cannot use HostKey, which is Ed25519.
	OtherHostKeys []string `json:"otherHostKeys,omitempty"`
}

// A NodeName names a node at a hub.
type NodeName struct{ Node, Cluster string }

func (n NodeName) String() string { return n.Node + "." + n.Cluster }

// ParseNodeName returns what NODE.CLUSTER may mean, the likelier first: a final
// ".lanyard" is the suffix, or else a cluster of that name.
func ParseNodeName(host string) []NodeName {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if len(host) > 253+64+len(HostSuffix) || strings.Trim(host, "abcdefghijklmnopqrstuvwxyz0123456789.-") != "" {
		return nil
	}
	var names []NodeName
	for _, text := range slices.Compact([]string{strings.TrimSuffix(host, HostSuffix), host}) {
		if dot := strings.LastIndexByte(text, '.'); dot > 0 && dot < len(text)-1 {
			names = append(names, NodeName{text[:dot], text[dot+1:]})
		}
	}
	return names
}

// JumpHost needs no token.
func (c *Client) JumpHost(ctx context.Context) (JumpHost, error) {
	return Get[JumpHost](ctx, c, "/v1/ssh")
}

// Routes lists a cluster's nodes by name.
func (c *Client) Routes(ctx context.Context, cluster string) ([]NodeRoute, error) {
	return Get[[]NodeRoute](ctx, c, Path("/v1/clusters", cluster, "routes"))
}

// Denials lists the keys that are shut out of a cluster.
func (c *Client) Denials(ctx context.Context, cluster string) ([]Denial, error) {
	return Get[[]Denial](ctx, c, Path("/v1/clusters", cluster, "denials"))
}

// Deny stores a denial, or its lifting. Nodes confirm it in their routes.
func (c *Client) Deny(ctx context.Context, cluster string, denial Denial) (Denial, error) {
	return Call[Denial](ctx, c, http.MethodPost, Path("/v1/clusters", cluster, "denials"), denial)
}

// Evict closes a node's own tunnel, and has its present key refused from now on.
func (c *Client) Evict(ctx context.Context, cluster, node string) error {
	return Delete(ctx, c, Path("/v1/clusters", cluster, "nodes", node, "key"))
}

// Tunnel returns a tunnel's client for a route that upgrades, with no handler yet.
func (c *Client) Tunnel(target string) *tunnel.Client {
	client := &tunnel.Client{
		URL: c.URL() + target, TLS: c.TLSConfig(), Dial: c.config.Dial,
		Header: func(ctx context.Context) (http.Header, error) { return c.Header(ctx, http.MethodGet, target, nil) },
	}
	if signer := c.config.Signer; signer != nil && signer.Identity.IsNode() {
		client.TLS.NextProtos = []string{"http/1.1", NodeTunnelALPN}
	}
	if c.config.Dial != nil {
		client.Proxy = http.ProxyURL(nil)
	}
	return client
}

// TunnelError is Refusal for the failure of a tunnel.
func (c *Client) TunnelError(err error) error {
	if status, ok := errors.AsType[*tunnel.StatusError](err); ok {
		return c.Refusal(&http.Response{StatusCode: status.Code, Body: io.NopCloser(strings.NewReader(status.Body))})
	}
	// TLS has no alert for being busy.
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" && alert.Err.Error() == "tls: internal error" {
		err = fmt.Errorf("%w, as when more agents connect at once than it can take", err)
	}
	return c.explain(err)
}
