package flux

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// A trial asks Flux to fetch and then to apply, to show that it works now. Its objects' conditions cannot show
// that, since they stay Ready when no controller is left to change them.
type trial struct {
	// subject is a digest of what is on trial; a change starts the trial again.
	subject string
	began   time.Time
	// asked is the last root object that was asked to run, at askedAt.
	asked   ref
	askedAt time.Time
}

func (k *keeper) settleTime() time.Duration { return 3 * k.Grace }

// waiting reports whether the trial has no answer yet.
func (t trial) waiting(live set) bool {
	return t.asked != ref{} && (!live[t.asked].answered() || t.asked == rootSource && live[rootSource].failure().Reason == "")
}

// silent reports whether Flux has ignored the trial for longer than timeout. A Flux that reports progress is not
// silent, since health checks can take any time.
func (t trial) silent(live set, timeout time.Duration) bool {
	return t.waiting(live) && time.Since(t.askedAt) > timeout && live[t.asked].condition("Ready").Status != "Unknown"
}

func (p *pass) subject() string {
	digest := sha256.New()
	for _, r := range p.live.refs() {
		digest.Write(canonical(encode(p.live[r].essence())))
	}
	for _, controller := range controllers {
		for _, pod := range p.podsOf(controller) {
			for _, container := range pod.Status.ContainerStatuses {
				fmt.Fprintln(digest, pod.UID, container.RestartCount)
			}
		}
	}
	return string(digest.Sum(nil))
}

// advanceTrial takes the next step of a trial, if Flux has changed, and stores the state that passes.
func (p *pass) advanceTrial(ctx context.Context) error {
	unchanged := len(p.changes(p.state.Good)) == 0 && len(p.live) == len(p.state.Good)
	running := !slices.ContainsFunc(controllers, func(c ref) bool { return !p.live[c].rolledOut() })
	if unchanged && p.state.Worked && !p.state.Repaired || !running {
		p.trial = trial{}
		return nil
	}
	if subject := p.subject(); subject != p.trial.subject {
		p.trial = trial{subject: subject, began: time.Now()}
		return p.ask(ctx, rootSource)
	}
	source, kustomization := p.live[rootSource], p.live[rootKustomization]
	// An unhealthy workload does not mean that Flux is broken.
	applied := kustomization.ready() || kustomization.failure().Reason == "HealthCheckFailed"
	switch {
	case !source.fetched():
	case p.trial.asked != rootKustomization:
		return p.ask(ctx, rootKustomization)
	case kustomization.answered() && applied && time.Since(p.trial.began) >= p.settleTime():
		return p.storeAsGood(ctx)
	}
	return nil
}

func (p *pass) ask(ctx context.Context, root ref) error {
	if err := p.request(ctx, root); err != nil {
		p.trial = trial{}
		return err
	}
	p.trial.asked, p.trial.askedAt = root, time.Now()
	return nil
}

// request asks Flux to fetch or apply now.
func (p *pass) request(ctx context.Context, root ref) error {
	if !p.live[root].usable() {
		return nil
	}
	return p.patch(ctx, root, annotations(tree{requestAnnotation: requestToken()}))
}

func requestToken() string { return time.Now().UTC().Format(time.RFC3339Nano) }

func (p *pass) storeAsGood(ctx context.Context) error {
	clear(p.state.Good)
	for _, o := range p.live {
		if o.usable() {
			p.state.Good.add(o.essence())
		}
	}
	p.state.Worked, p.state.Repaired, p.trial = true, false, trial{}
	if err := p.save(ctx, p.state); err != nil {
		return err
	}
	p.event(ctx, corev1.EventTypeNormal, "FluxStored", "stored the state in which Flux applied "+p.live[rootKustomization].status().LastAttemptedRevision)
	return nil
}

// trackRoots stores changes to the root objects without waiting for a trial. If the stored copies were out of
// date, a repair could point Flux at an earlier catalog, and Flux would prune everything added since.
func (p *pass) trackRoots() {
	for _, r := range roots {
		switch live, good := p.live[r], p.state.Good[r]; {
		case !live.usable() || good == nil:
		case live.ready():
			p.state.Good.add(live.essence())
		case live.suspended() != good.suspended():
			// A root that is deleted while it is suspended comes back suspended.
			p.state.Good.add(good.patched(spec(tree{"suspend": live.suspended()})))
		}
	}
}

// retryFetch cuts short Flux's own back-off, which reaches 15 minutes, so that a deploy key that
// someone has just added takes effect.
func (p *pass) retryFetch(ctx context.Context) error {
	source := p.live[rootSource]
	if !source.is("FetchFailed") {
		p.fetchFailing = time.Time{}
		return nil
	}
	now := time.Now()
	if p.fetchFailing.IsZero() {
		p.fetchFailing, p.fetchRetried = now, now
	}
	if !source.answered() || now.Sub(p.fetchRetried) < min(max(now.Sub(p.fetchFailing)/4, p.Grace), time.Minute) {
		return nil
	}
	p.fetchRetried = now
	return p.request(ctx, rootSource)
}
