package main

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"lanyard.dev/lanyard/internal/command"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/internal/node/config"
	"lanyard.dev/lanyard/internal/node/join"
)

func joinCommand() *cli.Command {
	return &cli.Command{
		Name: "join", ArgsUsage: "[-- KUBEADM_ARGUMENT...]", Usage: "ask a hub to admit this machine, wait for approval, and join its cluster",
		Description: command.Describe("It enables the agent and runs kubeadm join. After a reboot it goes on by itself, and it is safe to run again.\n"+
			"'lanyard joins command CLUSTER' prints the command line for a cluster.",
			"lanyard join --hub https://hub:8443 --cluster prod --ca-hash sha256:4f1c...", "lanyard join --bundle w9.bundle"),
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "hub", EnvVars: []string{"LANYARD_HUB"}, Usage: "the hub's `URL`"},
			&cli.StringFlag{Name: "cluster", Usage: "the cluster's `ID` at the hub"},
			caFlag(),
			&cli.StringFlag{Name: "ca-hash", Usage: "trust the hub's CA if its public key has this `HASH`"},
			&cli.StringFlag{Name: "node-name", Usage: "ask for this `NAME`", DefaultText: "the host's name, or the instance's id"},
			&cli.StringSliceFlag{Name: "address", Usage: "the kubelet's serving certificate may name this `IP`", DefaultText: "the machine's own"},
			&cli.BoolFlag{Name: "ec2", Usage: "prove that this is an EC2 instance, by its identity document"},
			&cli.StringFlag{Name: "ec2-metadata", Value: join.DefaultMetadata, Usage: "with --ec2, find the instance's metadata at `URL`"},
			&cli.StringFlag{Name: "bundle", Usage: "join with no hub, by the bundle in `FILE`"},
			&cli.BoolFlag{Name: "print", Usage: "print kubeadm's configuration, and run nothing"},
			&cli.BoolFlag{Name: "no-enable", Usage: "leave out 'lanyard enable'"},
			&cli.BoolFlag{Name: "resume", Usage: "go on with the join in progress"},
			&cli.BoolFlag{Name: "cancel", Usage: "forget the join in progress"},
			config.FileFlag(),
		},
		Before: command.NoArguments,
		Action: joinMachine,
	}
}

func joinMachine(c *cli.Context) error {
	cfg, err := config.Load(c)
	if err != nil {
		return err
	}
	machine := join.Machine{Config: cfg, Progress: c.App.ErrWriter}
	var node string
	switch {
	case c.Bool("cancel"):
		return printResult(c, hubapi.None{}, machine.Cancel(c.Context), "No join is in progress now.")
	case c.Bool("resume"):
		if node, err = machine.Resume(c.Context); node == "" {
			return printResult(c, hubapi.None{}, err, "No join is in progress.")
		}
	default:
		plan, planErr := readJoinPlan(c)
		if planErr != nil {
			return planErr
		}
		if c.Bool("print") {
			configuration, err := machine.Print(c.Context, plan)
			return printResult(c, hubapi.None{}, err, "%s", strings.TrimSpace(configuration))
		}
		node, err = machine.Join(c.Context, plan)
	}
	if errors.Is(err, join.ErrDryRun) {
		return printResult(c, hubapi.None{}, nil, "%v.", err)
	}
	return printResult(c, hubapi.None{}, err, "This machine has joined as %s.", node)
}

var caHash = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

func readJoinPlan(c *cli.Context) (plan join.Plan, err error) {
	plan.NoEnable = c.Bool("no-enable")
	if plan.KubeadmArgs, err = join.CleanKubeadmArgs(command.Passthrough(c)); err != nil {
		return plan, command.Usage(err)
	}
	if c.IsSet("bundle") {
		if slices.ContainsFunc([]string{"cluster", "node-name", "ec2", "address"}, c.IsSet) {
			return plan, command.Usagef("a bundle names its own cluster and node")
		}
		if plan.Bundle, err = readKeysFile(c, c.String("bundle")); err == nil {
			plan.Node, err = join.BundleNode(plan.Bundle, time.Now())
		}
		return plan, err
	}

	plan.Cluster, plan.CAHash = c.String("cluster"), strings.ToLower(strings.TrimSpace(c.String("ca-hash")))
	if c.String("hub") == "" || plan.Cluster == "" {
		return plan, command.Usagef("give --hub and --cluster, or --bundle")
	}
	if plan.Hub, err = hubapi.ParseURL(c.String("hub")); err != nil {
		return plan, command.Usage(err)
	}
	if c.IsSet("node-name") {
		if plan.Node, err = nodeName(c.String("node-name")); err != nil {
			return plan, err
		}
	}
	for _, text := range c.StringSlice("address") {
		address, err := netip.ParseAddr(text)
		if err != nil {
			return plan, command.Usagef("--address: %q is not an IP address", text)
		}
		plan.Addresses = append(plan.Addresses, address)
	}
	if c.Bool("ec2") {
		plan.Metadata = c.String("ec2-metadata")
	}
	if c.IsSet("ca-hash") {
		if !caHash.MatchString(plan.CAHash) {
			return plan, command.Usagef("--ca-hash takes sha256: and 64 hexadecimal digits")
		}
		return plan, nil
	}
	ca, err := readCA(c)
	if err != nil {
		return plan, err
	}
	if _, err := hubapi.TLSConfig(ca); err != nil {
		return plan, fmt.Errorf("--ca: %w", err)
	}
	plan.CA = string(ca)
	return plan, nil
}
