package tunnels

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestAReconnectingClusterIsReviewedLaterAndDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w outageWatch
		for cluster, absent := range map[string]int{"small": 100, "large": 100_000} {
			w.rest(cluster, absent)
			w.touch(cluster)
		}
		for _, step := range []struct {
			wait time.Duration
			due  []string
		}{{reviewInterval, []string{"small"}}, {reviewInterval, nil}, {sweepInterval, []string{"large"}}, {sweepInterval, nil}} {
			time.Sleep(step.wait)
			if due := w.takeChanged(); !slices.Equal(due, step.due) {
				t.Errorf("%v are due, not %v", due, step.due)
			}
		}
	})
}
