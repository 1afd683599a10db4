"""`fairbios run`: runs `build`, then `study`."""

from typing import Any

import click

from fairbios.cli.launch import run_flow
from fairbios.cli.options.crawl import build_options, preview_options
from fairbios.cli.options.dataset import source_options
from fairbios.cli.options.study import study_name_option, study_options
from fairbios.cli.output.build import (
    exit_if_partial,
    make_download_guard,
    show_dataset,
    show_dry_run,
)
from fairbios.cli.output.study import show_study


@click.command("run")
@build_options
@source_options
@study_name_option
@study_options
@preview_options
@click.option("--json", "as_json", is_flag=True, help="Print every result row as JSON.")
def command(config: str | None, dry_run: bool, yes: bool, as_json: bool, **flags: Any) -> None:
    """Run `build` and then `study` in one command.

    SOURCE is as for `fairbios build`.
    """
    from fairbios.jobs.study.plan import check_study_settings
    from fairbios.settings import Settings

    settings = Settings.load(config, **flags)
    if dry_run:
        check_study_settings(settings)
        show_dry_run(settings)
        return
    report = run_flow("run", settings, confirm_download=make_download_guard(settings, yes))
    dataset = show_dataset(settings.out, report)
    show_study(settings.out, report, as_json=as_json)
    exit_if_partial(dataset)
