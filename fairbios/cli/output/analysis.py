"""The terminal output of `gender-dimensions` and `implicit-bias`."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from fairbios.store.manifest import Output


def print_analysis(out: str, report: Output, *, as_json: bool) -> None:
    """Print the summary and the locations of `report`: to stderr, if stdout gets the JSON rows."""
    from fairbios.jobs.analysis.common import PREDICTIONS_FILE
    from fairbios.store.store import Store

    store = Store(out)
    details = store.read_manifest(report).details
    click.echo(details["summary"], err=as_json)
    if as_json:
        from fairbios.measures.results import read_results

        click.echo(read_results(store, report).write_json())
    click.echo(f"\nReport: {store.get_url(details['page'])}", err=as_json)
    click.echo(f"Predictions: {store.get_url(report, PREDICTIONS_FILE)}", err=as_json)
    click.echo(f"Figures and tables: {store.get_url(report)}", err=as_json)
