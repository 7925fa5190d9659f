package sshd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"lanyard.dev/lanyard/internal/host/account"
	"lanyard.dev/lanyard/internal/host/marked"
	"lanyard.dev/lanyard/internal/host/words"
)

const dropInName = "00-lanyard.conf"

// Stranger stands for every login that no Match block names.
const Stranger = "lanyard-no-such-login"

// ErrInvalid says that sshd rejects the site's own configuration.
var ErrInvalid = errors.New("sshd's configuration is invalid as it is; mend it first")

func (s Server) includePath() string { return s.Config + ".lanyard" }
func (s Server) dropInPath() string  { return filepath.Join(s.Config+".d", dropInName) }

// A Plan is a change of configuration that sshd has accepted.
type Plan struct {
	Edits Edits

	want Want
	// before has each probed login's settings without Lanyard.
	before map[string]Settings
}

// Plan finds the least intrusive place for Lanyard's lines in which they do all that is wanted and
// nothing else. sshd judges each on a copy under scratch.
func (s Server) Plan(ctx context.Context, w Want, scratch string) (Plan, error) {
	if _, err := s.Effective(ctx, Stranger); err != nil {
		if removal, _ := s.Removal(); len(removal) == 0 {
			return Plan{}, fmt.Errorf("%w: %w", ErrInvalid, err)
		}
	}
	site, err := s.site()
	if err != nil {
		return Plan{}, err
	}
	w = site.fit(w)
	scratch, err = os.MkdirTemp(scratch, "sshd-")
	if err != nil {
		return Plan{}, err
	}
	defer os.RemoveAll(scratch)

	plan, staged := Plan{want: w, before: map[string]Settings{}}, s
	if staged.Config, err = site.removal.stage(scratch, s.Config); err != nil {
		return Plan{}, err
	}
	for _, login := range append([]string{Stranger, "root"}, w.Logins...) {
		if plan.before[login], err = staged.Effective(ctx, login); err != nil {
			return Plan{}, fmt.Errorf("%w: %w", ErrInvalid, err)
		}
	}
	placements, err := s.placements(site, site.render(w, plan.before[Stranger]))
	if err != nil {
		return Plan{}, err
	}
	var failures []error
	for _, plan.Edits = range placements {
		if staged.Config, err = plan.Edits.stage(scratch, s.Config); err == nil {
			err = plan.Verify(ctx, staged)
		}
		if err == nil {
			return plan, nil
		}
		failures = append(failures, err)
	}
	return Plan{}, fmt.Errorf("found no safe place in %s: %w", s.Config, errors.Join(failures...))
}

// placements returns the ways to make text's blocks the first that sshd reads. No probe could show
// that an earlier block is harmless, since it may depend on the client's address.
func (s Server) placements(site site, text string) ([]Edits, error) {
	main, err := site.removal.read(s.Config)
	if err != nil {
		return nil, err
	}
	var all []Edits
	offer := func(ours Edits, isOurs func(directive) bool) {
		edits := maps.Clone(site.removal)
		maps.Copy(edits, ours)
		directives, err := edits.directives(s.Config)
		first := slices.IndexFunc(directives, func(d directive) bool { return d.matched })
		if err == nil && first >= 0 && isOurs(directives[first]) {
			all = append(all, edits)
		}
	}
	offerFile := func(path string, ours Edits) {
		if _, replaced := site.removal[path]; replaced || !exists(path) && exists(filepath.Dir(path)) {
			ours[path] = marked.Header + text
			offer(ours, func(d directive) bool { return d.path == path })
		}
	}
	firstMatch := len(main)
	for _, d := range site.directives {
		if d.keyword == "match" && d.path == s.Config {
			firstMatch = min(firstMatch, d.offset)
		}
		if d.keyword == "include" && !d.matched && d.path == s.Config {
			for _, pattern := range patterns(d.value) {
				offerFile(filepath.Join(filepath.Dir(pattern), dropInName), Edits{})
			}
		}
	}
	offerFile(s.includePath(), Edits{s.Config: marked.Insert(main, 0, "Include "+words.Join(s.includePath())+"\n")})
	// Before 8.4, sshd lacks Include or ignores a Match in an included file. "Match all" keeps lines
	// that someone appends later out of our block. No such sshd is tested: a wrapper stands in for one.
	offer(Edits{s.Config: marked.Insert(main, firstMatch, text+"Match all\n")},
		func(d directive) bool { return d.path == s.Config })
	if len(all) == 0 {
		return nil, fmt.Errorf("%s is in the way: it is not Lanyard's", s.includePath())
	}
	return all, nil
}

