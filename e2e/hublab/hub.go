// Package hublab runs a real hub and a real Gitea on the lab's network, and imports the lab's
// cluster. Each import has a namespace of its own, so scenarios can run side by side.
//
// A package that uses it starts with
//
//	func TestMain(m *testing.M) { lab.Main(m, "lanyard-hub") }
package hublab

import (
	"context"
	"crypto/rand"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

// Hub is a lanyard-hub process at lab.Addr. It ends with the test, and its log is shown on failure.
type Hub struct {
	URL string
	// Addr and SSHAddr are where this replica listens.
	Addr, SSHAddr string
	DataDir       string
	CAFile, Token string
	// Admin reaches this replica, whatever URL says.
	Admin *hubapi.Client

	// Args are the extra flags of the next start.
	Args []string

	binary  string
	process *process
}

// FreeAddr returns a port at lab.Addr that nothing listens on.
func FreeAddr(t lab.T) string {
	t.Helper()
	return net.JoinHostPort(lab.Addr, lab.FreePort(t))
}

// Start runs a hub with nothing prepared. args are more flags for serve, and may override --url, --listen and --data.
func Start(t lab.T, args ...string) *Hub {
	t.Helper()
	return StartBinary(t, lab.Binary(t, "lanyard-hub"), args...)
}

// StartBinary is [Start] for another build of the hub, such as a release's.
func StartBinary(t lab.T, binary string, args ...string) *Hub {
	t.Helper()
	h := &Hub{binary: binary, Addr: FreeAddr(t), SSHAddr: FreeAddr(t), DataDir: filepath.Join(t.TempDir(), "hub")}
	h.URL = "https://" + h.Addr
	h.prepare(t, args)
	h.Restart(t)
	return h
}

// Replica runs another hub with h's flags, which must have named a --database.
func (h *Hub) Replica(t lab.T) *Hub {
	t.Helper()
	replica := h.StoppedReplica(t)
	replica.Restart(t)
	return replica
}

// StoppedReplica is a Replica that has its addresses, and runs from its first Restart.
func (h *Hub) StoppedReplica(t lab.T) *Hub {
	t.Helper()
	replica := &Hub{URL: h.URL, Token: h.Token, Addr: FreeAddr(t), SSHAddr: FreeAddr(t), DataDir: filepath.Join(t.TempDir(), "hub")}
	replica.binary = h.binary
	replica.prepare(t, slices.Concat(h.Args, []string{"--data", replica.DataDir}))
	return replica
}

func (h *Hub) prepare(t lab.T, args []string) {
	t.Helper()
	h.Args = args
	for i, arg := range args {
		switch arg {
		case "--url":
			h.URL = args[i+1]
		case "--listen":
			h.Addr = args[i+1]
		case "--data":
			h.DataDir = args[i+1]
		}
	}
	h.CAFile = filepath.Join(h.DataDir, "ca.crt")
	h.process = newProcess(t, "the hub at "+h.Addr)
}

// Restart stops the hub if it is running, starts it, and waits until it is ready.
func (h *Hub) Restart(t lab.T) {
	t.Helper()
	h.Stop()
	serve := []string{"serve", "--data", h.DataDir, "--url", h.URL, "--listen", h.Addr, "--ssh-listen", h.SSHAddr}
	h.process.start(t, exec.Command(h.binary, append(serve, h.Args...)...))
	h.process.await(t, func() error {
		ca, err := os.ReadFile(h.CAFile)
		if err != nil {
			return err
		}
		if h.Token == "" {
			env, err := os.ReadFile(filepath.Join(h.DataDir, "admin.env"))
			if err != nil {
				return err
			}
			_, token, _ := strings.Cut(string(env), "LANYARD_TOKEN=")
			h.Token = strings.TrimSpace(token)
		}
		if h.Admin, err = hubapi.New(hubapi.Config{URL: h.URL, CA: ca, Token: h.Token, Dial: h.Dial}); err != nil {
			return err
		}
		_, err = h.Admin.Do(context.Background(), "GET", "/healthz", nil)
		return err
	})
}

// Dial connects to this replica, whatever the address.
func (h *Hub) Dial(ctx context.Context, network, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, h.Addr)
}

// Stop shuts the hub down in good order.
func (h *Hub) Stop() { h.process.stop(syscall.SIGTERM) }

// Kill ends the hub at once.
func (h *Hub) Kill() { h.process.stop(syscall.SIGKILL) }

// Log is all that the hub has logged, over restarts.
func (h *Hub) Log() string { return h.process.log() }

// Env is the three variables of admin.env.
func (h *Hub) Env() []string {
	return []string{"LANYARD_HUB=" + h.URL, "LANYARD_CA=" + h.CAFile, "LANYARD_TOKEN=" + h.Token}
}

// Command prepares lanyard to run as the hub's admin.
func (h *Hub) Command(t lab.T, args ...string) *exec.Cmd {
	cmd := exec.Command(lab.Binary(t, "lanyard"), args...)
	cmd.Env = append(os.Environ(), h.Env()...)
	return cmd
}

// Lanyard runs a command that must succeed, and returns its output without the blanks around it.
func (h *Hub) Lanyard(t lab.T, args ...string) string {
	t.Helper()
	result := lab.Capture(h.Command(t, args...))
	must(t, result.Err())
	return strings.TrimSpace(result.Stdout)
}

// Await waits until the hub's record of a cluster passes check, and returns it.
func (h *Hub) Await(t lab.T, id, what string, check func(hubapi.Cluster) bool) (cluster hubapi.Cluster) {
	t.Helper()
	lab.Eventually(t, what, func() (err error) {
		if cluster, err = h.Admin.Cluster(context.Background(), id); err == nil && !check(cluster) {
			err = notYet(cluster)
		}
		return err
	})
	return cluster
}

func randomName(prefix string) string { return prefix + strings.ToLower(rand.Text()[:8]) }

func must(t lab.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
