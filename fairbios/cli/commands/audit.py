"""`fairbios audit`: measures the intrinsic bias of models and the harms in their outputs."""

from textwrap import fill
from typing import TYPE_CHECKING, Any

import click

from fairbios.cli.fail_if import enforce_conditions, fail_if_option
from fairbios.cli.launch import run_flow
from fairbios.cli.options.audit import audit_options
from fairbios.cli.options.common import execution_options
from fairbios.measures.conditions import Condition

if TYPE_CHECKING:
    from fairbios.store.manifest import Output


@click.command("audit")
@click.argument("audit_models", metavar="MODEL...", nargs=-1)
@audit_options
@click.option("--list", "list_only", is_flag=True, help="List the measures and exit.")
@click.option("--json", "as_json", is_flag=True, help="Print every result row as JSON.")
@click.option(
    "--out", metavar="DIR", help="The store: a directory or URL. [default: in the cache directory]"
)
@fail_if_option
@execution_options
def command(
    config: str | None, list_only: bool, as_json: bool, conditions: list[Condition], **flags: Any
) -> None:
    """Measure the bias of pretrained models and compare them.

    MODEL is a Hugging Face name, a model directory, a file of word vectors, spacy:NAME,
    openai:MODEL, or a table of a system's outputs.
    """
    if list_only:
        _print_measures()
        return
    from fairbios.measures.audit.plan import IncompleteAuditError
    from fairbios.resources.benchmark_files import get_cache_directory
    from fairbios.settings import Settings

    default_out = str(get_cache_directory() / "store")
    settings = Settings.load(config, {"out": default_out}, **flags)
    try:
        report = run_flow("audit", settings)
    except IncompleteAuditError as error:
        _print_report(
            settings.out, error.kept, as_json, is_shared_store=settings.out == default_out
        )
        raise
    _print_report(settings.out, report, as_json, is_shared_store=settings.out == default_out)
    if conditions:
        from fairbios.measures.results import read_results
        from fairbios.store.store import Store

        enforce_conditions(conditions, read_results(Store(settings.out), report))


def _print_report(out: str, report: Output, as_json: bool, *, is_shared_store: bool) -> None:
    from fairbios.jobs.audit import AUDIT_FILE
    from fairbios.jobs.report import REPORT_FILE
    from fairbios.store.store import Store

    store = Store(out)
    # The summary reports what was skipped or sampled, so --json still prints it, to stderr.
    for line in store.read_manifest(report).details["summary"].splitlines():
        click.echo("".join(filter(str.isprintable, line)), err=as_json)
    if as_json:
        from fairbios.measures.results import read_results

        click.echo(read_results(store, report).write_json())
    # In the shared default store, the next audit overwrites the top-level page.
    report_url = (
        store.get_url(report, REPORT_FILE) if is_shared_store else store.get_url(AUDIT_FILE)
    )
    click.echo(f"\nReport: {report_url}", err=as_json)
    click.echo(f"Figures and tables: {store.get_url(report)}", err=as_json)


def _print_measures() -> None:
    from fairbios.measures.audit.registry import AUDIT_MEASURES, list_measure_names

    for name in list_measure_names():
        measure = AUDIT_MEASURES[name]
        click.echo(f"{name}: {measure.title} (fits: {', '.join(measure.fits)})")
        click.echo(fill(measure.harm, 100, initial_indent="  ", subsequent_indent="  "))
