"""`fairbios study`: trains classifiers on a dataset, and reports their gaps."""

from typing import Any

import click

from fairbios.cli.fail_if import enforce_conditions, fail_if_option
from fairbios.cli.launch import run_flow
from fairbios.cli.options.common import execution_options
from fairbios.cli.options.study import study_name_option, study_options
from fairbios.cli.output.study import show_study
from fairbios.measures.conditions import Condition


@click.command("study")
@click.argument("out", metavar="DIR", required=False)
@study_name_option
@study_options
@click.option("--json", "as_json", is_flag=True, help="Print every result row as JSON.")
@fail_if_option
@execution_options
def command(config: str | None, as_json: bool, conditions: list[Condition], **flags: Any) -> None:
    """Train classifiers and report their gaps between groups.

    The study uses the latest dataset in the store DIR, and compares mitigations with a baseline.
    Earlier studies remain in the store, and `fairbios status` lists them.
    """
    from fairbios.settings import Settings

    settings = Settings.load(config, **flags)
    report = run_flow("study", settings)
    show_study(settings.out, report, as_json=as_json)
    if conditions:
        from fairbios.measures.results import read_results
        from fairbios.store.store import Store

        store = Store(settings.out)
        enforce_conditions(conditions, read_results(store, store.read_manifest(report).inputs[0]))
