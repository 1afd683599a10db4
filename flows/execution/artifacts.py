"""Publishes progress, row counts, results and report locations as Prefect artifacts."""

from collections.abc import Callable
from contextlib import suppress
from textwrap import indent
from typing import Any

import httpx
from prefect.context import FlowRunContext

from fairbios.flows.server import IS_EMBEDDED_SERVER
from fairbios.store.manifest import Output
from fairbios.store.store import Store

HEADLINE_METRICS = ("accuracy", "balanced_tpr", "gap_rms", "gap_rms_large_cells", "flip_rate")
RESULT_COLUMNS = ("model", "mitigation", "metric", "attribute", "value", "low", "high", "n")


def create_progress_updater(stage: str) -> Callable[[float, str], None]:
    """Create a progress artifact, and return a function that sets its fraction and text."""
    artifact_id = _call_api("create_progress_artifact", 0.0, f"fairbios-{stage}-progress", stage)

    def update_progress(fraction: float, text: str) -> None:
        if artifact_id:
            _call_api("update_progress_artifact", artifact_id, 100 * fraction, f"{stage} {text}")

    return update_progress


def publish_stage_summary(stage: str, completed_count: int, failed_count: int) -> None:
    """Publish how many of a stage's pending jobs completed and failed."""
    table = [{"stage": stage, "completed": completed_count, "failed": failed_count}]
    _call_api("create_table_artifact", table, f"fairbios-{stage}-summary")


def publish_dataset_artifacts(store: Store, dataset: Output) -> None:
    """Publish a dataset version's row counts and its card."""
    if not _has_ui():
        return
    from fairbios.bios.schema import CARD_FILE

    manifest = store.read_manifest(dataset)
    table = [{"count": name, "value": count} for name, count in manifest.counts.items()]
    _call_api("create_table_artifact", table, "fairbios-dataset-counts", f"Version {dataset}")
    with store.open_file(manifest, CARD_FILE) as path:
        # The YAML front matter is for the Hugging Face Hub.
        card = path.read_text("utf-8").split("---\n", 2)[-1]
    _call_api("create_markdown_artifact", card, "fairbios-dataset-card", f"Version {dataset}")


def publish_results_table(store: Store, results: Output) -> None:
    """Publish each arm's headline metrics with their 95% intervals."""
    if not _has_ui():
        return
    import polars as pl

    from fairbios.measures.results import read_results

    is_headline = pl.col("metric").is_in(HEADLINE_METRICS) & pl.col("subset").is_null()
    rows = read_results(store, results).filter(is_headline).select(RESULT_COLUMNS)
    table = rows.with_columns(pl.col(pl.Float64).round(4)).to_dicts()
    _call_api("create_table_artifact", table, "fairbios-results", "Fractions, with 95% intervals")


def publish_report_location(url: str, summary: str = "") -> None:
    """Publish a report's path or URL and its plain-text `summary`, as a code block."""
    markdown = "# Report\n\n" + indent(f"{url}\n\n{summary}", "    ")
    _call_api("create_markdown_artifact", markdown, "fairbios-report")


def _has_ui() -> bool:
    return FlowRunContext.get() is not None and not IS_EMBEDDED_SERVER.get()


def _call_api(function_name: str, *arguments: Any) -> Any:
    if _has_ui():
        from prefect import artifacts

        # A run that takes days must survive a restart of the Prefect server.
        with suppress(httpx.HTTPError, RuntimeError):
            return getattr(artifacts, function_name)(*arguments)
    return None
