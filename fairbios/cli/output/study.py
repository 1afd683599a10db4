"""The summary that the commands print after a study."""

from shlex import quote
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from fairbios.store.manifest import Output


def show_study(out: str, report: Output, *, as_json: bool = False) -> None:
    """Print a study's results table and findings, or with `as_json` its result rows."""
    from fairbios.jobs.datasets import get_adapter_class
    from fairbios.jobs.report import REPORT_FILE
    from fairbios.models.catalog import is_external_name
    from fairbios.store.store import Store
    from fairbios.store.studies import get_short_id

    store = Store(out)
    manifest = store.read_manifest(report)
    if as_json:
        from fairbios.measures.results import read_results

        click.echo(read_results(store, manifest.inputs[0]).write_json())
    else:
        from fairbios.jobs.study_summary import describe_study

        evaluation = store.read_manifest(manifest.inputs[0]).details
        click.echo("\n".join(describe_study(manifest.details, evaluation)))
        study_id = get_short_id(manifest.inputs[0])
        predict_command = f"fairbios predict {quote(out)} FILE --study {study_id}"
        if is_external_name(model := evaluation["arms"][0]["model"]):
            predict_command += f" --model {quote(model)}"
        if get_adapter_class(store.read_manifest(manifest.inputs[1]).details).has_single_attribute:
            click.echo(f"Predict with the recommended arm: {predict_command}")
        else:
            click.echo(f"Predict with an arm: {predict_command} --mitigation ARM")
    click.echo(f"Report: {store.get_url(REPORT_FILE)}", err=as_json)
    click.echo(f"Figures and tables: {store.get_url(report)}", err=as_json)
