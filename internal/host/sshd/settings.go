package sshd

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"

	"lanyard.dev/lanyard/internal/host/program"
	"lanyard.dev/lanyard/internal/host/words"
)

// Settings are effective values as sshd prints them, by keyword in lower case.
type Settings map[string][]string

// Get returns a keyword's value.
func (s Settings) Get(keyword string) string { return strings.Join(s[strings.ToLower(keyword)], " ") }

// Knows reports whether this build of sshd has the keyword.
func (s Settings) Knows(keyword string) bool { return len(s[strings.ToLower(keyword)]) > 0 }

// differences returns the keywords whose values differ, but for those named.
func (s Settings) differences(other Settings, except ...string) []string {
	both := maps.Clone(s)
	maps.Copy(both, other)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(both)), func(keyword string) bool {
		return slices.Equal(s[keyword], other[keyword]) ||
			slices.ContainsFunc(except, func(e string) bool { return strings.EqualFold(e, keyword) })
	})
}

// With PermitRootLogin set to ForcedCommandsOnly, sshd admits root only by a key that has a command=.
const PermitRootLogin, ForcedCommandsOnly = "PermitRootLogin", "forced-commands-only"

// AnyAddress stands for a client that no Match block singles out.
const AnyAddress = "192.0.2.1"

// privilegeFolder is made by Debian's unit, and so is missing until a socket first starts that.
const privilegeFolder = "/run/sshd"

// LacksPrivilegeFolder recognises the failure that says nothing about the configuration.
func LacksPrivilegeFolder(err error) bool {
	return err != nil && strings.Contains(err.Error(), "Missing privilege separation directory")
}

// Effective has sshd validate its files and say what they mean for a login. If sshd has no host key
// yet, as while an image is built, the settings name none.
func (s Server) Effective(ctx context.Context, login string) (Settings, error) {
	connection := "user=" + login + ",host=" + AnyAddress + ",addr=" + AnyAddress + ",laddr=192.0.2.2,lport=22"
	settings, err := s.effective(ctx, connection, nil)
	if err == nil || !strings.Contains(err.Error(), "no hostkeys available") {
		return settings, err
	}
	key, err := scratchHostKey()
	if err != nil {
		return nil, err
	}
	settings, err = s.effective(ctx, connection, key)
	delete(settings, "hostkey")
	return settings, err
}

// EffectiveFrom is Effective for one client at one of the server's addresses.
func (s Server) EffectiveFrom(ctx context.Context, login string, client netip.Addr, local netip.AddrPort) (Settings, error) {
	client = client.WithZone("") // a zone is free text
	return s.effective(ctx, fmt.Sprintf("user=%s,host=%s,addr=%[2]s,laddr=%s,lport=%d", login, client, local.Addr(), local.Port()), nil)
}

// scratchHostKey is an ECDSA key, which sshd also loads in FIPS mode.
func scratchHostKey() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(block), nil
}

// effective gives sshd hostKey, if there is one, through a pipe, so that no file ever holds it.
func (s Server) effective(ctx context.Context, connection string, hostKey []byte) (Settings, error) {
	args := slices.Concat([]string{"-T", "-f", s.Config}, s.Args, []string{"-C", connection})
	if hostKey != nil {
		args = append(args, "-h", "/proc/self/fd/0")
	}
	run := func(more ...string) (string, error) {
		return program.With{Input: bytes.NewReader(hostKey)}.Run(ctx, s.Program, append(args, more...)...)
	}
	text, err := run()
	if LacksPrivilegeFolder(err) {
		if os.Mkdir(privilegeFolder, 0o755) == nil {
			text, err = run()
		} else if printed, printErr := run("-G"); printErr == nil {
			text, err = printed, nil // from 9.3, sshd can print without the folder
		}
	}
	if err != nil {
		return nil, err
	}
	settings := Settings{}
	for line := range strings.Lines(text) {
		keyword, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		keyword = strings.ToLower(keyword)
		settings[keyword] = append(settings[keyword], value)
	}
	return settings, nil
}

// MaySet reports whether any line gives the keyword this value, whatever Match it is under.
func (s Server) MaySet(keyword, value string) bool {
	site, _ := s.site()
	return slices.ContainsFunc(site.directives, func(d directive) bool {
		given := strings.Join(words.Split(withoutComment(d.value)), " ")
		return strings.EqualFold(d.keyword, keyword) && strings.EqualFold(given, value)
	})
}

