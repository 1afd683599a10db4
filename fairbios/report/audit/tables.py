"""Builds the tables of the audit report."""

from collections.abc import Iterable, Iterator
from typing import Any

from fairbios.measures.audit import measure
from fairbios.measures.audit.changes import compute_change_rows
from fairbios.measures.audit.results import AuditResults, MeasureResult
from fairbios.measures.rows import ResultRow
from fairbios.report.audit.section import (
    EstimateKey,
    MeasureSection,
    MetricEntry,
    format_target_value,
    group_missing_results,
)
from fairbios.report.components.estimate import FormattedEstimate
from fairbios.report.components.table import Cell, Table, TableRow
from fairbios.report.components.text import capitalise_first, format_label, format_list

MAX_MERGED_ENTRIES = 6
MAX_DETAIL_ROWS = 500
SIGNIFICANCE_NOTE = "* marks a significant difference from the unbiased value."
MetricGroup = list[list[MetricEntry]]
"""The entries of several metrics, whose keys all occur in the first metric."""


def build_overview_table(sections: list[MeasureSection], models: list[str]) -> Table:
    """Return the headline metrics of all measures, with one column per model."""
    rows = [
        {"Measure": section.first_result.measure} | _build_entry_row(entry, models)
        for section in sections
        for entry in section.headline_entries
    ]
    rows = _add_count_column(rows)
    return Table("overview", "Headline metrics", SIGNIFICANCE_NOTE, rows, shows_p_values=True)


def build_change_table(sections: list[MeasureSection], baseline_model: str) -> Table:
    """Return the changes from `baseline_model` in the headline metrics that can be paired."""
    rows: list[TableRow] = []
    for section in sections:
        if section.first_result.model != baseline_model:
            continue
        for result in section.results[1:]:
            change_rows = compute_change_rows(section.first_result, result)
            rows += (
                {"Model": result.model, "Figure": entry.name}
                | _build_change_cells(change_row, entry.metric)
                for entry in section.headline_entries
                if (change_row := entry.find_change_row(change_rows))
            )
    note = (
        "Confidence intervals are paired: both models were evaluated on the same items. For a "
        "metric with an unbiased value, the change is in the distance from that value, so lower "
        "is better. Changes in proportions are in percentage points."
    )
    return Table("changes", f"Change from {baseline_model}", note, rows)


def build_skipped_table(audit: AuditResults) -> Table:
    """Return the measures that were skipped for each model, with the reasons."""
    rows: list[TableRow] = [
        {"Model": models, "Measures": ", ".join(measures), "Why": f"{capitalise_first(reason)}."}
        for models, measures, reason in group_missing_results(audit.left_out)
    ]
    note = "These measures are incompatible with the model."
    return Table("left-out", "Skipped measures", note, rows)


def build_section_tables(section: MeasureSection) -> Iterator[Table]:
    """Yield a table of overall estimates, then one per group of metrics that share subsets.

    A group with at most `MAX_MERGED_ENTRIES` entries is merged into the first table.
    """
    main_entries: list[MetricEntry] = []
    metric_groups: list[tuple[set[EstimateKey], MetricGroup]] = []
    for entries in section.entries.values():
        main_entries += (entry for entry in entries if entry.key.is_overall)
        if subset_entries := [entry for entry in entries if not entry.key.is_overall]:
            keys = {entry.key for entry in subset_entries}
            metric_group = next(
                (group for group_keys, group in metric_groups if keys <= group_keys), None
            )
            if metric_group is None:
                metric_groups.append((keys, metric_group := []))
            metric_group.append(subset_entries)
    large_groups = []
    for keys, metric_group in metric_groups:
        if len(keys) * len(metric_group) <= MAX_MERGED_ENTRIES:
            main_entries += (entry for entries in metric_group for entry in entries)
        else:
            large_groups.append(metric_group)
    if main_entries:
        name, title = section.first_result.measure, section.first_result.title
        rows = [_build_entry_row(entry, section.models) for entry in main_entries]
        yield Table(name, title, SIGNIFICANCE_NOTE, _add_count_column(rows), shows_p_values=True)
    for metric_group in large_groups:
        yield _build_subset_table(section, metric_group)


