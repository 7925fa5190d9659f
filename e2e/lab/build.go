package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
)

// checkout is the root of the source tree that this process started in.
var checkout = func() string {
	dir, _ := os.Getwd()
	for ; dir != "/" && dir != "." && dir != ""; dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, "e2e", "lab")) {
			return dir
		}
	}
	return "."
}()

// Source is the path of a file of this checkout, given from its root.
func Source(path string) string { return filepath.Join(checkout, path) }

func binaryDir() string { return cachePath("bin", digest(checkout)) }

// goBuild builds with the Makefile's settings, so that the two share Go's cache.
func goBuild(dir string, args ...string) error {
	build := []string{"go", "build", "-buildvcs=false", "-trimpath", "-tags=urfave_cli_no_docs", "-gcflags=all=-dwarf=false"}
	cmd := outside(append(build, args...)...)
	cmd.Dir, cmd.Env = dir, append(cmd.Env, "CGO_ENABLED=0", "GOGC=400") // the compiler trades memory for time
	return run(cmd)
}

// builtVar lists the commands that Main built before it entered the lab.
const builtVar = "LAB_BUILT"

var builds sync.Map // of func() error, by command

func buildCommands(names []string) error {
	for _, name := range names {
		if err := buildCommand(name); err != nil {
			return err
		}
	}
	return os.Setenv(builtVar, strings.Join(names, " "))
}

func buildCommand(name string) error {
	if slices.Contains(strings.Fields(os.Getenv(builtVar)), name) {
		return nil
	}
	build, _ := builds.LoadOrStore(name, sync.OnceValue(func() error {
		return locked("build-"+digest(checkout), func() error {
			return goBuild(checkout, "-ldflags=-s -w", "-o", binaryDir()+"/", "./cmd/"+name)
		})
	}))
	return build.(func() error)()
}

// Binary is the path of "lanyard" or "lanyard-hub", built from this checkout.
func Binary(t T, name string) string {
	t.Helper()
	Need(t)
	must(t, buildCommand(name))
	return filepath.Join(binaryDir(), name)
}

// GoTool builds the program pkg, which the module in the checkout's folder pins, and returns its
// path. It is built again only when that folder or the build flags change.
func GoTool(t T, module, pkg string, flags ...string) string {
	t.Helper()
	Need(t)
	path, err := BuildGoTool(module, pkg, flags...)
	must(t, err)
	return path
}

// BuildGoTool is [GoTool] for use outside a test.
func BuildGoTool(module, pkg string, flags ...string) (string, error) {
	sources, err := digestFiles(Source(module))
	if err != nil {
		return "", err
	}
	name := filepath.Base(filepath.Join(module, pkg))
	if before, version, _ := strings.Cut(name, "v"); before == "" && strings.Trim(version, "0123456789") == "" {
		name = filepath.Base(filepath.Dir(pkg)) // a major version is not a name
	}
	dir, err := cached("tools", name+"-"+digest(sources, pkg, strings.Join(flags, " ")), func(dir string) error {
		progress("building %s", name)
		return goBuild(Source(module), slices.Concat([]string{"-ldflags=-s -w"}, flags, []string{"-o", filepath.Join(dir, name), pkg})...)
	})
	return filepath.Join(dir, name), err
}

// PackageVersion is the version of the packages that [Host.InstallPackage] installs.
const PackageVersion = "0.0.1"

// Package builds the "deb" or "rpm" of "lanyard" or "lanyard-hub" as make does, but uncompressed,
// and returns its path.
func Package(t T, name, format, version string) string {
	t.Helper()
	binary := Binary(t, name)
	nfpm := GoTool(t, "tools/nfpm", "github.com/goreleaser/nfpm/v2/cmd/nfpm")
	inputs, err := digestFiles(binary, Source("packaging"), Source("systemd"))
	must(t, err)
	dir, err := artifact(digest(inputs, format, version), func(dir string) error {
		cmd := outside(Source("packaging/package.sh"), name, format, runtime.GOARCH, binary, dir)
		cmd.Env = append(cmd.Env, "VERSION="+version, "NFPM="+nfpm, "UNCOMPRESSED=1")
		return run(cmd)
	})
	must(t, err)
	found, err := filepath.Glob(filepath.Join(dir, "*."+format))
	if err != nil || len(found) != 1 {
		t.Fatalf("want one %s in %s, have %v (%v)", format, dir, found, err)
	}
	return found[0]
}

// artifact caches a package or image. Every change to the code makes new ones, so those that have
// gone unused for an hour are dropped.
func artifact(key string, fill func(dir string) error) (string, error) {
	entries, _ := os.ReadDir(cachePath("artifacts"))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && entry.Name() != key && time.Since(info.ModTime()) > time.Hour {
			_ = os.RemoveAll(cachePath("artifacts", entry.Name()))
		}
	}
	dir, err := cached("artifacts", key, fill)
	if err != nil {
		return "", err
	}
	return dir, os.Chtimes(dir, time.Now(), time.Now())
}

// InstallPackage installs this checkout's lanyard package with apt, and enables nothing.
func (h *Host) InstallPackage(t T) {
	t.Helper()
	h.InstallDeb(t, Package(t, "lanyard", "deb", PackageVersion))
}

// InstallDeb installs or upgrades to a package file of the machine, with apt.
func (h *Host) InstallDeb(t T, path string) {
	t.Helper()
	const copied = "/run/lab-package.deb"
	h.CopyIn(t, path, copied)
	h.Run(t, fmt.Sprintf("apt-get install -qq -y %[1]s; rm %[1]s", copied))
	h.sync(t)
}

// InstallBinary puts this checkout's lanyard in /usr/bin, with no unit, account or config.
func (h *Host) InstallBinary(t T) {
	t.Helper()
	h.CopyIn(t, Binary(t, "lanyard"), "/usr/bin/lanyard")
}
