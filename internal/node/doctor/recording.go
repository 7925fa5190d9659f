package doctor

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"lanyard.dev/lanyard/internal/host/account"
	"lanyard.dev/lanyard/internal/host/sshd"
	"lanyard.dev/lanyard/internal/keycommand/recordhook"
	"lanyard.dev/lanyard/internal/node/recorder"
)

const (
	recorderDown   code = "recorder-down"
	recordingFull  code = "recording-full"
	recordingUnset code = "recording-not-set-up"
)

func (in *inspection) checkRecording(ctx context.Context, effective map[string]sshd.Settings) {
	in.Sources.Add(recorder.Sources(in.config.Node)...)
	settings, on := recordhook.Load(in.config.StateDir)
	if wanted, strict, _ := in.config.RecordMode(); wanted && (!on || strict != settings.Strict) {
		in.warn(recordingUnset, "sessions are not recorded as the setting record says",
			"run 'lanyard enable --record="+in.config.Record+"'")
	}
	if !on {
		return
	}
	if slices.Contains(in.config.Logins, settings.HookedLogin) {
		in.Sources.Add(settings.HookPath)
		if a, err := account.Lookup(ctx, settings.HookedLogin); err == nil && a.Shell != settings.HookPath {
			in.warn(recordingUnset, "the shell of "+a.Name+" was changed, so sshd records none of it", enableAgain)
		}
	}
	for _, login := range in.config.Logins {
		switch why := WhyNotWrapped(ctx, in.server, effective[login], login); {
		case login == settings.HookedLogin:
		case why != "" && settings.Wraps(login):
			in.MustUnwrap = append(in.MustUnwrap, login)
			in.warn(recordingUnset, "recording adds a command= to the grants of "+login+", though "+why, enableAgain)
		case why == "" && !settings.Wraps(login) && effective[login] != nil:
			in.warn(recordingUnset, "sshd records only the connections of "+login+", and could record more", enableAgain)
		}
	}
	effect := ", so recordings have gaps"
	if settings.Strict {
		effect = ", so sshd refuses the sessions of all but local grants"
	}
	switch err := recorder.Check(in.config.Node, settings); {
	case err == nil:
	case !errors.Is(err, recorder.ErrDown):
		in.report(recordingFull, settings.Strict, err.Error()+effect,
			"free space, delete recordings with 'lanyard recordings delete', or raise record-limit and "+enableAgain)
	case in.Running && !in.Booting:
		in.report(recorderDown, settings.Strict, err.Error()+effect,
			"systemctl restart lanyard-recorder; see journalctl -u lanyard-recorder")
	}
}

// WhyNotWrapped says why recording must not add a command= to the login's grants, or returns "".
// effective are sshd's settings for the login, if they are known.
func WhyNotWrapped(ctx context.Context, server sshd.Server, effective sshd.Settings, login string) string {
	shells := []string{"sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "csh", "tcsh", "fish"}
	a, err := account.Lookup(ctx, login)
	if err == nil && !slices.Contains(shells, filepath.Base(a.Shell)) {
		return "its shell is " + a.Shell
	}
	// sshd would take the added command= for the forced command that it asks for, and open a shell.
	isRoot := login == "root" || (err == nil && a.UID == 0)
	if isRoot && (effective.Get(sshd.PermitRootLogin) == sshd.ForcedCommandsOnly || server.MaySet(sshd.PermitRootLogin, sshd.ForcedCommandsOnly)) {
		return "sshd has " + sshd.PermitRootLogin + " " + sshd.ForcedCommandsOnly
	}
	for _, name := range []string{"ChrootDirectory", "ForceCommand"} {
		if value := effective.Get(name); value != "" && value != "none" {
			return "sshd has a " + name + " for it"
		}
	}
	return ""
}
