"""The terminal summary of `fairbios score`."""

from collections.abc import Iterator

import polars as pl

from fairbios.measures.classification.prediction_file import PredictionColumns
from fairbios.measures.classification.ranking import DEFAULT_TOP_K
from fairbios.report.components.estimate import FormattedEstimate
from fairbios.report.components.text import (
    INTERVAL_NOTE,
    align_columns,
    escape_control_characters,
)
from fairbios.report.score_tables import (
    CALIBRATION_LAYOUT,
    COUNTERFACTUAL_LAYOUT,
    RANKING_LAYOUT,
    build_group_table,
    describe_impact,
)
from fairbios.report.study.other_genders import format_score_lines
from fairbios.report.study.results import GAP_LABELS, ArmResults

MAX_DISPLAYED_CLASSES = 30
MAX_SELECTION_TABLES = 4
_GAP_METRICS = {
    **{label: metric for metric, label in GAP_LABELS.items()},
    "Max TPR gap": "gap_max",
}


def describe_inputs(columns: PredictionColumns, threshold: float | None, top_k: int | None) -> str:
    """Return which columns hold the labels and counterfactuals, and what is a prediction."""
    description = _describe_decisions(columns, threshold, top_k)
    if columns.counterfactuals is None:
        return description
    return f"{description} Counterfactuals: {columns.counterfactuals.name!r}."


def _describe_decisions(
    columns: PredictionColumns, threshold: float | None, top_k: int | None
) -> str:
    if columns.labels is None:
        labels = "Labels: none (--label-column adds accuracy and TPR gaps)."
    else:
        labels = f"Labels: {columns.labels.name!r}."
    if columns.predictions is None or top_k:
        order, column = (
            ("highest", columns.predictions) if columns.ranks is None else ("lowest", columns.ranks)
        )
        scope = "" if columns.queries is None else f" in each {columns.queries.name!r}"
        row_count = top_k or DEFAULT_TOP_K
        heading = None if column is None else column.name
        return f"{labels} Selected: the {row_count:,} rows with the {order} {heading!r}{scope}."
    if threshold is not None:
        return f"{labels} Selected: {columns.predictions.name!r} of at least {threshold:g}."
    return f"{labels} Predictions: {columns.predictions.name!r}."


def summarise_scores(rows: pl.DataFrame) -> str:
    """Return each attribute's gaps, selection rates and exposure in result `rows` as plain text."""
    attributes = rows["attribute"].drop_nulls().unique(maintain_order=True)
    sections = []
    for attribute in attributes:
        results = ArmResults(rows, attribute=attribute)
        if len(attributes) > 1:
            sections.append([f"== By {escape_control_characters(attribute)} =="])
        if overall_metrics := list_overall_metrics(results):
            sections.append(list(align_columns(overall_metrics.items())))
        if results.get_rows("accuracy"):
            sections.append(_format_class_gaps(results))
        sections += _format_selection_tables(results)
        if results.get_rows("exposure"):
            sections.append(_format_ranking_table(results))
        sections += _format_group_tables(results)
    gap_note = " * marks a significant gap." if "accuracy" in rows["metric"] else ""
    return "\n\n".join([*map("\n".join, sections), INTERVAL_NOTE + gap_note])


