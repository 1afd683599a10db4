"""The options, the download check and the schedule notice that `serve` and `deploy` share."""

from typing import TYPE_CHECKING

import click

from fairbios.cli.options.common import combine_options
from fairbios.cli.options.crawl import build_options
from fairbios.cli.options.study import study_options
from fairbios.cli.output.build import LOW_YIELD_HINT

if TYPE_CHECKING:
    from fairbios.settings import Settings

CRAWL_SIZES = {"wet": "7 TiB", "warc": "97 TiB"}

schedule_options = combine_options(
    click.option(
        "--cron",
        default="0 3 * * *",
        show_default=True,
        callback=lambda _context, _option, cron: None if cron.lower() == "never" else cron,
        help="A cron expression, in UTC, for checking for new crawls; or `never`.",
    ),
    click.option(
        "--notify",
        "notification_block",
        metavar="TYPE/NAME",
        help="A Prefect notification block to notify when a run fails or crashes.",
    ),
    click.option("--now", "run_now", is_flag=True, help="Also start a run immediately."),
    click.option(
        "--yes",
        "-y",
        "is_confirmed",
        is_flag=True,
        help="Download all of each new crawl. Required unless --max-files is set.",
    ),
    build_options,
    study_options,
)


def check_download_size(settings: Settings, is_confirmed: bool) -> None:
    """Raise a usage error unless the user has limited or confirmed the scheduled downloads."""
    if not (settings.max_files or is_confirmed):
        raise click.UsageError(
            f"Each run would download every new crawl, about {CRAWL_SIZES[settings.crawl_format]} "
            f"per crawl. Pass --max-files N for a sample, or --yes for all. {LOW_YIELD_HINT}"
        )


def show_schedule(settings: Settings, cron: str | None) -> None:
    """Print the schedule, and what a run does."""
    schedule = f"Schedule: {cron} (UTC)." if cron else "No schedule."
    click.echo(f"{schedule} A run adds each new crawl to {settings.out}, and studies it.", err=True)
