// Package joins admits new machines: it keeps the queue, applies each cluster's policy, and passes
// a credential from the cluster role to the one machine that was approved.
//
// The hub holds what should be, and the cluster role makes it so; every step can be repeated.
package joins

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"lanyard.dev/lanyard/hub/internal/aws"
	"lanyard.dev/lanyard/hub/internal/core"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/internal/webhook"
)

const (
	// entryLife is how long a request waits, an approval holds, and a denial is remembered.
	entryLife = 24 * time.Hour
	// retryWindow is how long a machine whose Node has appeared may still start over.
	retryWindow = time.Hour
	// vouchDelay is ample for the cluster to vouch for a new node's key.
	vouchDelay = 2 * time.Minute

	maxWaiting          = 1000
	maxWaitingPerSource = 250
	maxAddresses        = 16
	maxAttempts         = 100
	maxRequestBody      = 16 << 10
	// maxMessageBody has room for a message of 256 KiB in JSON's escapes.
	maxMessageBody = 2 << 20
)

// Config is the feature's settings.
type Config struct {
	// EC2 is the file of AWS settings, or empty for none.
	EC2 string
	// CheckInterval is how often expired entries are swept and the EC2 API is asked; 5 minutes if zero.
	CheckInterval time.Duration
	// Webhook, if set, is told of machines that wait.
	Webhook *webhook.Hook
}

type service struct {
	*core.Hub
	// cloud is nil without AWS settings.
	cloud   *aws.Cloud
	waiters waiters

	refusals  *rate.Limiter
	unaudited atomic.Int64
}

// Mount adds the feature to the hub.
func Mount(ctx context.Context, h *core.Hub, config Config) (Queue, error) {
	s := &service{Hub: h, refusals: rate.NewLimiter(1, 1000)}
	if config.EC2 != "" {
		var err error
		if s.cloud, err = aws.Load(ctx, config.EC2); err != nil {
			return Queue{}, fmt.Errorf("the EC2 settings: %w", err)
		}
	}
	h.Subscribe(joinChanged, func(_ context.Context, subject string) { s.waiters.wake(subject) })
	h.ExportStored("joins", s.countWaiting, waitingMetric)
	if config.Webhook != nil {
		s.announceTo(*config.Webhook)
	}
	if config.CheckInterval == 0 {
		config.CheckInterval = 5 * time.Minute
	}
	h.Every("sweep joins", config.CheckInterval, s.sweep)
	if s.cloud != nil && s.cloud.CanDescribe() {
		h.Every("find terminated instances", config.CheckInterval, s.findTerminated)
	}

	core.Handle(h, core.Route{Pattern: "POST /v1/join", Access: core.AnyKey, MaxBody: maxRequestBody,
		Summary: "Ask to join a cluster, and wait for news"}, s.ask)
	core.Handle(h, core.Route{Pattern: "GET /v1/joins", Access: core.Tenant, Query: []string{"cluster", "state"}, Summary: "List joins"}, s.list)
	core.Handle(h, core.Route{Pattern: "POST /v1/joins/{join}/approve", Access: core.Tenant, Summary: "Approve a join, by id or fingerprint"}, s.approve)
	core.Handle(h, core.Route{Pattern: "POST /v1/joins/{join}/deny", Access: core.Tenant, Summary: "Deny a join"}, s.deny)
	core.Handle(h, core.Route{Pattern: "POST /v1/joins/{join}/remove", Access: core.Tenant,
		Summary: "Remove a machine's token, Node, hub identity and WireGuard configuration"}, s.remove)
	core.Handle(h, core.Route{Pattern: "GET /v1/clusters/{cluster}/join-policy", Access: core.Tenant, Summary: "Read how a cluster admits machines"}, s.getPolicy)
	core.Handle(h, core.Route{Pattern: "PUT /v1/clusters/{cluster}/join-policy", Access: core.Tenant, Summary: "Set how a cluster admits machines"}, s.putPolicy)
	core.Handle(h, core.Route{Pattern: "GET /v1/agent/joins", Access: core.ClusterAgent, Query: []string{"seen"},
		Summary: "Wait for the cluster's join orders"}, s.orders)
	core.Handle(h, core.Route{Pattern: "POST /v1/agent/joins/{join}", Access: core.ClusterAgent, Summary: "Report on a join"}, s.report)
	core.Handle(h, core.Route{Pattern: "GET /v1/agent/joins/{join}/hosts", Access: core.ClusterAgent,
		Summary: "Read the names and addresses that EC2 gives a join's instance"}, s.instanceHosts)
	h.HandleRaw(core.Route{Pattern: "POST /sns/notify", Access: core.Public, MaxBody: maxMessageBody, Summary: "Take a signed SNS message"}, s.notify)
	h.HandleRaw(core.Route{Pattern: "GET /kubeadm/kubeconfig/{instance}", Access: core.AnyKey, Query: []string{"cluster"}, ContentType: "application/yaml",
		Headers: identityHeaders, Summary: "An EC2 instance's bootstrap kubeconfig; needs its identity document"}, s.instanceFile(kubeconfigFile))
	h.HandleRaw(core.Route{Pattern: "GET /wireguard/config/{instance}", Access: core.AnyKey, Query: []string{"cluster"}, ContentType: "text/plain",
		Headers: identityHeaders, Summary: "An EC2 instance's WireGuard configuration; needs its identity document"}, s.instanceFile(wireGuardFile))
	return Queue{s}, nil
}

// refuse audits a stranger's refused request, and returns the refusal. So that strangers cannot
// fill the database, a flood is counted rather than recorded.
func (s *service) refuse(r *core.Request, action, cluster string, refusal error) error {
	if !s.refusals.Allow() {
		s.unaudited.Add(1)
		return refusal
	}
	entry := r.Entry(action, cluster, "%v", refusal)
	if skipped := s.unaudited.Swap(0); skipped > 0 {
		entry.Detail += fmt.Sprintf(" (after %d refusals that came too fast to record)", skipped)
	}
	if err := s.DB.Audit(r.Context(), entry); err != nil {
		s.Log.Error("cannot audit a refusal", "error", err)
	}
	return refusal
}

func hubEntry(action string, j *join, format string, args ...any) hubapi.AuditEntry {
	return hubapi.AuditEntry{Actor: "hub", Action: action, Cluster: j.Cluster, Detail: j.describe() + ": " + fmt.Sprintf(format, args...)}
}
