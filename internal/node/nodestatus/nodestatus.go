// Package nodestatus says how a node is doing, from its agent or, if that is dead, from its cache.
package nodestatus

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"time"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/internal/cluster/health"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/node/config"
)

// Route is where the agent's socket serves a Status.
const Route = "/v1/status"

// A Status is what `lanyard status` prints.
type Status struct {
	// Running says that the agent answered. If not, only what the cache knows is filled in.
	Running bool   `json:"running"`
	Version string `json:"version,omitempty"`
	Node    string `json:"node,omitempty"`
	// KeepsSessions says that the sessions through the agent's tunnel outlast its restart.
	KeepsSessions bool `json:"keepsSessions,omitempty"`
	// Connected says that the agent is watching its Node now.
	Connected        bool      `json:"connected"`
	Kubeconfig       string    `json:"kubeconfig,omitempty"`
	CredentialExpiry time.Time `json:"credentialExpiry,omitzero"`
	LastContact      time.Time `json:"lastContact,omitzero"`
	LeaseEnd         time.Time `json:"leaseEnd,omitzero"`
	// PublishedHostKeys are those that the Node shows for sshd, and that `lanyard ssh` therefore expects.
	PublishedHostKeys []string `json:"publishedHostKeys,omitempty"`

	Grants   []Grant           `json:"grants"`
	Denied   []string          `json:"denied"`
	Refused  []receipt.Refusal `json:"refused"`
	Problems []health.Problem  `json:"problems"`
}

// A Grant is one cached line.
type Grant struct {
	Name        string    `json:"name"`
	Local       bool      `json:"local"`
	Fingerprint string    `json:"fingerprint"`
	Authority   bool      `json:"authority"`
	Logins      []string  `json:"logins"`
	Expiry      time.Time `json:"expiry,omitzero"`
	// Live says that the line admits a new session now.
	Live bool `json:"live"`
}

// CacheDamaged is the problem of a cache that has lost records.
func CacheDamaged() health.Problem {
	return health.Problem{
		Code: "cache-damaged", Message: "the key cache was damaged, and some grants may be missing",
		Remedy: "the agent mends it at its next contact with the API server; meanwhile use 'lanyard grant --local'",
	}
}

// FromCache returns what the cache alone can tell.
func FromCache(cache authkeys.Cache, now time.Time) Status {
	s := Status{
		Node: cache.NodeName, LastContact: cache.Contact, LeaseEnd: cache.LeaseEnd,
		Grants: []Grant{}, Denied: append([]string{}, cache.Admission().Denied...), Refused: []receipt.Refusal{}, Problems: []health.Problem{},
	}
	for _, e := range cache.Entries {
		s.Grants = append(s.Grants, Grant{
			Name: e.Name, Local: e.Local, Fingerprint: e.Fingerprint(), Authority: e.IsAuthority(),
			Logins: append([]string{}, e.Allowed...), Expiry: e.Expiry,
			Live: len(e.Allowed) > 0 && cache.Admits(e, e.Allowed[0], now),
		})
	}
	if cache.Damaged {
		s.Problems = append(s.Problems, CacheDamaged())
	}
	return s
}

// Read asks the agent, and reads the cache if the agent does not answer.
func Read(ctx context.Context, cfg config.Node) (Status, error) {
	if status, err := Ask[Status](ctx, cfg, Route); err == nil {
		return status, nil
	}
	cache, err := authkeys.ReadCache(cfg.CachePath())
	if err != nil {
		return Status{}, err
	}
	status := FromCache(cache, time.Now())
	status.Problems = append(status.Problems, health.Problem{
		Code: "agent-down", Message: "the agent is not running: cached grants work, but none is added or revoked",
		Remedy: "systemctl start lanyard, or 'lanyard enable' on a new node",
	})
	return status, nil
}

// Ask gets a route of the agent's socket.
func Ask[T any](ctx context.Context, cfg config.Node, route string) (T, error) {
	var reply T
	client := http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", cfg.SocketPath())
		},
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://agent"+route, nil)
	if err != nil {
		return reply, err
	}
	response, err := client.Do(request)
	if err != nil {
		return reply, fmt.Errorf("the agent does not answer: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return reply, fmt.Errorf("the agent answered %s", response.Status)
	}
	return reply, json.NewDecoder(response.Body).Decode(&reply)
}
