package joins

import (
	"context"
	"fmt"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"lanyard.dev/lanyard/hub/internal/store"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/internal/webhook"
)

var waitingMetric = prometheus.NewDesc("lanyard_hub_joins_waiting", "Machines that wait for approval to join.",
	[]string{"cluster", "tenant"}, nil)

func (s *service) countWaiting(ctx context.Context, out chan<- prometheus.Metric) error {
	metrics, err := store.List(ctx, s.DB, func(row store.Row) (prometheus.Metric, error) {
		var cluster, tenant string
		var count int64
		if err := row.Scan(&cluster, &tenant, &count); err != nil {
			return nil, err
		}
		return prometheus.NewConstMetric(waitingMetric, prometheus.GaugeValue, float64(count), cluster, tenant)
	}, `SELECT c.id, c.tenant_id,
		(SELECT COUNT(*) FROM joins j WHERE j.cluster_id = c.id AND j.state = $1 AND j.expires_at > $2) FROM clusters c`,
		string(hubapi.JoinPending), store.Time(s.Now()))
	for _, metric := range metrics {
		out <- metric
	}
	return err
}

// announceTo tells a webhook of each machine that waits, and of the decision on it. Anyone can ask to join, so
// these calls have a queue of their own, and cannot crowd out those about requests for access.
func (s *service) announceTo(hook webhook.Hook) {
	changed := make(chan string, 4*maxWaiting)
	s.Subscribe(joinChanged, func(_ context.Context, subject string) {
		if strings.HasPrefix(subject, ordersOf("")) {
			return
		}
		select {
		case changed <- subject:
		default:
			s.Log.Warn("the webhook is too far behind to be told of a join", "fingerprint", subject)
		}
	})
	s.Go("webhook for joins", func(ctx context.Context) error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case fingerprint := <-changed:
				if err := s.announce(ctx, hook, fingerprint); err != nil && ctx.Err() == nil {
					s.Log.Warn("the webhook was not told of a join", "fingerprint", fingerprint, "error", err)
				}
			}
		}
	})
}

// announce runs on every replica. A claim lets one of them tell of each state, once.
func (s *service) announce(ctx context.Context, hook webhook.Hook, fingerprint string) error {
	j, err := findJoin(ctx, s.DB, "j.fingerprint = $1", fingerprint)
	if j == nil || err != nil {
		return err
	}
	claim := func(state hubapi.JoinState) string { return "join-told/" + j.ID + "/" + string(state) }
	state, text := j.State, fmt.Sprintf("%s: %s from %s ", j.Cluster, j.describe(), j.Source)
	switch state {
	case hubapi.JoinPending:
		if j.Instance != "" && !j.NameTaken {
			return nil // it waits for EC2, not for a person
		}
		text += "waits to join. Check the fingerprint, then: lanyard joins approve " + j.ID
	case hubapi.JoinApproved, hubapi.JoinDenied:
		if told, err := s.DB.HeldUntil(ctx, claim(hubapi.JoinPending)); err != nil || told.IsZero() {
			return err // a policy decided at once
		}
		text += "was " + string(state)
	default:
		return nil
	}
	if first, err := s.DB.Claim(ctx, claim(state), s.Now(), j.ExpiresAt); err != nil || !first {
		return err
	}
	return webhook.Send(ctx, hook, webhook.Message[hubapi.Join]{Event: "join." + string(state), Text: text, Data: j.Join})
}
