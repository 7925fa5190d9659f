package uplink

import (
	"fmt"
	"testing"

	"lanyard.dev/lanyard/hub/hubtest"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/internal/operator/hubssh"
	"lanyard.dev/lanyard/internal/testutil/testkeys"
)

func TestDenialTellsOfSessionsThatDidNotEnd(t *testing.T) {
	t.Parallel()
	f := newFleet(t, hubtest.Start(t, withJumpHost), "prod")
	own, relayed := f.add("own", true, "bob"), f.add("relayed", false, "bob")
	bob := testkeys.Fingerprint("bob")
	for _, c := range []struct {
		open []receipt.Session
		want int
	}{
		{[]receipt.Session{{PID: 1, Fingerprint: bob}, {PID: 2, Fingerprint: "key", Authority: bob}, {PID: 3}, {PID: 4, Fingerprint: "key"}}, 3},
		{nil, 0},
	} {
		var told receipt.Sessions
		for _, s := range c.open {
			told.Lingering = append(told.Lingering, receipt.Lingering{Session: s})
		}
		own.sessions.Store(told)
		relayed.sessions.Store(told)
		eventually(t, "both nodes tell", func() error {
			relayed.showAgent()
			relayed.showRole()
			answers, err := hubssh.Deny(t.Context(), f.hub.Admin, "prod", []string{bob}, false, 0)
			for _, a := range answers {
				if !a.Confirmed || a.SessionsUnknown || len(a.Lingering) != c.want || a.OK() != (c.want == 0) {
					return fmt.Errorf("got %+v", a)
				}
			}
			return err
		})
	}
}

func TestABarIsNotConfirmedWhileASessionLingers(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, withJumpHost)
	w1 := newFleet(t, h, "prod").add("w1", true)
	w1.grants["tmp.cat.1"] = testkeys.Line("cat")
	w1.showAgent()
	w1.awaitGrants("tmp.cat.1")
	w1.sessions.Store(receipt.Sessions{Lingering: []receipt.Lingering{
		{Session: receipt.Session{Login: "lanyard", Fingerprint: "SHA256:a", Authority: "SHA256:b", User: "ann", PID: 7}},
	}})
	confirmed := func(user string, wait int) bool {
		receipts, err := h.Admin.Bar(t.Context(), hubapi.BarOrder{User: user, WaitSeconds: wait})
		must(t, err)
		return len(receipts) == 1 && receipts[0].Confirmed
	}
	if !confirmed("bob", 50) {
		t.Error("another's session holds up the bar of bob")
	}
	if confirmed("ann", 2) {
		t.Error("the bar of ann is confirmed, though her session is open")
	}
	w1.sessions.Store(receipt.Sessions{})
	if !confirmed("ann", 50) {
		t.Error("the bar of ann is not confirmed once her session has ended")
	}
}
