package hublab

import (
	"strings"

	"lanyard.dev/lanyard/e2e/lab"
)

// FluxVersion is the tag of the controllers that the agent installs.
const FluxVersion = "v1.9.6"

// FluxImage is the default name of a controller's image.
func FluxImage(controller, version string) string {
	return "ghcr.io/fluxcd/" + controller + ":" + version
}

// BuildFlux returns the paths of Flux's controllers, by name. The first build takes minutes.
func BuildFlux() (programs map[string]string, err error) {
	programs = map[string]string{}
	for _, name := range []string{"source-controller", "kustomize-controller"} {
		// They compile sooner unoptimised. The standard library is left as the product's, to share its build.
		if programs[name], err = lab.BuildGoTool("tools/flux", "github.com/fluxcd/"+name, "-gcflags=all=-N -l -dwarf=false", "-gcflags=std=-dwarf=false"); err != nil {
			return nil, err
		}
	}
	return programs, nil
}

// ReserveFlux gives t a cluster that has no Flux but has its images, and removes Flux when t ends.
// Call it before a cluster with a catalog is imported, and after anything slow that needs no lock.
func ReserveFlux(t lab.T) {
	t.Helper()
	lab.Need(t)
	programs, err := BuildFlux()
	must(t, err)
	lab.Lock(t, "flux")
	for name, program := range programs {
		image := lab.Image{Ref: FluxImage(name, FluxVersion), Entrypoint: []string{"/" + name}, Files: map[string]string{"/" + name: program}, UID: 65534}
		lab.LoadImage(t, image, lab.SharedWorker(t))
	}
	removeFlux(t)
	t.Cleanup(func() { removeFlux(t) })
}

func removeFlux(t lab.T) {
	t.Helper()
	// An agent that looks after Flux has to go first, or it would restore it.
	for namespace := range strings.FieldsSeq(lab.Kubectl(t, "get", "secrets", "--all-namespaces", "--field-selector=metadata.name=lanyard-flux",
		"-o", "jsonpath={.items[*].metadata.namespace}")) {
		lab.Kubectl(t, "-n", namespace, "delete", "deployments,pods", "--all", "--ignore-not-found")
	}
	lab.Kubectl(t, "-n", "flux-system", "delete", "deployments,pods", "--all", "--ignore-not-found")
	for name := range strings.FieldsSeq(lab.TryKubectl(t, "", "-n", "flux-system", "get", "kustomizations,gitrepositories", "-o", "name").Stdout) {
		lab.TryKubectl(t, "", "-n", "flux-system", "patch", name, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	}
	lab.Kubectl(t, "delete", "namespace", "flux-system", "--ignore-not-found")
	lab.Kubectl(t, "delete", "crd,clusterrolebinding,clusterrole,validatingadmissionpolicybinding,validatingadmissionpolicy", "-l", "app.kubernetes.io/part-of=flux")
}
