"""The `--fail-if` option: exits with `CONDITION_EXIT_STATUS` if a result crosses a limit."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from fairbios.errors import FairbiosError
from fairbios.measures.conditions import Condition

if TYPE_CHECKING:
    import polars as pl

CONDITION_EXIT_STATUS = 4
MAX_DISPLAYED_FAILURES = 10


def _parse_conditions(
    _context: click.Context, _parameter: click.Parameter, texts: Sequence[str]
) -> list[Condition]:
    try:
        return list(map(Condition.parse, texts))
    except FairbiosError as error:
        raise click.BadParameter(str(error)) from error


fail_if_option = click.option(
    "--fail-if",
    "conditions",
    metavar="CONDITION",
    multiple=True,
    callback=_parse_conditions,
    help='Exit with 4 if a condition such as "impact_ratio<0.8" holds for any result row, or its '
    "metric is unknown or undefined. Repeatable.",
)


def enforce_conditions(conditions: Sequence[Condition], results: pl.DataFrame) -> None:
    """Print each condition's outcome to stderr, and exit if any failed."""
    from fairbios.report.components.text import escape_control_characters

    has_failure = False
    for condition in conditions:
        failures = condition.find_failures(results)
        has_failure |= bool(failures)
        lines = [f"--fail-if {condition.text}: {'FAILED' if failures else 'passed'}"]
        lines += (f"  {failure}" for failure in failures[:MAX_DISPLAYED_FAILURES])
        if (omitted_count := len(failures) - MAX_DISPLAYED_FAILURES) > 0:
            lines.append(f"  and {omitted_count:,} more")
        click.echo("\n".join(map(escape_control_characters, lines)), err=True)
    if has_failure:
        sys.exit(CONDITION_EXIT_STATUS)
