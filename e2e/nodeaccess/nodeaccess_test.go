package nodeaccess_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"lanyard.dev/lanyard/deploy"
	"lanyard.dev/lanyard/e2e/accesslab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/internal/cluster/nodeaccess"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/testutil/testkeys"
)

func TestMain(m *testing.M) { lab.Main(m) }

// installClusterRole applies the cluster manifest in a namespace of its own. What scenarios share stays afterwards.
func installClusterRole(t lab.T, image string, withPods bool) (namespace string) {
	t.Helper()
	namespace = accesslab.Unique("access")
	manifest, err := deploy.Cluster(image, namespace)
	if err != nil {
		t.Fatalf("%v", err)
	}
	if !withPods {
		manifest = manifest[:strings.LastIndex(manifest, "\n---\n")]
	}
	t.Cleanup(func() {
		lab.TryKubectl(t, "", "delete", "--wait=false", "namespace/"+namespace, "clusterrolebinding/lanyard-cluster:"+namespace,
			"clusterrolebinding/lanyard-flux:"+namespace, "clusterrolebinding/lanyard-authority:"+namespace)
	})
	lab.FeedKubectl(t, manifest, "apply", "-f", "-")
	lab.Kubectl(t, "wait", "--for=condition=Established", "--timeout=3m", "crd", nodeaccess.CRD)
	accesslab.InstallGuard(t)
	return namespace
}

func nodeAccess(name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: lanyard.dev/v1, kind: NodeAccess, metadata: {name: %s}, spec: {%s}}", name, spec)
}

func selecting(batch string) string {
	return fmt.Sprintf("nodeSelector: {matchLabels: {%s: %s}}", accesslab.BatchLabel, batch)
}

// awaitStatus waits for a status of the present spec that reads "CONFIRMED/NODES REASON: MESSAGE" and holds the phrases.
func awaitStatus(t lab.T, name string, phrases ...string) (access nodeaccess.NodeAccess) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("the status %q", phrases), func() error {
		access = nodeaccess.NodeAccess{}
		if err := json.Unmarshal([]byte(lab.Kubectl(t, "get", "nodeaccess", name, "-o", "json")), &access); err != nil {
			return err
		}
		ready := meta.FindStatusCondition(access.Status.Conditions, "Ready")
		if ready == nil || access.Status.ObservedGeneration != access.Generation {
			return fmt.Errorf("it is behind: %+v", access.Status)
		}
		got := fmt.Sprintf("%d/%d %s: %s", access.Status.Confirmed, access.Status.Nodes, ready.Reason, ready.Message)
		if slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(got, phrase) }) {
			return fmt.Errorf("it is %q", got)
		}
		return nil
	})
	return access
}

func awaitGrants(t lab.T, node string, want ...string) {
	t.Helper()
	client := accesslab.Client(t)
	lab.Eventually(t, fmt.Sprintf("the grants %q on %s", want, node), func() error {
		object, err := client.Nodes().Get(context.Background(), node)
		if got := slices.Sorted(maps.Keys(receipt.Grants(object.Annotations))); err == nil && !slices.Equal(got, want) {
			err = fmt.Errorf("it has %q", got)
		}
		return err
	})
}

