package fleet

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"lanyard.dev/lanyard/internal/cluster/health"
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/nodegrants"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/hubproto/linkproto"
	"lanyard.dev/lanyard/internal/sourcematch"
)

// outage is how long an outage some grant of each node should outlast.
const outage = 7 * 24 * time.Hour

// evidence is what was observed for a question. Its Proof is zero if the agent tried nothing.
type evidence struct {
	receipt.Proof
	question receipt.Question
	// source is the caller's address as the node sees it, if that is known.
	source netip.Addr
}

// An assessment weighs one node's grants and evidence.
type assessment struct {
	evidence
	receipt  receipt.Receipt
	entries  []nodegrants.Entry
	knowsHub bool
	login    string
	now      time.Time
}

// A ruling is a verdict on a part of the question. Its remarks explain a No or an Unknown, and qualify a Yes.
type ruling struct {
	verdict Verdict
	remarks []string
}

func rule(verdict Verdict, remarks ...string) ruling { return ruling{verdict, remarks} }

// best returns the verdict of the best alternative.
func best(alternatives []ruling) Verdict {
	for _, verdict := range []Verdict{Yes, Unknown} {
		if slices.ContainsFunc(alternatives, func(r ruling) bool { return r.verdict == verdict }) {
			return verdict
		}
	}
	return No
}

func remarks(rulings []ruling) (all []string) {
	for _, r := range rulings {
		all = append(all, r.remarks...)
	}
	return all
}

// assess says yes only where a server has let the agent in. Grants and settings explain the rest.
func assess(node kube.Meta, q Question, seen evidence, now time.Time) Finding {
	r, _ := receipt.Of(node)
	a := assessment{
		evidence: seen, receipt: r, entries: nodegrants.Entries(node, now), knowsHub: knowsHub(node),
		login: q.Login, now: now,
	}
	finding := Finding{Node: node.Name, Verdict: Yes, Trials: seen.Trials}
	identities := q.Identities
	if len(identities) == 0 {
		identities = []Identity{{}}
	}
	for _, id := range identities {
		ways, ruling := a.waysIn(id)
		if finding.Ways = append(finding.Ways, ways...); ruling.verdict == Yes {
			finding.Warnings = append(finding.Warnings, ruling.remarks...)
			continue
		}
		if finding.Verdict != No {
			finding.Verdict = ruling.verdict
		}
		for _, reason := range ruling.remarks {
			if len(identities) > 1 {
				reason = id.Fingerprint + ": " + reason
			}
			finding.Reasons = append(finding.Reasons, reason)
		}
	}
	finding.Reasons = nodegrants.Distinct(finding.Reasons)
	finding.Warnings = nodegrants.Distinct(append(finding.Warnings, a.warnings(finding.Ways)...))
	return finding
}

// waysIn returns the lines that admit the identity, each with the logins that work.
func (a assessment) waysIn(id Identity) ([]nodegrants.Entry, ruling) {
	var ways []nodegrants.Entry
	var objections []string
	var tried []ruling
	for _, e := range a.entries {
		if id.Fingerprint != "" && e.Fingerprint != id.Fingerprint {
			continue
		}
		object := func(reason string) { objections = append(objections, "the grant "+e.Title()+": "+reason) }
		for _, reason := range e.Reasons {
			object(reason)
		}
		if e.State == nodegrants.Unconfirmed {
			object("the node has not stored it")
		}
		if e.State != nodegrants.Active {
			continue
		}
		if a.login != "" && !slices.Contains(e.Logins, a.login) {
			object("it opens " + nodegrants.Enumerate(e.Logins) + ", not " + a.login)
			continue
		}
		e.Logins = slices.DeleteFunc(slices.Clone(e.Logins), func(login string) bool {
			if a.login != "" && login != a.login {
				return true
			}
			if objection := id.objection(e, login, a.receipt, a.source, a.now); objection != "" {
				object(objection)
				return true
			}
			ruling := a.served(id, e, login)
			// Asked about anyone, only a sample of the keys is offered. The others say nothing against a yes.
			if ruling.verdict != Unknown || len(ways) == 0 || id.Fingerprint != "" {
				tried = append(tried, ruling)
			}
			return ruling.verdict != Yes
		})
		if len(e.Logins) > 0 {
			ways = append(ways, e)
		}
	}
	switch verdict := best(tried); {
	case verdict == Yes:
		return ways, rule(Yes, remarks(tried)...)
	case len(objections)+len(tried) > 0:
		return nil, rule(verdict, append(objections, remarks(tried)...)...)
	case id.Fingerprint == "":
		return nil, rule(No, "it has no grant")
	}
	return nil, rule(No, "no grant names this key")
}

