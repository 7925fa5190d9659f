package pam

import (
	"cmp"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A match is what the text of a rule shows. DNS and netgroups are not asked, so their names are a maybe.
type match int

const (
	no match = iota
	maybe
	yes
)

func matchIf(holds bool) match {
	if holds {
		return yes
	}
	return no
}

// An accessRule is a line of access.conf.
type accessRule struct {
	text    string
	admits  bool
	user    match
	origins []string
}

// An accessTable has the rules that may apply to one login. The first that matches decides.
type accessTable []accessRule

// Access has a table for each pam_access among sshd's account rules.
type Access []accessTable

// ReadAccess returns what pam_access has to say about a login that is in these groups.
func ReadAccess(login string, groups []string) Access { return new(reader).access(login, groups) }

func (r *reader) access(login string, groups []string) (access Access) {
	text, _, _ := r.siteText()
	for _, module := range r.accountRules(text, 0) {
		if !slices.ContainsFunc(module, func(word string) bool { return filepath.Base(word) == "pam_access.so" }) {
			continue
		}
		paths, _ := filepath.Glob(r.root + "/etc/security/access.d/*.conf")
		paths = slices.Insert(paths, 0, r.root+"/etc/security/access.conf")
		if path := module.option("accessfile"); path != "" {
			paths = []string{r.root + path}
		}
		var table accessTable
		for _, path := range paths {
			rules, _ := os.ReadFile(path)
			table = append(table, parseAccess(string(rules), module, login, groups)...)
		}
		access = append(access, table)
	}
	return access
}

// parseAccess reads a table with the options of the rule that runs pam_access.
func parseAccess(text string, module rule, login string, groups []string) (table accessTable) {
	fieldSeparators, listSeparators := cmp.Or(module.option("fieldsep"), ":"), cmp.Or(module.option("listsep"), ", \t")
	words := func(list string) []string {
		return strings.FieldsFunc(strings.TrimSpace(list), func(c rune) bool { return strings.ContainsRune(listSeparators, c) })
	}
	isLogin := func(word string) match {
		word = strings.TrimSpace(word)
		group := strings.Trim(word, "()")
		switch {
		case strings.EqualFold(word, login):
			return yes
		case group == word && slices.Contains(module, "nodefgroup") && !strings.Contains(word, "@"):
			return no
		case slices.Contains(groups, group):
			return yes
		// The list of groups does not show where a name with a space ends, and a directory may ignore case.
		case len(groups) == 0, strings.ContainsAny(word, "@ "), len(word)-len(group) == 1,
			slices.ContainsFunc(groups, func(name string) bool { return strings.EqualFold(name, group) }):
			return maybe
		}
		return no
	}
	for line := range strings.Lines(text) {
		if line[0] != '+' && line[0] != '-' {
			continue
		}
		line = strings.TrimSpace(line)
		_, rest := cutAny(line, fieldSeparators)
		users, origins := cutAny(rest, fieldSeparators)
		if user := matchList(words(users), isLogin); user != no {
			table = append(table, accessRule{text: line, admits: line[0] == '+', user: user, origins: words(origins)})
		}
	}
	return table
}

func cutAny(text, separators string) (before, after string) {
	if i := strings.IndexAny(text, separators); i >= 0 {
		return text[:i], text[i+1:]
	}
	return text, ""
}

// matchList reads a list with its keywords, ALL and EXCEPT.
func matchList(words []string, matchWord func(string) match) (found match) {
	for i, word := range words {
		switch strings.ToUpper(word) {
		case "EXCEPT":
			return min(found, yes-matchList(words[i+1:], matchWord))
		case "ALL":
			found = yes
		default:
			found = max(found, matchWord(word))
		}
	}
	return found
}

// localOrigin matches the origins of logins that come over no network.
var localOrigin = regexp.MustCompile(`(?i)^(LOCAL|console|crond?|(/dev/)?(tty|pts/|vc/)[a-z]*\d*|:[\d.]+)$`)

func (r accessRule) from(client netip.Addr) match {
	return matchList(r.origins, func(origin string) match {
		first, mask, _ := strings.Cut(origin, "/")
		if dotted := net.ParseIP(mask).To4(); dotted != nil && !dotted.IsUnspecified() {
			network := net.IPNet{IP: net.ParseIP(first), Mask: net.IPMask(dotted)}
			return matchIf(network.Contains(client.AsSlice()))
		}
		if network, err := netip.ParsePrefix(origin); err == nil && network.Bits() > 0 { // PAM takes /0 for no mask
			return matchIf(network.Contains(client))
		}
		if address, err := netip.ParseAddr(origin); err == nil {
			return matchIf(address == client)
		}
		switch {
		case localOrigin.MatchString(origin):
			return no
		case strings.HasSuffix(origin, ".") && strings.Trim(origin, "0123456789.") == "":
			return matchIf(strings.HasPrefix(client.String()+".", origin))
		}
		return maybe
	})
}

// NamesOrigins reports whether a rule may treat one machine otherwise than another.
func (a Access) NamesOrigins() bool {
	return slices.ContainsFunc(slices.Concat(a...), func(r accessRule) bool {
		return slices.ContainsFunc(r.origins, func(origin string) bool {
			keyword := strings.EqualFold(origin, "ALL") || strings.EqualFold(origin, "EXCEPT")
			admitsLoopback := r.admits && (strings.HasPrefix(origin, "127.") || origin == "::1" || origin == "localhost")
			return !keyword && !admitsLoopback && !localOrigin.MatchString(origin)
		})
	})
}

// MayRefuse returns a rule that may refuse the login from client, though it worked from admitted, or "".
func (a Access) MayRefuse(client, admitted netip.Addr) (rule string) {
	for _, table := range a {
		rule = cmp.Or(rule, table.mayRefuse(client.Unmap(), admitted.Unmap()))
	}
	return rule
}

func (t accessTable) mayRefuse(client, admitted netip.Addr) string {
	// The login worked from admitted, so a refusal counts only once a rule may have told the two addresses apart.
	alike := true
	for _, r := range t {
		origin := r.from(client)
		alike = alike && (client == admitted || (origin != maybe && origin == r.from(admitted)))
		switch applies := min(r.user, origin); {
		case applies != no && !r.admits && !alike:
			return r.text
		case applies == yes:
			return ""
		}
	}
	return ""
}
