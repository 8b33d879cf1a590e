# Deploys the pipeline to the work pool `dnb`, whose workers have dnb installed. No code is pulled.
#
#     DNB_CONFIG=/etc/dnb/dnb.toml prefect --no-prompt deploy --all --prefect-file flows/prefect.yaml
#
# DNB_CONFIG is the config as a worker sees it: an absolute path or a URL. The config names the cluster.
name: dnb
pull: []

deployments:
  - name: nightly
    entrypoint: dnb_flows.flows.pipeline
    parameters:
      config: "{{ $DNB_CONFIG }}"
    schedules:
      - cron: "0 2 * * *"  # The config's own `cron` is for `dnb schedule`.
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    work_pool:
      name: dnb
      job_variables:
        env:  # A worker's run imports Prefect before dnb_flows can switch its telemetry off.
          DO_NOT_TRACK: "1"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
          PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"
