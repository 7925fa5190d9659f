package pam

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lanyard.dev/lanyard/internal/host/marked"
)

func TestLink(t *testing.T) {
	const nologin = "account    required     pam_nologin.so\r\n"
	// In each, NOLOGIN stands for that rule, and SESSION where our session rules belong.
	for name, layout := range map[string]string{
		"Debian":            "@include common-auth\nNOLOGIN@include common-account\nsession required pam_loginuid.so\nSESSION@include common-session\n",
		"Red Hat":           "auth substack password-auth\nNOLOGINaccount include password-auth\nsession required pam_selinux.so open\nSESSIONsession include password-auth\n",
		"flat":              "# account required pam_nologin.so\nsession required pam_unix.so\nSESSION-session optional pam_systemd.so\n",
		"a site's own file": "account required pam_nologin.so file=/etc/closed\n",
		"jumps that hold":   "account [success=1 default=ignore] pam_access.so\nNOLOGINsession [default=1] pam_permit.so\nsession requisite pam_deny.so\nSESSIONsession optional pam_systemd.so\n",
	} {
		t.Run(name, func(t *testing.T) {
			original := strings.NewReplacer("NOLOGIN", nologin, "SESSION", "").Replace(layout)
			want := strings.NewReplacer(
				"NOLOGIN", marked.Replace(nologin, 0, "account substack sshd-lanyard\n"),
				"SESSION", marked.Insert("", 0, "session include sshd-lanyard\n"),
			).Replace(layout)
			once, _ := planWith(t, map[string]string{Path: original})
			got, err := planWith(t, map[string]string{Path: once.Service})
			if got.Service != want || err != nil {
				t.Errorf("got %v\n%s\nwant\n%s", err, got.Service, want)
			}
			if restored, copied, err := Unlink(got.Service); restored != original || copied || err != nil {
				t.Errorf("restored as %q, %v", restored, err)
			}
		})
	}
}

func TestLinkLeavesAJumpAlone(t *testing.T) {
	const text = "session [success=1 default=ignore] pam_succeed_if.so user ingroup wheel\nsession optional pam_systemd.so\n"
	if got, err := planWith(t, map[string]string{Path: text}); !errors.Is(err, ErrNoPlace) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestNologinInAnIncludedFile(t *testing.T) {
	const shared = "auth required pam_nologin.so\naccount [success=1 default=ignore] \\\n pam_access.so # note\r\n" +
		"account requisite pam_nologin.so successok\naccount substack system-auth\n"
	const copied = "account [success=1 default=ignore] pam_access.so\n" +
		"account requisite pam_nologin.so successok file=/etc/nologin\naccount substack system-auth\n"
	for _, include := range []string{"account include system-login\n", "@include system-login", "ACCOUNT Include /usr/lib/pam.d/system-login\n"} {
		got, err := planWith(t, map[string]string{Path: "#%PAM-1.0\n" + include, "/usr/lib/pam.d/system-login": shared})
		if want := "#%PAM-1.0\n" + marked.Insert(include, 0, "account include sshd-lanyard\n"); got.Service != want || err != nil {
			t.Errorf("got %v\n%s\nwant\n%s", err, got.Service, want)
		}
		if !strings.Contains(got.Rules, copied) || !strings.HasPrefix(got.Rules, "account [auth_err=ignore default=5] ") {
			t.Errorf("the rules are\n%s", got.Rules)
		}
		if !slices.Contains(got.Sources, "/usr/lib/pam.d/system-login") {
			t.Errorf("the sources are %v", got.Sources)
		}
	}
}

func TestNologinInASubstack(t *testing.T) {
	got, err := planWith(t, map[string]string{
		Path:               "account [success=1 default=ignore] pam_time.so\naccount substack outer\naccount required pam_access.so\n",
		"/etc/pam.d/outer": "account sufficient pam_localuser.so\naccount substack inner\naccount substack other\n",
		"/etc/pam.d/inner": "account required pam_nologin.so\naccount sufficient pam_unix.so\n",
		"/etc/pam.d/other": "account required pam_sss.so\n",
	})
	// Neither "sufficient" may end more than its substack, or pam_access would be skipped.
	const copied = `account [success=4 default=ignore] pam_time.so
account [success=3 new_authtok_reqd=ok default=ignore] pam_localuser.so
account required pam_nologin.so file=/etc/nologin
account [success=ok new_authtok_reqd=ok default=ignore] pam_unix.so
account substack other
account required pam_access.so
`
	if !strings.Contains(got.Rules, copied) || !strings.HasPrefix(got.Rules, "account [auth_err=ignore default=8] ") || got.Gap != "" {
		t.Errorf("got %v, %q\n%s", err, got.Gap, got.Rules)
	}
}

func TestASubstackThatCannotBeCopiedIsAGap(t *testing.T) {
	for _, control := range []string{"[default=reset]", "[success=2]", "[default=done]"} {
		inner := "account " + control + " pam_time.so\naccount required pam_nologin.so\n"
		got, err := planWith(t, map[string]string{Path: "account substack inner\n", "/etc/pam.d/inner": inner})
		if !strings.Contains(got.Gap, "inner") || strings.Contains(got.Rules, "pam_time") || err != nil {
			t.Errorf("%s: got %+v, %v", control, got, err)
		}
	}
}

func TestCopyFollowsTheVendorUntilItIsEdited(t *testing.T) {
	const vendors, first, second = "/usr/lib/pam.d/sshd", "account required pam_unix.so", "account required pam_time.so\n"
	made, _ := planWith(t, map[string]string{vendors: first})
	if text, copied, err := Unlink(made.Service); text != first || !copied || err != nil {
		t.Errorf("got %q, %t, %v", text, copied, err)
	}
	if got, _ := planWith(t, map[string]string{vendors: second, Path: made.Service}); !strings.HasPrefix(got.Service, second) {
		t.Errorf("it did not follow:\n%s", got.Service)
	}
	const edit = "account required pam_access.so\n"
	got, _ := planWith(t, map[string]string{vendors: second, Path: edit + made.Service})
	if text, copied, _ := Unlink(got.Service); text != edit+first || copied {
		t.Errorf("the edit is lost, or would be removed:\n%s", got.Service)
	}
}

func TestUnusableFiles(t *testing.T) {
	if _, err := planWith(t, nil); !errors.Is(err, ErrNoService) {
		t.Error(err)
	}
	if _, err := planWith(t, map[string]string{Path: "@include sshd\n"}); err == nil {
		t.Error("a file that includes itself was accepted")
	}
}

func FuzzPlanIsUndone(f *testing.F) {
	f.Add("account required pam_nologin.so\n@include common-session", "account required pam_nologin.so\n")
	f.Add("account include shared\r\naccount \\\n", "account [ pam_nologin.so\n@include\naccount substack")
	f.Fuzz(func(t *testing.T, service, shared string) {
		got, err := planWith(t, map[string]string{Path: service, "/etc/pam.d/shared": shared})
		if err != nil || strings.Contains(service, "lanyard") {
			return
		}
		if text, _, err := Unlink(got.Service); text != service || err != nil {
			t.Errorf("restored as %q, %v", text, err)
		}
	})
}

func planWith(t *testing.T, files map[string]string) (Setup, error) {
	t.Helper()
	return readerOf(t, files).plan([]string{"lanyard"}, []string{"/hook"})
}

func readerOf(t *testing.T, files map[string]string) *reader {
	t.Helper()
	r := &reader{root: t.TempDir()}
	for path, text := range files {
		if err := errors.Join(os.MkdirAll(r.root+filepath.Dir(path), 0o755), os.WriteFile(r.root+path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return r
}