// served rules on whether sshd or rescue SSH lets a granted line in as login.
func (a assessment) served(id Identity, e nodegrants.Entry, login string) ruling {
	blockers := describe(sshdBlockers(a.receipt, login))
	if len(a.receipt.SSH.HostKeys) == 0 && len(blockers) == 0 {
		blockers = []string{"its agent has found no sshd"}
	}
	var rulings []ruling
	var working []receipt.Trial
	for _, t := range a.Trials {
		if t.Login != login {
			continue
		}
		ruling := a.ruleOn(t, id, e)
		if rulings = append(rulings, ruling); ruling.verdict == Yes {
			working = append(working, t)
		}
	}
	switch {
	case len(rulings) == 0:
		return a.untried(login, blockers)
	case len(working) == 0:
		return rule(best(rulings), append(blockers, remarks(rulings)...)...)
	case len(working) > 1:
	case working[0].Rescue:
		blockers = append(blockers, fmt.Sprintf("%s gets in only through rescue SSH, on port %d", login, firstPort(a.receipt.Rescue)))
		return rule(Yes, append(blockers, remarks(rulings)...)...)
	case len(a.receipt.Rescue.Ports) == 0:
		rulings = append(rulings, rule(Yes, "sshd is the one way in; 'lanyard enable --rescue' on the node adds a second"))
	default:
		rulings = append(rulings, rule(Yes, "sshd is the one way in for "+login+", whom rescue SSH does not admit"))
	}
	// What the settings predict against a login that works is still worth a look.
	return rule(Yes, append(describe(sshdBlockers(a.receipt, login)), remarks(rulings)...)...)
}

// untried rules on a login that the agent did not try. The settings alone can say no, but never yes.
func (a assessment) untried(login string, blockers []string) ruling {
	rescued := slices.Contains(a.receipt.Rescue.Logins, login) && !slices.ContainsFunc(sshdBlockers(a.receipt, login), stopsRescueToo)
	blind := func(p health.Problem) bool { return p.Code == "inspection-hung" || p.Code == "sshd-unknown" }
	switch {
	case slices.ContainsFunc(a.receipt.Problems, blind):
		return rule(Unknown, "the grant is stored, but its agent could not examine sshd")
	case len(blockers) > 0 && !rescued:
		return rule(No, blockers...)
	case !a.receipt.Probes:
		return rule(Unknown, append(blockers, "the grant is stored, but its agent ("+a.receipt.Agent+") is too old to try a login; upgrade Lanyard on the node")...)
	case a.Error != "":
		return rule(Unknown, append(blockers, "the grant is stored, but its agent could not try a login: "+a.Error)...)
	}
	return rule(Unknown, append(blockers, "the grant is stored, but its agent tried no login as "+login+"; check again with --login "+login)...)
}

// ruleOn reads one server's trial for one line.
func (a assessment) ruleOn(t receipt.Trial, id Identity, e nodegrants.Entry) ruling {
	offer := t.Offer(slices.Index(a.question.Keys, receipt.KeyID(e.Fingerprint)))
	address, _ := netip.ParseAddrPort(t.Address)
	switch {
	case t.Outcome == receipt.Failed:
		return rule(No, t.Cause)
	case t.Outcome != receipt.Entered:
		return rule(Unknown, t.Cause)
	case offer == receipt.Rejected:
		return rule(No, "the grant "+e.Title()+": "+t.Rejection)
	case offer != receipt.Accepted && offer != receipt.Plausible:
		return rule(Unknown, t.Server()+" works, but the key of the grant "+e.Title()+" was not offered to it; check again with that key alone")
	case address.Addr().IsLoopback() && !a.knowsHub:
		return rule(No, t.Server()+" answers only on loopback, and the node knows no hub")
	case id.sourceLimited() && !a.source.IsValid():
		return rule(Unknown, "the certificate admits only from "+id.Certificate.CriticalOptions["source-address"]+hiddenSource)
	case id.Fingerprint != "" && !a.source.IsValid() && e.From != "" && e.From != "*":
		doubt := "the grant " + e.Title() + " admits only from " + e.From + hiddenSource
		return rule(Unknown, append([]string{doubt}, a.fromThroughHub(e)...)...)
	case id.Fingerprint != "" && t.AddressRule != "" && (!a.source.IsValid() || a.source != a.question.Source):
		return rule(Unknown, t.AddressRule+" depends on the client's address"+hiddenSource)
	}
	yes := rule(Yes)
	// Asked about anyone, it does not matter that the caller is shut out.
	if here := a.ruleOnSource(t, e); here.verdict != Yes && id.Fingerprint != "" {
		return here
	} else if here.verdict != Yes {
		yes.remarks = here.remarks
	}
	if t.Elsewhere {
		yes.remarks = append(yes.remarks, t.Server()+" answers at "+address.Addr().String()+", and not at the Node's address")
	}
	if t.NoSudo != "" {
		yes.remarks = append(yes.remarks, t.Login+" gets in, but cannot become root: "+t.NoSudo)
	}
	if id.Authority && id.Certificate == nil {
		yes.remarks = append(yes.remarks, "no certificate of the authority "+e.Title()+" was tried; --key takes one")
	}
	return yes
}