var (
	addressCriterion = regexp.MustCompile(`(?i)\s(?:address|host|localaddress|rdomain)[\s=]`)
	userCriterion    = regexp.MustCompile(`(?i)\suser[\s=]+"?([^\s"]+)`)
)

// SetByAddress returns the first of the keywords that a Match on addresses may set for the login, or "".
func (s Server) SetByAddress(login string, keywords []string) string {
	site, _ := s.site()
	names := func(pattern string) bool {
		matches, _ := path.Match(pattern, login)
		return matches
	}
	for _, d := range site.directives {
		i := slices.IndexFunc(keywords, func(keyword string) bool { return strings.EqualFold(keyword, d.keyword) })
		users := userCriterion.FindStringSubmatch(d.criteria)
		forLogin := users == nil || slices.ContainsFunc(strings.Split(users[1], ","), names)
		if i >= 0 && forLogin && addressCriterion.MatchString(d.criteria) {
			return keywords[i]
		}
	}
	return ""
}

// Declared returns the ports and host keys that the files name, for when sshd cannot be asked.
func (s Server) Declared() Settings {
	site, _ := s.site()
	declared := Settings{}
	for _, d := range site.directives {
		switch value := strings.Join(words.Split(withoutComment(d.value)), " "); d.keyword {
		case "port":
			declared["listenaddress"] = append(declared["listenaddress"], ":"+value)
		case "hostkey":
			declared["hostkey"] = append(declared["hostkey"], value)
		}
	}
	if !declared.Knows("ListenAddress") {
		declared["listenaddress"] = []string{":22"}
	}
	if !declared.Knows("HostKey") {
		for _, kind := range []string{"rsa", "ecdsa", "ed25519"} {
			declared["hostkey"] = append(declared["hostkey"], "/etc/ssh/ssh_host_"+kind+"_key")
		}
	}
	return declared
}

// Addresses returns where the server listens, as HOST:PORT.
func (s Server) Addresses(settings Settings) []string {
	listed := settings["listenaddress"]
	if s.Socket.Loaded {
		listed = s.Socket.Streams
	}
	var addresses []string
	for _, address := range listed {
		address, _, _ = strings.Cut(address, " ") // a routing domain may follow
		if _, _, err := net.SplitHostPort(address); err == nil && !strings.HasPrefix(address, "vsock") {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// Ports returns the server's ports, with those that only this machine can reach last.
func (s Server) Ports(settings Settings) []int {
	var outer, local []int
	for _, address := range s.Addresses(settings) {
		host, text, _ := net.SplitHostPort(address)
		port, _ := strconv.Atoi(text)
		if net.ParseIP(host).IsLoopback() {
			local = append(local, port)
		} else {
			outer = append(outer, port)
		}
	}
	var ports []int
	for _, port := range slices.Concat(outer, local) {
		if !slices.Contains(ports, port) {
			ports = append(ports, port)
		}
	}
	return ports
}

// RevokedKeysFiles returns the files of RevokedKeys, of which OpenSSH 10.3 takes several. sshd prints
// them without quotes, so a value with spaces is one file if such a file exists.
func (s Settings) RevokedKeysFiles() []string {
	var paths []string
	for _, value := range s["revokedkeys"] {
		if exists(value) {
			paths = append(paths, value)
		} else if !isNone(value) {
			paths = append(paths, strings.Fields(value)...)
		}
	}
	return paths
}

// HostKeys returns the public halves of the host keys that exist, as "TYPE BASE64".
func (s Settings) HostKeys() []string {
	var keys []string
	for _, path := range s["hostkey"] {
		if key := publicHalf(path); key != nil {
			keys = append(keys, strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key))))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// publicHalf prefers the private key, which is what sshd serves: the .pub beside it may be stale.
func publicHalf(path string) ssh.PublicKey {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil
	}
	if signer, err := ssh.ParsePrivateKey(data); err == nil {
		return signer.PublicKey()
	}
	if key, _, _, _, err := ssh.ParseAuthorizedKey(data); err == nil {
		return key // an agent holds the private half
	}
	data, _ = os.ReadFile(path + ".pub")
	key, _, _, _, _ := ssh.ParseAuthorizedKey(data)
	return key
}
