package enable

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"time"

	"lanyard.dev/lanyard/internal/atomicfile"
	"lanyard.dev/lanyard/internal/host/sshd"
	"lanyard.dev/lanyard/internal/keycommand/recordhook"
)

// askLimit keeps a systemd or an sshd that hangs from holding up a session.
const askLimit = 3 * time.Second

// Unwrap stops the key command from adding a command= for these logins, until the next Enable or Mend.
func Unwrap(stateDir string, logins ...string) error {
	settings, on := recordhook.Load(stateDir)
	if !on {
		return nil
	}
	settings.Unwrapped = strings.TrimPrefix(settings.Unwrapped+","+strings.Join(logins, ","), ",")
	return atomicfile.Write(recordhook.SettingsPath(stateDir), []byte(settings.Text()), 0o644)
}

// RootBarred reports whether sshd may have admitted a session of root only because recording added a
// command= to its grant. That happens when sshd's configuration changes with no agent to notice.
// connection is the session's SSH_CONNECTION.
func RootBarred(ctx context.Context, stateDir, login, connection string) bool {
	finding, found := context.WithTimeout(ctx, askLimit)
	defer found()
	server, err := sshd.Find(finding)
	if err != nil { // systemd does not answer, but the usual file can still be read
		server = sshd.Usual()
	}
	if !server.MaySet(sshd.PermitRootLogin, sshd.ForcedCommandsOnly) {
		return false
	}
	// From now on sshd judges root by itself. If the disk is too full for that, each session comes here.
	_ = Unwrap(stateDir, login)

	ends := strings.Fields(connection)
	if len(ends) != 4 {
		return true
	}
	client, clientErr := netip.ParseAddr(ends[0])
	local, localErr := netip.ParseAddrPort(net.JoinHostPort(ends[2], ends[3]))
	if clientErr != nil || localErr != nil {
		return true
	}
	asking, asked := context.WithTimeout(ctx, askLimit)
	defer asked()
	settings, err := server.EffectiveFrom(asking, login, client, local)
	return err != nil || settings.Get(sshd.PermitRootLogin) == sshd.ForcedCommandsOnly
}
