package flux

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
	"k8s.io/client-go/rest"

	"lanyard.dev/lanyard/hostagent/internal/hublink"
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newKey(t testing.TB) string {
	public, _, err := ed25519.GenerateKey(nil)
	must(t, err)
	key, err := ssh.NewPublicKey(public)
	must(t, err)
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

func parseKey(t *testing.T, text string) ssh.PublicKey {
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(text))
	must(t, err)
	return key
}

// The result is checked by the package that Flux checks host keys with.
func TestKnownHostsFitTheAlias(t *testing.T) {
	key, other := newKey(t), newKey(t)
	for _, test := range []struct {
		url, hostKeys string
		// dialled is where Flux connects, or empty if the host keys are refused.
		dialled string
	}{
		{"ssh://git@git/x", "git " + key + "\nother " + other, aliasName + ":22"},
		{"ssh://git@git/x", "[git]:22 " + key, aliasName + ":22"},
		{"ssh://git@git:2222/x", "git " + other + "\n[git]:2222 " + key, aliasName + ":2222"},
		{"ssh://git@git:2222/x", "git " + key, aliasName + ":2222"},
		{"ssh://git@git:2222/x", knownhosts.HashHostname("[git]:2222") + " " + key, aliasName + ":2222"},
		{"ssh://git@git.example.com/x", "*.EXAMPLE.com " + key + "\ngit.* " + other + "\n@revoked * " + other, aliasName + ":22"},
		{"ssh://git@10.0.0.1/x", "10.0.0.1 " + key, "10.0.0.1:22"},
		{"ssh://git@[fd00::1]:2222/x", "[fd00::1]:2222 " + key, "[fd00::1]:2222"},
		{"ssh://git@gitea.git.svc/x", "gitea.git.svc " + key, "gitea.git.svc:22"},
		{"ssh://git@git/x", "other " + key, ""},
		{"ssh://git@git/x", "[git]:2222 " + key, ""},
		{"ssh://git@git/x", "*,!git " + key, ""},
		{"ssh://git@git/x", "@revoked git " + key, ""},
	} {
		host := hostOf(hubapi.Catalog{URL: test.url})
		text, err := host.knownHosts(test.hostKeys, aliasName+" "+other+"\nkept.example.org "+other+"\n")
		if (err != nil) != (test.dialled == "") {
			t.Errorf("%v: %v", test, err)
		}
		if err != nil {
			continue
		}
		if again, _ := host.knownHosts(test.hostKeys, text); again != text || !strings.Contains(text, "kept.example.org") {
			t.Errorf("%v: first\n%sthen\n%s", test, text, again)
		}
		if !strings.Contains(host.fluxURL(), "@"+strings.TrimSuffix(test.dialled, ":22")+"/") {
			t.Errorf("%v: Flux is given %s", test, host.fluxURL())
		}
		file := filepath.Join(t.TempDir(), "known_hosts")
		must(t, os.WriteFile(file, []byte(text), 0o600))
		check, err := knownhosts.New(file)
		must(t, err)
		if err := check(test.dialled, &net.TCPAddr{}, parseKey(t, key)); err != nil {
			t.Errorf("%v: the right key: %v", test, err)
		}
		if check(test.dialled, &net.TCPAddr{}, parseKey(t, other)) == nil {
			t.Errorf("%v: the wrong key passes", test)
		}
	}
}

func FuzzKnownHosts(f *testing.F) {
	key := newKey(f)
	f.Add("git "+key, "other "+key)
	f.Add("@cert-authority g?t,!x "+key, "|1|eA==|eA== "+key+"\r\n#")
	f.Fuzz(func(t *testing.T, hostKeys, existing string) {
		host := hostOf(hubapi.Catalog{URL: "ssh://git@git/x"})
		// A result that changed each time would be repaired for ever.
		if text, err := host.knownHosts(hostKeys, existing); err == nil {
			if again, _ := host.knownHosts(hostKeys, text); again != text {
				t.Errorf("first %q, then %q", text, again)
			}
		}
	})
}

