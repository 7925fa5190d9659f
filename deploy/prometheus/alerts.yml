# Alerts for Lanyard. The first group needs the agents' metrics, and the second the hub's.
groups:
  - name: lanyard-agents
    rules:
      - alert: LanyardCacheStale
        # An idle agent confirms its grants every 65 s.
        expr: lanyard_cache_age_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot confirm its grants with the API server"
          description: Logins go on from the cache, but grants and revocations do not arrive. Run "lanyard doctor" on the node.

      - alert: LanyardCredentialExpiring
        # A kubelet renews a one-year certificate with at least 36 days left.
        expr: lanyard_credential_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The node certificate of {{ $labels.instance }} expires within a week, or has expired"
          description: The kubelet is not renewing it. Without it, the node's grants stop following Kubernetes.

      - alert: LanyardAgentTunnelLost
        expr: lanyard_tunnel_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost its {{ $labels.role }} tunnel to the hub"
          description: Run "lanyard status" on the node for the cause. Direct logins are not affected.

  - name: lanyard-hub
    rules:
      - alert: LanyardClusterTunnelLost
        # Every replica knows every cluster, and counts only its own tunnels.
        expr: |
          max by (cluster, tenant) (lanyard_hub_cluster_last_contact_timestamp_seconds)
          unless on (cluster) (lanyard_hub_tunnels{role="cluster"} > 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The cluster {{ $labels.cluster }} has no tunnel to the hub"
          description: Its API cannot be reached through the hub. Nodes with a tunnel of their own, and their neighbours, still can.

      - alert: LanyardNodesUnreachable
        expr: max by (cluster, cause) (lanyard_hub_nodes_unreachable{cause!="no-agent"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes of {{ $labels.cluster }} cannot be entered through the hub ({{ $labels.cause }})"
          description: 'Run "lanyard cluster show {{ $labels.cluster }}" for the nodes, and what to try.'

      - alert: LanyardFluxBroken
        expr: max by (cluster, tenant) (lanyard_hub_cluster_flux_state{state="broken"}) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Flux does not run in {{ $labels.cluster }}, and has not been repaired"
          description: 'Run "lanyard cluster show {{ $labels.cluster }}" for the cause.'

      - alert: LanyardFluxFailing
        expr: max by (cluster, tenant) (last_over_time(lanyard_hub_cluster_flux_state{state=~"failing|installing"}[5m])) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Flux in {{ $labels.cluster }} cannot fetch or apply its catalog"
          description: 'Run "lanyard cluster show {{ $labels.cluster }}" for the cause.'

      - alert: LanyardJoinWaiting
        expr: max by (cluster, tenant) (lanyard_hub_joins_waiting) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A machine waits to join {{ $labels.cluster }}"
          description: 'Run "lanyard joins list --cluster {{ $labels.cluster }}", check its fingerprint, and approve or deny it.'

      - alert: LanyardHubCertificateExpiring
        expr: lanyard_hub_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The certificate of the hub at {{ $labels.instance }} expires within two weeks, or has expired"
          description: Renew the file that --tls-cert names. Without it no agent can connect.

      - alert: LanyardHubTokenExpiring
        # Only a token that is over a week old, so that one made to last a day is no news.
        expr: |
          max by (id, name, tenant) (0 < last_over_time(lanyard_hub_token_expiry_timestamp_seconds[5m]) - time() < 7 * 86400)
          and on (id) last_over_time(lanyard_hub_token_expiry_timestamp_seconds[5m] offset 7d)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The hub token {{ $labels.name }} expires within a week"
          description: Give whatever uses it a new one.

      - alert: LanyardHubDatabaseDown
        # The hub's other alerts fall silent with its database.
        expr: lanyard_hub_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The hub at {{ $labels.instance }} cannot reach its database, or finds it read-only"
          description: Open sessions go on, but nobody new gets through the hub.

      - alert: LanyardHubMetricsIncomplete
        # A gap restarts the wait of an alert on the missing series, so gaps that recur count too.
        # Alerts that wait longer than this window bridge a gap with last_over_time.
        expr: |
          min_over_time(lanyard_hub_metrics_complete[15m]) == 0
          unless on (instance) max_over_time(lanyard_hub_database_up[5m]) == 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "The hub at {{ $labels.instance }} cannot always read its metrics on {{ $labels.topic }}"
          description: Its database fails or takes over 5 s, so the alerts on that topic may stay silent.
