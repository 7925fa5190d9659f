package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// powerScript runs in new mount and network namespaces. All that it sets up ends with them, so a
// host that is off leaves no mount, loop device or firewall rule behind.
//
// containerd and the kubelet get plain directories because an overlay cannot hold another. The
// clock and the kernel's modules are the machine's, so a host may not change them.
const powerScript = `
for group in $GROUPS_TO_JOIN; do echo $$ >"$group/cgroup.procs"; done
ip link set lo up
ip link add eth0 address "$MAC" type veth peer name "$CABLE" netns "$NETWORK"
ip link set eth0 up
ip address add "$ADDRESS/24" dev eth0
ip route add default via "$GATEWAY"
` + plugIn + `
ip -n "$NETWORK" route replace "$PODS" via "$ADDRESS"
[ ! -e disk.img ] || mount -o loop,noinit_itable disk.img disk
mount -t overlay -o lowerdir="$LAYERS",upperdir=disk/upper,workdir=disk/work overlay root
[ ! -e disk/upper` + filler + ` ] || ` + keepFull + `
export SYSTEMD_NSPAWN_API_VFS_WRITABLE=network SYSTEMD_SECCOMP=0
exec systemd-nspawn --boot --quiet --directory root --machine "$MACHINE" --hostname "$NAME" \
	--keep-unit --register no --console passive --link-journal no --resolv-conf off --timezone off \
	--capability all --drop-capability CAP_SYS_TIME,CAP_SYS_MODULE \
	--network-namespace-path /proc/$$/ns/net \
	--bind "$PWD/containerd:/var/lib/containerd" --bind "$PWD/kubelet:/var/lib/kubelet"
`

// PowerOn starts the host and returns as soon as its systemd answers, however the boot goes on.
func (h *Host) PowerOn(t T) {
	t.Helper()
	must(t, h.powerOn())
}

// Boot starts the host and waits for the end of the boot.
func (h *Host) Boot(t T) {
	t.Helper()
	must(t, h.boot())
}

// PowerCut ends every process of the host at once, and its peers hear nothing of it. A host made
// with [OwnDisk] also loses whatever it had not synced.
func (h *Host) PowerCut(t T) {
	t.Helper()
	must(t, h.powerCut())
}

// Reboot is a power cut and a boot.
func (h *Host) Reboot(t T) {
	t.Helper()
	must(t, h.PowerCycle())
}

// PowerCycle is [Host.Reboot] for use outside a test.
func (h *Host) PowerCycle() error {
	if err := h.powerCut(); err != nil {
		return err
	}
	return h.boot()
}

func (h *Host) powerOn() error {
	if h.PID() != 0 {
		return fmt.Errorf("%s is already on", h.Name)
	}
	groups, err := createCgroups(h.slot())
	if err != nil {
		return err
	}
	console, err := os.Create(h.path("console.log"))
	if err != nil {
		return err
	}
	defer console.Close()
	env := []string{
		systemPath, "GROUPS_TO_JOIN=" + strings.Join(groups, " "), "NAME=" + h.Name, "MACHINE=" + network + "-" + h.slot(),
		"NETWORK=" + network, "CABLE=" + cable(h.Number), fmt.Sprintf("MAC=02:99:00:00:00:%02x", h.Number),
		"ADDRESS=" + h.Addr, "GATEWAY=" + Addr, "PODS=" + podSubnet(h.Number), "LAYERS=" + h.layers(),
	}
	if h.isVirtual() {
		return h.powerOnVirtual(console, env)
	}
	cmd := exec.Command("unshare", "--mount", "--net", "sh", "-ec", powerScript)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = h.path(), env, console, console
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }() // ends with the host

	var failure error
	err = await(h.Name+"'s systemd", func() error {
		if len(ended) > 0 {
			output, _ := os.ReadFile(console.Name())
			failure = fmt.Errorf("%s did not start: %s", h.Name, output)
			return nil
		}
		if err := h.recordInit(cmd.Process.Pid); err != nil {
			return err
		}
		return h.try("systemctl show -p Version").Err()
	})
	return errors.Join(err, failure)
}

func (h *Host) boot() error {
	if err := h.powerOn(); err != nil {
		return err
	}
	return await(h.Name+" to finish booting", func() error {
		state := h.try("systemctl is-system-running --wait")
		if strings.TrimSpace(state.Stdout) == "degraded" { // a scenario may have broken a unit
			return nil
		}
		return state.Err()
	})
}

func (h *Host) powerCut() error {
	// The cable goes first, or the kernel would politely close the host's connections.
	_ = exec.Command("ip", "-n", network, "link", "delete", cable(h.Number)).Run()
	if pid := h.PID(); pid != 0 {
		if err := errors.Join(h.stopDisk(pid), syscall.Kill(pid, syscall.SIGKILL)); err != nil {
			return err
		}
	} else {
		// A host that was still starting has no recorded init.
		for _, member := range cgroupMembers(h.slot()) {
			if pid, _ := strconv.Atoi(member); pid > 0 {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	}
	h.hangUp()
	return await(h.Name+" to lose power", func() error {
		return errors.Join(removeCgroups(h.slot()), h.diskReleased())
	})
}

// process is what /proc tells of one.
type process struct{ name, state, parent, started string }

func inspect(pid string) (p process) {
	stat, _ := os.ReadFile("/proc/" + pid + "/stat")
	_, rest, _ := strings.Cut(string(stat), "(")
	name, rest, _ := strings.Cut(rest, ") ")
	if fields := strings.Fields(rest); len(fields) > 19 {
		p = process{name: name, state: fields[0], parent: fields[1], started: fields[19]}
	}
	return p
}

func (h *Host) recordInit(nspawn int) error {
	for _, pid := range cgroupMembers(h.slot()) {
		if p := inspect(pid); p.name == "systemd" && p.parent == strconv.Itoa(nspawn) {
			return os.WriteFile(h.path("init"), []byte(pid+" "+p.started), 0o644)
		}
	}
	return errors.New("no systemd yet")
}

// PID is the machine's id for the host's systemd, or 0 if the host is off.
func (h *Host) PID() int {
	record, _ := os.ReadFile(h.path("init"))
	pid, started, _ := strings.Cut(string(record), " ")
	// The start time tells our process from a later one with the same id.
	if p := inspect(pid); started == "" || p.started != started || p.state == "Z" {
		return 0
	}
	n, _ := strconv.Atoi(pid)
	return n
}