func TestPins(t *testing.T) {
	hostKey, newHostKey, signer, stranger := "git "+newKey(t)+"\n", "git "+newKey(t)+"\n", newKey(t)+"\n", newKey(t)+"\n"
	type catalog = hubapi.Catalog
	inUse := catalog{URL: "ssh://git@git/org/prod.git", Branch: "main", Path: "./prod", HostKeys: hostKey}
	with := func(change func(*catalog)) catalog { c := inUse; change(&c); return c }
	rotated, signed := with(func(c *catalog) { c.HostKeys = newHostKey }), with(func(c *catalog) { c.SigningKeys = signer })
	elsewhere := catalog{URL: "ssh://git@git/org/other.git", Branch: "b", Path: "./", HostKeys: newHostKey}
	for name, test := range map[string]struct {
		pinned, offered, inUse, want catalog
		overruled, refused           bool
	}{
		"no catalog":             {},
		"the hub is followed":    {offered: elsewhere, inUse: inUse, want: elsewhere},
		"the hub is down":        {inUse: inUse, want: inUse},
		"a pinned URL":           {pinned: catalog{URL: "git@git:org/prod.git"}, offered: elsewhere, inUse: inUse, want: inUse, overruled: true},
		"pins the branch":        {pinned: catalog{URL: inUse.URL}, offered: with(func(c *catalog) { c.Branch, c.Path = "b", "./" }), inUse: inUse, want: inUse, overruled: true},
		"but not the host key":   {pinned: catalog{URL: inUse.URL}, offered: rotated, inUse: inUse, want: rotated},
		"pinned before import":   {pinned: catalog{URL: inUse.URL}, offered: inUse, want: inUse},
		"a pinned host key":      {pinned: catalog{HostKeys: hostKey}, offered: rotated, inUse: inUse, want: inUse, overruled: true},
		"verification stays on":  {pinned: catalog{SigningKeys: signer}, offered: inUse, inUse: signed, want: signed, overruled: true},
		"no other signer":        {pinned: catalog{SigningKeys: signer}, offered: with(func(c *catalog) { c.SigningKeys = stranger }), want: signed, overruled: true},
		"no hub at all":          {pinned: inUse, want: inUse},
		"a URL awaits host keys": {pinned: catalog{URL: inUse.URL}},
		"not by SSH":             {offered: with(func(c *catalog) { c.URL = "https://git/org/prod.git" }), inUse: inUse, want: inUse, refused: true},
		"a bad offer does not put off a pin": {
			pinned: catalog{SigningKeys: signer}, offered: with(func(c *catalog) { c.HostKeys = "other " + stranger }), inUse: inUse, want: signed, refused: true,
		},
		"a bad pin lets nothing through": {pinned: catalog{SigningKeys: "x"}, offered: elsewhere, inUse: inUse, want: inUse, refused: true},
	} {
		got := settings{pinned: test.pinned}.choose(test.offered, test.inUse)
		if got.catalog != test.want || got.overruled != test.overruled || (got.refused != nil) != test.refused {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

// In this spelling, an owner whose name is a number looks like a port.
func TestAPinHoldsTheBranchHoweverItsURLIsSpelt(t *testing.T) {
	inUse := hubapi.Catalog{URL: "ssh://git@git/360/prod.git", Branch: "main", Path: "./prod", HostKeys: "git " + newKey(t) + "\n"}
	s := settings{pinned: hubapi.Catalog{URL: "git@git:360/prod.git"}}
	if got := s.choose(inUse, hubapi.Catalog{}); got.catalog != inUse {
		t.Errorf("at the import: %+v", got)
	}
	offered := hubapi.Catalog{URL: "ssh://git@git/prod.git", Branch: "unreviewed", Path: "./", HostKeys: inUse.HostKeys}
	if got := s.choose(offered, inUse); got.catalog != inUse {
		t.Errorf("later: %+v", got)
	}
}

// The top of a repository may hold every cluster's folder, and a pinned URL would keep that path for good.
func TestNoPathIsGuessedWhileAHubMayNameOne(t *testing.T) {
	named := hubapi.Catalog{URL: "ssh://git@git/org/fleet.git", Branch: "live", Path: "./prod", HostKeys: "git " + newKey(t) + "\n"}
	with := func(change func(*hubapi.Catalog)) hubapi.Catalog { c := named; change(&c); return c }
	for name, test := range map[string]struct {
		hasHub  bool
		offered hubapi.Catalog
		pins    map[string]string
		// want is zero if Flux has to wait.
		want hubapi.Catalog
	}{
		"the hub has yet to answer":    {hasHub: true},
		"the path alone is pinned":     {hasHub: true, pins: map[string]string{"path": "prod"}},
		"it names another repository":  {hasHub: true, offered: with(func(c *hubapi.Catalog) { c.URL = "ssh://git@git/org/other.git" })},
		"what it names cannot be used": {hasHub: true, offered: with(func(c *hubapi.Catalog) { c.Path = "../prod" })},
		"it has answered":              {hasHub: true, offered: named, want: named},
		"nothing is left to it":        {hasHub: true, pins: map[string]string{"branch": "live", "path": "prod"}, want: named},
		"there is no hub":              {want: with(func(c *hubapi.Catalog) { c.Branch, c.Path = "main", "./" })},
	} {
		t.Run(name, func(t *testing.T) {
			pins := map[string]string{"url": named.URL, "host-keys": named.HostKeys}
			maps.Copy(pins, test.pins)
			routes := http.NewServeMux()
			routes.HandleFunc("GET /api/v1/namespaces/own/configmaps/"+storeName, func(w http.ResponseWriter, _ *http.Request) {
				_, _ = w.Write(encode(tree{"data": pins}))
			})
			server := httptest.NewServer(routes)
			defer server.Close()
			client, err := kube.New(&rest.Config{Host: server.URL})
			must(t, err)
			p := &pass{keeper: &keeper{api: api{client}, Options: Options{
				Namespace: "own", HasHub: func(context.Context) (bool, error) { return test.hasHub, nil },
			}}}
			wanted, err := p.prepare(t.Context(), test.offered)
			if refused, _ := errors.AsType[refusal](err); test.want.URL == "" && (wanted || refused.reason != "AwaitingHub") ||
				test.want.URL != "" && (!wanted || p.choice.catalog != test.want) {
				t.Errorf("got %v, %v, with the branch %s and the path %s", wanted, err, p.choice.catalog.Branch, p.choice.catalog.Path)
			}
		})
	}
}

// Whoever sets a pin or a pause and then changes Flux must not meet a pass that saw only the change.
func TestAPassEndsIfTheSettingsChangedWhileItLookedAtFlux(t *testing.T) {
	for key, value := range map[string]string{"paused": "true", "deploy-key": newKey(t)} {
		routes := http.NewServeMux()
		routes.HandleFunc("GET /api/v1/namespaces/own/configmaps/"+storeName, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write(encode(tree{"data": tree{key: value}}))
		})
		routes.HandleFunc("GET /api/v1/namespaces/"+namespace+"/pods", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("{}")) })
		server := httptest.NewServer(routes)
		t.Cleanup(server.Close)
		client, err := kube.New(&rest.Config{Host: server.URL})
		must(t, err)
		p := &pass{keeper: &keeper{api: api{client}, Options: Options{Namespace: "own", Hub: new(hublink.Holder)}}, state: new(state)}
		if err := p.run(t.Context()); !errors.Is(err, errSettingsChanged) {
			t.Errorf("%s was set meanwhile, and the pass went on to: %v", key, err)
		}
	}
}

