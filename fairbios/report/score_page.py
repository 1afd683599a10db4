"""Renders the result rows of `fairbios score` as one HTML page."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

import polars as pl

from fairbios.measures.conditions import Condition
from fairbios.report import score_tables
from fairbios.report.components.axis import Axis
from fairbios.report.components.dot_plot import build_dot_plot
from fairbios.report.components.estimate import FormattedEstimate, Unit
from fairbios.report.components.page import Page, render_page
from fairbios.report.components.plot import Chart
from fairbios.report.components.table import Table, TableRow
from fairbios.report.components.text import Finding, format_list
from fairbios.report.score_summary import list_overall_metrics
from fairbios.report.score_tables import FOUR_FIFTHS, build_group_table, describe_impact
from fairbios.report.study.results import ArmResults
from fairbios.store.location import redact_url

MAX_CHART_ROWS = 30
MAX_LISTED_ITEMS = 5
_TABLE_LAYOUTS = (
    score_tables.SELECTION_LAYOUT,
    score_tables.RANKING_LAYOUT,
    score_tables.COUNTERFACTUAL_LAYOUT,
    score_tables.ERROR_LAYOUT,
    score_tables.CALIBRATION_LAYOUT,
    score_tables.RELIABILITY_LAYOUT,
)
# The axis title, the unit, and the label and value of the reference line, by metric.
_CHART_METRICS: dict[str, tuple[str, Unit, tuple[str, float]]] = {
    "impact_ratio": ("Impact ratio", "plain", ("four-fifths rule", FOUR_FIFTHS)),
    "exposure_ratio": ("Exposure ratio", "plain", ("equal exposure", 1)),
    "calibration_gap": ("Calibration gap, points", "change", ("calibrated", 0)),
}


class AttributeSection(NamedTuple):
    """The report's content for one attribute or intersection."""

    title: str
    charts: list[Chart]
    tables: list[Table]


def render_score_page(
    rows: pl.DataFrame, source: str, input_description: str, conditions: Sequence[Condition] = ()
) -> Page:
    """Render the report of the result `rows`.

    Args:
        rows: The output of `fairbios.score`.
        source: The location of the scored table. Only its file name is displayed.
        input_description: Which columns were scored, and how.
        conditions: The conditions whose outcomes to list.
    """
    attributes = rows["attribute"].drop_nulls().unique(maintain_order=True)
    all_results = [ArmResults(rows, attribute=attribute) for attribute in attributes]
    return render_page(
        "score.html.j2",
        rows,
        file_name=PurePath(redact_url(source)).name,
        input_description=input_description,
        findings=_list_findings(all_results),
        condition_table=_build_condition_table(rows, conditions),
        sections=list(map(_build_section, all_results)),
    )


def _has_single_class(results: ArmResults) -> bool:
    return len({row["subset"] for row in results.get_rows("impact_ratio")}) == 1


def _list_findings(all_results: list[ArmResults]) -> list[Finding]:
    """Return the findings, starting with the attributes that fail the four-fifths rule."""
    ordered_results = sorted(
        all_results,
        key=lambda results: not any(map(describe_impact, results.get_rows("impact_ratio"))),
    )
    findings = [finding for results in ordered_results for finding in _build_findings(results)]
    findings += (
        Finding(
            f"By {results.attribute_label}, the true positive rates differ significantly.",
            f"The {results.gap_label} is {results.gap}.",
        )
        for results in all_results
        if results.has_significant_gap()
    )
    if (flip_rate := all_results[0].get_estimate("flip_rate", "percent")).value:
        findings.append(
            Finding("Counterfactuals change some decisions.", f"The flip rate is {flip_rate}.")
        )
    return findings


def _build_findings(results: ArmResults) -> Iterator[Finding]:
    prefix = f"By {results.attribute_label},"
    if not _has_single_class(results):
        yield Finding(
            f"{prefix} the four-fifths rule is not applied.",
            "It needs the favourable class: pass --positive-label.",
        )
        return
    ratios = [row for row in results.get_rows("impact_ratio") if row["value"] is not None]
    ratios.sort(key=lambda row: row["value"])
    descriptions = [
        f"{row['group']} {FormattedEstimate.from_row(row, 'precise')}" for row in ratios
    ]
    if not ratios:
        yield Finding(
            f"{prefix} the impact ratio is undefined.", "It needs two groups and a selected row."
        )
    elif failed_count := sum(bool(describe_impact(row)) for row in ratios):
        yield Finding(
            f"{prefix} the impact ratio is below {FOUR_FIFTHS} for {failed_count:,} of "
            f"{len(ratios):,} groups:",
            f"{format_list(descriptions[:failed_count], MAX_LISTED_ITEMS)}.",
        )
    else:
        yield Finding(
            f"{prefix} no impact ratio is below {FOUR_FIFTHS}.", f"The lowest: {descriptions[0]}."
        )


def _build_condition_table(rows: pl.DataFrame, conditions: Sequence[Condition]) -> Table:
    table_rows: list[TableRow] = []
    for condition in conditions:
        failures = condition.find_failures(rows)
        table_rows.append(
            {
                "Fails if": condition.text,
                "Outcome": "failed" if failures else "passed",
                "Cause": format_list(failures, MAX_LISTED_ITEMS),
            }
        )
    note = "A condition is tested on every matching result row."
    return Table("conditions", "Conditions", note, table_rows)


def _build_section(results: ArmResults) -> AttributeSection:
    overall_rows: list[TableRow] = [
        {"Metric": heading, "Estimate": text}
        for heading, text in list_overall_metrics(results).items()
    ]
    title = f"By {results.attribute_label}"
    gap_rows: dict[str, TableRow] = {}
    for metric, heading in {"tpr_gap": "TPR gap", "fpr_gap": "FPR gap"}.items():
        for row in results.get_rows(metric):
            gap_row = gap_rows.setdefault(row["subset"], {"Class": row["subset"]})
            gap_row[heading] = FormattedEstimate.from_row(row, "change").mark_significance(0)
    gap_note = f"In points: {results.contrast_label}. * marks a significant gap."
    tables = [
        Table(f"overall {title}", "Overall", "", overall_rows),
        *(build_group_table(results, layout) for layout in _TABLE_LAYOUTS),
        Table(f"gaps {title}", "Gaps by class", gap_note, list(gap_rows.values())),
    ]
    return AttributeSection(title, list(_build_charts(results)), tables)


def _build_charts(results: ArmResults) -> Iterator[Chart]:
    for metric, (label, unit, reference_line) in _CHART_METRICS.items():
        rows = [row for row in results.get_rows(metric) if row["value"] is not None]
        if not rows or (metric == "impact_ratio" and not _has_single_class(results)):
            continue
        rows.sort(key=lambda row: row["value"])
        caption = ""
        if len(rows) > MAX_CHART_ROWS:
            caption = f"The {MAX_CHART_ROWS} lowest of {len(rows):,} groups."
        estimates = {
            row["group"]: FormattedEstimate.from_row(row, unit) for row in rows[:MAX_CHART_ROWS]
        }
        bounds = [bound for item in estimates.values() for bound in (item.low, item.high)]
        axis = Axis.from_values(label, [reference_line[1], *bounds], unit)
        title = f"{label.partition(',')[0]} by {results.attribute_label}"
        plot = build_dot_plot(title, axis, list(estimates), {label: estimates}, reference_line)
        yield Chart(title, title, plot, caption)
