package join

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"
)

// kubeadmOptions are a user's arguments for kubeadm join, which takes only a few flags beside --config.
type kubeadmOptions struct {
	// These go into the configuration.
	criSocket, patches string
	// flags stay on the command line.
	flags      []string
	skipPhases []string
	// logFlags names those in flags that only some versions of kubeadm have.
	logFlags []string
	// dryRun says that kubeadm will succeed without joining.
	dryRun bool
}

func parseKubeadmArgs(args []string) (o kubeadmOptions, err error) {
	set := pflag.NewFlagSet("kubeadm join", pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.StringVar(&o.criSocket, "cri-socket", "", "")
	set.StringVar(&o.patches, "patches", "", "")
	set.StringSliceVar(&o.skipPhases, "skip-phases", nil, "")
	ignored := set.StringSlice("ignore-preflight-errors", nil, "")
	set.String("rootfs", "", "")
	set.Int32P("v", "v", 0, "")
	dryRun, help := set.Bool("dry-run", false, ""), set.BoolP("help", "h", false, "")
	set.String("log-file", "", "")
	set.Bool("skip-headers", false, "")
	set.Bool("skip-log-headers", false, "")
	// kubeadm takes one endpoint, which the configuration overrules, or its subcommand.
	if err = set.Parse(args); err == nil && set.NArg() > 1 && set.Arg(0) != "phase" {
		err = fmt.Errorf("unexpected argument %q", set.Arg(1))
	}
	if err != nil {
		return o, fmt.Errorf("kubeadm's arguments: %w. kubeadm gets a configuration file, so of its flags only "+
			"--cri-socket, --patches, --ignore-preflight-errors, --skip-phases, --dry-run, --rootfs and -v "+
			"can follow --. Put --node-name before it; for anything else, edit what --print gives", err)
	}
	if set.Changed("cri-socket") && o.criSocket == "" || set.Changed("patches") && o.patches == "" {
		return o, errors.New("kubeadm's --cri-socket and --patches cannot be empty")
	}
	for _, phase := range o.skipPhases {
		o.flags = append(o.flags, "--skip-phases="+phase)
	}
	for _, check := range *ignored {
		o.flags = append(o.flags, "--ignore-preflight-errors="+check)
	}
	logFlags := []string{"log-file", "skip-headers", "skip-log-headers"}
	for _, name := range append([]string{"rootfs", "v", "dry-run", "help"}, logFlags...) {
		if set.Changed(name) {
			o.flags = append(o.flags, "--"+name+"="+set.Lookup(name).Value.String())
		}
	}
	o.flags = append(o.flags, set.Args()...)
	o.logFlags = slices.DeleteFunc(logFlags, func(name string) bool { return !set.Changed(name) })
	o.dryRun = *dryRun || *help
	return o, nil
}

// CleanKubeadmArgs refuses arguments that kubeadm would refuse only after the approval. Those that it returns
// also work from another folder, as after a reboot.
func CleanKubeadmArgs(args []string) ([]string, error) {
	o, err := parseKubeadmArgs(args)
	if err != nil {
		return nil, err
	}
	clean := o.flags
	if o.criSocket != "" {
		clean = append(clean, "--cri-socket="+o.criSocket)
	}
	if o.patches != "" {
		dir, err := filepath.Abs(o.patches)
		if err == nil {
			_, err = os.ReadDir(dir)
		}
		if err != nil {
			return nil, fmt.Errorf("kubeadm's --patches must name a folder: %w", err)
		}
		clean = append(clean, "--patches="+dir)
	}
	return clean, nil
}
