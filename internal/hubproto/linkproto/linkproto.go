// Package linkproto is what a hub and an agent say to each other inside a
// tunnel, and what the cluster role tells its nodes of the hub. Both sides
// ignore fields they do not know; the tunnel's route carries the version.
package linkproto

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/internal/admission"
	"lanyard.dev/lanyard/internal/hubproto/agentid"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

// A Service is what a stream is for.
type Service string

// The services.
const (
	// Sync takes Orders and answers with a NodeReport or a ClusterReport. The
	// hub opens it on a new link, on a nudge and when the orders change.
	Sync Service = "sync"
	// API leads to the cluster role's API proxy.
	API Service = "api"
	// SSH leads to a port of the agent's own node.
	SSH Service = "ssh"
	// Relay leads to a port of the node that a voucher names.
	Relay Service = "relay"
	// Paused is accepted if the agent has paused that session, and carries nothing.
	Paused Service = "paused"
	// Resume leads to the SSH server of a paused session. An agent that is about to restart, or to reconnect,
	// pauses a session by ending its half of the stream. The hub confirms that with Paused, and ends its own
	// half. No byte is then on its way, so the next agent goes on with the same socket, and nothing is sent twice.
	Resume Service = "resume"
)

// LongestPause is how long the hub and an agent keep a paused session.
const LongestPause = time.Minute

// A Target is what the hub dials. It cannot name an address.
type Target struct {
	Service Service `json:"service"`
	Port    int     `json:"port,omitempty"`
	Voucher string  `json:"voucher,omitempty"`
	// Session is a random id by which a stream to an SSH server can be resumed.
	Session string `json:"session,omitempty"`
}

func (t Target) String() string {
	text, _ := json.Marshal(t) // plain fields always encode
	return string(text)
}

// ParseTarget reads what Target.String wrote.
func ParseTarget(text string) (Target, error) {
	var t Target
	if err := json.Unmarshal([]byte(text), &t); err != nil {
		return Target{}, fmt.Errorf("unreadable target: %w", err)
	}
	return t, nil
}

// Orders are the hub's half of a sync.
type Orders struct {
	// Denials includes the lifted ones, since a denial that is merely missing stays.
	Denials []hubapi.Denial `json:"denials,omitempty"`
	// Bars are added to those that the node has.
	Bars []hubapi.Bar `json:"bars,omitempty"`

	// The rest is for the cluster role.

	// Cursor is that of the last report that the hub stored on this link.
	Cursor uint64 `json:"cursor,omitempty"`
	// Challenge is the body that ClusterReport.Proof signs.
	Challenge string `json:"challenge,omitempty"`
	// Hub is where the cluster should be.
	Hub hubapi.Address `json:"hub,omitzero"`
}

// ProofRequest is what the cluster role signs to show its present key on a
// link that an earlier key opened.
func ProofRequest(hubURL, challenge string) agentid.Request {
	return agentid.Request{Hub: hubURL, Method: "SYNC", Target: hubapi.TunnelPath, Body: []byte(challenge)}
}

// A View is what one agent knows of a node.
type View struct {
	// Digest identifies the Node's grant annotations, as in the receipt.
	Digest  string             `json:"digest"`
	Grants  []hubapi.NodeGrant `json:"grants,omitempty"`
	Servers hubapi.NodeServers `json:"servers"`
	// Denied is what the node has stored; nil if that is not known.
	Denied []string `json:"denied"`
	// Lingering are the sessions that those denials have not ended; nil if that is not known.
	Lingering []hubapi.NodeSession `json:"lingering,omitzero"`
	// Bars are the latest that the node has stored, whoever made them.
	Bars []hubapi.Bar `json:"bars,omitempty"`
}

// Trust is what the hub cannot see of how an agent reaches it. It is zero if the agent is too old to tell.
type Trust struct {
	// CA is the hubapi.CADigest of what the agent trusts.
	CA string `json:"ca"`
	// Stays says why the agent does not follow the hub to a new address.
	Stays string `json:"stays,omitempty"`
}

