package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Virtual makes the host a virtual machine: Debian 13 on a kernel and a clock of its own, with
// SELinux enforcing, and no kubelet. A power cut loses all that its kernel had not written. The
// processor is emulated, so everything takes ten to twenty times as long. It takes a core for
// minutes, so add to its row of e2e/hosts before you start another.
func Virtual(h *Host) {
	h.stack = func(h *Host) error {
		image, err := virtualImage()
		if err != nil {
			return err
		}
		return shell(`cd "$1"
			ln -s "$2" image
			qemu-img create -q -f qcow2 -F raw -b "$2/disk.img" vm.qcow2
			cp image/host-key .
			echo "$3,$4 $(cat host-key)" >known_hosts`, h.path(), image, h.Name, h.Addr)
	}
}

func (h *Host) isVirtual() bool { return exists(h.path("vm.qcow2")) }

// patience is how long a script may run in the host.
func (h *Host) patience() time.Duration {
	if h.isVirtual() {
		return 4 * Patience
	}
	return Patience
}

// virtualPowerScript runs on the lab's network. The kernel has NVMe built in, and so needs no initrd.
const virtualPowerScript = `
for group in $GROUPS_TO_JOIN; do echo $$ >"$group/cgroup.procs"; done
ip tuntap add "$CABLE" mode tap
` + plugIn + `
exec qemu-system-x86_64 -accel tcg -cpu Westmere,+rdrand -m 1024 -nodefaults -display none -no-reboot -serial stdio \
	-kernel image/vmlinuz \
	-append "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet security=selinux mitigations=off no_timer_check net.ifnames=0 \
		sysctl.kernel.printk_ratelimit=0 systemd.hostname=$NAME systemd.setenv=ADDRESS=$ADDRESS" \
	-drive id=disk,file=vm.qcow2,if=none,cache=unsafe -device nvme,drive=disk,serial=lab \
	-netdev tap,id=lab,ifname="$CABLE",script=no,downscript=no -device virtio-net-pci,netdev=lab,mac="$MAC",romfile=
`

// powerOnVirtual starts the emulator, and returns once root is logged in.
func (h *Host) powerOnVirtual(console *os.File, env []string) error {
	cmd := exec.Command("nsenter", "--net="+networkPath, "sh", "-ec", virtualPowerScript)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = h.path(), env, console, console
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	pid := strconv.Itoa(cmd.Process.Pid)
	if err := os.WriteFile(h.path("init"), []byte(pid+" "+inspect(pid).started), 0o644); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // ends with the host

	err := awaitFor(h.patience(), h.Name+"'s sshd", func() error {
		if h.PID() == 0 {
			return nil
		}
		return Capture(h.rootSSH("-M", "-N", "-f", h.Addr)).Err()
	})
	if err != nil || h.PID() == 0 {
		output, _ := os.ReadFile(console.Name())
		return errors.Join(err, fmt.Errorf("%s did not start: %s", h.Name, output))
	}
	return nil
}

// rootSSH prepares ssh for the one connection that carries all scripts. That connection outlasts
// whatever a scenario does to sshd, and its commands run in an administrator's SELinux domain.
func (h *Host) rootSSH(args ...string) *exec.Cmd {
	// The socket's path is relative, since an absolute one may be too long.
	ssh := []string{"--net=" + networkPath, "ssh", "-S", "control", "-l", "root"}
	cmd := exec.Command("nsenter", slices.Concat(ssh, h.SSHOptions(Key{Path: "image/root-key"}), args)...)
	cmd.Dir, cmd.Env = h.path(), []string{systemPath}
	return cmd
}

func (h *Host) virtualCommand(script string) *exec.Cmd {
	settings := strings.Join([]string{systemPath, "LANG=C.UTF-8", "DEBIAN_FRONTEND=noninteractive"}, " ")
	cmd := h.rootSSH(h.Addr, "cd /; "+settings+" exec /bin/sh -ec "+Quote(script))
	if h.PID() == 0 {
		cmd.Err = fmt.Errorf("%s is off", h.Name)
	}
	return cmd
}

// hangUp ends the connection of a virtual machine that has lost its power.
func (h *Host) hangUp() {
	if exists(h.path("control")) {
		_ = h.rootSSH("-O", "exit", h.Addr).Run() // it may have ended by itself
		_ = os.Remove(h.path("control"))
	}
}
