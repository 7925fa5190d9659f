package lab

import (
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

//go:embed files
var files embed.FS

// Taint keeps other scenarios' pods off a scenario's own workers. A pod that belongs there names
// the node or tolerates this key.
const Taint = "lab.lanyard.dev/private"

// An Option changes how a host is made.
type Option func(*Host)

// Named gives the host a name other than the lab's, which only the host itself can resolve. The
// caller answers for its being unique.
func Named(name string) Option { return func(h *Host) { h.Name = name } }

// NewHost boots a host that has sshd, containerd and the Kubernetes programs, and has joined
// nothing. When t ends it is removed with its Node, and its journal is logged if t failed.
func NewHost(t T, options ...Option) *Host {
	t.Helper()
	Use(t)
	h, claim, err := allocate(options)
	must(t, err)
	t.Cleanup(func() {
		defer claim.Close()
		if t.Failed() && h.PID() != 0 {
			t.Logf("%s", h.diagnosis())
		}
		if err := h.Remove(); err != nil {
			t.Errorf("removing %s: %v", h.Name, err)
		}
	})
	must(t, h.provision())
	must(t, h.boot())
	return h
}

// NewWorker boots a host and joins it to the cluster, as a Ready Node with the [Taint].
func NewWorker(t T, options ...Option) *Host {
	t.Helper()
	h := NewHost(t, options...)
	h.Join(t)
	return h
}

// AddHost boots a host that stays until it is removed, for work by hand.
func AddHost(join bool, options ...Option) (*Host, error) {
	if err := unavailable(); err != nil {
		return nil, err
	}
	h, claim, err := allocate(options)
	if err != nil {
		return nil, err
	}
	defer claim.Close()
	if err := errors.Join(h.provision(), h.boot()); err != nil {
		return nil, err
	}
	if join {
		if err := h.join(); err != nil {
			return nil, err
		}
	}
	return h, os.WriteFile(h.path("kept"), nil, 0o644)
}

// allocate claims a free number, for as long as the returned file is open. Numbers go round, so that
// a new host does not meet the Events of the last one.
func allocate(options []Option) (h *Host, claim *os.File, err error) {
	reap()
	_, err = nextFree("address", firstSpareNumber, lastSpareNumber, func(number int) bool {
		if h = hostAt(number, spareName(number)); exists(h.path()) {
			return false
		}
		var taken error
		claim, taken = h.claim()
		return taken == nil
	})
	for _, option := range options {
		option(h)
	}
	return h, claim, err
}

func (h *Host) claim() (*os.File, error) {
	return flock(lockPath("host-"+h.slot()), syscall.LOCK_EX|syscall.LOCK_NB)
}

// reap removes the hosts of processes that have died.
func reap() {
	for _, h := range Hosts() {
		if h.Number < firstSpareNumber {
			continue
		}
		claim, err := h.claim()
		if err != nil {
			continue
		}
		if exists(h.path()) && !exists(h.path("kept")) {
			if err := h.Remove(); err != nil {
				progress("removing the abandoned host %s: %v", h.Name, err)
			}
		}
		_ = claim.Close()
	}
}

// Remove ends the host, and deletes its files and its Node.
func (h *Host) Remove() error {
	if err := h.powerCut(); err != nil {
		return err
	}
	if !exists(statePath(apiStoppedMark)) {
		if err := h.deleteNode(); err != nil {
			return err
		}
	}
	return errors.Join(h.reconnect(), os.RemoveAll(h.path()))
}

// provision writes what makes this host differ from the shared layers beneath it.
func (h *Host) provision() error {
	root := h.path("disk", "upper")
	for _, dir := range []string{root, h.path("disk", "work"), h.path("root"), h.path("containerd"), h.path("kubelet")} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	if err := os.WriteFile(h.path("name"), []byte(h.Name), 0o644); err != nil {
		return err
	}
	if h.stack != nil {
		if err := h.stack(h); err != nil || h.isVirtual() {
			return err
		}
	}
	content, err := h.ownFiles()
	if err != nil {
		return err
	}
	masked := maskedUnits
	if !h.hasKubelet() {
		masked += " containerd.service kubelet.service"
		maps.DeleteFunc(content, func(name, _ string) bool { return strings.HasPrefix(name, "/etc/systemd/system/kube") })
	}
	for name, text := range content {
		path, mode := filepath.Join(root, name), fs.FileMode(0o644)
		if strings.HasPrefix(text, "#!") {
			mode = 0o755
		}
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), mode)); err != nil {
			return err
		}
	}
	err = shell(`cd "$1"
		mkdir -p etc/ssh etc/kubernetes/manifests etc/systemd/system/multi-user.target.wants
		ln -s ../kubelet.service etc/systemd/system/multi-user.target.wants/
		for unit in $3; do ln -s /dev/null "etc/systemd/system/$unit"; done
		chmod -R go+rX,go-w .
		for type in ed25519 ecdsa; do ssh-keygen -q -t $type -N '' -C '' -f etc/ssh/ssh_host_${type}_key; done
		cp etc/ssh/ssh_host_ed25519_key.pub "$2/host-key"
		echo "$4,$5 $(cat "$2/host-key")" >"$2/known_hosts"`, root, h.path(), masked, h.Name, h.Addr)
	if err != nil || !h.ownDisk {
		return err
	}
	return h.formatDisk()
}

// maskedUnits would use the machine's processors or touch its kernel and disks.
const maskedUnits = `apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service
	fstrim.timer console-getty.service systemd-binfmt.service systemd-modules-load.service systemd-sysctl.service
	systemd-pstore.service systemd-journald-audit.socket ldconfig.service systemd-journal-catalog-update.service`

func (h *Host) ownFiles() (map[string]string, error) {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	content := map[string]string{
		"etc/hostname":    h.Name + "\n",
		"etc/hosts":       fmt.Sprintf("127.0.0.1 localhost\n%s %s\n%s", h.Addr, h.Name, names()),
		"etc/machine-id":  fmt.Sprintf("%x\n", id),
		"etc/resolv.conf": "",
		"etc/cni/net.d/lab.conflist": fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "lab", "plugins": [{
			"type": "bridge", "isDefaultGateway": true, "hairpinMode": true,
			"ipam": {"type": "host-local", "subnet": %q, "dataDir": "/run/pod-addresses"}}]}`, podSubnet(h.Number)),
	}
	if h.Number >= firstSpareNumber {
		content["etc/default/kubelet"] = "KUBELET_EXTRA_ARGS=--register-with-taints=" + Taint + ":NoSchedule\n"
	}
	trees := []string{"files/every"}
	if h.Number == controlPlaneNumber {
		trees = append(trees, "files/control-plane")
	} else {
		credential, err := os.ReadFile(statePath("kube-proxy.conf"))
		if err != nil {
			return nil, err
		}
		content["etc/lab/kube-proxy.conf"] = string(credential)
	}
	for _, tree := range trees {
		err := fs.WalkDir(files, tree, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			text, err := files.ReadFile(path)
			content[strings.TrimPrefix(path, tree)] = string(text)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return content, nil
}
