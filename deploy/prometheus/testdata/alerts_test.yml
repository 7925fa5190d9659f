# For "promtool test rules". Beside each series that should fire is one that should not.
rule_files: [../alerts.yml]
evaluation_interval: 4m
tests:
  - interval: 4m
    input_series:
      - {series: 'lanyard_cache_age_seconds{instance="cut-off"}', values: 0+240x30}
      - {series: 'lanyard_cache_age_seconds{instance="idle"}', values: 65x30}
      - {series: 'lanyard_credential_expiry_timestamp_seconds{instance="due"}', values: 86400x30}
      - {series: 'lanyard_credential_expiry_timestamp_seconds{instance="renewed"}', values: 9000000x30}
      - {series: 'lanyard_tunnel_up{instance="lost", role="node"}', values: 1 0x30}
      - {series: 'lanyard_tunnel_up{instance="reconnecting", role="node"}', values: 1x18 0 0}
      - {series: 'lanyard_hub_cluster_last_contact_timestamp_seconds{instance="a", cluster="gone", tenant="t"}', values: 1x30}
      - {series: 'lanyard_hub_cluster_last_contact_timestamp_seconds{instance="a", cluster="nodes-only", tenant="t"}', values: 1x30}
      - {series: 'lanyard_hub_cluster_last_contact_timestamp_seconds{instance="a", cluster="elsewhere", tenant="t"}', values: 1x30}
      - {series: 'lanyard_hub_tunnels{instance="a", cluster="nodes-only", role="cluster"}', values: 0x30}
      - {series: 'lanyard_hub_tunnels{instance="a", cluster="nodes-only", role="node"}', values: 3x30}
      - {series: 'lanyard_hub_tunnels{instance="a", cluster="elsewhere", role="cluster"}', values: 0x30}
      - {series: 'lanyard_hub_tunnels{instance="b", cluster="elsewhere", role="cluster"}', values: 1x30}
      - {series: 'lanyard_hub_nodes_unreachable{instance="a", cluster="shut", cause="no-ssh-server"}', values: 2x30}
      - {series: 'lanyard_hub_nodes_unreachable{instance="a", cluster="bare", cause="no-agent"}', values: 2x30}
      - {series: 'lanyard_hub_cluster_flux_state{instance="a", cluster="c1", tenant="t", state="broken"}', values: 1x30}
      - {series: 'lanyard_hub_cluster_flux_state{instance="b", cluster="c1", tenant="t", state="broken"}', values: 1x30}
      - {series: 'lanyard_hub_cluster_flux_state{instance="a", cluster="c2", tenant="t", state="failing"}', values: 1x30}
      - {series: 'lanyard_hub_cluster_flux_state{instance="a", cluster="c3", tenant="t", state="ready"}', values: 1x30}
      - {series: 'lanyard_hub_joins_waiting{instance="a", cluster="waits", tenant="t"}', values: 2x30}
      - {series: 'lanyard_hub_joins_waiting{instance="b", cluster="waits", tenant="t"}', values: 2x30}
      - {series: 'lanyard_hub_joins_waiting{instance="a", cluster="just-asked", tenant="t"}', values: 0x18 1 1}
      - {series: 'lanyard_hub_certificate_expiry_timestamp_seconds{instance="a"}', values: 86400x30}
      - {series: 'lanyard_hub_certificate_expiry_timestamp_seconds{instance="b"}', values: 9000000x30}
      - {series: 'lanyard_hub_database_up{instance="a"}', values: 0x30}
      - {series: 'lanyard_hub_database_up{instance="b"}', values: 1x30}
      - {series: 'lanyard_hub_metrics_complete{instance="a", topic="nodes"}', values: 0x30}
      - {series: 'lanyard_hub_metrics_complete{instance="b", topic="joins"}', values: 1x30}
      - {series: 'lanyard_hub_metrics_complete{instance="often", topic="nodes"}', values: 1x10 0 1 0 1 0 1 0 1 0 1}
      - {series: 'lanyard_hub_metrics_complete{instance="once", topic="nodes"}', values: 1x16 0 1 1 1}
      - {series: 'lanyard_hub_metrics_complete{instance="slow", topic="nodes"}', values: 0x30}
      - {series: 'lanyard_hub_database_up{instance="slow"}', values: 1x16 0 1 1 1}
      - {series: 'lanyard_hub_cluster_flux_state{instance="a", cluster="gap", tenant="t", state="failing"}', values: 1x16 stale 1 1 1}
    promql_expr_test:
      - expr: count by (alertname, instance, cluster) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - {value: 1, labels: '{alertname="LanyardCacheStale", instance="cut-off"}'}
          - {value: 1, labels: '{alertname="LanyardCredentialExpiring", instance="due"}'}
          - {value: 1, labels: '{alertname="LanyardAgentTunnelLost", instance="lost"}'}
          - {value: 1, labels: '{alertname="LanyardClusterTunnelLost", cluster="gone"}'}
          - {value: 1, labels: '{alertname="LanyardClusterTunnelLost", cluster="nodes-only"}'}
          - {value: 1, labels: '{alertname="LanyardNodesUnreachable", cluster="shut"}'}
          - {value: 1, labels: '{alertname="LanyardFluxBroken", cluster="c1"}'}
          - {value: 1, labels: '{alertname="LanyardFluxFailing", cluster="c2"}'}
          - {value: 1, labels: '{alertname="LanyardJoinWaiting", cluster="waits"}'}
          - {value: 1, labels: '{alertname="LanyardHubCertificateExpiring", instance="a"}'}
          - {value: 1, labels: '{alertname="LanyardHubDatabaseDown", instance="a"}'}
          - {value: 1, labels: '{alertname="LanyardHubMetricsIncomplete", instance="often"}'}
          - {value: 1, labels: '{alertname="LanyardHubMetricsIncomplete", instance="slow"}'}
          - {value: 1, labels: '{alertname="LanyardFluxFailing", cluster="gap"}'}
  - interval: 4m
    input_series:
      - {series: 'lanyard_hub_token_expiry_timestamp_seconds{id="1", name="due"}', values: 800000x2600}
      - {series: 'lanyard_hub_token_expiry_timestamp_seconds{id="2", name="brief"}', values: _x2500 800000x100}
      - {series: 'lanyard_hub_token_expiry_timestamp_seconds{id="3", name="expired"}', values: 1000x2600}
      - {series: 'lanyard_hub_token_expiry_timestamp_seconds{id="4", name="lasting"}', values: 9000000x2600}
    promql_expr_test:
      - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 7d4h
        exp_samples:
          - {value: 1, labels: '{alertname="LanyardHubTokenExpiring", name="due"}'}
