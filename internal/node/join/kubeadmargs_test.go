package join

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestKubeadmArgumentsGoWhereKubeadmTakesThem(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	clean, err := CleanKubeadmArgs(strings.Fields("--cri-socket unix:///x.sock --patches . -v5 --skip-phases a,b --rootfs /host"))
	if err != nil {
		t.Fatal(err)
	}
	options, err := parseKubeadmArgs(clean)
	if want := []string{"--skip-phases=a", "--skip-phases=b", "--rootfs=/host", "--v=5"}; err != nil || !slices.Equal(options.flags, want) {
		t.Errorf("the flags are %q, %v", options.flags, err)
	}
	config := kubeadmConfig("w9", byFile("f"), options)
	if !strings.Contains(config, "  criSocket: unix:///x.sock\n") ||
		!strings.Contains(config, "patches:\n  directory: "+dir) {
		t.Errorf("the configuration is\n%s", config)
	}
	for args, cause := range map[string]string{
		"--control-plane": "--control-plane", "--dry-rum": "--dry-rum", "--node-name=w": "--node-name",
		"--config x": "--config", "--vmodule=a=1": "--vmodule",
		"api:6443 b": "unexpected argument", "--cri-socket": "needs an argument", "--cri-socket=": "empty",
		"--patches missing": "must name a folder", "-v loud": "invalid argument",
	} {
		if _, err := CleanKubeadmArgs(strings.Fields(args)); !strings.Contains(fmt.Sprint(err), cause) {
			t.Errorf("%s: %v, want %q", args, err, cause)
		}
	}
}

func TestWhatKubeadmTakesBesideItsConfigurationIsPassedOn(t *testing.T) {
	for _, args := range []string{
		"--dry-run=true", "--dry-run=false", "--help=true", "api:6443", "phase kubelet-start",
		"--log-file=/var/log/join", "--skip-headers=true", "--skip-log-headers=true",
	} {
		if clean, err := CleanKubeadmArgs(strings.Fields(args)); err != nil || strings.Join(clean, " ") != args {
			t.Errorf("%s became %q, %v", args, clean, err)
		}
	}
}
