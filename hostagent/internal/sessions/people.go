package sessions

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"strings"
	"time"

	"lanyard.dev/lanyard/internal/atomicfile"
	"lanyard.dev/lanyard/internal/cluster/granttext"
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/receipt"
)

// Records say whose keys are, which the cache does not.
type Records struct {
	// Node returns the Node, or nil while the API server is out of reach.
	Node func() *kube.Meta
	// LocalUser returns the user on record for a key of a local grant.
	LocalUser func(grant, fingerprint string) string
	// IsProbe reports whether the node made the key to test a login.
	IsProbe func(fingerprint string) bool
}

const peopleVersion = 1

// people has the users of the cluster's grants, and is kept on disk for a reboot during an outage.
type people struct {
	Version int `json:"version"`
	// Users are by grant and fingerprint. Throw-away grants are left out, as their comment names the user.
	Users map[string]map[string]string `json:"users"`

	nodeVersion string
	unsaved     bool
}

func recallPeople(path string) people {
	var p people
	if data, err := os.ReadFile(path); err != nil || json.Unmarshal(data, &p) != nil || p.Version != peopleVersion {
		return people{Version: peopleVersion}
	}
	return p
}

func (p *people) follow(node *kube.Meta) {
	if node == nil || node.ResourceVersion == p.nodeVersion {
		return
	}
	users := map[string]map[string]string{}
	for name, text := range receipt.Grants(node.Annotations) {
		if strings.HasPrefix(name, granttext.TemporaryPrefix) || !strings.Contains(text, `"user"`) {
			continue
		}
		users[name] = map[string]string{}
		lines, _ := granttext.Lines(text)
		for _, l := range lines {
			users[name][l.Fingerprint()] = granttext.Person(l.Record.User)
		}
	}
	p.unsaved = p.unsaved || !maps.EqualFunc(users, p.Users, maps.Equal)
	p.Users, p.nodeVersion = users, node.ResourceVersion
}

func (p *people) save(path string) error {
	data, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, data, 0o600)
}

// savePeople returns once the file is current, so that the recorder can name whoever logs in as soon as
// their grant is confirmed. A write that hangs holds all callers up for one second in all.
func (t *Tracker) savePeople() {
	t.mu.Lock()
	if t.people.unsaved && t.savingPeople == nil {
		ctx, done := context.WithTimeout(context.Background(), time.Second)
		t.savingPeople = ctx.Done()
		go func() {
			defer done()
			t.writePeople()
		}()
	}
	saving := t.savingPeople
	t.mu.Unlock()
	if saving != nil {
		<-saving
	}
}

func (t *Tracker) writePeople() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.people.unsaved {
		people := t.people
		t.people.unsaved = false
		t.mu.Unlock() // this disk may be slow
		_ = people.save(t.peoplePath())
		t.mu.Lock()
	}
	t.savingPeople = nil
}

// nameUsers fills in the User of the ledger's lines.
func (t *Tracker) nameUsers() {
	t.people.follow(t.records.Node())
	for i := range t.Ledger.Lines {
		switch l := &t.Ledger.Lines[i]; {
		case l.Local:
			l.User = granttext.Person(t.records.LocalUser(l.Name, l.Key))
		case !strings.HasPrefix(l.Name, granttext.TemporaryPrefix):
			l.User = t.people.Users[l.Name][l.Key]
		}
	}
}
