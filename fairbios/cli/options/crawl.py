"""The options of the commands that read a crawl."""

import click

from fairbios.cli.options.common import (
    combine_options,
    execution_options,
    make_flag_option,
    out_option,
)
from fairbios.cli.options.dataset import dataset_options, extraction_options

build_options = combine_options(
    click.argument("sources", metavar="SOURCE...", nargs=-1),
    out_option,
    click.option(
        "--crawl-format",
        type=click.Choice(["wet", "warc"], case_sensitive=False),
        help="The file format that a crawl id resolves to. [default: wet]",
    ),
    click.option(
        "--base-url", metavar="URL", help="A mirror of Common Crawl, or s3://commoncrawl."
    ),
    click.option(
        "--max-files", type=int, help="Scan a seeded sample of this many files per crawl."
    ),
    click.option(
        "--max-connections",
        type=int,
        help="The maximum number of concurrent downloads. [default: 10]",
    ),
    make_flag_option(
        "--allow-partial", "Publish even if some files failed, and exit with status 3."
    ),
    extraction_options,
    dataset_options,
    execution_options,
)

preview_options = combine_options(
    click.option("--dry-run", is_flag=True, help="Print the file count and size, and exit."),
    click.option("--yes", "-y", is_flag=True, help="Download over 100 GB without confirmation."),
)
