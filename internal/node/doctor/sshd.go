package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"

	"lanyard.dev/lanyard/internal/host/account"
	"lanyard.dev/lanyard/internal/host/marked"
	"lanyard.dev/lanyard/internal/host/pam"
	"lanyard.dev/lanyard/internal/host/sshd"
	"lanyard.dev/lanyard/internal/host/words"
	"lanyard.dev/lanyard/internal/keycommand"
	"lanyard.dev/lanyard/internal/keycommand/loginhook"
)

// checkKeyCommands drops from all the logins that sshd does not ask Lanyard about.
func (in *inspection) checkKeyCommands(ctx context.Context, server sshd.Server, all map[string]sshd.Settings) {
	want := Wanted(in.config, "")
	var known sshd.Settings
	for _, in.login = range slices.Sorted(maps.Keys(all)) {
		settings := all[in.login]
		argv := words.Split(settings.Get(sshd.KeyCommand))
		switch {
		case len(argv) > 1 && argv[1] == keycommand.Name:
			want.Program, known = argv[0], settings
			in.checkStateDir(argv[2:])
			in.checkLogin(ctx, want, settings)
			continue
		case len(argv) == 0 || argv[0] == "none":
			in.block(notEnabled, "sshd does not ask Lanyard for the keys of "+in.login, enableAgain)
		default:
			in.block(rivalCommand, fmt.Sprintf("for %s, sshd's AuthorizedKeysCommand is %s and not Lanyard", in.login, argv[0]), enableAgain+", which keeps that command working")
		}
		delete(all, in.login)
	}
	if in.login = ""; known == nil {
		return
	}
	in.Sources.AddAccess(want.Program)
	in.checkProgram(want.Program)
	in.checkPenalties(known)
	in.checkPAM(known, want.Program)
	if current, err := server.Current(want, known); err == nil && !current && len(all) == len(want.Logins) {
		in.warn(sshdStale, "Lanyard's lines in sshd's configuration are out of date: the logins, another AuthorizedKeysCommand or an earlier Match block have changed", enableAgain)
	}
}

func (in *inspection) checkHostKeys(server sshd.Server, settings sshd.Settings) {
	in.Listener = server.Listener(settings)
	in.Sources.Add(settings["hostkey"]...)
	if settings.Knows("HostKey") {
		return
	}
	in.Unfinished = !slices.ContainsFunc(server.Declared()["hostkey"], func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	})
	if !in.Booting {
		in.report(sshdNoHostKey, !in.Listener.KeepsHostKeys, "sshd has no host key that it can load", "ssh-keygen -A, and restart sshd")
	}
}

func (in *inspection) checkStateDir(args []string) {
	read := keycommand.DefaultStateDir
	if len(args) > 1 && args[0] == "--state-dir" {
		read = strings.ReplaceAll(args[1], "%%", "%")
	}
	if path.Clean(read) != path.Clean(in.config.StateDir) {
		in.block(wrongCache, fmt.Sprintf("sshd reads the cache in %s and the agent keeps the one in %s, so neither new grants nor revocations count", read, in.config.StateDir), enableAgain)
	}
}

func (in *inspection) checkLogin(ctx context.Context, want sshd.Want, settings sshd.Settings) {
	if user := settings.Get(sshd.KeyCommandUser); !strings.Contains(user, "%") {
		if _, err := account.Lookup(ctx, user); errors.Is(err, account.ErrMissing) {
			in.block(accountMissing, "the account "+user+", which runs the key command, does not exist", enableAgain)
		}
	}
	if in.login == account.Login {
		if open := want.OtherWaysIn(settings); len(open) > 0 {
			in.warn(notConfined, "more than grants may open "+in.login+", by "+strings.Join(open, ", "), enableAgain)
		}
	}
	in.checkMethods(settings)
}

func (in *inspection) checkMethods(settings sshd.Settings) {
	change := "change that for " + in.login + " in sshd_config, and reload sshd"
	if settings.Get("PubkeyAuthentication") == "no" {
		in.block(keysRefused, "PubkeyAuthentication is off for "+in.login, change)
	}
	methods := strings.Fields(settings.Get("AuthenticationMethods"))
	if len(methods) > 0 && !slices.Contains(methods, "any") && !slices.Contains(methods, "publickey") {
		text := strings.Join(methods, " ")
		in.report(keysRefused, !strings.Contains(text, "publickey"), "a key alone does not open "+in.login+": AuthenticationMethods is "+text, change)
	}
	for _, revoked := range settings.RevokedKeysFiles() {
		in.Sources.AddAccess(revoked)
		if _, err := os.Stat(revoked); err != nil {
			in.block(keysRefused, "sshd refuses every key, since its RevokedKeys file "+revoked+" cannot be read", "restore the file; an empty one revokes nothing")
		}
	}
	for _, keyword := range []string{"ForceCommand", "ChrootDirectory"} {
		if value := settings.Get(keyword); value != "none" && value != "" {
			in.warn(sessionForced, fmt.Sprintf("sessions of %s are subject to %s %s", in.login, keyword, value), change)
		}
	}
}

