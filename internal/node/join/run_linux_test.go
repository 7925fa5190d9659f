package join

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// withKubeadm returns a machine whose only program is a kubeadm that notes its arguments in the file ran.
func withKubeadm(t *testing.T) (m Machine, ran string) {
	if _, err := os.Lstat(kubeletConfig); err == nil {
		t.Skip("this machine is in a cluster")
	}
	bin := t.TempDir()
	const script = `#!/bin/sh
if [ "$2" = --help ]; then printf 'Phases:\npreflight  Check\n  --skip-headers  Omit\n'; else echo "$@" >"$0.ran"; fi`
	if err := os.WriteFile(filepath.Join(bin, "kubeadm"), []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", bin)
	m.Progress, m.root = io.Discard, t.TempDir()
	m.Config.StateDir, m.Config.RuntimeDir = t.TempDir(), t.TempDir()
	return m, filepath.Join(bin, "kubeadm.ran")
}

func bundlePlan(args ...string) Plan {
	return Plan{Bundle: "bundle", Node: "w9", NoEnable: true, KubeadmArgs: args}
}

func TestADryRunIsNoJoin(t *testing.T) {
	m, ran := withKubeadm(t)
	_, err := m.Join(t.Context(), bundlePlan("--dry-run", "--skip-headers"))
	args, _ := os.ReadFile(ran)
	if !strings.Contains(fmt.Sprint(err), "has not joined") || !strings.Contains(string(args), "--dry-run") {
		t.Errorf("kubeadm ran with %q, and Join returned %v", args, err)
	}
	if s, err := folderOf(m.Config).load(); s == nil || s.Begun {
		t.Errorf("want the state kept for a real join, and not begun: %+v, %v", s, err)
	}
	if node, err := m.Resume(t.Context()); node != "" || err != nil {
		t.Errorf("the next boot would go on: %q, %v", node, err)
	}
	if _, err := m.Join(t.Context(), bundlePlan("--dry-run=false")); err != nil {
		t.Error(err)
	}
}

func TestWhatThisKubeadmLacksIsRefusedBeforeAnyChange(t *testing.T) {
	for arg, want := range map[string]string{"--skip-phases=preflite": "no phase", "--log-file=x": "no flag --log-file"} {
		m, _ := withKubeadm(t)
		_, err := m.Join(t.Context(), bundlePlan(arg))
		if written, _ := os.ReadDir(m.Config.StateDir); !strings.Contains(fmt.Sprint(err), want) || len(written) > 0 {
			t.Errorf("%s: got %v, and the files %v", arg, err, written)
		}
	}
}
