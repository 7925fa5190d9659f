package hub

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"

	"lanyard.dev/lanyard/e2e/hublab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/internal/hubproto/agentid"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

// registeredAgent registers as a cluster's role would, with no cluster behind it.
func registeredAgent(t *testing.T, admin *hubapi.Client, id string) *hubapi.Client {
	t.Helper()
	install, err := admin.CreateInstall(t.Context(), id, 0)
	must(t, err)
	address, err := url.Parse(install.URL)
	must(t, err)
	config := admin.Config()
	config.Signer = &agentid.Signer{Identity: agentid.Identity{Cluster: id}, Key: agentid.NewKey()}
	agent, err := hubapi.New(config)
	must(t, err)
	_, err = agent.Register(t.Context(), address.Query().Get("token"))
	must(t, err)
	return agent
}

func TestDeployKeyOnGitea(t *testing.T) {
	t.Parallel()
	gitea := hublab.StartGitea(t)
	repository := gitea.NewRepository(t, "prod")
	commit := repository.Commit(t, map[string]string{"README": "the catalog\n"})
	h := hublab.Start(t, "--git-hosts", gitea.HostsFile)
	h.Lanyard(t, "cluster", "create", "prod", "--catalog", repository.URL, "--host-keys", gitea.HostKeysFile)
	agent := registeredAgent(t, h.Admin, "prod")

	git := func(key lab.Key, verb string, args ...string) lab.Result {
		cmd := exec.Command("git", append([]string{verb, repository.URL}, args...)...)
		cmd.Dir = repository.Dir
		cmd.Env = append(os.Environ(), fmt.Sprintf("GIT_SSH_COMMAND=ssh -F none -i %s -o IdentitiesOnly=yes -o BatchMode=yes -o HostName=%s -o HostKeyAlias=[%s]:%s -o UserKnownHostsFile=%s",
			key.Path, lab.Addr, hublab.GitHost, gitea.SSHPort, gitea.HostKeysFile))
		return lab.Capture(cmd)
	}
	report := func(key lab.Key) {
		_, err := agent.Heartbeat(t.Context(), hubapi.Heartbeat{DeployKey: key.Public + " a comment"})
		must(t, err)
		h.Await(t, "prod", "the deploy key to be installed", func(c hubapi.Cluster) bool {
			return c.DeployKey == hubapi.DeployKey{PublicKey: key.Public, State: hubapi.DeployKeyInstalled}
		})
	}

	first, second := lab.NewKey(t), lab.NewKey(t)
	report(first)
	must(t, lacks(git(first, "ls-remote").String(), commit))
	if push := git(first, "push", "HEAD:refs/heads/other"); push.OK() || !strings.Contains(push.Stderr, "not authorized to write") {
		t.Errorf("a push with the deploy key: %s", push)
	}

	report(second)
	gitea.AwaitDeployKeys(t, repository, second.Public)
	must(t, lacks(git(first, "ls-remote").String(), "Permission denied"))
	must(t, lacks(git(second, "ls-remote").String(), commit))

	h.Lanyard(t, "cluster", "delete", "prod")
	gitea.AwaitDeployKeys(t, repository)
}