// A NodeReport is a node agent's half of a sync, made after it has stored the denials.
type NodeReport struct {
	View
	// Age is the time since the API server last confirmed the grants.
	Age time.Duration `json:"age"`
	// NoRelay says that the agent refuses to relay.
	NoRelay bool `json:"noRelay,omitempty"`
	// Health and Sessions are nil if the agent is too old to tell.
	Health   *Health              `json:"health,omitempty"`
	Sessions *hubapi.OpenSessions `json:"sessions,omitempty"`
	Trust    Trust                `json:"trust,omitzero"`
}

// A ClusterReport is the cluster role's half of a sync. While the API server
// is out of reach it has no nodes.
type ClusterReport struct {
	Proof string `json:"proof"`
	Trust Trust  `json:"trust,omitzero"`
	// Nodes have changed since the orders' cursor, up to Cursor. More says that others have too.
	Nodes  []VouchedNode `json:"nodes,omitempty"`
	Cursor uint64        `json:"cursor"`
	More   bool          `json:"more,omitempty"`
	// Names, unless nil, lists every Node: the others have been deleted.
	Names []string `json:"names"`
	// WantsGit asks the hub to keep a Git stream open.
	WantsGit bool `json:"wantsGit,omitempty"`
	// NoRelay says that the agent refuses to relay.
	NoRelay bool `json:"noRelay,omitempty"`
}

// A VouchedNode is a Node as the API server shows it.
type VouchedNode struct {
	Name string `json:"name"`
	View
	// Stored says that the receipt confirms the present grants.
	Stored bool `json:"stored,omitempty"`
	// Answered says that the Node has a receipt, and Key is the one in it, if any.
	Answered  bool              `json:"answered,omitempty"`
	Key       agentid.PublicKey `json:"key,omitempty"`
	Addresses []string          `json:"addresses,omitempty"`
	Voucher   string            `json:"voucher,omitempty"`
	// Health is from the receipt.
	Health *Health `json:"health,omitempty"`
}

// Limits of one message, in bytes.
const (
	MaxOrders        = 2 << 20
	MaxNodeReport    = 2 << 20
	MaxClusterReport = 8 << 20
)

// Receive reads one message of at most limit bytes.
func Receive[T any](r io.Reader, limit int64) (T, error) {
	var message T
	if err := json.NewDecoder(io.LimitReader(r, limit)).Decode(&message); err != nil {
		return message, fmt.Errorf("reading a message of at most %d KiB: %w", limit>>10, err)
	}
	return message, nil
}

// Send writes one message.
func Send[T any](w io.Writer, message T) error { return json.NewEncoder(w).Encode(message) }

// GrantOf sums up an entry for the hub.
func GrantOf(e authkeys.Entry) hubapi.NodeGrant {
	g := hubapi.NodeGrant{
		Name: e.Name, Fingerprint: e.Fingerprint(), Logins: e.Allowed,
		Authority: e.IsAuthority(), Local: e.Local, Expires: e.Expiry.UTC(),
	}
	g.Principals, _ = e.Option("principals")
	g.From, _ = e.Option("from")
	return g
}

// reportedBars bounds what the hub keeps for each node.
const reportedBars = 100

// BarsOf returns the latest revocations that bar a person's certificates from the cluster's authorities.
func BarsOf(revoked []admission.Revocation) (bars []hubapi.Bar) {
	for _, r := range revoked {
		// A time that JSON cannot hold would spoil the report for every other node.
		if r.Certificates && !r.Local && r.Key == "" && r.At.Unix() > 0 && r.At.Unix() < 1<<37 {
			bars = append(bars, hubapi.Bar{User: r.User, At: r.At.UTC()})
		}
	}
	slices.SortStableFunc(bars, func(a, b hubapi.Bar) int { return b.At.Compare(a.At) })
	return bars[:min(len(bars), reportedBars)]
}
