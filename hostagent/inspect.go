package hostagent

import (
	"context"

	"lanyard.dev/lanyard/hostagent/internal/inspect"
	"lanyard.dev/lanyard/internal/node/doctor"
	"lanyard.dev/lanyard/internal/node/enable"
)

func (a *agent) newInspector() *inspect.Inspector {
	return &inspect.Inspector{
		Inspect: a.inspect,
		Mend:    a.mend,
		Every:   a.config.InspectEvery, Node: a.node.Watch, Health: a.health, Draft: &a.receipt,
	}
}

// inspect also takes recording off a login at once, where it would lock people out or let them in.
func (a *agent) inspect(ctx context.Context) doctor.Findings {
	found := doctor.Inspect(ctx, a.config)
	if len(found.MustUnwrap) > 0 {
		err := enable.Unwrap(a.config.StateDir, found.MustUnwrap...)
		a.log.Warn("sshd's settings or a shell have changed, so only the connections of these logins are recorded",
			"logins", found.MustUnwrap, "error", err)
	}
	return found
}

func (a *agent) mend(ctx context.Context) enable.MendResult {
	result := enable.RequestMend(ctx, a.config)
	a.log.Warn("asked through the API to mend the set-up", "changes", result.Changes, "error", result.Error)
	return result
}
