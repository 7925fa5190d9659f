package receipt

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/internal/printable"
)

const (
	// MaxKeys is how many keys one Question can name.
	MaxKeys = 256
	// MaxAsk is the limit of an ask with its question, in bytes.
	MaxAsk = 32 << 10

	keyIDLength = 10
)

// ErrNoQuestion marks an ask that wants only a fresh receipt.
var ErrNoQuestion = errors.New("the ask holds no question")

// A Question asks the agent to try its SSH servers. It travels behind the nonce in AskAnnotation,
// which the guard lets an operator write and an agent that cannot probe takes for part of the nonce.
// It names nothing to connect to or run, and grants nothing.
type Question struct {
	// Logins are the accounts to log in as.
	Logins []string
	// Keys are the KeyIDs of granted keys to offer.
	Keys []string
	// Certificate, if set, is offered in place of the one key, its authority's.
	Certificate *ssh.Certificate
	// Source, if valid, is the caller's address, for which sshd is asked about its settings.
	Source netip.Addr
}

// KeyID shortens a fingerprint to what tells one granted key from the others.
func KeyID(fingerprint string) string {
	hash := strings.TrimPrefix(fingerprint, "SHA256:")
	return hash[:min(len(hash), keyIDLength)]
}

// Ask returns the value of AskAnnotation.
func (q Question) Ask(nonce string) string {
	values := url.Values{"probe": q.Logins, "key": q.Keys}
	if q.Certificate != nil {
		values.Set("certificate", base64.StdEncoding.EncodeToString(q.Certificate.Marshal()))
	}
	if q.Source.IsValid() {
		values.Set("source", q.Source.String())
	}
	// Words that end in a hyphen mark other kinds of ask, so no login's name may spell one.
	return nonce + "?" + strings.ReplaceAll(values.Encode(), "-", "%2D")
}

// ParseAsk returns an ask's nonce and question. It skips fields that a later release may add.
func ParseAsk(ask string) (nonce string, q Question, err error) {
	nonce, query, found := strings.Cut(ask, "?")
	nonce = printable.Clip(nonce, maxText)
	if !found {
		return nonce, q, ErrNoQuestion
	}
	if len(ask) > MaxAsk {
		return nonce, q, fmt.Errorf("the question is longer than %d bytes", MaxAsk)
	}
	values, err := url.ParseQuery(query)
	if err != nil {
		return nonce, q, errors.New("the question is damaged")
	}
	q = Question{Logins: values["probe"], Keys: values["key"]}
	if len(q.Keys) > MaxKeys {
		return nonce, Question{}, fmt.Errorf("the question names more than %d keys", MaxKeys)
	}
	if slices.ContainsFunc(q.Logins, func(login string) bool { return !authkeys.ValidLogin(login) }) {
		return nonce, Question{}, errors.New("the question names a login that is no account's name")
	}
	if values.Has("source") {
		if q.Source, err = netip.ParseAddr(values.Get("source")); err != nil || q.Source.Zone() != "" {
			return nonce, Question{}, errors.New("the question's source is no address")
		}
	}
	if values.Has("certificate") {
		blob, _ := base64.StdEncoding.DecodeString(values.Get("certificate"))
		key, _ := ssh.ParsePublicKey(blob)
		if q.Certificate, _ = key.(*ssh.Certificate); q.Certificate == nil || len(q.Keys) != 1 {
			return nonce, Question{}, errors.New("the question's certificate is damaged")
		}
	}
	return nonce, q, nil
}

// Answers reports whether the receipt is newer than the ask. Of a long ask it repeats only the start.
func (r Receipt) Answers(ask string) bool { return r.Nonce == printable.Clip(ask, maxText) }

// RepeatedWhole reports whether a receipt can repeat all of the ask.
func RepeatedWhole(ask string) bool { return len(ask) <= maxText }

// A Proof is what the node's SSH servers did when the agent tried them.
type Proof struct {
	// Nonce is that of the question.
	Nonce  string  `json:"nonce"`
	Trials []Trial `json:"trials,omitempty"`
	// Error says why nothing was tried.
	Error string `json:"error,omitempty"`
}

// An Outcome says how a whole login with a throw-away key went.
type Outcome string

// The outcomes.
const (
	// Entered means that the server admitted the key and the login's shell ran a command.
	Entered Outcome = "entered"
	Failed  Outcome = "failed"
	// Unproven means that the login was not tried, or failed in a way that another client's may not.
	Unproven Outcome = "unproven"
)

// An Offer says what became of one key of a Question.
type Offer byte

// The offers.
const (
	Accepted Offer = 'y'
	Rejected Offer = 'n'
	// Plausible is a key that the node cannot offer, and against which the server's settings have
	// nothing: an authority's, or one that is granted only from other addresses.
	Plausible Offer = 'p'
	Untried   Offer = '-'
)

// A Trial is of one login at one server.
type Trial struct {
	Login  string `json:"login"`
	Rescue bool   `json:"rescue,omitempty"`
	// Address is where the server answered, as HOST:PORT. Elsewhere says that it is none of the Node's.
	Address   string  `json:"address,omitempty"`
	Elsewhere bool    `json:"elsewhere,omitempty"`
	Outcome   Outcome `json:"outcome"`
	// Cause explains an outcome other than Entered.
	Cause string `json:"cause,omitempty"`
	// AtSource is Failed or Unproven, for SourceCause, if sshd is stricter with the question's Source than with the node.
	AtSource    Outcome `json:"atSource,omitempty"`
	SourceCause string  `json:"sourceCause,omitempty"`
	// AddressRule names what may refuse a client at another address than the node's, if anything does.
	AddressRule string `json:"addressRule,omitempty"`
	// NoSudo says why sudo failed, for a login that should have it.
	NoSudo string `json:"noSudo,omitempty"`
	// Offers has an Offer for each key of the question, and Rejection explains the first that was Rejected.
	Offers    string `json:"offers,omitempty"`
	Rejection string `json:"rejection,omitempty"`
}

// Server names the server for people.
func (t Trial) Server() string {
	if t.Rescue {
		return "rescue SSH"
	}
	return "sshd"
}

// Offer returns what became of the question's key at this index.
func (t Trial) Offer(index int) Offer {
	if index < 0 || index >= len(t.Offers) {
		return Untried
	}
	return Offer(t.Offers[index])
}

// clipped returns the proof in at most half a receipt. A trial that is left out proves nothing.
func (p Proof) clipped() Proof {
	trials, size := p.Trials, 0
	p.Trials, p.Error = nil, printable.Clip(p.Error, maxText)
	for _, t := range trials {
		t.Cause, t.NoSudo = printable.Clip(t.Cause, maxText), printable.Clip(t.NoSudo, maxText)
		t.Rejection, t.SourceCause = printable.Clip(t.Rejection, maxText), printable.Clip(t.SourceCause, maxText)
		encoded, _ := json.Marshal(t) // plain fields always encode
		if size += len(encoded); size > MaxSize/2 {
			break
		}
		p.Trials = append(p.Trials, t)
	}
	return p
}
