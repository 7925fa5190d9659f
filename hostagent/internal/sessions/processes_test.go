package sessions

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"lanyard.dev/lanyard/hostagent/internal/audit"
	"lanyard.dev/lanyard/internal/host/procfs"
)

func TestALoginIsTiedOnlyToItsOwnProcess(t *testing.T) {
	sleep, err := exec.LookPath("sleep")
	if err != nil {
		t.Fatal(err)
	}
	for name, isServer := range map[string]bool{"sshd": true, "sshd-session": true, "sshd) R 1 (": false} {
		path := filepath.Join(t.TempDir(), name)
		if err := os.Symlink(sleep, path); err != nil {
			t.Fatal(err)
		}
		cmd := &exec.Cmd{Path: path, Args: []string{"sleep", "600"}}
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		p, _ := procfs.Find(cmd.Process.Pid)
		for p.Name != name { // the name follows a moment after the start
			p, _ = procfs.Find(cmd.Process.Pid)
		}
		if ok := isConnection(p.ID); ok != (isServer && os.Getuid() == 0) {
			t.Errorf("%q: %v", name, ok)
		}
		if isConnection(procfs.ID{PID: p.PID, Started: p.Started - 1}) {
			t.Errorf("%q was taken for an earlier process with its id", name)
		}
		if kill([]procfs.ID{{PID: p.PID, Started: p.Started - 1}}); !p.Alive() {
			t.Errorf("%q was ended in place of an earlier process", name)
		}
		kill([]procfs.ID{p.ID})
		if cmd.Wait() == nil || p.Alive() {
			t.Errorf("%q was not ended", name)
		}
	}
}

func TestASessionThatGoesOnlyAfterItsPassIsRecordedWithItsReason(t *testing.T) {
	cmd := exec.Command("sleep", "600")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	var reasons []string
	tracker := newTracker(t, nil, func(e audit.Entry) { reasons = append(reasons, e.Reason) })
	s := &session{Login: aliceAt(0).Login, Audited: true, verdict: verdict{until: already, why: revoked}}
	p, _ := procfs.Find(cmd.Process.Pid)
	s.Process, tracker.Sessions = p.ID, []*session{s}

	tracker.end(time.Now())
	_ = cmd.Wait() // it was signalled
	tracker.enforce()
	if !slices.Equal(reasons, []string{string(revoked)}) {
		t.Errorf("the logout's reason is %q", reasons)
	}
}
