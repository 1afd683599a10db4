"""The result of a comparison: its rows, and its plain-text summary."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from textwrap import fill
from typing import Any, NamedTuple

import polars as pl

from fairbios.measures.changes.evaluations import KEY_COLUMNS
from fairbios.measures.classification.overlapping_groups import ALL_TEXTS
from fairbios.report.components.estimate import FormattedEstimate, Unit
from fairbios.report.components.text import align_columns, escape_control_characters
from fairbios.report.study.results import GAP_LABELS

MAX_DISPLAYED_GROUPS = 6
MAX_DISPLAYED_LABELS = 30
LINE_WIDTH = 100
_NAME_COLUMNS = ("model_a", "model_b", "mitigation_a", "mitigation_b")
_HEADINGS = {"total": "B − A", "data": "From the data", "model": "From the model"}
_FOOTNOTE = (
    "Changes are in percentage points, with 95% confidence intervals. * marks one that excludes 0."
)


class ArmComparison(NamedTuple):
    """An arm of study A and one of study B, with result rows by component and explanations."""

    model_a: str
    model_b: str
    mitigation_a: str
    mitigation_b: str
    components: dict[str, pl.DataFrame]
    notes: list[str]


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Two studies or dataset versions, A and B. `print` and a notebook show the summary.

    Attributes:
        descriptions: One line about A, and one about B.
        row_changes: How many dataset rows are `unchanged`, `changed`, `added` and `removed`, and
            how many differ in each column, as `changed_COLUMN`.
        arms: The compared arms of two studies.
        composition: The result rows of two datasets, by component.
        unpaired_arms: The arms of either study that are in no pair.
    """

    descriptions: tuple[str, str]
    row_changes: dict[str, int]
    arms: Sequence[ArmComparison] = ()
    composition: dict[str, pl.DataFrame] = field(default_factory=dict)
    unpaired_arms: Sequence[str] = ()

    @cached_property
    def results(self) -> pl.DataFrame:
        """One row per estimate and `component`: a, b, total, shared_rows, data or model."""
        tables = [
            (dict(zip(_NAME_COLUMNS, arm, strict=False)), arm.components) for arm in self.arms
        ]
        return pl.concat(
            rows.select(
                *(pl.lit(names.get(name), pl.String).alias(name) for name in _NAME_COLUMNS),
                *KEY_COLUMNS,
                pl.lit(component).alias("component"),
                *("value", "low", "high", "n"),
            )
            for names, components in tables or [({}, self.composition)]
            for component, rows in components.items()
        )

    def __repr__(self) -> str:
        descriptions = zip("AB", map(escape_control_characters, self.descriptions), strict=True)
        header = [f"{side}: {description}" for side, description in descriptions]
        sections = [[*header, _describe_row_changes(self.row_changes)]]
        sections += map(_format_arm_section, self.arms)
        if self.composition:
            sections += _format_composition(self.composition)
        if self.unpaired_arms:
            sections.append([_wrap(f"Not compared: {'; '.join(self.unpaired_arms)}.")])
        return "\n\n".join([*map("\n".join, sections), _FOOTNOTE])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def _describe_row_changes(counts: dict[str, int]) -> str:
    if not (counts["changed"] or counts["added"] or counts["removed"]):
        return f"The datasets have the same {counts['unchanged']:,} rows."
    columns = ", ".join(
        f"{name.removeprefix('changed_')} {count:,}"
        for name, count in counts.items()
        if count and name.startswith("changed_")
    )
    return (
        f"Dataset rows: {counts['unchanged']:,} unchanged, {counts['added']:,} added, "
        f"{counts['removed']:,} removed, {counts['changed']:,} changed"
        + (f" ({columns})." if columns else ".")
    )


def _format_arm_section(arm: ArmComparison) -> list[str]:
    components = arm.components
    headings = {name: heading for name, heading in _HEADINGS.items() if name in components}
    if "data" in components:
        # The notes say so if one component is the whole change.
        if any(components[name] is components["total"] for name in ("data", "model")):
            del headings["data"], headings["model"]
    elif "shared_rows" in components and components["shared_rows"] is not components["total"]:
        headings["shared_rows"] = "On the shared rows"
    rows_by_key = {name: _index_rows(rows) for name, rows in components.items()}
    table = [["", "A", "B", *headings.values()]]
    for label, key, unit in _iter_headline_metrics(components["b"]):
        values = (_format_value(rows_by_key[side].get(key), unit) for side in "ab")
        changes = (_format_change(rows_by_key[name].get(key)) for name in headings)
        table.append([label, *values, *changes])
    model, mitigation = (" → ".join(dict.fromkeys(names)) for names in (arm[:2], arm[2:4]))
    title = escape_control_characters(f"== {model}, {mitigation} ==")
    return [title, _wrap(" ".join(arm.notes)), *align_columns(table)]