// checkAdmission follows sshd's order: DenyUsers, AllowUsers, DenyGroups, AllowGroups.
func (in *inspection) checkAdmission(a account.Account, groups func() []string, settings sshd.Settings) {
	const reload = " in sshd_config, and reload sshd"
	var bypass string
	if a.Name == account.Login {
		bypass = "run 'lanyard enable --bypass-allow-lists', or "
	}
	always, sometimes := matchUser(settings.Get("DenyUsers"), a.Name)
	if always || sometimes {
		in.report(loginNotAllowed, always, "DenyUsers names "+a.Name+fromSome(always), "take it out of DenyUsers"+reload)
	}
	if allowed := settings.Get("AllowUsers"); allowed != "" {
		// A login that is allowed from chosen addresses is as the site wants it.
		if always, sometimes := matchUser(allowed, a.Name); !always && !sometimes {
			in.block(loginNotAllowed, "AllowUsers does not name "+a.Name, bypass+"add 'AllowUsers "+a.Name+"' beside the others"+reload)
		}
	}
	if denied := settings.Get("DenyGroups"); denied != "" && matchAny(denied, groups()) {
		in.block(loginNotAllowed, "DenyGroups names a group of "+a.Name, "take the account out of that group, or the group out of DenyGroups"+reload)
	}
	if allowed := settings.Get("AllowGroups"); allowed != "" && !matchAny(allowed, groups()) {
		in.block(loginNotAllowed, "AllowGroups names no group of "+a.Name, bypass+"usermod -aG GROUP "+a.Name+", with one of: "+allowed)
	}
	if permit := settings.Get(sshd.PermitRootLogin); a.UID == 0 && (permit == "no" || permit == sshd.ForcedCommandsOnly) {
		in.report(loginNotAllowed, permit == "no", "PermitRootLogin is "+permit, "set it to prohibit-password"+reload+", or log in as lanyard and use sudo")
	}
}

func fromSome(always bool) string {
	if always {
		return ""
	}
	return " for some addresses"
}

// matchUser reads a list of USER and USER@HOST patterns.
func matchUser(patterns, name string) (always, sometimes bool) {
	for pattern := range strings.FieldsSeq(patterns) {
		user, host := pattern, "*"
		if at := strings.LastIndexByte(pattern, '@'); at >= 0 {
			user, host = pattern[:at], pattern[at+1:]
		}
		if matchAny(user, []string{name}) {
			always, sometimes = always || host == "*", sometimes || host != "*"
		}
	}
	return always, sometimes
}

// matchAny knows sshd's two wildcards, * and ?.
func matchAny(patterns string, names []string) bool {
	for pattern := range strings.FieldsSeq(strings.NewReplacer(`\`, `\\`, "[", `\[`).Replace(patterns)) {
		if slices.ContainsFunc(names, func(name string) bool { matches, _ := path.Match(pattern, name); return matches }) {
			return true
		}
	}
	return false
}

func (in *inspection) checkPenalties(settings sshd.Settings) {
	if !settings.Knows("PerSourcePenalties") || settings.Get("PerSourcePenalties") == "no" {
		return
	}
	for network := range strings.SplitSeq(settings.Get(sshd.PenaltyExempt), ",") {
		prefix, err := netip.ParsePrefix(network)
		if network == "127.0.0.1" || err == nil && prefix.Contains(netip.AddrFrom4([4]byte{127, 0, 0, 1})) {
			return
		}
	}
	in.warn(sshdPenalties, "one tunnel user's failed logins can make sshd ban them all, as they share an address", "list 127.0.0.0/8 in the setting penalty-exempt, and "+enableAgain)
}

func (in *inspection) checkPAM(settings sshd.Settings, program string) {
	const unhooked = ", so sessions are known only from sshd's log"
	if settings.Get("UsePAM") != "yes" {
		in.warn(noLoginHook, "sshd does not use PAM"+unhooked, "set UsePAM yes in sshd's configuration")
		return
	}
	const message = "pam_nologin would refuse grants during a boot that stalls"
	setup, err := pam.Plan(in.config.Logins, loginhook.Command(program, in.config.RuntimeDir))
	in.Sources.Add(setup.Sources...)
	text, _ := os.ReadFile(pam.Path)
	rules, rulesErr := os.ReadFile(pam.RulesPath)
	switch {
	case rulesErr != nil && strings.Contains(string(text), path.Base(pam.RulesPath)):
		in.block(pamRulesMissing, "PAM refuses everyone, since "+pam.RulesPath+" cannot be read", enableAgain)
	case err != nil:
		in.warn(bootLockout, message+": "+err.Error(), "mend that and "+enableAgain+", or use rescue SSH, which knows no PAM")
	case setup.Service == string(text) && len(pam.Unhooked(string(rules))) > 0:
		in.warn(noLoginHook, "Lanyard's PAM rules lack the hook that tells of logins"+unhooked, enableAgain)
	case setup.Service != string(text) || string(rules) != marked.Header+setup.Rules:
		in.warn(bootLockout, "Lanyard's PAM rules are missing or out of date, so logins may go unrecorded, and pam_nologin may refuse grants during a boot that stalls", enableAgain)
	case setup.Gap != "":
		in.warn(bootLockout, message+": "+setup.Gap, "include that file in place of the substack and "+enableAgain+", or use rescue SSH")
	}
}
