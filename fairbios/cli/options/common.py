"""Option helpers, and the store and execution options. Each sets the setting of its name."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]

# The values of `settings.execution.StageName`. Importing that would load pydantic for `--help`.
STAGE_NAMES = (
    "scan",
    "extract",
    "import",
    "assemble",
    "debias",
    "encode",
    "fit",
    "audit",
    "evaluate",
    "report",
)


def combine_options(*options: Decorator) -> Decorator:
    """Return a decorator that applies `options`, in the order in which `--help` lists them."""

    def decorate(function: Any) -> Any:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def make_flag_option(flag: str, help: str) -> Decorator:
    """Return a boolean flag that overrides the config file's value only if it is passed."""
    return click.option(flag, is_flag=True, default=None, help=help)


out_option = click.option(
    "--out", metavar="DIR", help="The store: a directory, or a URL such as s3://bucket/bios."
)

execution_options = combine_options(
    click.option(
        "--config", metavar="FILE", help="A TOML file of settings. Flags take precedence."
    ),
    click.option(
        "--workers", type=int, help="The maximum number of concurrent jobs. [default: one per core]"
    ),
    click.option("--dask-address", metavar="URL", help="Run on this Dask scheduler."),
    click.option(
        "--force",
        metavar="STAGE",
        multiple=True,
        help=f"Rerun a stage even if its outputs are valid: {', '.join(STAGE_NAMES)}. Repeatable.",
    ),
)
