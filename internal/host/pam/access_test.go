package pam

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var (
	caller = netip.MustParseAddr("192.0.2.7")
	node   = netip.MustParseAddr("10.0.0.1")
)

func accessOf(rules string) Access {
	return Access{parseAccess(rules, nil, "lanyard", []string{"lanyard", "ssh-users"})}
}

func TestAccessRulesThatNameOtherMachines(t *testing.T) {
	for rules, want := range map[string]bool{
		"-:ALL:ALL":                             false,
		"#+:lanyard:10.0.0.1\n-:ALL:ALL":        false,
		"+:root:10.0.0.1\n-:ALL:ALL":            false,
		"+:ALL:LOCAL 127.0.0.1 :0\n-:ALL:ALL":   false,
		"+:ALL:cron tty1 ttyS0 pts/0":           false,
		"-:(guests):10.0.0.1":                   false,
		"+ : lanyard : 10.0.0.0/8\r\n-:ALL:ALL": true,
		"+:(ssh-users):2001:db8::/32":           true,
		"-:ALL:ALL EXCEPT .example.test":        true,
		"-:root,lanyard:bastion":                true,
		"-:ssh-users:127.0.0.1":                 true,
	} {
		if got := accessOf(rules).NamesOrigins(); got != want {
			t.Errorf("%q: got %v", rules, got)
		}
	}
}

func TestAccessRulesThatMayRefuseTheCaller(t *testing.T) {
	// In each, the last rule is the one that may.
	for rules, want := range map[string]bool{
		"-:lanyard:192.0.2.7":                                  true,
		"-:lanyard:192.0.2.70":                                 false,
		"-:lanyard:192.0.":                                     true,
		"-:lanyard:192.0.20.":                                  false,
		"-:lanyard:192.0.2.0/255.255.255.0":                    true,
		"-:lanyard:192.0.3.0/255.255.255.0":                    false,
		"-:ALL EXCEPT root:ALL EXCEPT LOCAL 10.0.0.0/8":        true,
		"-:ALL EXCEPT (ssh-users):ALL EXCEPT 10.":              false,
		"-:ALL:all except 10. 192.0.2.0/24":                    false,
		"-:ALL:ALL EXCEPT 10. 192.0.2.0/24 EXCEPT 192.0.2.7":   true,
		"+:lanyard:10.0.0.0/8\n-:ALL:ALL":                      true,
		"+:lanyard:10.0.0.0/8,192.0.2.0/24\n-:ALL:ALL":         false,
		"+:lanyard:10.\n+:ssh-users:192.\n-:ALL:ALL":           false,
		"+:ALL:.example.test\n-:ALL:ALL":                       true,
		"-:ALL:@outsiders":                                     true,
		"+:@ops:ALL\n-:ALL:ALL":                                false,
		"+:ALL:10.\n+:@ops:192.\n-:ALL:ALL":                    true,
		"+:ALL:10.\n-:(domain users):192.":                     true,
		"+:ALL:10.\n+:lanyard:0.0.0.0/0\n-:ALL:ALL":            true,
		"+:ALL:10.\n +:lanyard:192.\n-:ALL:ALL":                true,
		"+:ALL:10.\n+:(SSH-Users):ALL\n-:ALL:ALL":              true,
		"+:lanyard:ALL\n-:ALL:192.0.2.7":                       false,
		"+:ALL:2001:db8::/32 10.0.0.1\r\n- : lanyard : ALL \r": true,
	} {
		wanted := ""
		if want {
			wanted = strings.TrimSpace(rules[strings.LastIndex(rules, "\n")+1:])
		}
		if got := accessOf(rules).MayRefuse(caller, node); got != wanted {
			t.Errorf("%q: got %q", rules, got)
		}
	}
}

func TestTheModulesOptionsChangeWhatARuleMeans(t *testing.T) {
	for option, rules := range map[string]string{
		"nodefgroup":  "+:ALL:10.\n+:ssh-users:ALL\n-:ALL:ALL",
		"listsep=;":   "-:root;lanyard:192.0.2.7",
		"fieldsep=;|": "-;lanyard|192.0.2.7",
	} {
		with := Access{parseAccess(rules, rule{option}, "lanyard", []string{"ssh-users"})}.MayRefuse(caller, node)
		if without := accessOf(rules).MayRefuse(caller, node); with == "" || without != "" {
			t.Errorf("%s: %q with it, and %q without", option, with, without)
		}
	}
}

// The groups are not known here, so the login may be in any.
func TestOnlyTheTablesThatSSHDReadsCount(t *testing.T) {
	for service, want := range map[string]string{
		"account required pam_unix.so":                                    "",
		"# account required pam_access.so":                                "",
		"account required pam_access.so":                                  "-:(ops):192.0.2.7",
		"account substack system-auth":                                    "-:(ops):192.0.2.7",
		"account required pam_access.so accessfile=/etc/own fieldsep=|":   "-|ALL|192.",
		"account required pam_access.so accessfile=/etc/open\n@include a": "-:(ops):192.0.2.7",
	} {
		r := readerOf(t, map[string]string{
			Path: service + "\n", "/etc/pam.d/system-auth": "@include a\n", "/etc/pam.d/a": "account required /lib/pam_access.so\n",
			"/etc/security/access.conf": "+:ALL:10.\n", "/etc/security/access.d/a.conf": "-:(ops):192.0.2.7\n",
			"/etc/own": "-|ALL|192.\n", "/etc/open": "+:ALL:ALL\n",
		})
		if got := r.access("lanyard", nil).MayRefuse(caller, node); got != want {
			t.Errorf("%q: got %q", service, got)
		}
	}
}

// With plain addresses nothing is in doubt, so the answer must be that of the first rule that matches.
func TestAccessAgreesWithTheFirstMatch(t *testing.T) {
	covers := map[string][2]bool{ // the caller, and the node
		"ALL": {true, true}, "LOCAL": {}, "192.0.2.0/24": {true, false}, "10.": {false, true}, "ALL EXCEPT 10.0.0.1": {true, false},
	}
	rapid.Check(t, func(t *rapid.T) {
		var rules string
		var decided [2]string
		for range rapid.IntRange(0, 6).Draw(t, "rules") {
			sign := rapid.SampledFrom([]string{"+", "-"}).Draw(t, "sign")
			user := rapid.SampledFrom([]string{"ALL", "(ssh-users)", "root"}).Draw(t, "user")
			origin := rapid.SampledFrom([]string{"ALL", "LOCAL", "192.0.2.0/24", "10.", "ALL EXCEPT 10.0.0.1"}).Draw(t, "origin")
			rules += fmt.Sprintf("%s:%s:%s\n", sign, user, origin)
			for i, covered := range covers[origin] {
				if covered && user != "root" && decided[i] == "" {
					decided[i] = sign
				}
			}
		}
		if got := accessOf(rules).MayRefuse(caller, node); decided[1] != "-" && (got != "") != (decided[0] == "-") {
			t.Fatalf("got %q of\n%s", got, rules)
		}
	})
}

func FuzzAccess(f *testing.F) {
	f.Add("+:(a) b@c EXCEPT d:10.0.0.0/255.0.0.0 ::1 tty1\n-:ALL:ALL EXCEPT 10.")
	f.Fuzz(func(t *testing.T, rules string) {
		access := accessOf(rules)
		if got := access.MayRefuse(caller, node); got != "" && (got[0] != '-' || !strings.Contains(rules, got)) {
			t.Fatalf("got %q", got)
		}
		if got := access.MayRefuse(node, node); got != "" {
			t.Fatalf("%q refuses the address that was admitted", got)
		}
	})
}
