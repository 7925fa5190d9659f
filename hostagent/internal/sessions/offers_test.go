package sessions

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"lanyard.dev/lanyard/internal/admission"
	"lanyard.dev/lanyard/internal/node/loginspool"
	"lanyard.dev/lanyard/internal/testutil/testkeys"
)

// offerOf returns a certificate that is valid from second 100 to 200, offered at 150. Its deadline is
// changed to claimed after it was signed.
func offerOf(t *testing.T, key, authority string, serial uint64, signed, claimed string) offer {
	t.Helper()
	c := &ssh.Certificate{
		Key: testkeys.Signer(key).PublicKey(), Serial: serial, CertType: ssh.UserCert, ValidPrincipals: []string{"lanyard"},
		ValidAfter: 100, ValidBefore: 200,
		Permissions: ssh.Permissions{Extensions: map[string]string{admission.SessionUntilExtension: signed}},
	}
	if err := c.SignCert(rand.Reader, testkeys.Signer(authority)); err != nil {
		t.Fatal(err)
	}
	c.Extensions[admission.SessionUntilExtension] = claimed
	return offer{certificate: base64.StdEncoding.EncodeToString(c.Marshal()), at: time.Unix(150, 0)}
}

func TestOnlyTheLoginsOwnSignedCertificateSetsItsDeadline(t *testing.T) {
	own, earlier := offerOf(t, "bob", "ca", 7, "500", "500"), offerOf(t, "bob", "ca", 7, "400", "400")
	login := proof{Serial: "7", Login: loginspool.Login{Key: testkeys.Fingerprint("bob"), Authority: testkeys.Fingerprint("ca")}}
	for name, other := range map[string]offer{
		"another key":        offerOf(t, "eve", "ca", 7, "1", "1"),
		"another authority":  offerOf(t, "bob", "eve", 7, "1", "1"),
		"another serial":     offerOf(t, "bob", "ca", 8, "1", "1"),
		"a changed deadline": offerOf(t, "bob", "ca", 7, "500", "1"),
		"an expired one":     {certificate: earlier.certificate, at: time.Unix(200, 0)},
		"a plain key":        {certificate: testkeys.Blob("bob")},
		"no key":             {certificate: "?"},
	} {
		if alone, after := (offers{other}).complete(login).SessionEnd, (offers{own, other}).complete(login).SessionEnd; alone != 0 || after != 500 {
			t.Errorf("%s: %d alone, and %d after the login's own", name, alone, after)
		}
	}
	if got := (offers{earlier, own}).complete(login).SessionEnd; got != 500 {
		t.Errorf("of two with one serial, got %d and not the last one's", got)
	}
}

func TestADeadlineOutlastsTheWaitForASecondFactor(t *testing.T) {
	log := logReader{offers: offers{offerOf(t, "bob", "ca", 7, "500", "500")}}
	var a attempt
	log.read(&a, journalEntry{Message: fmt.Sprintf("Partial publickey for root from ::1 port 5 ssh2: ED25519-CERT %s ID bob (serial 7) CA ED25519 %s",
		testkeys.Fingerprint("bob"), testkeys.Fingerprint("ca"))})
	for range maxOffers {
		log.offers = log.offers.with(offer{})
	}
	if !slices.Equal(log.offers, make(offers, maxOffers)) {
		t.Errorf("kept %d offers, or not the last", len(log.offers))
	}
	if got, done := log.read(&a, journalEntry{Message: "Accepted password for root from ::1 port 5 ssh2"}); !done || got.SessionEnd != 500 {
		t.Errorf("got %+v, %v", got, done)
	}
}
