package sessions

import (
	"context"
	"encoding/base64"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/crypto/ssh"

	"lanyard.dev/lanyard/internal/admission"
	"lanyard.dev/lanyard/internal/backoff"
	"lanyard.dev/lanyard/internal/host/account"
	"lanyard.dev/lanyard/internal/host/sshd"
	"lanyard.dev/lanyard/internal/keycommand"
	"lanyard.dev/lanyard/internal/node/loginspool"
)

// maxOffers is far more than are logged between a certificate's last look-up and sshd's verdict on it.
const maxOffers = 256

// An offer is a certificate that the key command logged, in base64. It stands in for the hook, since
// sshd's own log leaves out a certificate's deadline, and escapes its id.
type offer struct {
	certificate string
	at          time.Time
}

// offers are the latest, oldest first.
type offers []offer

func (o offers) with(next offer) offers { return append(o[max(0, len(o)-maxOffers+1):], next) }

// complete returns the login with all that its certificate tells, if that was logged. An offer proves no
// private key, and its sender's account may be shared, so it counts only if sshd would have accepted it.
func (o offers) complete(p proof) loginspool.Login {
	if p.Serial == "" {
		return p.Login
	}
	is := func(key ssh.PublicKey, logged string) bool {
		return logged == ssh.FingerprintSHA256(key) || logged == md5Fingerprint(key)
	}
	for _, offered := range slices.Backward(o) {
		wire, _ := base64.StdEncoding.DecodeString(offered.certificate)
		key, _ := ssh.ParsePublicKey(wire)
		c, ok := key.(*ssh.Certificate)
		if !ok || strconv.FormatUint(c.Serial, 10) != p.Serial || !is(c.Key, p.Key) || !is(c.SignatureKey, p.Authority) {
			continue
		}
		// sshd looks at the clock after the key command, by when the certificate may have become valid.
		judged := time.Unix(max(offered.at.Unix(), int64(c.ValidAfter)), 0)
		if admission.CheckCertificate(c, c.ValidPrincipals, p.Source.Addr(), judged) == nil {
			return p.WithKey(c)
		}
	}
	return p.Login
}

// offersSwitch is the file whose presence has the key command log offers, also while the agent is down.
func (t *Tracker) offersSwitch() string { return keycommand.LogCertificatesPath(t.config.StateDir) }

// askForOffers keeps that file in place until ctx ends.
func (t *Tracker) askForOffers(ctx context.Context) {
	for more := true; more; more = backoff.Sleep(ctx, time.Minute) {
		if file, err := os.OpenFile(t.offersSwitch(), os.O_CREATE, 0o644); err != nil {
			t.log.Warn("sessions may outlast their certificate's own deadline", "error", err)
		} else {
			_ = file.Close()
		}
	}
}

// keyCommandUsers returns the ids under which offers are logged. A login that another key command
// serves too keeps that command's user.
func (t *Tracker) keyCommandUsers(ctx context.Context) (uids []int) {
	names := []string{account.KeyUser}
	if server, err := sshd.Find(ctx); err == nil {
		for _, login := range t.config.Logins {
			if settings, err := server.Effective(ctx, login); err == nil {
				names = append(names, settings.Get(sshd.KeyCommandUser))
			}
		}
	}
	for _, name := range slices.Compact(names) {
		if user, err := account.Lookup(ctx, name); err == nil {
			uids = append(uids, user.UID)
		}
	}
	return uids
}
