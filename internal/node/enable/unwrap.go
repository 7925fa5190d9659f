package enable

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"lanyard.dev/lanyard/internal/atomicfile"
	"lanyard.dev/lanyard/internal/host/sshd"
	"lanyard.dev/lanyard/internal/keycommand/recordhook"
)

// askLimit keeps an sshd that hangs from holding up a session.
const askLimit = 3 * time.Second

// Unwrap stops the key command from adding a command= for these logins, until the next Enable or Mend.
func Unwrap(stateDir string, logins ...string) error {
	settings, on := recordhook.Load(stateDir)
	if !on {
		return nil
	}
	all := slices.Concat(strings.Split(settings.Unwrapped, ","), logins)
	slices.Sort(all)
	settings.Unwrapped = strings.TrimPrefix(strings.Join(slices.Compact(all), ","), ",")
	return atomicfile.Write(recordhook.SettingsPath(stateDir), []byte(settings.Text()), 0o644)
}

// RootBarred reports whether sshd may have admitted a session of root only because recording added a
// command= to its grant. That happens when sshd's configuration changes with no agent to notice.
// connection is the session's SSH_CONNECTION.
func RootBarred(ctx context.Context, stateDir, login, connection string) bool {
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	server := sshd.Listening()
	settings, err := settingsFor(ctx, server, login, connection)
	if settings.Get(sshd.PermitRootLogin) == sshd.ForcedCommandsOnly {
		_ = Unwrap(stateDir, login) // on a full disk, the next session comes here again
		return true
	}
	// Only sshd knows what it loaded before its files broke, or what name it found for the client.
	// One refusal hands the choice back to it. If that cannot be done, refusing would be a lock-out.
	inDoubt := err != nil || settings.Get("UseDNS") == "yes"
	return inDoubt && server.MaySet(sshd.PermitRootLogin, sshd.ForcedCommandsOnly) && Unwrap(stateDir, login) == nil
}

func settingsFor(ctx context.Context, server sshd.Server, login, connection string) (sshd.Settings, error) {
	client, local := sshd.Ends(connection)
	if !client.IsValid() || !local.IsValid() {
		return nil, fmt.Errorf("%q does not name the two ends of a connection", connection)
	}
	return server.EffectiveFrom(ctx, login, client.Addr(), local)
}
