package probe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/host/account"
	"lanyard.dev/lanyard/internal/host/pam"
	"lanyard.dev/lanyard/internal/host/program"
	"lanyard.dev/lanyard/internal/host/sshd"
	"lanyard.dev/lanyard/internal/host/words"
	"lanyard.dev/lanyard/internal/keycommand"
)

const elsewhere = ", and may admit other addresses than the node's own, from which it was tried"

// explainFailure words a login that did not get as far as a session.
func (c *connection) explainFailure(ctx context.Context, err error) (receipt.Outcome, string) {
	server := c.Server()
	mismatch, noAlgorithm := errors.AsType[*ssh.AlgorithmNegotiationError](err)
	switch {
	case errors.Is(err, errHostKey):
		return receipt.Failed, fmt.Sprintf("what listens on port %d %v for %s", c.server.Ports[0], errHostKey, server)
	case noAlgorithm:
		return receipt.Unproven, fmt.Sprintf("%s and the agent have no %s algorithm in common", server, mismatch.What)
	case !c.verified && !c.Rescue && wrapped():
		return receipt.Unproven, "sshd hangs up at once; it heeds /etc/hosts.allow" + elsewhere
	case !c.verified:
		return receipt.Failed, server + " hangs up before the key exchange is over" + c.logged(ctx)
	case c.secondFactor:
		return receipt.Unproven, "sshd takes a granted key for " + c.Login + ", and then wants a second factor (AuthenticationMethods)"
	case c.signed:
		reason := c.logged(ctx)
		if !c.Rescue && (reason == "" || strings.Contains(reason, "pam_access")) && c.access(ctx).NamesOrigins() {
			return receipt.Unproven, "PAM refuses " + c.Login + "; /etc/security/access.conf names addresses" + elsewhere
		}
		return receipt.Failed, server + " accepts a granted key for " + c.Login + ", and then refuses the account" + reason
	case usersByOrigin(c.settings, c.Login):
		return receipt.Unproven, "sshd refuses " + c.Login + "; AllowUsers or DenyUsers names addresses" + elsewhere
	}
	cause := server + " refuses a key that was just granted for " + c.Login
	if err := tryKeyCommand(ctx, c.settings, c.Login); err != nil {
		return receipt.Failed, fmt.Sprintf("%s: its key command fails: %v; install Lanyard again", cause, err)
	}
	return receipt.Failed, cause + c.logged(ctx)
}

func (c *connection) explainRejection(ctx context.Context, key ssh.PublicKey) string {
	if objection := c.objection(ctx, askedKey{key: key}); objection != "" {
		return objection
	}
	return c.Server() + " rejects the key, though it admits others" + c.logged(ctx)
}

// objection returns what sshd's settings have against the key, if anything.
func (t *trial) objection(ctx context.Context, k askedKey) string {
	authority := len(k.lines) > 0 && k.lines[0].IsAuthority() && k.key.Type() == k.lines[0].Key.Type()
	if !authority && !acceptsType(t.settings, k.key.Type()) {
		return "sshd takes no key of the type " + k.key.Type() + ": PubkeyAcceptedAlgorithms leaves it out"
	}
	for _, path := range t.settings.RevokedKeysFiles() {
		if t.revokes(ctx, path, k.key) {
			return "the key is in sshd's RevokedKeys, " + path
		}
	}
	return ""
}

// revokes reads either form of RevokedKeys: a list of public keys, or OpenSSH's binary KRL.
func (t *trial) revokes(ctx context.Context, path string, key ssh.PublicKey) bool {
	list, _ := os.ReadFile(path)
	if bytes.HasPrefix(list, []byte("SSHKRL\n")) {
		file, err := os.CreateTemp(t.history.folder, "offer-")
		if err != nil {
			return false
		}
		defer os.Remove(file.Name())
		defer file.Close()
		_, _ = file.Write(ssh.MarshalAuthorizedKey(key))
		verdict, _ := program.Run(ctx, "ssh-keygen", "-Q", "-f", path, file.Name())
		return strings.Contains(verdict, "REVOKED")
	}
	keys := []ssh.PublicKey{key}
	if certificate, ok := key.(*ssh.Certificate); ok {
		keys = append(keys, certificate.Key, certificate.SignatureKey)
	}
	for {
		listed, _, _, rest, err := ssh.ParseAuthorizedKey(list)
		if err != nil {
			return false
		}
		if slices.ContainsFunc(keys, func(k ssh.PublicKey) bool { return bytes.Equal(k.Marshal(), listed.Marshal()) }) {
			return true
		}
		list = rest
	}
}

// tryKeyCommand runs the program that sshd asks for keys, if it is Lanyard and sshd would trust it.
func tryKeyCommand(ctx context.Context, settings sshd.Settings, login string) error {
	argv := words.Split(settings.Get(sshd.KeyCommand))
	if len(argv) < 2 || argv[1] != keycommand.Name {
		return nil
	}
	if err := program.CheckTrusted(argv[0]); err != nil {
		return err
	}
	_, err := program.Run(ctx, argv[0], keycommand.Name, login)
	return err
}

// usersByOrigin reports whether sshd admits the login only from some addresses.
func usersByOrigin(settings sshd.Settings, login string) bool {
	return slices.ContainsFunc(strings.Fields(settings.Get("AllowUsers")+" "+settings.Get("DenyUsers")), func(pattern string) bool {
		user, host, limited := strings.Cut(pattern, "@")
		matches, _ := filepath.Match(user, login)
		return limited && matches && host != "*"
	})
}

func (t *trial) access(ctx context.Context) pam.Access {
	if t.settings.Get("UsePAM") == "no" {
		return nil
	}
	return pam.ReadAccess(t.Login, account.Account{Name: t.Login}.Groups(ctx))
}

// wrapped reports whether TCP wrappers treat some clients of sshd otherwise than the rest.
func wrapped() bool {
	allowed, _ := os.ReadFile("/etc/hosts.allow")
	denied, _ := os.ReadFile("/etc/hosts.deny")
	return namesClients(string(allowed) + "\n" + string(denied))
}

var wrapperRule = regexp.MustCompile(`(?mi)^[^#:\n]*\b(?:sshd|ALL)\b[^#:\n]*:([^:\n]*)`)

func namesClients(rules string) bool {
	return slices.ContainsFunc(wrapperRule.FindAllStringSubmatch(rules, -1), func(rule []string) bool {
		return !strings.EqualFold(strings.TrimSpace(rule[1]), "ALL")
	})
}
