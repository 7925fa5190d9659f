package main

import (
	"github.com/urfave/cli/v2"

	"lanyard.dev/lanyard/internal/command"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/internal/operator/fleet"
	"lanyard.dev/lanyard/internal/operator/hubssh"
	"lanyard.dev/lanyard/internal/operator/reach"
)

// wayFlags returns the flags that choose between the hub and the direct way, followed by more.
func wayFlags(more ...cli.Flag) []cli.Flag {
	return append(more, hubFlags(
		&cli.BoolFlag{Name: "direct", EnvVars: []string{"LANYARD_DIRECT"}, Usage: "leave the hub out, even if one is named and the nodes know it", DisableDefaultText: true},
	)...)
}

func jumpFlag() cli.Flag {
	return &cli.BoolFlag{Name: "jump", Usage: "reach the hub at its SSH port with ssh alone, not over HTTPS with lanyard", DisableDefaultText: true}
}

// namedHub returns nil if the user has no hub, or does not want it.
func namedHub(c *cli.Context) (*hubapi.Client, error) {
	wanted := c.String("cluster") != "" || c.Bool("jump")
	if c.Bool("direct") {
		if wanted {
			return nil, command.Usagef("--direct goes with neither --cluster nor --jump")
		}
		return nil, nil //nolint:nilnil // see above
	}
	hub, err := hubClient(c)
	if err != nil && !wanted && c.String("hub") == "" {
		return nil, nil //nolint:nilnil // see above
	}
	return hub, err
}

// reviewHub adds to check's findings what would be different through the hub.
func reviewHub(c *cli.Context, f *fleet.Fleet, findings []fleet.Finding) []fleet.Finding {
	var nodes []reach.Node
	for _, node := range f.Nodes {
		nodes = append(nodes, reach.FromKubernetes(node))
	}
	if hub, err := namedHub(c); err != nil {
		say(c, "the way through the hub was not checked: %v", err)
	} else if hub != nil {
		if cluster := hubssh.Announced(nodes, hub.KnownAs); cluster != "" {
			hubssh.HubRoute{Hub: hub, Cluster: cluster}.Review(c.Context, findings)
		}
	}
	return findings
}
