package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/nodegrants"
	"lanyard.dev/lanyard/internal/command"
	"lanyard.dev/lanyard/internal/node/config"
	"lanyard.dev/lanyard/internal/operator/certs"
	"lanyard.dev/lanyard/internal/operator/fleet"
)

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name:      "doctor",
		Usage:     "say what the cluster still lacks, or on a node why a login fails, with the remedy for each",
		ArgsUsage: "[" + nodesUsage + "]",
		Description: command.Describe(
			"On a laptop, or given nodes or a kubeconfig, it checks the cluster's agents, guard, authority\n"+
				"and second ways in. On a node, or with --local, it reads the settings, and logs in to sshd and\n"+
				"rescue SSH with a throw-away key. It exits 1 if it finds a problem or could not check something.",
			"lanyard doctor", "lanyard doctor --context prod", "lanyard doctor --local"),
		Flags: nodesFlags(waitFlag(), command.OutputFlag(),
			&cli.BoolFlag{Name: "local", Usage: "examine this machine as a node", DisableDefaultText: true}, config.FileFlag()),
		Action: func(c *cli.Context) error {
			aboutCluster := c.Args().Present() ||
				slices.ContainsFunc([]string{"kubeconfig", "context", "selector", "all"}, c.IsSet)
			aboutNode := c.Bool("local") || c.IsSet("config")
			switch {
			case aboutCluster && aboutNode:
				return command.Usagef("--local and --config examine this machine, so name no nodes and no cluster")
			case aboutCluster:
				return examineCluster(c)
			case aboutNode || isNode() || os.Getenv("LANYARD_CONFIG") != "":
				return examineNode(c)
			}
			if _, err := kubeClient(c); errors.Is(err, kube.ErrNoKubeconfig) && runtime.GOOS == "linux" {
				say(c, "there is no kubeconfig, so this machine is examined as a node")
				return examineNode(c)
			}
			return examineCluster(c)
		},
	}
}

func examineCluster(c *cli.Context) error {
	selection, err := readSelection(c, c.Args().Slice())
	if err != nil {
		return err
	}
	f, err := openFleet(c, selection)
	if err != nil {
		return fmt.Errorf("nothing was checked: %w", err)
	}
	gaps := f.Checkup(c.Context)
	ctx, cancel := context.WithTimeout(c.Context, 2*f.Wait+time.Minute)
	defer cancel()
	gaps = append(gaps, certs.Cluster{Client: f.Client(), Wait: f.Wait}.Checkup(ctx, f)...)
	if command.WantsJSON(c) {
		err = command.PrintJSON(c, append([]fleet.Gap{}, gaps...))
	} else {
		printGaps(c, f, gaps)
	}
	if err = errors.Join(err, reportMissing(f.Missing)); err == nil && len(gaps) > 0 {
		return command.Exit(1)
	}
	return err
}

func printGaps(c *cli.Context, f *fleet.Fleet, gaps []fleet.Gap) {
	printLine(c, "%s: %d %s", f.Client().Config.Host, len(f.Nodes), agree(nodeNames(f), "node", "nodes"))
	for _, part := range []struct{ name, whole string }{
		{fleet.PartAgents, "each has just answered, and names no problem"},
		{fleet.PartGuard, "it refuses a forbidden change to each node"},
		{fleet.PartAuthority, "it signs, and each node trusts it"},
		{fleet.PartSecondWay, "each node runs sshd and rescue SSH"},
	} {
		whole := true
		for _, gap := range gaps {
			if gap.Part != part.name {
				continue
			}
			state, where := "lacking", ""
			if whole = false; gap.Unknown {
				state = "unknown"
			}
			if len(gap.Nodes) > 0 {
				where = nodegrants.Enumerate(gap.Nodes) + ": "
			}
			printLine(c, "%-8s %s: %s%s", state, part.name, where, strings.ReplaceAll(gap.Message, "\n", ". "))
			if gap.Remedy != "" {
				printLine(c, "         remedy: %s", gap.Remedy)
			}
		}
		if whole {
			printLine(c, "%-8s %s: %s", "ok", part.name, part.whole)
		}
	}
	printLine(c, "Your key and your path to the nodes were not tried; 'lanyard check --all' does that.")
}
