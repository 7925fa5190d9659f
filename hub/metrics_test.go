package hub_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"lanyard.dev/lanyard/hub/hubtest"
	"lanyard.dev/lanyard/hub/internal/store"
)

func TestMetricsSayWhenTheyAreIncomplete(t *testing.T) {
	for topic, change := range map[string]string{
		"nodes":     "ALTER TABLE tunnel_nodes RENAME TO unreadable",
		"joins":     "ALTER TABLE joins RENAME TO unreadable",
		"inventory": "ALTER TABLE clusters RENAME COLUMN facts TO unreadable",
		"move":      "ALTER TABLE agent_keys RENAME TO unreadable",
	} {
		t.Run(topic, func(t *testing.T) {
			h := hubtest.Start(t)
			wantComplete := func(value int) {
				t.Helper()
				metrics := string(must(h.Admin.Do(t.Context(), http.MethodGet, "/metrics", nil)))
				for _, line := range []string{"lanyard_hub_database_up 1", fmt.Sprintf("lanyard_hub_metrics_complete{topic=%q} %d", topic, value)} {
					if !strings.Contains(metrics, "\n"+line+"\n") {
						t.Errorf("the metrics lack %s", line)
					}
				}
			}
			wantComplete(1)
			if err := h.Core.DB.Tx(t.Context(), func(tx *store.Tx) error {
				_, err := tx.Exec(t.Context(), change)
				return err
			}); err != nil {
				t.Fatal(err)
			}
			wantComplete(0)
		})
	}
}
