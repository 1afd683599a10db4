# The deployments of `fairbios deploy --gpu-pool fairbios-gpu`, as a Prefect deployment
# file. Both work pools must exist. From the repository root:
#   FAIRBIOS_OUT=s3://bucket/bios prefect deploy --all --prefect-file infra/prefect.yaml
name: fairbios

definitions:
  common: &common
    name: default
    # The flow code is in the installed package. Without any pull step, each run would copy the
    # whole working directory.
    pull:
      - prefect.deployments.steps.set_working_directory: {directory: .}
    concurrency_limit: 1
    work_pool: {name: fairbios-cpu}
    parameters:
      # Any key of a --config file.
      settings:
        out: "{{ $FAIRBIOS_OUT }}"
        gpu_deployment: fairbios-train/default
        # Without this line, a run downloads all of each new crawl: 7 TiB.
        max_files: 1000

deployments:
  - <<: *common
    entrypoint: fairbios.flows.pipeline.refresh
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}
    schedules:
      - {cron: "0 3 * * *", timezone: UTC}

  - <<: *common
    entrypoint: fairbios.flows.pipeline.study

  - <<: *common
    entrypoint: fairbios.flows.pipeline.train
    work_pool: {name: fairbios-gpu}
