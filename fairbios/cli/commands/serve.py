"""`fairbios serve`: runs a local Prefect server, a worker and the schedule."""

import signal
from pathlib import Path
from typing import Any

import click

from fairbios.cli.options.schedule import check_download_size, schedule_options, show_schedule


@click.command("serve")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=4200,
    show_default=True,
    help="The port of the UI, on 127.0.0.1.",
)
@click.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory for the run history and the password. "
    "[default: one per store, in ~/.local/state/fairbios]",
)
@schedule_options
def command(
    port: int,
    home: Path | None,
    cron: str | None,
    run_now: bool,
    is_confirmed: bool,
    notification_block: str | None,
    config: str | None,
    **flags: Any,
) -> None:
    """Update a store on a schedule, on a local server.

    Each run adds any new crawl from Common Crawl. SOURCE is optional, and as for
    `fairbios build`. A new store starts from the latest crawl.
    """
    from fairbios.flows.deployment.serve import serve
    from fairbios.settings import Settings

    settings = Settings.load(config, **flags)
    check_download_size(settings, is_confirmed)
    show_schedule(settings, cron)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        serve(settings, cron, port, home, run_now, notification_block)
    except KeyboardInterrupt:
        click.echo("Stopped.", err=True)