def list_overall_metrics(results: ArmResults) -> dict[str, str]:
    """Return the text of each estimate that summarises all groups, by heading."""
    overall_metrics = {}
    if (accuracy := results.get_estimate("accuracy", "percent")).n:
        overall_metrics["Accuracy"] = f"{accuracy} of {accuracy.n:,} rows"
        overall_metrics["Balanced TPR"] = str(results.get_estimate("balanced_tpr", "percent"))
    if ungrouped_count := accuracy.n - sum(row["n"] for row in results.get_rows("group_accuracy")):
        overall_metrics["Without a group"] = f"{ungrouped_count:,} rows, excluded from the gaps"
    for heading, metric in _GAP_METRICS.items():
        for row in results.get_rows(metric):
            noise_floor = results.get_estimate(f"{metric}_noise", "points").value_text
            suffix = "" if row["value"] is None else f"; noise floor {noise_floor}"
            overall_metrics[heading] = f"{FormattedEstimate.from_row(row, 'points')}{suffix}"
    if odds_rows := results.get_rows("equalized_odds_difference"):
        row = max(odds_rows, key=lambda row: -1 if row["value"] is None else row["value"])
        suffix = f", largest for {row['subset']!r}" if len(odds_rows) > 1 else ""
        estimate = FormattedEstimate.from_row(row, "points")
        overall_metrics["Equalised-odds difference"] = f"{estimate}{suffix}"
    if (flip_rate := results.get_estimate("flip_rate", "percent")).n:
        overall_metrics["Counterfactual flip rate"] = f"{flip_rate} of {flip_rate.n:,} rows"
    return overall_metrics


def _format_class_gaps(results: ArmResults) -> list[str]:
    gap_rows = sorted(results.get_rows("tpr_gap"), key=lambda row: -row["n"])
    class_gaps = {}
    for row in gap_rows[:MAX_DISPLAYED_CLASSES]:
        gap = FormattedEstimate.from_row(row, "change")
        asterisk = " *" if gap.get_significant_sign() else ""
        class_gaps[row["subset"]] = f"{gap}, {row['n']:,} rows{asterisk}"
    lines = [
        escape_control_characters(f"TPR gap, {gap_rows[0]['group']}"),
        *align_columns(class_gaps.items()),
    ]
    if (omitted_count := len(gap_rows) - MAX_DISPLAYED_CLASSES) > 0:
        lines.append(f"and {omitted_count:,} smaller classes; --json lists them all")
    lines += format_score_lines(results, MAX_DISPLAYED_CLASSES)
    return lines


def _format_selection_tables(results: ArmResults) -> Iterator[list[str]]:
    classes = list(dict.fromkeys(row["subset"] for row in results.get_rows("selection_rate")))
    if len(classes) > MAX_SELECTION_TABLES:
        yield [
            f"Selection rates: --json lists those of all {len(classes):,} classes, and "
            "--positive-label prints one."
        ]
        return
    for class_name in classes:
        table = [["Group", "Selected", "Selection rate", "Impact ratio", ""]]
        for rate, ratio in zip(
            results.get_rows("selection_rate", subset=class_name),
            results.get_rows("impact_ratio", subset=class_name),
            strict=True,
        ):
            table.append(
                [
                    rate["group"],
                    f"{round((rate['value'] or 0) * rate['n']):,} of {rate['n']:,}",
                    str(FormattedEstimate.from_row(rate, "percent")),
                    str(FormattedEstimate.from_row(ratio, "precise")),
                    # The four-fifths rule applies only to the favourable outcome.
                    describe_impact(ratio) if len(classes) == 1 else "",
                ]
            )
        yield [f"Selection, as class {class_name!r}", *align_columns(table)]


def _format_ranking_table(results: ArmResults) -> list[str]:
    exposure_rows = results.get_rows("exposure")
    row_count = sum(row["n"] for row in exposure_rows)
    table = [["Group", "Share of rows", *RANKING_LAYOUT.columns]]
    for row in exposure_rows:
        estimates = (
            results.get_estimate(metric, unit, group=row["group"])
            for metric, unit in RANKING_LAYOUT.columns.values()
        )
        table.append([row["group"], f"{row['n'] / row_count:.1%}", *map(str, estimates)])
    return ["Ranking", *align_columns(table)]


def _format_group_tables(results: ArmResults) -> Iterator[list[str]]:
    for layout in (CALIBRATION_LAYOUT, COUNTERFACTUAL_LAYOUT):
        if rows := build_group_table(results, layout).rows:
            cells = (
                [f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row.values()]
                for row in rows
            )
            yield [layout.title, *align_columns([list(rows[0]), *cells])]
