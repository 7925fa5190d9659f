package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/command"
	"lanyard.dev/lanyard/internal/node/config"
	"lanyard.dev/lanyard/internal/operator/fleet"
	"lanyard.dev/lanyard/internal/operator/reach"
	"lanyard.dev/lanyard/internal/printable"
)

const nodesUsage = "NODE... | -l SELECTOR | --all"

// kubeFlags returns the flags that name a cluster, followed by more.
func kubeFlags(more ...cli.Flag) []cli.Flag {
	return append([]cli.Flag{
		&cli.StringFlag{Name: "kubeconfig", Usage: "use this kubeconfig `FILE` [$KUBECONFIG]"},
		&cli.StringFlag{Name: "context", Usage: "use this kubeconfig `CONTEXT`"},
	}, more...)
}

// nodesFlags is kubeFlags for a command that takes NODES.
func nodesFlags(more ...cli.Flag) []cli.Flag {
	return append(more, kubeFlags(
		&cli.StringFlag{Name: "selector", Aliases: []string{"l"}, Usage: "act on the nodes whose labels match `SELECTOR`"},
		&cli.BoolFlag{Name: "all", Usage: "act on every node", DisableDefaultText: true},
	)...)
}

func waitFlag() cli.Flag { return waitFlagOf("15s") }

func waitFlagOf(initial string) cli.Flag {
	return &cli.StringFlag{Name: "wait", Aliases: []string{"timeout"}, Value: initial, EnvVars: []string{"LANYARD_WAIT"}, Usage: "give agents this `DURATION` to answer"}
}

// localFlags returns the flags of a command that can also work on local grants, followed by more.
func localFlags(more ...cli.Flag) []cli.Flag {
	return append(more, &cli.BoolFlag{Name: "local", Usage: "on a node: act on its local grants, with no API", DisableDefaultText: true}, config.FileFlag())
}

func kubeClient(c *cli.Context) (*kube.Client, error) {
	return kube.ForOperator(c.String("kubeconfig"), c.String("context"))
}

// localConfig returns the node's settings for --local.
func localConfig(c *cli.Context, nodes []string) (config.Node, error) {
	if len(nodes) > 0 || c.IsSet("selector") || c.Bool("all") {
		return config.Node{}, command.Usagef("--local acts on this machine, so name no nodes")
	}
	cfg, err := config.Load(c)
	return cfg.Node, err
}

// readSelection reads NODES. If none are given, it returns every node.
func readSelection(c *cli.Context, names []string) (fleet.Selection, error) {
	selection := fleet.Selection{Labels: strings.TrimSpace(c.String("selector"))}
	if extra := command.Passthrough(c); len(extra) > 0 {
		return selection, command.Usagef("unexpected argument %q after --", extra[0])
	}
	if (len(names) > 0 && c.IsSet("selector")) || (c.Bool("all") && (len(names) > 0 || c.IsSet("selector"))) {
		return selection, command.Usagef("give one of: node names, -l SELECTOR, --all")
	}
	if c.IsSet("selector") && selection.Labels == "" {
		return selection, command.Usagef("the selector is empty; --all acts on every node")
	}
	if _, err := labels.Parse(selection.Labels); err != nil {
		return selection, command.Usagef("selector: %w", err)
	}
	for _, list := range names {
		for name := range strings.SplitSeq(list, ",") {
			name, err := nodeName(name)
			if err != nil {
				return selection, err
			}
			selection.Names = append(selection.Names, name)
		}
	}
	return selection, nil
}

// needSelection is readSelection for a command that must be told its nodes.
func needSelection(c *cli.Context, names []string) (fleet.Selection, error) {
	selection, err := readSelection(c, names)
	if err == nil && selection.All() && !c.Bool("all") {
		err = command.Usagef("name the nodes, or give -l SELECTOR or --all")
	}
	return selection, err
}

// nodeName also takes what kubectl get -o name prints.
func nodeName(text string) (string, error) {
	name := strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "nodes/"), "node/")
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", command.Usagef("%q is not a node's name", text)
	}
	return name, nil
}

func readWait(c *cli.Context) (time.Duration, error) {
	if c.String("wait") == "" {
		return 0, nil
	}
	wait, err := config.ParseDuration(c.String("wait"))
	if err != nil {
		return 0, command.Usagef("--wait: %w", err)
	}
	return wait, nil
}

// openFleet reads the selected Nodes, and saves how to reach them for a later outage.
func openFleet(c *cli.Context, selection fleet.Selection) (*fleet.Fleet, error) {
	wait, err := readWait(c)
	if err != nil {
		return nil, err
	}
	client, err := kubeClient(c)
	if err != nil {
		return nil, err
	}
	f, err := fleet.Select(c.Context, client, selection)
	if fleet.IsOutage(err) {
		return nil, fmt.Errorf("%w\nCached grants still work: 'lanyard ssh' tries your own key, and --local changes grants on a node", err)
	} else if err != nil {
		return nil, err
	}
	f.Wait, f.Progress = wait, showProgress(c.App.ErrWriter)
	f.SkipAgentless = !c.IsSet("wait") // whoever names a time may be waiting for an agent to be installed
	// Saving is a courtesy here; the commands that depend on it report a failure.
	f.Answered = reach.Record(client, f, selection).SaveAnswers
	return f, nil
}

// warnOfForgottenName notices a first node that was taken for the grant's NAME.
func warnOfForgottenName(c *cli.Context, f *fleet.Fleet, name string) {
	if node, err := nodeName(name); err == nil && f.ClusterHas(c.Context, node) {
		say(c, "warning: %s is taken for the grant's NAME, but a Node has that name too; NAME comes before the nodes", name)
	}
}

// say tells the user something beside a command's output.
func say(c *cli.Context, format string, args ...any) {
	fmt.Fprintf(c.App.ErrWriter, "%s: %s\n", c.App.Name, printable.Line(fmt.Sprintf(format, args...)))
}

// reportMissing fails a command that has done what it could for the nodes that exist.
func reportMissing(names []string) error {
	if len(names) == 0 {
		return nil
	}
	return fleet.NoneError{Selection: fleet.Selection{Names: names}}
}