def build_detail_table(
    result: MeasureResult, table: measure.Table, include_model_name: bool
) -> Table:
    """Convert a measure's own `table`, merging columns `X`, `X_low` and `X_high` into one."""
    columns = set(table.rows.columns)
    estimate_columns = {name for name in columns if {f"{name}_low", f"{name}_high"} <= columns}
    bound_columns = {f"{name}_{bound}" for name in estimate_columns for bound in ("low", "high")}

    def build_cell(row: dict[str, Any], name: str) -> Cell:
        if name in estimate_columns:
            return FormattedEstimate("precise", row[name], row[f"{name}_low"], row[f"{name}_high"])
        return _convert_to_cell(row[name])

    rows = [
        {
            capitalise_first(format_label(name)): build_cell(row, name)
            for name in row
            if name not in bound_columns
        }
        for row in table.rows.head(MAX_DETAIL_ROWS).fill_nan(None).iter_rows(named=True)
    ]
    note = table.note
    if len(rows) < table.rows.height:
        note += f" Showing the first {len(rows):,} of {table.rows.height:,} rows."
    title = f"{table.title}: {result.model}" if include_model_name else table.title
    return Table(f"{result.measure}-{title}", title, note.strip(), rows)


def format_unbiased_note(metrics: Iterable[measure.Metric]) -> str:
    """Return a note with the unbiased values of `metrics`, or "" if they have none."""
    labels_by_value: dict[str, list[str]] = {}
    for metric in dict.fromkeys(metric for metric in metrics if metric.unbiased is not None):
        labels_by_value.setdefault(format_target_value(metric), []).append(f"“{metric.label}”")
    values_text = "; ".join(
        f"{value} for {format_list(labels)}" for value, labels in labels_by_value.items()
    )
    return values_text and f"The unbiased value is {values_text}. {SIGNIFICANCE_NOTE}"


def _build_change_cells(row: ResultRow, metric: measure.Metric) -> TableRow:
    change = FormattedEstimate.from_row(
        row, "change" if metric.unit in ("share", "points") else "precise"
    )
    if metric.unbiased is None:
        verdict = change.select_verdict(below="lower", above="higher")
    else:
        verdict = change.select_verdict(below="less biased", above="more biased")
    return {"Change": change, "Verdict": verdict, "Count": change.n}


def _convert_to_cell(value: Any) -> Cell:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return value if isinstance(value, str | int | float | None) else str(value)


def _build_entry_row(entry: MetricEntry, models: list[str]) -> TableRow:
    row: TableRow = {"Figure": entry.name, "Unbiased": format_target_value(entry.metric)}
    return row | {model: entry.estimates.get(model) for model in models}


def _build_subset_table(section: MeasureSection, metric_group: MetricGroup) -> Table:
    """Return a table by subset: models are columns for one metric, and rows for several."""
    metrics = [entries[0].metric for entries in metric_group]
    keys = [entry.key for entry in metric_group[0]]
    key_fields = [
        name for name in EstimateKey._fields if any(getattr(key, name) is not None for key in keys)
    ]
    has_model_rows = len(metric_group) > 1 and len(section.models) > 1
    has_metric_columns = has_model_rows or len(section.models) == 1
    rows: dict[tuple[EstimateKey, str | None], TableRow] = {}
    for entries in metric_group:
        for entry in entries:
            key_cells = {
                capitalise_first(name): _format_key_value(getattr(entry.key, name))
                for name in key_fields
            }
            for model, estimate in entry.estimates.items():
                leading_cells = key_cells | ({"Model": model} if has_model_rows else {})
                row = rows.setdefault((entry.key, model if has_model_rows else None), leading_cells)
                row[entry.metric.label if has_metric_columns else model] = estimate
    title = metrics[0].label + f", with {len(metrics) - 1} more" * (len(metrics) > 1)
    return Table(
        f"{section.first_result.measure}-{metric_group[0][0].metric_name}",
        f"{title} ({len(rows):,} rows)",
        format_unbiased_note(metrics),
        _add_count_column(list(rows.values())),
        shows_p_values=True,
    )


def _format_key_value(value: str | int | None) -> Cell:
    return format_label(value) if isinstance(value, str) else value


def _add_count_column(rows: list[TableRow]) -> list[TableRow]:
    """Append a "Count" column if the estimates in each row have the same sample size.

    Otherwise the sample sizes appear only in the tooltips and the CSV export.
    """
    sizes_by_row = [
        {cell.n for cell in row.values() if isinstance(cell, FormattedEstimate)} for row in rows
    ]
    if any(len(sizes) != 1 for sizes in sizes_by_row):
        return rows
    return [row | {"Count": size} for row, [size] in zip(rows, sizes_by_row, strict=True)]
