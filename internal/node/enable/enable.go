// Package enable opts a machine in to Lanyard, and out again.
//
// Enable needs neither the API server nor a cluster. It changes only what differs, and undoes all of
// it on a failure. Every file is replaced whole, and the steps are so ordered that after a crash at
// any point sshd admits whom it did and no stranger; running it again finishes the work.
package enable

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/internal/backoff"
	"lanyard.dev/lanyard/internal/cluster/health"
	"lanyard.dev/lanyard/internal/host/account"
	"lanyard.dev/lanyard/internal/host/pam"
	"lanyard.dev/lanyard/internal/host/program"
	"lanyard.dev/lanyard/internal/host/selinux"
	"lanyard.dev/lanyard/internal/host/sshd"
	"lanyard.dev/lanyard/internal/host/systemctl"
	"lanyard.dev/lanyard/internal/keycommand/loginhook"
	"lanyard.dev/lanyard/internal/node/config"
	"lanyard.dev/lanyard/internal/node/doctor"
	"lanyard.dev/lanyard/internal/node/keystore"
	"lanyard.dev/lanyard/internal/node/nodestatus"
)

const publishPatience = 15 * time.Second

// Options say what to enable. Only Config is required.
type Options struct {
	Config config.Config
	// Save names the settings of Config to write into its file, so that they last.
	Save []string
	// Adopt takes over an account named lanyard that someone else made.
	Adopt bool
	// Program is the binary that sshd and systemd will run; by default this one.
	Program string
	// Restart says that Program is a new binary, which the agent and rescue SSH must take up.
	Restart bool
}

// Enable makes the machine honour grants for the configured logins, and starts the agent.
func Enable(ctx context.Context, o Options) (Report, error) {
	return EnableWith(ctx, func() (Options, error) { return o, nil })
}

// EnableWith is Enable for options that build on the config file. It calls read again once no other
// run is under way, so that it keeps what that run has saved.
func EnableWith(ctx context.Context, read func() (Options, error)) (Report, error) {
	o, err := read()
	if err != nil {
		return Report{}, err
	}
	c, err := begin(o.Config)
	if err != nil {
		return Report{}, err
	}
	defer c.end()
	if o, err = read(); err != nil {
		return Report{}, err
	}
	if err := o.check(); err != nil {
		return Report{}, err
	}
	if err := c.enable(ctx, o); err != nil {
		return Report{}, c.rollBack(ctx, err)
	}
	c.conclude(ctx, o.Config)
	return c.Report, nil
}

// conclude tries real logins on a machine where they should work now, unlike an image that is being built.
func (c *change) conclude(ctx context.Context, cfg config.Config) {
	found := doctor.Inspect(ctx, cfg)
	c.Problems = found.Lasting()
	switch {
	case found.Unfinished:
		c.note("sshd has no host keys yet, as in an image; logins work once it has made them and started")
	case found.Booting: // sshd may be waiting for this very command, as under cloud-init
		c.note("tried no login, as the machine is still booting; 'lanyard doctor' tries one")
	case found.Running:
		proof := doctor.Prove(ctx, cfg, found)
		c.Problems, c.Tried = proof.Problems, proof.Tried
		if found.SSH != nil && len(found.SSH.HostKeys) > 0 {
			awaitHostKeys(ctx, cfg, found.SSH.HostKeys)
		}
	}
	c.Blocked = found.Running && slices.ContainsFunc(c.Problems, func(p health.Problem) bool { return p.Blocking })
}

// awaitHostKeys lets `lanyard ssh` follow at once. It does not wait for an API server that is out of reach.
func awaitHostKeys(ctx context.Context, cfg config.Config, keys []string) {
	ctx, cancel := context.WithTimeout(ctx, publishPatience)
	defer cancel()
	for {
		status, err := nodestatus.Read(ctx, cfg.Node)
		published := slices.ContainsFunc(status.PublishedHostKeys, func(key string) bool { return slices.Contains(keys, key) })
		if err != nil || !status.Connected || published || !backoff.Sleep(ctx, 100*time.Millisecond) {
			return
		}
	}
}

func (o *Options) check() (err error) {
	if len(o.Config.Logins) == 0 {
		return errors.New("the setting logins is empty, so no grant could open anything")
	}
	for _, login := range o.Config.Logins {
		if !authkeys.ValidLogin(login) || login == account.KeyUser {
			return fmt.Errorf("%q cannot be a login", login)
		}
	}
	o.Config.Logins = slices.Compact(slices.Sorted(slices.Values(o.Config.Logins)))
	if o.Program == "" {
		if o.Program, err = os.Executable(); err != nil {
			return err
		}
	}
	if err := program.CheckTrusted(o.Program); err != nil {
		return fmt.Errorf("sshd would refuse to run this program: %w; install it in a place such as /usr/local/bin", err)
	}
	return nil
}

