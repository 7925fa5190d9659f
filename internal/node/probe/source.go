package probe

import (
	"context"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/host/pam"
	"lanyard.dev/lanyard/internal/host/sshd"
	"lanyard.dev/lanyard/internal/sourcematch"
)

// judgeSource has sshd say whether the login that worked from the node's address would work from the caller's.
// The caller offers no key itself, since sshd and fail2ban would count that against its address.
func (t *trial) judgeSource(ctx context.Context, source netip.Addr) {
	local, err := netip.ParseAddrPort(t.Address)
	if t.Rescue || t.Outcome != receipt.Entered || err != nil {
		return
	}
	access := t.access(ctx)
	if t.AddressRule = t.addressRule(access); !source.IsValid() {
		return
	}
	settingsFor := func(client netip.Addr) (sshd.Settings, error) {
		return t.sshd.EffectiveFrom(ctx, t.Login, client, local)
	}
	var tried sshd.Settings
	callers, err := settingsFor(source)
	if err == nil {
		tried, err = settingsFor(local.Addr())
	}
	// A running sshd may outlive the files that it has read, of which doctor warns.
	if err == nil {
		t.AtSource, t.SourceCause = compareSettings(tried, callers, t.Login, source)
	} else if t.AddressRule != "" {
		t.AtSource = receipt.Unproven
		t.SourceCause = t.AddressRule + " depends on the client's address, and sshd does not tell its settings for yours"
	}
	if rule := access.MayRefuse(source, local.Addr()); rule != "" && t.AtSource == "" {
		t.AtSource = receipt.Unproven
		t.SourceCause = fmt.Sprintf("PAM may refuse %s from your address, %s: access.conf has %q", t.Login, source, rule)
	}
}

// restricting are the keywords whose effect on a login only a trial would show.
var restricting = []string{
	"AllowGroups", "DenyGroups", "AuthenticationMethods", "ForceCommand", "ChrootDirectory", "RevokedKeys", "PAMServiceName",
	"PubkeyAcceptedAlgorithms", "PubkeyAcceptedKeyTypes", "CASignatureAlgorithms", "RequiredRSASize",
}

// addressRule names a rule by which the login may fail from another address than the node's, or returns "".
func (t *trial) addressRule(access pam.Access) string {
	keywords := []string{"PubkeyAuthentication", "RefuseConnection", "MaxSessions", "AllowUsers", "DenyUsers"}
	if t.Login == "root" {
		keywords = append(keywords, sshd.PermitRootLogin)
	}
	switch keyword := t.sshd.SetByAddress(t.Login, append(keywords, restricting...)); {
	case keyword != "":
		return "sshd's " + keyword + " in a Match block"
	case usersByOrigin(t.settings, t.Login):
		return "sshd's AllowUsers or DenyUsers"
	case access.NamesOrigins():
		return "/etc/security/access.conf"
	case wrapped():
		return "/etc/hosts.allow or hosts.deny"
	}
	return ""
}

// compareSettings takes the settings under which the login worked, and those for the caller.
// The outcome is empty if the caller's are no stricter.
func compareSettings(tried, callers sshd.Settings, login string, source netip.Addr) (receipt.Outcome, string) {
	refuses := fmt.Sprintf("sshd refuses %s from your address, %s: ", login, source)
	closing := [][2]string{{"PubkeyAuthentication", "no"}, {"RefuseConnection", "yes"}, {"MaxSessions", "0"}}
	if login == "root" {
		closing = append(closing, [2]string{sshd.PermitRootLogin, "no"}, [2]string{sshd.PermitRootLogin, sshd.ForcedCommandsOnly})
	}
	for _, setting := range closing {
		if keyword, value := setting[0], setting[1]; callers.Get(keyword) == value && tried.Get(keyword) != value {
			return receipt.Failed, refuses + "a Match block sets " + keyword + " " + value
		}
	}
	allowed := callers.Get("AllowUsers")
	switch {
	case namesUser(callers.Get("DenyUsers"), login, source):
		return receipt.Failed, refuses + "DenyUsers names it"
	case allowed == "" || namesUser(allowed, login, source):
	case callers.Get("UseDNS") == "yes":
		return receipt.Unproven, fmt.Sprintf("sshd's AllowUsers admits %s from your address, %s, only if that has the right name", login, source)
	default:
		return receipt.Failed, refuses + "AllowUsers leaves it out"
	}
	for _, keyword := range restricting {
		value := callers.Get(keyword)
		if value != tried.Get(keyword) && !slices.Contains([]string{"", "none", "any", "publickey"}, value) {
			return receipt.Unproven, fmt.Sprintf("a Match block sets sshd's %s for your address, %s, and the login was tried from the node's", keyword, source)
		}
	}
	return "", ""
}

// namesUser reads a list of USER and USER@HOST patterns.
func namesUser(patterns, login string, source netip.Addr) bool {
	return slices.ContainsFunc(strings.Fields(patterns), func(pattern string) bool {
		user, hosts, limited := strings.Cut(pattern, "@")
		matches, _ := path.Match(user, login)
		return matches && (!limited || sourcematch.From(hosts, source))
	})
}
