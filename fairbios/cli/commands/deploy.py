"""`fairbios deploy`: registers work pools, deployments and the schedule with Prefect."""

from typing import Any

import click

from fairbios.cli.options.schedule import check_download_size, schedule_options, show_schedule


@click.command("deploy")
@click.option(
    "--name", default="default", show_default=True, help="The deployment name. Use one per store."
)
@click.option(
    "--type",
    "pool_type",
    type=click.Choice(["process", "docker", "kubernetes", "ecs"], case_sensitive=False),
    default="process",
    show_default=True,
    help="The type of the work pools.",
)
@click.option("--pool", default="fairbios-cpu", show_default=True, help="The CPU work pool.")
@click.option("--gpu-pool", metavar="NAME", help="Encode and train on this work pool.")
@click.option("--image", help="An image built from infra/cpu.Dockerfile. [default: the pool's]")
@click.option("--gpu-image", help="An image built from infra/gpu.Dockerfile. [default: the pool's]")
@schedule_options
def command(
    name: str,
    pool_type: str,
    pool: str,
    gpu_pool: str | None,
    image: str | None,
    gpu_image: str | None,
    cron: str | None,
    run_now: bool,
    is_confirmed: bool,
    notification_block: str | None,
    config: str | None,
    **flags: Any,
) -> None:
    """Register scheduled flows with Prefect or its Cloud.

    The server is set by PREFECT_API_URL or your Prefect profile. Rerun the command to change the
    settings; existing work pools are not modified. SOURCE is as for `fairbios serve`.
    """
    from fairbios.flows.deployment.deploy import (
        Deployments,
        WorkPoolSpec,
        connect_to_configured_server,
    )
    from fairbios.settings import Settings
    from fairbios.store.store import Store

    if pool_type == "process" and (image or gpu_image):
        raise click.UsageError("--image and --gpu-image require --type docker, kubernetes or ecs.")
    if gpu_image and not gpu_pool:
        raise click.UsageError("--gpu-image requires --gpu-pool.")
    settings = Settings.load(config, **flags)
    check_download_size(settings, is_confirmed)
    cpu_spec = WorkPoolSpec(pool, pool_type, {"image": image} if image else {})
    gpu_spec = (
        WorkPoolSpec(gpu_pool, pool_type, {"image": gpu_image} if gpu_image else {})
        if gpu_pool
        else None
    )
    deployments = Deployments(settings, name, cron, cpu_spec, gpu_spec, notification_block)
    with connect_to_configured_server() as client:
        refresh_id = deployments.register(client)
        if run_now:
            client.create_flow_run_from_deployment(refresh_id)
    show_schedule(settings, cron)
    if "://" not in settings.out:
        click.echo(
            f"Every worker must have access to the directory {Store(settings.out).url}.", err=True
        )
    for pool_name in filter(None, [pool, gpu_pool]):
        click.echo(f"Start a worker with: prefect worker start --pool {pool_name}", err=True)
