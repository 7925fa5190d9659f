package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"lanyard.dev/lanyard/internal/atomicfile"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/internal/node/config"
	"lanyard.dev/lanyard/internal/node/enable"
	"lanyard.dev/lanyard/internal/node/keystore"
	"lanyard.dev/lanyard/internal/node/nodestatus"
)

// A Machine is this host. Progress gets messages for people, and kubeadm's output.
type Machine struct {
	Config   config.Config
	Progress io.Writer

	root string // under which tests have the kubelet's files read
}

// ErrDryRun says that kubeadm succeeded, but was asked only to show something.
var ErrDryRun = errors.New("kubeadm made a dry run, so this machine has not joined")

// Join returns the Node's name once kubeadm has made it.
func (m Machine) Join(ctx context.Context, plan Plan) (node string, err error) {
	if err := checkKubeadmArgs(ctx, plan.KubeadmArgs); err != nil {
		return "", Refusal{err}
	}
	err = m.withJoin(ctx, func(f folder, earlier *state) error {
		s := adopt(earlier, plan)
		if s != earlier {
			if err := m.clearFailedTry(ctx, earlier); err != nil {
				return err
			}
		}
		if err := checkMachine(s); err != nil {
			return err
		}
		// The agent comes first: it waits for the kubelet, and local grants work meanwhile.
		if !plan.NoEnable {
			if _, err := enable.Enable(ctx, enable.Options{Config: m.Config}); err != nil {
				return fmt.Errorf("enable the agent (--no-enable skips this): %w", err)
			}
		}
		if err := errors.Join(f.save(s), f.write(resumeFile, "")); err != nil {
			return err
		}
		defer func() { node = s.Node }()
		return m.carryOn(ctx, f, s)
	})
	return node, err
}

// Resume goes on with the join in progress. With none, the name is empty.
func (m Machine) Resume(ctx context.Context) (node string, err error) {
	err = m.withJoin(ctx, func(f folder, s *state) error {
		if _, err := os.Stat(f.path(resumeFile)); s == nil || err != nil {
			return atomicfile.Remove(f.path(resumeFile))
		}
		defer func() { node = s.Node }()
		if err := checkMachine(s); err != nil {
			return errors.Join(err, atomicfile.Remove(f.path(resumeFile)))
		}
		return m.carryOn(ctx, f, s)
	})
	return node, err
}

// Print waits for approval and returns kubeadm's configuration. It changes nothing but its own folder.
func (m Machine) Print(ctx context.Context, plan Plan) (configuration string, err error) {
	options, err := parseKubeadmArgs(plan.KubeadmArgs)
	if err != nil {
		return "", err
	}
	if len(options.flags) > 0 {
		fmt.Fprintln(m.Progress, "Give these to kubeadm join yourself:", strings.Join(options.flags, " "))
	}
	err = m.withJoin(ctx, func(f folder, earlier *state) error {
		a := &applicant{state: adopt(earlier, plan), folder: f, progress: m.Progress}
		if plan.Bundle != "" {
			configuration = kubeadmConfig(plan.Node, byFile(f.path(discoveryFile)), options)
			return f.write(discoveryFile, plan.Bundle)
		}
		if a.state != earlier {
			// The saved state is about to hold this plan, which the next boot must not run.
			if err := atomicfile.Remove(f.path(resumeFile)); err != nil {
				return err
			}
		} else if a.Begun {
			// Another token would cost the machine any Node of its earlier try.
			if joined, err := joinedAs(ctx, m.root, a.Node); joined || err != nil {
				return errors.Join(err, errors.New("an earlier try may have joined; run lanyard join --resume"))
			}
		}
		credential, err := a.awaitCredential(ctx)
		if err != nil {
			return err
		}
		found, err := byToken(credential)
		configuration = kubeadmConfig(a.Node, found, options)
		if err == nil && credential.WireGuard != "" {
			a.say("The API server is behind WireGuard. First run: wg-quick up %s", f.path(wireGuardFile))
			err = f.write(wireGuardFile, credential.WireGuard)
		}
		return err
	})
	return configuration, err
}

// Cancel forgets the join in progress, and stops the unit that would go on with it.
func (m Machine) Cancel(ctx context.Context) error {
	stopResuming(ctx)
	f := folderOf(m.Config)
	unlock, err := m.lock(f)
	if err != nil {
		return err
	}
	defer unlock()
	s, _ := f.load() // one that cannot be read is forgotten too
	if err := m.clearFailedTry(ctx, s); err != nil {
		return err
	}
	return f.clear()
}

// clearFailedTry removes the files that kubeadm left, if the try in s is known not to have made a Node. s may be
// nil.
func (m Machine) clearFailedTry(ctx context.Context, s *state) error {
	if s != nil && s.Begun {
		if joined, err := joinedAs(ctx, m.root, s.Node); !joined && err == nil {
			return clearKubelet(ctx)
		}
	}
	return nil
}

func (m Machine) withJoin(ctx context.Context, do func(folder, *state) error) error {
	f := folderOf(m.Config)
	unlock, err := m.lock(f)
	if errors.Is(err, errBusy) && os.Getenv(underUnit) == "" {
		stopResuming(ctx) // a person takes over from the unit
		unlock, err = m.lock(f)
	}
	if err != nil {
		return err
	}
	defer unlock()
	s, err := f.load()
	if err != nil {
		return err
	}
	return do(f, s)
}

