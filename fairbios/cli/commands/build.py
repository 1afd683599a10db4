"""`fairbios build`: creates a dataset from crawl files."""

from typing import Any

import click

from fairbios.cli.launch import run_flow
from fairbios.cli.options.crawl import build_options, preview_options
from fairbios.cli.options.dataset import source_options
from fairbios.cli.output.build import (
    exit_if_partial,
    make_download_guard,
    show_dataset,
    show_dry_run,
)


@click.command("build")
@build_options
@source_options
@preview_options
def command(config: str | None, dry_run: bool, yes: bool, **flags: Any) -> None:
    """Create a dataset of biographies from crawl files.

    SOURCE is a WARC, WET or ARC file, a directory, a glob, a URL, a *.paths(.gz) listing, a crawl
    id such as CC-MAIN-2025-13, or `latest`. A rerun recomputes only what has changed.
    """
    from fairbios.settings import Settings
    from fairbios.store.store import Store

    settings = Settings.load(config, **flags)
    if dry_run:
        show_dry_run(settings)
        return
    output = run_flow("build", settings, confirm_download=make_download_guard(settings, yes))
    dataset = show_dataset(settings.out, output)
    click.echo(Store(settings.out).get_url(dataset.output))
    exit_if_partial(dataset)
