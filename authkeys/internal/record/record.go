// Package record is the format of the cache: lines that each carry their own version and checksum,
// so that damage to one costs no other, and no record depends on another to be refused.
//
// A record is one line of fields separated by the byte 0x1F: a CRC-32 of the rest, the version, a kind,
// and that kind's fields. A key record holds every restriction on its key, so the loss of another record
// never widens access. The node record is written last, and names the Node and counts the others.
//
// It is on the path of every login; see package lookup before adding an import.
package record

import (
	"hash/crc32"
	"slices"
	"strconv"
	"unsafe"
)

const (
	// Header is the file's first line. It is a comment: readers go by each record's version.
	Header = "# Lanyard key cache, format 1. Do not edit.\n"
	// Struck overwrites the checksum of a record to remove it in place.
	Struck = "########"

	version = "1"
	// separator is a control character, which no grant can hold.
	separator = '\x1f'
)

// The kinds of record.
const (
	KindKey     = "key"
	KindContact = "contact"
	KindNode    = "node"
	KindDenied  = "denied"
	KindBarred  = "barred"
	KindLimit   = "limit"

	KindDeniedLocally = "denied-locally"
	KindRevoked       = "revoked"
	KindUnsaved       = "unsaved"
)

// Encode returns a record's line, with its line end.
func Encode(kind string, fields ...string) string {
	payload := []byte(version + string(separator) + kind)
	for _, field := range fields {
		payload = append(append(payload, separator), field...)
	}
	return checksum(string(payload)) + string(separator) + string(payload) + "\n"
}

// Decode reads a line without its line end. ok is false unless the record is whole and of this version.
func Decode(line string) (kind string, fields []string, ok bool) {
	sum, payload, _ := Cut(line, separator)
	fields = slices.Collect(Split(payload, separator))
	if len(fields) < 3 || fields[0] != version || sum != checksum(payload) {
		return "", nil, false
	}
	return fields[1], fields[2:], true
}

// Peek returns a line's kind and its subject, without checking or copying anything. The subject of
// a Key is its blob, and that of any other record its first field.
func Peek(line string) (kind, subject string) {
	_, line, _ = Cut(line, separator) // the checksum
	_, line, _ = Cut(line, separator) // the version
	if kind, line, _ = Cut(line, separator); kind == KindKey {
		_, line, _ = Cut(line, separator) // the type
	}
	subject, _, _ = Cut(line, separator)
	return kind, subject
}

func checksum(payload string) string {
	const leadingOne = 1 << 32 // keeps the leading zeros
	// An authority's record holds every denial, so a copy would be costly.
	sum := crc32.ChecksumIEEE(unsafe.Slice(unsafe.StringData(payload), len(payload)))
	return strconv.FormatUint(leadingOne|uint64(sum), 16)[1:]
}

// A Key is a grant, compiled so that answering sshd needs no parser.
type Key struct {
	Type, Blob string
	// Logins are those that the node allows, separated by commas.
	Logins string
	// Expiry is in Unix seconds, or 0 for never.
	Expiry int64
	// Denied marks a denied key. An authority has the fingerprints of all denied keys in Except,
	// separated by commas, since it may have signed any of them.
	Denied bool
	Except string
	// Bars has the certificates that an authority refuses, separated by commas: the fingerprint of a
	// key, or ID@TIME for those of a key id, in base64, that were issued up to a time in Unix nanoseconds.
	Bars string
	// Leased marks a grant that lasts only as long as a Contact says.
	Leased bool
	// Authority marks cert-authority, and Principals one that names its principals.
	Authority, Principals bool
	Local                 bool
	// Options are for sshd, and OwnOptions are Lanyard's, both as they stand in a line.
	Options, OwnOptions string
	Name, Comment       string
}

type flag struct {
	letter byte
	set    *bool
}

func (k *Key) flags() [5]flag {
	return [...]flag{{'t', &k.Leased}, {'a', &k.Authority}, {'p', &k.Principals}, {'l', &k.Local}, {'d', &k.Denied}}
}

// Encode returns the key's line.
func (k Key) Encode() string {
	letters := ""
	for _, f := range k.flags() {
		if *f.set {
			letters += string(f.letter)
		}
	}
	fields := []string{
		k.Type, k.Blob, k.Logins, strconv.FormatInt(k.Expiry, 10), k.Except, letters, k.Options, k.OwnOptions, k.Name, k.Comment,
	}
	if k.Bars != "" {
		fields = append(fields, k.Bars) // a reader that knows no bars refuses the longer record
	}
	return Encode(KindKey, fields...)
}

// DecodeKey reads the fields of a record of KindKey.
func DecodeKey(f []string) (Key, bool) {
	if len(f) != 10 && len(f) != 11 {
		return Key{}, false
	}
	expiry, err := strconv.ParseInt(f[3], 10, 64)
	k := Key{Type: f[0], Blob: f[1], Logins: f[2], Expiry: expiry, Except: f[4], Options: f[6], OwnOptions: f[7], Name: f[8], Comment: f[9]}
	if len(f) == 11 {
		k.Bars = f[10]
	}
	for _, flag := range k.flags() {
		_, _, *flag.set = Cut(f[5], flag.letter)
	}
	return k, err == nil
}

// A Contact holds times in Unix seconds, or 0 where they are unknown or not limited.
type Contact struct {
	// Last is when the API server last confirmed the grants, and LeaseEnd when leased ones lapse.
	Last, LeaseEnd int64
	// Proven is a time known to have passed, whatever the wall clock says.
	Proven int64
}

// Encode returns the contact's line.
func (c Contact) Encode() string {
	return Encode(KindContact, strconv.FormatInt(c.Last, 10), strconv.FormatInt(c.LeaseEnd, 10), strconv.FormatInt(c.Proven, 10))
}

// DecodeContact reads the fields of a record of KindContact.
func DecodeContact(f []string) (Contact, bool) {
	var c Contact
	targets := []*int64{&c.Last, &c.LeaseEnd, &c.Proven}
	if len(f) != len(targets) {
		return c, false
	}
	for i, target := range targets {
		var err error
		if *target, err = strconv.ParseInt(f[i], 10, 64); err != nil {
			return Contact{}, false
		}
	}
	return c, true
}
