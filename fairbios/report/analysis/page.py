"""The page and the terminal summary that all text analyses share."""

from collections.abc import Mapping
from dataclasses import dataclass
from textwrap import fill
from typing import Any, NamedTuple

import polars as pl

from fairbios.report.components.dot_plot import SeriesEstimates, build_dot_plot, build_interval_axis
from fairbios.report.components.estimate import FormattedEstimate, Unit
from fairbios.report.components.page import Page, render_page
from fairbios.report.components.plot import Chart
from fairbios.report.components.table import Table
from fairbios.report.components.text import Finding, escape_control_characters

_DROP_REASONS = {
    "no_text": "No text",
    "no_label": "No gender label",
    "not_sampled": "Outside the sample of --max-rows",
    "other_gender": "Addressee not labelled female or male",
    "too_short": "Empty, or fewer than 5 tokens",
    "test_row_incomplete": "Test row without a text or a label",
    "test_text_in_training": "Test text that is also a training or validation text",
}


class Section(NamedTuple):
    """A heading, with an optional chart before its tables."""

    title: str
    tables: list[Table]
    chart: Chart | None = None


@dataclass(frozen=True)
class AnalysisReport:
    """The content of one report."""

    title: str
    description: str
    method: str
    """The key of the method's reference in `citations.toml`."""
    rows: pl.DataFrame
    warnings: list[Finding]
    findings: list[Finding]
    sections: list[Section]
    limitations: list[str]

    def render_page(self) -> Page:
        """Return the HTML page with its exports."""
        return render_page("analysis.html.j2", self.rows, report=self)

    def format_summary(self) -> str:
        """Return the findings and the warnings as plain text."""
        paragraphs = (" ".join(finding).strip() for finding in (*self.findings, *self.warnings))
        return "\n\n".join(
            fill(escape_control_characters(text), 100, break_on_hyphens=False)
            for text in paragraphs
        )


def find_estimate(rows: pl.DataFrame, unit: Unit, **columns: Any) -> FormattedEstimate:
    """Return the first of `rows` with these column values, or an undefined estimate."""
    matches = rows.filter(pl.col(name).eq_missing(value) for name, value in columns.items())
    if matches.is_empty():
        return FormattedEstimate(unit)
    return FormattedEstimate.from_row(matches.row(0, named=True), unit)


def list_values(rows: pl.DataFrame, column: str, **columns: Any) -> list[Any]:
    """Return the distinct values of `column`, in order, in the rows with these column values."""
    return rows.filter(**columns)[column].unique(maintain_order=True).to_list()


def build_chart(
    title: str, axis_title: str, series: SeriesEstimates, reference_line: tuple[str, float] | None
) -> Chart | None:
    """Return a dot plot of `series`, or None if no estimate is defined."""
    defined = [
        (category, estimate)
        for estimates in series.values()
        for category, estimate in estimates.items()
        if estimate.value is not None
    ]
    if not defined:
        return None
    unit, anchor = defined[0][1].unit, reference_line[1] if reference_line else 0
    # The axis must also include the reference line, or else 0.
    anchors = {"": {"": FormattedEstimate(unit, anchor, anchor, anchor)}}
    axis = build_interval_axis(axis_title, {**series, **anchors}, unit)
    plot = build_dot_plot(title, axis, list(dict(defined)), series, reference_line)
    return Chart(title, title, plot)


def build_dropped_table(counts: Mapping[str, int]) -> Table:
    """Return the number of rows that were not used, by reason."""
    rows: list[dict[str, Any]] = [
        {"Reason": _DROP_REASONS[reason], "Rows": count} for reason, count in counts.items()
    ]
    return Table("dropped rows", "Rows not used", "", rows)