var errBusy = errors.New("another lanyard join is running on this machine")

func (m Machine) lock(f folder) (unlock func(), err error) {
	if err := errors.Join(keystore.MakeFolders(m.Config.Node), os.MkdirAll(string(f), 0o700)); err != nil {
		return nil, fmt.Errorf("lanyard join must run as root: %w", err)
	}
	file, err := os.Open(string(f))
	if err != nil {
		return nil, err
	}
	if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		return nil, errors.Join(errBusy, file.Close())
	}
	return func() { _ = file.Close() }, nil
}

func (m Machine) carryOn(ctx context.Context, f folder, s *state) error {
	a := &applicant{state: s, folder: f, progress: m.Progress}
	err := m.becomeNode(ctx, a)
	if _, refused := errors.AsType[Refusal](err); refused {
		return errors.Join(err, atomicfile.Remove(f.path(resumeFile)))
	} else if errors.Is(err, ErrDryRun) { // the state stays, so that the approval holds for the real join
		return cmp.Or(atomicfile.Remove(f.path(resumeFile)), err)
	} else if ctx.Err() != nil {
		return errors.New("interrupted; the join goes on at the next boot or 'lanyard join --resume', unless you run 'lanyard join --cancel'")
	} else if err != nil {
		return fmt.Errorf("%w\nRun the same command to try again", err)
	}
	syscall.Sync() // kubeadm and the kubelet sync nothing, and no retry would mend their files after this point
	if s.Plan.Bundle == "" {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		if _, err := a.ask(ctx, hubapi.JoinRequest{Done: true}); err != nil {
			a.say("The hub has not heard that the join is done, and lets its approval expire: %v", err)
		}
	}
	if err := f.clear(); err != nil || s.Plan.NoEnable {
		return err
	}
	return m.awaitAgent(ctx)
}

func (m Machine) becomeNode(ctx context.Context, a *applicant) error {
	if a.Begun {
		if done, err := m.salvage(ctx, a); done || err != nil {
			return err
		}
	}
	options, err := parseKubeadmArgs(a.Plan.KubeadmArgs)
	if err != nil {
		return Refusal{err}
	}
	kubeconfig := a.Plan.Bundle
	if kubeconfig != "" {
		a.Node = a.Plan.Node
	} else {
		credential, err := a.awaitCredential(ctx)
		if err != nil {
			return err
		}
		if credential.WireGuard != "" {
			a.say("Bringing up WireGuard.")
			if err := startWireGuard(ctx, credential.WireGuard); err != nil {
				return err
			}
		}
		kubeconfig = credential.Kubeconfig()
		if !options.dryRun { // which spends no token
			a.Token, _, _ = strings.Cut(credential.Token, ".")
		}
	}
	if err := checkMachine(a.state); err != nil { // the wait may have been long
		return err
	}
	a.Begun = a.Begun || !options.dryRun
	f := a.folder
	configuration := kubeadmConfig(a.Node, byFile(f.path(discoveryFile)), options)
	err = errors.Join(f.write(discoveryFile, kubeconfig), f.write(configFile, configuration), f.save(a.state))
	if err != nil {
		return err
	}
	a.say("Running kubeadm join.")
	err = runKubeadm(ctx, m.Progress, append([]string{"join", "--config", f.path(configFile)}, options.flags...))
	if err == nil && options.dryRun {
		return ErrDryRun
	}
	return err
}

// checkKubeadmArgs refuses a phase or flag that this machine's kubeadm lacks. With no help to read, kubeadm decides.
func checkKubeadmArgs(ctx context.Context, args []string) error {
	options, err := parseKubeadmArgs(args)
	if err != nil || len(options.skipPhases)+len(options.logFlags) == 0 {
		return err
	}
	help, _ := exec.CommandContext(ctx, "kubeadm", "join", "--help").Output()
	for _, name := range options.logFlags {
		if len(help) > 0 && !strings.Contains(string(help), "--"+name+" ") {
			return fmt.Errorf("kubeadm join has no flag --%s; 'kubeadm join --help' lists them", name)
		}
	}
	for _, phase := range options.skipPhases {
		if top, _, _ := strings.Cut(phase, "/"); len(help) > 0 && !strings.Contains(string(help), "\n"+top+" ") {
			return fmt.Errorf("kubeadm join has no phase %q; 'kubeadm join --help' lists them", phase)
		}
	}
	return nil
}

// salvage keeps what an earlier try achieved if that is a Node, and otherwise clears the way for another.
func (m Machine) salvage(ctx context.Context, a *applicant) (done bool, err error) {
	for {
		joined, unknown := joinedAs(ctx, m.root, a.Node)
		if joined {
			return true, systemctl(ctx, "start", "kubelet")
		}
		if _, refused := errors.AsType[Refusal](unknown); refused {
			return false, unknown
		}
		if unknown == nil {
			a.say("Clearing what an earlier try of kubeadm left.")
			return false, clearKubelet(ctx)
		}
		a.say("Cannot tell yet whether an earlier try has joined: %v", unknown)
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(2 * time.Second):
		}
	}
}

func (m Machine) awaitAgent(ctx context.Context) error {
	for deadline := time.Now().Add(time.Minute); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if status, err := nodestatus.Read(ctx, m.Config.Node); err == nil && status.Connected {
			return nil
		}
	}
	return errors.New("the machine has joined, but its agent does not watch the Node yet; see lanyard status")
}
