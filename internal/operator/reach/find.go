package reach

import (
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/operator/fleet"
)

// Found is the answer to a search for nodes.
type Found struct {
	// Nodes are clean, and in order of name.
	Nodes []Node
	// Missing are selected names that are not known, and Unusable the Nodes that Clean refused.
	Missing, Unusable []string
	AddressCache      AddressCache
	// Unsaved is why the cache does not have the Nodes, if it does not.
	Unsaved error

	// Fleet is nil if the nodes come from the cache. Outage is then why, unless the caller chose that.
	Fleet  *fleet.Fleet
	Outage error
}

// Record saves the Nodes that a selection has found.
func Record(client *kube.Client, f *fleet.Fleet, selection fleet.Selection) Found {
	found := Found{Fleet: f, Missing: f.Missing}
	found.Nodes, found.Unusable = cleanNodes(f.Nodes)
	cluster, err := client.Cluster()
	if err == nil {
		found.AddressCache, err = cacheOf(cluster)
	}
	if err == nil {
		err = found.AddressCache.Save(found.Nodes, selection.All())
	}
	if err == nil {
		err = found.AddressCache.saveOrigin(originOf(cluster))
	}
	found.Unsaved = err
	return found
}

// SaveAnswers saves Nodes again, since an agent's answer may bring its first or new host keys.
func (found Found) SaveAnswers(answered []kube.Node) {
	nodes, _ := cleanNodes(answered)
	if found.Unsaved == nil && len(nodes) > 0 {
		_ = found.AddressCache.Save(nodes, false) // the command has done its work, and the next one saves again
	}
}

func cleanNodes(all []kube.Node) (nodes []Node, unusable []string) {
	for _, node := range all {
		if n, err := FromKubernetes(node).Clean(); err != nil {
			unusable = append(unusable, node.Name)
		} else {
			nodes = append(nodes, n)
		}
	}
	return nodes, unusable
}