// Flux prefers each of these to the branch, so it would apply the new path of the old source, and prune by it.
func TestANewBranchReplacesEveryOtherReference(t *testing.T) {
	for name, value := range map[string]string{"name": "refs/heads/main", "tag": "v1", "semver": "1.x", "commit": "abc"} {
		s := newScene(t)
		s.edit(rootSource, spec(tree{"ref": tree{name: value}}))
		to := s.state.Catalog
		to.Branch, to.Path = "next", "./next"
		changes, err := s.changesFor(s.state.Catalog, to)
		must(t, err)
		for _, c := range changes {
			s.edit(c.object, c.patch)
		}
		if got := string(encode(field[tree](s.live[rootSource], "spec")["ref"])); got != `{"branch":"next"}` {
			t.Errorf("the reference is %s", got)
		}
	}
}

// Flux keeps the old source's files until it has the new one's, and would prune by the new path in those.
func TestANewPathWaitsForASourceThatIsNotFetchedYet(t *testing.T) {
	fetched := failing("Ready", "True", "")
	for name, test := range map[string]struct {
		source []tree
		waits  bool
	}{
		"fetched":             {[]tree{fetched}, false},
		"cannot be fetched":   {[]tree{unreachable}, true},
		"a new URL, untried":  {[]tree{fetched, {"metadata": tree{"generation": 2}}}, true},
		"a new host, untried": {[]tree{fetched, annotations(tree{requestAnnotation: "now"})}, true},
	} {
		s := newScene(t)
		s.edit(rootSource, test.source...)
		to := s.state.Catalog
		to.Path = "./next"
		changes, err := s.changesFor(s.state.Catalog, to)
		must(t, err)
		for _, c := range changes {
			s.edit(c.object, c.patch)
		}
		if waits := field[struct{ Suspend bool }](s.live[rootKustomization], "spec").Suspend; waits != test.waits || s.suspended() {
			t.Errorf("%s: waits is %v", name, waits)
		}
	}
}