// Verify checks that the server's files have the planned effect, and no other on anyone.
func (p Plan) Verify(ctx context.Context, s Server) error {
	for _, login := range slices.Sorted(maps.Keys(p.before)) {
		after, err := s.Effective(ctx, login)
		if err != nil {
			return err
		}
		before, mayChange := p.before[login], []string{PenaltyExempt}
		for _, wanted := range p.want.settingsFor(login, before) {
			// The allow lists of all blocks that match add up, so ours need only be among them.
			if got := after.Get(wanted.keyword); got != wanted.value && !slices.Contains(after[strings.ToLower(wanted.keyword)], wanted.value) {
				return fmt.Errorf("for %s, %s would be %q instead of %q", login, wanted.keyword, got, wanted.value)
			}
			mayChange = append(mayChange, wanted.keyword)
		}
		if login != account.Login && slices.Contains(p.want.Logins, login) && isNone(before.Get(KeyCommand)) {
			mayChange = append(mayChange, KeyCommandUser)
		}
		// Old releases print the keyboard-interactive setting under a second name.
		if changed := before.differences(after, append(mayChange, "ChallengeResponseAuthentication")...); len(changed) > 0 {
			return fmt.Errorf("for %s, %s would change", login, strings.Join(changed, ", "))
		}
		if !exemptsAll(after, p.want.Exempt) && !slices.ContainsFunc(s.Args, setsExempt) {
			return fmt.Errorf("an earlier %s would hide Lanyard's", PenaltyExempt)
		}
	}
	return nil
}

func (w Want) settingsFor(login string, before Settings) []setting {
	switch {
	case !slices.Contains(w.Logins, login):
		return nil
	case login == account.Login:
		return w.grantsAlone(before)
	case isNone(before.Get(KeyCommandUser)):
		return []setting{{KeyCommand, w.command("")}, {KeyCommandUser, account.KeyUser}, verboseLog()}
	}
	return []setting{{KeyCommand, w.command(before.Get(KeyCommand))}, verboseLog()}
}

func exemptsAll(settings Settings, networks []string) bool {
	listed := strings.Split(settings.Get(PenaltyExempt), ",")
	return !settings.Knows("PerSourcePenalties") || !slices.ContainsFunc(networks, func(n string) bool { return !slices.Contains(listed, n) })
}

func setsExempt(arg string) bool {
	keyword, _ := splitLine(arg)
	return strings.EqualFold(keyword, PenaltyExempt)
}

// Current reports whether the files hold what Plan would write now. They stop doing so when a rival
// command comes, goes or changes, or a Match block gets ahead of Lanyard's.
func (s Server) Current(w Want, known Settings) (bool, error) {
	site, err := s.site()
	if err != nil {
		return false, err
	}
	placements, err := s.placements(site, site.render(site.fit(w), known))
	return slices.ContainsFunc(placements, func(edits Edits) bool { return len(edits.Pending()) == 0 }), err
}

// Pending returns the paths that the edits would change, in an order that is safe to stop in at any
// point: new files, then changed ones, then those to remove.
func (e Edits) Pending() []string {
	var added, changed, removed []string
	for _, path := range slices.Sorted(maps.Keys(e)) {
		switch text, err := (Edits{}).read(path); {
		case e[path] == Removed && err == nil:
			removed = append(removed, path)
		case e[path] == Removed:
		case err != nil:
			added = append(added, path)
		case text != e[path]:
			changed = append(changed, path)
		}
	}
	return slices.Concat(added, changed, removed)
}
