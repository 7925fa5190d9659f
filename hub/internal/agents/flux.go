package agents

import (
	"strings"

	"lanyard.dev/lanyard/hub/internal/core"
	"lanyard.dev/lanyard/hub/internal/store"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

const maxObjectMessage = 1024

// cleanFlux checks states against no fixed list, as an agent may be newer than the hub.
func cleanFlux(f *hubapi.FluxHealth) error {
	if f == nil {
		return nil
	}
	if !stateWord.MatchString(string(f.State)) {
		return hubapi.Invalid("Flux's state must be one word")
	}
	if f.ObjectCount < 0 || f.NotReady < 0 {
		return hubapi.Invalid("a count cannot be negative")
	}
	tidy(maxWord, &f.Reason, &f.Revision, &f.DeployKeyFixed)
	tidy(maxMessage, &f.Message, &f.LastRepair.Message)
	f.Objects = f.Objects[:min(len(f.Objects), hubapi.MaxFluxObjects)]
	for i := range f.Objects {
		o := &f.Objects[i]
		if !stateWord.MatchString(string(o.State)) {
			return hubapi.Invalid("the state of a Flux object must be one word")
		}
		tidy(maxWord, &o.Kind, &o.Namespace, &o.Name, &o.Reason, &o.Revision)
		tidy(maxObjectMessage, &o.Message)
	}
	return nil
}

func recordFlux(r *core.Request, tx *store.Tx, cluster hubapi.Cluster, beat hubapi.Heartbeat) error {
	if beat.Flux == nil {
		return nil
	}
	ctx, flux := r.Context(), *beat.Flux
	flux.Objects = nil // they have a column of their own
	var old hubapi.FluxHealth
	if cluster.Flux != nil {
		old = *cluster.Flux
	}
	if flux.LastRepair.Time.IsZero() { // a new leader may not know of it
		flux.LastRepair = old.LastRepair
	}
	if _, err := tx.Exec(ctx, `
		UPDATE clusters SET flux = $2, flux_objects = $3 WHERE id = $1 AND (flux <> $2 OR flux_objects <> $3)`,
		cluster.ID, store.JSON(&flux), store.JSON(&beat.Flux.Objects)); err != nil {
		return err
	}
	// A heartbeat names only the last repair, so earlier repairs during an outage of the hub are not audited.
	if flux.LastRepair.Time.Unix() != old.LastRepair.Time.Unix() {
		if err := tx.Audit(ctx, r.Entry("flux.repair", cluster.ID, "%s", flux.LastRepair.Message)); err != nil {
			return err
		}
	}
	newCause := flux.State == hubapi.FluxFailing && flux.Reason != old.Reason
	if flux.State == old.State && flux.Revision == old.Revision && !newCause {
		return nil
	}
	detail := strings.TrimSpace(flux.Revision + " " + flux.Message)
	return tx.Audit(ctx, r.Entry("flux."+string(flux.State), cluster.ID, "%s", detail))
}
