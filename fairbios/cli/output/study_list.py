"""The lists of studies, audits and text analyses that `fairbios status` prints."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairbios.store.manifest import Manifest
    from fairbios.store.store import Store


def describe_studies(store: Store) -> Iterator[str]:
    """Yield the id, names, dataset version, settings and report of each study, oldest first."""
    from fairbios.jobs.report import REPORT_FILE
    from fairbios.store.studies import get_short_id, list_studies

    if studies := list_studies(store):
        yield "Studies (select one with --study NAME or --study ID):"
    for study in studies:
        names = "".join(f"  {name!r}" for name in study.names)
        dataset_id = get_short_id(study.results.inputs[0])
        yield f"  {study.id}{names}  dataset {dataset_id}  {_describe_date(store, study.results)}"
        for report in study.reports[-1:]:
            yield f"    {_format_study_settings(report.settings)}"
            yield f"    {store.get_url(report.output, REPORT_FILE)}"


def describe_audits(store: Store) -> Iterator[str]:
    """Yield the id, models and report of each audit, oldest first."""
    from fairbios.jobs.report import REPORT_FILE
    from fairbios.store.studies import get_short_id, list_audits

    if audits := list_audits(store):
        yield "Audits:"
    for audit in audits:
        yield f"  {get_short_id(audit.output)}  {_describe_date(store, audit)}"
        yield f"    models: {', '.join(audit.settings['models'])}"
        yield f"    {store.get_url(audit.output, REPORT_FILE)}"


def describe_analyses(store: Store) -> Iterator[str]:
    """Yield the page name and report of each finished text analysis, oldest first."""
    from fairbios.jobs.report import REPORT_FILE
    from fairbios.store.studies import list_analyses

    if analyses := list_analyses(store):
        yield "Text analyses:"
    for analysis in analyses:
        name = analysis.details["page"].removesuffix(".html")
        yield f"  {name}  {_describe_date(store, analysis)}"
        yield f"    {store.get_url(analysis.output, REPORT_FILE)}"


def _describe_date(store: Store, manifest: Manifest) -> str:
    is_latest = store.get_latest(manifest.output.directory) == manifest.output
    return f"{manifest.created[:16].replace('T', ' ')} UTC{'  (latest)' if is_latest else ''}"


def _format_study_settings(settings: dict[str, Any]) -> str:
    """Return the models, the mitigations and every other setting that differs from its default."""
    from fairbios.settings.study import StudySettings

    defaults = StudySettings().model_dump(mode="json", exclude={"models", "mitigations"})
    return "; ".join(
        f"{name}: {', '.join(value) if isinstance(value, list) else value}"
        for name, value in settings.items()
        if value != defaults.get(name)
    )