const hiddenSource = ", and the address at which the node would see you is not known"

// fromThroughHub explains, if the node knows a hub, that a from= is judged twice on the way through it.
func (a assessment) fromThroughHub(e nodegrants.Entry) []string {
	if e.From == "" || !a.knowsHub {
		return nil
	}
	remark := "through the hub, the from= of the grant " + e.Title() + " must match both your address, at the hub, " +
		"and the relay's, at sshd: 127.0.0.1 for the node's own tunnel, or else another node's"
	if !sourcematch.From(e.From, netip.AddrFrom4([4]byte{127, 0, 0, 1})) {
		remark += "; it lacks 127.0.0.1"
	}
	return []string{remark}
}

// hostName matches a from= that has a name among its entries.
var hostName = regexp.MustCompile(`(^|,)[^,:!]*[A-Za-z][^,:]*(,|$)`)

// ruleOnSource reads what a line and a server have against the caller's address, if that is known.
func (a assessment) ruleOnSource(t receipt.Trial, e nodegrants.Entry) ruling {
	switch {
	case !a.source.IsValid():
	case e.From != "" && !sourcematch.From(e.From, a.source):
		if hostName.MatchString(e.From) {
			return rule(Unknown, fmt.Sprintf("the grant %s admits only from %s, so from here (%s) only by its name, under sshd's UseDNS",
				e.Title(), e.From, a.source))
		}
		return rule(No, fmt.Sprintf("the grant %s admits only from %s, so not from here (%s)", e.Title(), e.From, a.source))
	case a.source != a.question.Source:
	case t.AtSource == receipt.Failed:
		return rule(No, t.SourceCause)
	case t.AtSource != "":
		return rule(Unknown, t.SourceCause)
	}
	return rule(Yes)
}

func firstPort(server receipt.Server) int {
	if len(server.Ports) == 0 {
		return 0
	}
	return server.Ports[0]
}

// stopsRescueToo reports whether a problem may lie with the account or the cache, not with sshd alone.
func stopsRescueToo(p health.Problem) bool {
	return strings.HasPrefix(p.Code, "account-") || p.Code == "path-mode"
}

// warnings are about the node and the lines that admit, whatever the verdict.
func (a assessment) warnings(ways []nodegrants.Entry) (warnings []string) {
	for _, e := range ways {
		if e.From != "" && (!a.source.IsValid() || sourcematch.From(e.From, a.source)) { // or else ruleOnSource has said it
			warnings = append(warnings, fmt.Sprintf("the grant %s admits only from %s", e.Title(), e.From))
		}
		warnings = append(warnings, a.fromThroughHub(e)...)
		if e.Command != "" {
			warnings = append(warnings, fmt.Sprintf("the grant %s runs only its forced command", e.Title()))
		}
	}
	minor := slices.DeleteFunc(slices.Clone(a.receipt.Problems), func(p health.Problem) bool { return p.Blocking && !isRescue(p) })
	warnings = append(warnings, describe(minor)...)
	if a.receipt.Omitted > 0 {
		warnings = append(warnings, "its receipt is cut short; 'lanyard status' on the node shows everything")
	}
	if a.receipt.Version != 0 && !slices.ContainsFunc(a.entries, a.outlastsOutage) {
		warnings = append(warnings, "no grant would outlast a week's outage; add a lasting one, such as a cert-authority or a local grant")
	}
	return warnings
}

func (a assessment) outlastsOutage(e nodegrants.Entry) bool {
	lapses := !e.Local && a.receipt.MaxOffline > 0 && a.receipt.MaxOffline < int64(outage/time.Second)
	return e.State == nodegrants.Active && !lapses && (e.Expiry.IsZero() || e.Expiry.Sub(a.now) >= outage)
}

func knowsHub(node kube.Meta) bool {
	announced := node.Annotations[linkproto.Annotation]
	return announced != "" && !linkproto.IsFarewell(announced)
}