func (c *change) enable(ctx context.Context, o Options) error {
	cfg := o.Config
	server, err := sshd.Find(ctx)
	hasSSHD := err == nil
	switch {
	case errors.Is(err, sshd.ErrNotInstalled) && !cfg.Rescue:
		return fmt.Errorf("%w; install OpenSSH's server, or pass --rescue to use Lanyard's own", err)
	case errors.Is(err, sshd.ErrNotInstalled):
		c.note("sshd is not installed, so only rescue SSH admits grants; run 'lanyard enable' again if you install it")
	case err != nil:
		return err
	}
	if err := errors.Join(systemctl.CheckVersion(ctx), server.CheckVersion(ctx), checkAccounts(ctx, o, server)); err != nil {
		return err
	}
	var plan sshd.Plan
	if hasSSHD {
		if plan, err = server.Plan(ctx, doctor.Wanted(cfg, o.Program), cfg.RuntimeDir); err != nil {
			return err
		}
	}
	if err := c.saveConfig(ctx, o); err != nil {
		return err
	}
	if err := c.installPolicy(ctx, cfg); err != nil {
		return err
	}
	if _, err := keystore.SyncLocal(cfg.Node); err != nil {
		return err
	}
	selinux.Relabel(ctx, cfg.StateDir, cfg.RuntimeDir, o.Program)

	// The login is open only while sshd confines it to grants.
	ownLogin := slices.Contains(cfg.Logins, account.Login)
	if !ownLogin {
		if err := c.closeLogin(ctx); err != nil {
			return err
		}
	}
	if hasSSHD {
		if err := c.configureSSHD(ctx, server, plan, o); err != nil {
			return err
		}
	}
	if ownLogin {
		if err := c.openLogin(ctx, cfg.Sudo); err != nil {
			return err
		}
	}
	if err := c.setRecording(ctx, o, server); err != nil {
		return err
	}
	if err := c.startAgent(ctx, o, hasSSHD); err != nil {
		return err
	}
	if err := startRecorder(ctx, o); err != nil {
		return err
	}
	if err := keepRecord(ctx, o, hasSSHD); err != nil {
		c.note("'lanyard mend' will not work on this node: " + err.Error())
	}
	return nil
}

func (c *change) saveConfig(ctx context.Context, o Options) error {
	if len(o.Save) == 0 {
		return nil
	}
	// Saved beside the scratch files first, so that the real file changes only if it must.
	draft := o.Config
	draft.Path = o.Config.RuntimeDir + "/config.draft"
	defer os.Remove(draft.Path)
	text, err := readFile(o.Config.Path)
	if err != nil {
		return err
	}
	if err := writeFile(ctx, draft.Path, text, 0o600); err != nil {
		return err
	}
	if err := draft.Save(o.Save...); err != nil {
		return err
	}
	if text, err = readFile(draft.Path); err != nil {
		return err
	}
	_, err = c.setFile(ctx, o.Config.Path, text, 0o644)
	return err
}

func (c *change) configureSSHD(ctx context.Context, server sshd.Server, plan sshd.Plan, o Options) error {
	cfg := o.Config
	if _, err := c.ensureAccount(ctx, account.KeyUser); err != nil {
		return err
	}
	if err := c.configurePAM(ctx, o); err != nil {
		return err
	}
	reloaded := false
	c.onFailure(func(ctx context.Context) error {
		if !reloaded {
			return nil
		}
		return errors.Join(server.Revive(ctx), os.RemoveAll(reloadMark(cfg)))
	})
	if err := c.editSSHD(ctx, plan.Edits, cfg); err != nil {
		return err
	}
	if !exists(reloadMark(cfg)) {
		return nil
	}
	if err := plan.Verify(ctx, server); err != nil {
		return err
	}
	reloaded = true
	return c.reloadSSHD(ctx, server, cfg)
}

// reloadMark exists from before sshd's files change until it has read them, so that the run after a
// crash reloads although it finds nothing to edit.
func reloadMark(cfg config.Config) string { return cfg.RuntimeDir + "/sshd-needs-reload" }

func (c *change) editSSHD(ctx context.Context, edits sshd.Edits, cfg config.Config) error {
	for _, path := range edits.Pending() {
		if err := os.WriteFile(reloadMark(cfg), nil, 0o600); err != nil {
			return err
		}
		if _, err := c.setFile(ctx, path, edits[path], 0o644); err != nil {
			return err
		}
	}
	return nil
}

func (c *change) reloadSSHD(ctx context.Context, server sshd.Server, cfg config.Config) error {
	if err := server.Reload(ctx); errors.Is(err, sshd.ErrNoHostKey) {
		return nil // it reads its files when it is started with new keys
	} else if err != nil {
		return fmt.Errorf("reload sshd: %w", err)
	}
	if server.Running() {
		c.did("reloaded sshd")
	} else {
		c.note("found no running sshd to reload; the change takes effect when it next starts")
	}
	return os.Remove(reloadMark(cfg))
}

func (c *change) configurePAM(ctx context.Context, o Options) error {
	setup, err := pam.Plan(o.Config.Logins, loginhook.Command(o.Program, o.Config.RuntimeDir))
	if errors.Is(err, pam.ErrNoPlace) || errors.Is(err, pam.ErrNoService) {
		return c.restorePAM(ctx) // doctor says what that means
	} else if err != nil {
		return err
	}
	if _, err := c.setOwnFile(ctx, pam.RulesPath, setup.Rules, 0o644); err != nil {
		return err
	}
	_, err = c.setFile(ctx, pam.Path, setup.Service, 0o644)
	return err
}

func (c *change) restorePAM(ctx context.Context) error {
	linked, err := readFile(pam.Path)
	if err != nil {
		return err
	}
	text, copied, err := pam.Unlink(linked)
	if err != nil {
		return err
	}
	if copied {
		text = sshd.Removed
	}
	if _, err = c.setFile(ctx, pam.Path, text, 0o644); err == nil {
		_, err = c.setOwnFile(ctx, pam.RulesPath, sshd.Removed, 0o644)
	}
	return err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
