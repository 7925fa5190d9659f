package pam

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"lanyard.dev/lanyard/internal/host/marked"
)

// maxDepth is PAM's own limit on nested files.
const maxDepth = 16

// A reader finds files as PAM does, and remembers every path that it tried.
type reader struct {
	// root is empty but in tests.
	root  string
	tried []string
}

// vendorFolders hold the distribution's files, which those in /etc/pam.d override.
func vendorFolders() []string {
	return []string{"/usr/lib/pam.d", "/usr/lib64/pam.d", "/usr/etc/pam.d", "/usr/share/pam/pam.d", "/usr/share/pam.d"}
}

// find returns the first file of this name in the folders, or an empty path.
func (r *reader) find(name string, folders []string) (path, text string) {
	if filepath.IsAbs(name) {
		folders = []string{"/"}
	}
	for _, folder := range folders {
		path = filepath.Join(folder, name)
		r.tried = append(r.tried, path)
		if data, err := os.ReadFile(r.root + path); err == nil {
			return path, string(data)
		}
	}
	return "", ""
}

func (r *reader) included(name string) string {
	_, text := r.find(name, append([]string{filepath.Dir(Path)}, vendorFolders()...))
	return text
}

func parseRules(text string) []rule {
	var rules []rule
	var pending string
	for line := range strings.Lines(text) {
		code, _, _ := strings.Cut(line, "#")
		if start, continues := strings.CutSuffix(strings.TrimSpace(code), `\`); continues {
			pending += start + " "
			continue
		}
		if words := strings.Fields(pending + code); len(words) > 1 {
			rules = append(rules, words)
		}
		pending = ""
	}
	return rules
}

// accountStack returns the account rules in the order in which PAM runs them, with each include
// replaced by its rules. A substack stays one rule, as it is to a jump.
func (r *reader) accountStack(text string, depth int) ([]rule, error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("%s: includes nest too deeply", Path)
	}
	var stack []rule
	for _, current := range parseRules(text) {
		var name string
		switch {
		case current[0] == "@include":
			name = current[1]
		case !current.in("account"):
			continue
		case strings.EqualFold(current[1], "include"):
			name = current[2]
		default:
			stack = append(stack, current)
			continue
		}
		inner, err := r.accountStack(r.included(name), depth+1)
		if err != nil {
			return nil, err
		}
		stack = append(stack, inner...)
	}
	return stack, nil
}

// accountRules is accountStack with each substack replaced too.
func (r *reader) accountRules(text string, depth int) (rules []rule) {
	stack, _ := r.accountStack(text, depth) // PAM runs nothing that is nested more deeply
	for _, current := range stack {
		if strings.EqualFold(current[1], "substack") {
			rules = append(rules, r.accountRules(r.included(current[2]), depth+1)...)
		} else {
			rules = append(rules, current)
		}
	}
	return rules
}

// option returns the value of the module's argument NAME=VALUE, or "".
func (r rule) option(name string) string {
	for _, word := range r {
		if value, ok := strings.CutPrefix(word, name+"="); ok {
			return value
		}
	}
	return ""
}

// heedsBoot reports whether the rule is a pam_nologin that looks at /run/nologin.
func (r rule) heedsBoot() bool {
	return slices.ContainsFunc(r, func(word string) bool { return strings.HasSuffix(word, "pam_nologin.so") }) && r.option("file") == ""
}

// bootStack returns the account rules for a service whose pam_nologin is in a file that others share,
// or that cannot be written. While /run/nologin exists, the logins run a copy of the site's stack that
// heeds only /etc/nologin. "done" ends the stack there, and keeps any failure before it.
func bootStack(stack []rule, list string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "account [auth_err=ignore default=%d] pam_succeed_if.so quiet user notin %s\n", len(stack)+2, list)
	fmt.Fprintf(&text, "account [auth_err=ignore default=%d] %s\n", len(stack)+1, whileBooting)
	for _, current := range stack {
		if text.WriteString(strings.Join(current, " ")); current.heedsBoot() {
			text.WriteString(" file=/etc/nologin")
		}
		text.WriteString("\n")
	}
	return text.String() + "account [success=done default=die] pam_permit.so\n"
}

// linkBootStack puts bootStack's rules ahead of all others, where no jump can cross them.
func linkBootStack(text string) string {
	offset := 0
	for line := range strings.Lines(text) {
		if code := strings.TrimSpace(line); code != "" && code[0] != '#' {
			break
		}
		offset += len(line)
	}
	return marked.Insert(text, offset, "account include "+rulesName+"\n")
}
