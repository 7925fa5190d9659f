package sessions

import (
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

// savePeople writes without the tracker's lock, since this disk may be slow.
func (t *Tracker) savePeople() {
	t.savingPeople.Lock()
	defer t.savingPeople.Unlock()
	t.mu.Lock()
	people := t.people
	t.people.unsaved = false
	t.mu.Unlock()
	if people.unsaved {
		_ = people.save(t.peoplePath())
	}
}

// publishPeople lets the recorder, which reads the file, name whoever logs in as soon as their grant
// is confirmed. A disk that hangs delays the confirmation by a second at most.
func (t *Tracker) publishPeople() {
	t.mu.Lock()
	unsaved := t.people.unsaved
	t.mu.Unlock()
	if !unsaved {
		return
	}
	saved := make(chan struct{})
	go func() {
		defer close(saved)
		t.savePeople()
	}()
	select {
	case <-saved:
	case <-time.After(time.Second):
	}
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