def _iter_headline_metrics(rows: pl.DataFrame) -> Iterator[tuple[str, tuple[Any, ...], Unit]]:
    """Yield the label, key and unit of the metrics to print. No choice depends on a change."""
    for key in _index_rows(rows.filter(pl.col("metric").is_in(["accuracy", "flip_rate"]))):
        yield key[0].replace("_", " ").capitalize(), key, "percent"
    for key in _index_rows(rows.filter(pl.col("metric").is_in(list(GAP_LABELS)))):
        yield f"{GAP_LABELS[key[0]]}, {key[2]}", key, "points"
    ratios = rows.filter(metric="impact_ratio").filter(~pl.col("attribute").str.contains(r"\+"))
    # The four-fifths rule applies only if one class is the favourable outcome.
    if ratios["subset"].n_unique() == 1:
        largest_groups = ratios.sort("n", descending=True, maintain_order=True)
        for key in _index_rows(largest_groups.head(MAX_DISPLAYED_GROUPS)):
            yield f"Impact ratio of {key[1]!r}, {key[3]}", key, "percent"
    errors = rows.filter(pl.col("metric").is_in(["fpr", "fnr"]))
    if not (all_texts := errors.filter(group=ALL_TEXTS)).height:
        return
    largest_label = all_texts.filter(metric="fnr").sort("n", "subset")["subset"][-1]
    errors = errors.filter(subset=largest_label)
    groups = errors.filter(~pl.col("attribute").str.contains("+", literal=True))
    sizes = groups.group_by("attribute", "group").agg(pl.col("n").sum())
    largest_groups = sizes.sort("n", "attribute", "group", descending=[True, False, False])
    for attribute, group in [
        (None, ALL_TEXTS),
        *largest_groups.head(MAX_DISPLAYED_GROUPS).drop("n").rows(),
    ]:
        for metric in ("fpr", "fnr"):
            label = f"{metric.upper()} of {largest_label!r}, {group}"
            yield label, (metric, largest_label, attribute, group), "percent"


def _format_composition(components: dict[str, pl.DataFrame]) -> Iterator[list[str]]:
    rows_by_key = {name: _index_rows(rows) for name, rows in components.items()}

    def format_counts(metric: str, subset: str | None, group: str | None = None) -> list[str]:
        a, b, change = (rows[metric, subset, None, group]["value"] for rows in rows_by_key.values())
        return [f"{a:,.0f}", f"{b:,.0f}", f"{change:+,.0f}".replace("-", "−") if change else "0"]

    def format_shares(subset: str | None, group: str) -> list[str]:
        a, b, change = (rows["share", subset, None, group] for rows in rows_by_key.values())
        return [_format_value(a, "percent"), _format_value(b, "percent"), _format_change(change)]

    counts = pl.concat([components["a"], components["b"]]).filter(metric="rows")
    sizes = counts.group_by("subset", "group", maintain_order=True).agg(pl.col("value").sum())
    sizes = sizes.sort("value", descending=True, maintain_order=True)
    labels = sizes.filter(pl.col("group").is_null())["subset"].drop_nulls()
    groups = sizes.filter(pl.col("subset").is_null())["group"].drop_nulls()
    count_headings = ["Rows in A", "Rows in B", "B − A"]
    splits = components["b"].filter(metric="split_rows")["subset"]
    table = [[name, *format_counts("split_rows", name)] for name in splits]
    yield list(align_columns([["Split", *count_headings], *table]))
    if len(groups):
        table = [
            [name, *format_counts("rows", None, name), *format_shares(None, name)]
            for name in groups.head(MAX_DISPLAYED_LABELS)
        ]
        yield list(
            align_columns([["Group", *count_headings, "Share in A", "in B", "B − A"], *table])
        )
    share_groups = ["F"] if "F" in groups else groups.head(1).to_list()
    headings = [cell for name in share_groups for cell in (f"{name} in A", "in B", "B − A")]
    table = [
        [name, *format_counts("rows", name)]
        + [cell for group in share_groups for cell in format_shares(name, group)]
        for name in labels.head(MAX_DISPLAYED_LABELS)
    ]
    lines = list(align_columns([["Label", *count_headings, *headings], *table]))
    if max(len(labels), len(groups)) > MAX_DISPLAYED_LABELS:
        lines.append(f"Only the {MAX_DISPLAYED_LABELS} largest are listed; --json lists them all.")
    yield lines


def _index_rows(rows: pl.DataFrame) -> dict[tuple[Any, ...], dict[str, Any]]:
    return {tuple(row[name] for name in KEY_COLUMNS): row for row in rows.iter_rows(named=True)}


def _format_value(row: dict[str, Any] | None, unit: Unit) -> str:
    return FormattedEstimate(unit, row["value"] if row else None).value_text


def _format_change(row: dict[str, Any] | None) -> str:
    if row is None or row["value"] is None:
        return FormattedEstimate("change").value_text
    change = FormattedEstimate("change", row["value"], row["low"], row["high"])
    asterisk = " *" if change.get_significant_sign() else ""
    return f"{change.value_text} ({change.interval_text}){asterisk}"


def _wrap(text: str) -> str:
    printable_text = escape_control_characters(text)
    return fill(printable_text, LINE_WIDTH, break_on_hyphens=False, break_long_words=False)