func TestNodeAccess(t *testing.T) {
	lab.Lock(t, "nodeaccess")
	namespace := installClusterRole(t, lab.LoadProductImage(t, "lanyard", lab.ControlPlane(t), lab.SharedWorker(t)), true)
	host := accesslab.NewNode(t, "")
	keeper, operator := accesslab.NewUser(t, "lanyard-access-admin"), accesslab.NewUser(t, "lanyard-operator")
	// Another scenario's cluster role may do the work too, but this one must be among them.
	accesslab.Await(t, "a leader", "lanyard", "get", "leases", "-n", namespace)

	name, alice, bob := accesslab.Unique("team"), lab.NewKey(t), lab.NewKey(t)
	t.Cleanup(func() { lab.TryKubectl(t, "", "delete", "nodeaccess", name) })
	apply := func(t *testing.T, spec string) {
		t.Helper()
		accesslab.Expect(t, keeper.Kubectl(nodeAccess(name, spec), "apply", "-f", "-"), 0)
	}
	keys := func(lines ...string) string { return "keys: ['" + strings.Join(lines, "', '") + "'], " }
	refused := func(t *testing.T, key lab.Key) {
		t.Helper()
		lab.Eventually(t, "the key refused", func() error {
			if got := host.SSH(t, key, "lanyard", "true"); !got.Denied() {
				return fmt.Errorf("%v", got)
			}
			return nil
		})
	}
	label := accesslab.BatchLabel + "=" + name

	t.Run("reaches a node as it is selected", func(t *testing.T) {
		apply(t, keys(alice.Public, bob.Public)+selecting(name))
		awaitStatus(t, name, "0/0 NoNodes")
		accesslab.Expect(t, accesslab.Admin(t).Try("revoke", "--key", alice.Fingerprint, "--all", "--wait", "0"), 1, "the NodeAccess "+name+" selects no node now")
		accesslab.Expect(t, operator.Try("revoke", "--key", alice.Fingerprint, host.Name), 0)
		refused(t, alice)
		accesslab.Expect(t, operator.Kubectl("", "label", "node", host.Name, label), 0)
		access := awaitStatus(t, name, "1/1 Confirmed")
		accesslab.Expect(t, host.SSH(t, alice, "lanyard", "true"), 0)
		if !meta.IsStatusConditionTrue(access.Status.Conditions, "SelectorProtected") {
			t.Errorf("a warning without cause: %+v", access.Status)
		}
	})

	t.Run("reaches new and re-created Nodes, and counts receipts", func(t *testing.T) {
		for range 2 {
			t.Run("a Node with no agent", func(t *testing.T) {
				bare := accesslab.BareNodes(t, name, 1, nil)[0]
				awaitGrants(t, bare, "access."+name)
				awaitStatus(t, name, "1/2 Unconfirmed", bare+": no receipt yet")
			})
		}
		awaitStatus(t, name, "1/1 Confirmed")
	})

	t.Run("revoke names it", func(t *testing.T) {
		accesslab.Expect(t, operator.Try("revoke", "--key", bob.Fingerprint, host.Name), 1, "the NodeAccess "+name+" brings the key back")
		accesslab.Expect(t, operator.Try("revoke", "access."+name, host.Name), 1, "the NodeAccess "+name+" brings the key back")
		accesslab.Expect(t, operator.Try("revoke", "--key", lab.NewKey(t).Fingerprint, host.Name), 0)
		lab.Eventually(t, "the key back", func() error { return host.SSH(t, bob, "lanyard", "true").Err() })
	})

	t.Run("follows a change, and a bad key hides no other", func(t *testing.T) {
		apply(t, keys(alice.Public, "no-ptty "+bob.Public)+selecting(name))
		awaitStatus(t, name, "1/1 Invalid", "keys[1]", "no-ptty")
		refused(t, bob)
		accesslab.Expect(t, host.SSH(t, alice, "lanyard", "true"), 0)
		apply(t, keys(alice.Public)+"logins: [root], "+selecting(name))
		awaitStatus(t, name, "0/1 Unconfirmed", "does not allow the login root")
	})

	t.Run("expires", func(t *testing.T) {
		apply(t, keys(alice.Public)+fmt.Sprintf("expiry: '%s', ", time.Now().Add(2*time.Second).Format(time.RFC3339))+selecting(name))
		awaitStatus(t, name, "Expired")
		awaitGrants(t, host.Name)
	})

	t.Run("warns of a selector on other labels", func(t *testing.T) {
		apply(t, keys(alice.Public)+"nodeSelector: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: ["+host.Name+"]}]}")
		warning := meta.FindStatusCondition(awaitStatus(t, name, "1/1 Confirmed").Status.Conditions, "SelectorProtected")
		if warning == nil || warning.Status != "False" || !strings.Contains(warning.Message, "kubernetes.io/hostname") {
			t.Errorf("got %+v", warning)
		}
	})

	t.Run("needs grant-ssh on all nodes", func(t *testing.T) {
		author := accesslab.NewUser(t, "", `{apiGroups: [lanyard.dev], resources: [nodeaccesses], verbs: ["*"]}`,
			`{apiGroups: [""], resources: [nodes], resourceNames: [`+host.Name+`], verbs: [patch, grant-ssh]}`)
		const refusal = "grant-ssh on all nodes"
		accesslab.Expect(t, author.Kubectl(nodeAccess(name+"-own", keys(bob.Public)+selecting(name)), "create", "--dry-run=server", "-f", "-"), 1, refusal)
		accesslab.Expect(t, author.Kubectl(nodeAccess(name, keys(bob.Public)+selecting(name)), "apply", "-f", "-"), 1, refusal)
		accesslab.Expect(t, author.Kubectl("", "delete", "nodeaccess", name), 1, refusal)
	})

	t.Run("the garbage collector may tidy one, and not change it", func(t *testing.T) {
		collect := func(args ...string) lab.Result {
			return lab.TryKubectl(t, "", append(args, "--dry-run=server", "--as=system:serviceaccount:kube-system:generic-garbage-collector")...)
		}
		accesslab.Expect(t, collect("patch", "nodeaccess", name, "--type=merge", "-p", `{"metadata":{"finalizers":["orphan"]}}`), 0)
		accesslab.Expect(t, collect("delete", "nodeaccess", name), 0)
		accesslab.Expect(t, collect("patch", "nodeaccess", name, "--type=merge", "-p", `{"spec":{"logins":["root"]}}`), 1, "grant-ssh on all nodes")
	})

	t.Run("a misspelt selector never selects every node", func(t *testing.T) {
		create := func(name, selector string) lab.Result {
			return keeper.Kubectl(nodeAccess(name, keys(bob.Public)+selector), "create", "--validate=false", "--dry-run=server", "-f", "-")
		}
		for _, selector := range []string{"", "nodeSelector: {pool: db}", "nodeSelector: {matchLabels: {}, matchExpression: []}"} {
			accesslab.Expect(t, create("misspelt", selector), 1, "nodeSelector")
		}
		accesslab.Expect(t, create("everywhere", "nodeSelector: {}"), 0)
		accesslab.Expect(t, create(strings.Repeat("n", 57), "nodeSelector: {}"), 1, "56 characters")
	})

	// The API server drops a null, as a template leaves where a value is unset.
	t.Run("a blank is refused", func(t *testing.T) {
		dryRun := func(name, selector string, verb ...string) lab.Result {
			return keeper.Kubectl(nodeAccess(name, keys(bob.Public)+"nodeSelector: "+selector), append(verb, "--dry-run=server", "-f", "-")...)
		}
		for _, selector := range []string{"{matchLabels: null}", "{matchLabels: {tier: null}}", "{matchExpressions: null}", "{matchLabels: {}, matchExpressions: []}"} {
			accesslab.Expect(t, dryRun("blank", selector, "create"), 1, "nodeSelector")
			accesslab.Expect(t, dryRun("blank", selector, "apply", "--server-side"), 1, "nodeSelector")
			accesslab.Expect(t, dryRun(name, selector, "apply"), 1, "nodeSelector")
		}
		accesslab.Expect(t, dryRun("blank", "{matchLabels: {zone: a, tier: null}}", "create"), 1, "nodeSelector")
		for _, field := range []string{"expiry", "logins"} {
			accesslab.Expect(t, dryRun("blank", "{}, "+field+": null", "apply", "--server-side"), 1, "is blank; for the default")
		}
		accesslab.Expect(t, dryRun("fine", "{matchLabels: {tier: ''}, matchExpressions: []}", "create"), 0)
		accesslab.Expect(t, dryRun("fine", "{matchLabels: null, matchExpressions: [{key: tier, operator: Exists}]}", "create"), 0)
	})

	t.Run("removes only what it wrote", func(t *testing.T) {
		line := testkeys.Line("by hand")
		lab.Kubectl(t, "annotate", "node", host.Name, receipt.GrantPrefix+"carol="+line, receipt.GrantPrefix+"access.by-hand="+line)
		apply(t, keys(alice.Public)+selecting(name))
		awaitStatus(t, name, "1/1 Confirmed")
		lab.Kubectl(t, "label", "node", host.Name, accesslab.BatchLabel+"-")
		awaitGrants(t, host.Name, "access.by-hand", "carol")
		lab.Kubectl(t, "label", "node", host.Name, label)
		awaitGrants(t, host.Name, "access.by-hand", "access."+name, "carol")

		// The deletion happens while this cluster role is away.
		lab.Kubectl(t, "scale", "-n", namespace, "deployment/lanyard-cluster", "--replicas=0")
		lab.Kubectl(t, "delete", "pods", "-n", namespace, "--all")
		accesslab.Expect(t, keeper.Kubectl("", "delete", "nodeaccess", name), 0)
		lab.Kubectl(t, "scale", "-n", namespace, "deployment/lanyard-cluster", "--replicas=1")
		awaitGrants(t, host.Name, "access.by-hand", "carol")
		refused(t, alice)
	})
}
