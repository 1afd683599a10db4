"""`fairbios compare`: prints the differences between two studies or dataset versions."""

from typing import Any

import click


@click.command("compare")
@click.argument("a")
@click.argument("b")
@click.option(
    "--model",
    metavar="NAME",
    multiple=True,
    help="Compare only this model. Pass it twice for a model of A and one of B.",
)
@click.option(
    "--mitigation",
    metavar="NAME",
    multiple=True,
    help="Compare only this arm. Pass it twice for an arm of A and one of B.",
)
@click.option("--datasets", is_flag=True, help="Compare the datasets, not the studies.")
@click.option("--json", "as_json", is_flag=True, help="Print every result row as JSON.")
def command(a: str, b: str, as_json: bool, **options: Any) -> None:
    """Compare two studies or dataset versions.

    A and B are each a store DIR, for its latest study or else its latest dataset, or DIR@NAME with
    a study's name or id, a dataset version, or `previous`. Rows that both contain are paired, and
    each change is attributed to the data or to the model.
    """
    from fairbios.api.compare import compare

    comparison = compare(a, b, **options)
    click.echo(comparison.results.write_json() if as_json else repr(comparison))