func TestSettings(t *testing.T) {
	key := newKey(t)
	got, err := parseSettings(map[string][]byte{
		"paused": []byte("\xff\xfet\x00r\x00u\x00e\x00\r\x00\n\x00"), "branch": []byte("\ufeff main\r\n"), "deploy-key": []byte(key + " comment\n"),
	})
	if want := (settings{paused: true, pinned: hubapi.Catalog{Branch: "main"}, deployKey: ssh.FingerprintSHA256(parseKey(t, key))}); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	for key, value := range map[string]string{"signing-key": key, "signing-keys": " \n", "paused": "later", "deploy-key": "x"} {
		if _, err := parseSettings(map[string][]byte{key: []byte(value)}); err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("%s=%q: %v", key, value, err)
		}
	}
}

func TestChooseIdentity(t *testing.T) {
	own, _ := chooseIdentity(nil, nil, "", "")
	other, _ := chooseIdentity(nil, nil, "", "")
	given, pin := publicHalf(own), ssh.FingerprintSHA256(parseKey(t, publicHalf(own)))
	for name, test := range map[string]struct {
		stored, inFlux []byte
		given, pinned  string
		want           []byte
	}{
		"Flux's Secret was deleted":       {own, nil, given, "", own},
		"Flux's key is damaged":           {own, []byte("x"), given, "", own},
		"Flux's key was replaced":         {own, other, given, "", other},
		"the stored key was replaced":     {other, own, given, "", other},
		"an adopted Flux keeps its key":   {nil, other, "", "", other},
		"a pinned key was replaced":       {own, other, given, pin, own},
		"a pinned key is not made afresh": {nil, own, given, pin, own},
	} {
		if got, err := chooseIdentity(test.stored, test.inFlux, test.given, test.pinned); err != nil || !bytes.Equal(got, test.want) {
			t.Errorf("%s: got %s, %v", name, publicHalf(got), err)
		}
	}
	if got, err := chooseIdentity(nil, own, given, ""); err != nil || publicHalf(got) == "" || publicHalf(got) == given {
		t.Errorf("removing the stored key did not rotate it: %v", err)
	}
	if _, err := chooseIdentity(other, other, given, pin); err == nil {
		t.Error("a key that is not the pinned one was taken")
	}
}

func TestSigningKeyFiles(t *testing.T) {
	const pgp = "-----BEGIN PGP PUBLIC KEY BLOCK-----\n\nAAAA\n-----END PGP PUBLIC KEY BLOCK-----\n"
	files := signingKeyFiles(pgp + "ssh-ed25519 A\n" + pgp + "ssh-ed25519 B\n")
	if len(files) != 3 || string(files["key-0.asc"]) != pgp || string(files["key-2.asc"]) != pgp || string(files["keys.sshpub"]) != "ssh-ed25519 A\nssh-ed25519 B\n" {
		t.Errorf("got %q", files)
	}
}
