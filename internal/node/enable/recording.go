package enable

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"lanyard.dev/lanyard/internal/host/account"
	"lanyard.dev/lanyard/internal/host/program"
	"lanyard.dev/lanyard/internal/host/selinux"
	"lanyard.dev/lanyard/internal/host/sshd"
	"lanyard.dev/lanyard/internal/host/systemctl"
	"lanyard.dev/lanyard/internal/keycommand/recordhook"
	"lanyard.dev/lanyard/internal/node/config"
	"lanyard.dev/lanyard/internal/node/doctor"
	"lanyard.dev/lanyard/internal/node/recorder"
)

// plainPath matches the paths that every shell takes as one word.
var plainPath = regexp.MustCompile(`^/[A-Za-z0-9_./+-]+$`)

// setRecording makes sessions pass through the recorder, or cease to. The login's shell exists at every moment.
func (c *change) setRecording(ctx context.Context, o Options, server sshd.Server) error {
	cfg := o.Config
	on, strict, err := cfg.RecordMode()
	if err != nil {
		return err
	} else if !on {
		return c.stopRecording(ctx, cfg)
	}
	settings := recordhook.Settings{Strict: strict, Program: o.Program, RuntimeDir: cfg.RuntimeDir}
	if settings.Limit, err = cfg.RecordBytes(); err != nil {
		return err
	}
	for _, path := range []string{o.Program, cfg.StateDir} {
		if !plainPath.MatchString(path) {
			return fmt.Errorf("recording needs paths of letters, digits and _./+- alone, which %q is not", path)
		}
	}
	if err := c.hookLogin(ctx, cfg, &settings); err != nil {
		return err
	}
	var unwrapped []string
	for _, login := range cfg.Logins {
		effective, _ := server.Effective(ctx, login) // there may be no sshd
		if why := doctor.WhyNotWrapped(ctx, server, effective, login); why != "" && login != settings.HookedLogin {
			unwrapped = append(unwrapped, login)
			c.note("on sshd, only the connections of " + login + " are on the record, since " + why)
		}
	}
	settings.Unwrapped = strings.Join(unwrapped, ",")
	if err := recorder.Prepare(cfg.RuntimeDir); err != nil {
		return err
	}
	_, err = c.setFile(ctx, recordhook.SettingsPath(cfg.StateDir), settings.Text(), 0o644)
	return err
}

// hookLogin makes the script the shell of Lanyard's own login. Where it cannot, that login is recorded
// as a shared one is.
func (c *change) hookLogin(ctx context.Context, cfg config.Config, settings *recordhook.Settings) error {
	a, err := account.Lookup(ctx, account.Login)
	if err != nil || !a.Ours || !slices.Contains(cfg.Logins, a.Name) {
		return c.unhookLogin(ctx, cfg)
	}
	hooked := *settings
	hooked.HookedLogin, hooked.HookPath, hooked.Shell = a.Name, settings.Program+recordhook.HookSuffix, plainShell(a, cfg)
	if err := c.writeHook(ctx, cfg, hooked); err != nil {
		c.note(a.Name + " is recorded as a shared login is, since its shell cannot be replaced: " + err.Error())
		return c.unhookLogin(ctx, cfg)
	}
	if err := c.setShell(ctx, a, hooked.HookPath); err != nil {
		return err
	}
	if old, _ := recordhook.Load(cfg.StateDir); old.HookPath != "" && old.HookPath != hooked.HookPath {
		_, err = c.setFile(ctx, old.HookPath, sshd.Removed, 0o755)
	}
	*settings = hooked
	return err
}

// writeHook returns once the script has shown that it runs.
func (c *change) writeHook(ctx context.Context, cfg config.Config, s recordhook.Settings) error {
	if !plainPath.MatchString(s.Shell) {
		return fmt.Errorf("%q is no plain path", s.Shell)
	}
	if _, err := c.setFile(ctx, s.HookPath, s.Script(cfg.StateDir), 0o755); err != nil {
		return err
	}
	if kind := selinux.TypeOf(s.HookPath); selinux.Enabled() && kind != "bin_t" {
		return fmt.Errorf("SELinux labels %s as %s", s.HookPath, kind)
	}
	_, err := program.Run(ctx, "env", "-u", "SSH_CONNECTION", s.HookPath, "-c", ":")
	return err
}

// plainShell returns the shell that the account has when nothing is recorded.
func plainShell(a account.Account, cfg config.Config) string {
	if !strings.HasSuffix(a.Shell, recordhook.HookSuffix) {
		return a.Shell
	}
	if old, _ := recordhook.Load(cfg.StateDir); old.Shell != "" {
		return old.Shell
	}
	return account.DefaultShell()
}

func (c *change) setShell(ctx context.Context, a account.Account, shell string) error {
	if a.Shell == shell {
		return nil
	}
	if err := a.SetShell(ctx, shell); err != nil {
		return err
	}
	c.did("made %s the shell of %s", shell, a.Name)
	c.onFailure(func(ctx context.Context) error { return a.SetShell(ctx, a.Shell) })
	return nil
}

func (c *change) unhookLogin(ctx context.Context, cfg config.Config) error {
	old, _ := recordhook.Load(cfg.StateDir)
	if a, err := account.Lookup(ctx, account.Login); err == nil && strings.HasSuffix(a.Shell, recordhook.HookSuffix) {
		if err := c.setShell(ctx, a, plainShell(a, cfg)); err != nil {
			return err
		}
		old.HookPath = a.Shell
	} else if err != nil && !errors.Is(err, account.ErrMissing) {
		return err
	}
	if old.HookPath == "" {
		return nil
	}
	_, err := c.setFile(ctx, old.HookPath, sshd.Removed, 0o755)
	return err
}

// stopRecording keeps the recordings. The recorder exits by itself, and open sessions go on without it.
func (c *change) stopRecording(ctx context.Context, cfg config.Config) error {
	if err := c.unhookLogin(ctx, cfg); err != nil {
		return err
	}
	if _, err := c.setFile(ctx, recordhook.SettingsPath(cfg.StateDir), sshd.Removed, 0o644); err != nil {
		return err
	}
	return os.RemoveAll(recordhook.Folder(cfg.RuntimeDir))
}

// startRecorder does nothing without systemd, where the agent is the recorder.
func startRecorder(ctx context.Context, o Options) error {
	settings, on := recordhook.Load(o.Config.StateDir)
	if !on || !systemctl.Running() {
		return nil
	}
	if !o.Restart && !errors.Is(recorder.Check(o.Config.Node, settings), recorder.ErrDown) {
		return nil
	}
	if err := systemctl.Run(ctx, "restart", recorderUnit); err != nil {
		return fmt.Errorf("the recorder does not start; see journalctl -u %s: %w", recorderUnit, err)
	}
	return nil
}
