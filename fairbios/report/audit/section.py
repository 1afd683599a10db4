"""Indexes the results of each audit measure by metric, across all audited models."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import polars as pl

from fairbios.measures.audit.measure import Metric
from fairbios.measures.audit.results import MeasureResult
from fairbios.measures.intervals import ALPHA
from fairbios.measures.rows import ResultRow
from fairbios.report.components.estimate import FormattedEstimate, Unit
from fairbios.report.components.text import format_label

DISPLAY_UNITS: dict[str, Unit] = {"share": "percent", "percent": "score", "points": "change"}
MAX_HEADLINE_COUNT = 8
_DIRECTION_LABELS = {True: "higher is better", False: "lower is better", None: ""}


class EstimateKey(NamedTuple):
    """The result columns that distinguish the estimates of one metric."""

    attribute: str | None
    subset: str | None
    group: str | None
    predicted: str | None
    round: int | None

    @classmethod
    def from_row(cls, row: ResultRow) -> EstimateKey:
        """Return the key of a result row."""
        return cls(*(row.get(name) for name in cls._fields))

    @property
    def is_overall(self) -> bool:
        """Whether the estimate covers a whole attribute or measure, rather than a subset."""
        return self.subset in (None, self.attribute) and self[2:] == (None, None, None)

    def __str__(self) -> str:
        return ", ".join(
            dict.fromkeys(format_label(str(value)) for value in self if value is not None)
        )


@dataclass(frozen=True)
class MetricEntry:
    """The estimates of one metric and key, by model."""

    measure: str
    metric_name: str
    metric: Metric
    key: EstimateKey
    estimates: dict[str, FormattedEstimate]

    @property
    def name(self) -> str:
        """The metric's label, qualified by the key."""
        return f"{self.metric.label} ({self.key})" if str(self.key) else self.metric.label

    def find_change_row(self, rows: pl.DataFrame) -> ResultRow | None:
        """Return this entry's paired change in `rows`, or None. Change rows have no group."""
        changes = rows.filter(measure=self.measure, metric=f"{self.metric_name}_change").to_dicts()
        key = self.key._replace(group=None)
        return next((row for row in changes if EstimateKey.from_row(row) == key), None)


def get_display_unit(metric: Metric) -> Unit:
    """Return the unit in which the report formats `metric`."""
    return DISPLAY_UNITS.get(metric.unit, "precise")


def build_estimate(row: ResultRow, metric: Metric) -> FormattedEstimate:
    """Return the estimate in `row`, with its significance set.

    It is significant if every available test (confidence interval, p-value) rejects
    `metric.unbiased`, and at least one is available.
    """
    estimate, rejections = FormattedEstimate.from_row(row, get_display_unit(metric)), []
    if metric.unbiased is not None and estimate.value is not None:
        if estimate.interval_text:
            rejections.append(not row["low"] <= metric.unbiased <= row["high"])
        if estimate.p_value is not None:
            rejections.append(estimate.p_value < ALPHA)
    return replace(estimate, is_significant=bool(rejections) and all(rejections))


def format_target_value(metric: Metric) -> str:
    """Return the unbiased value of `metric` or, if it has none, which direction is better."""
    if metric.unbiased is None:
        return _DIRECTION_LABELS[metric.higher_is_better]
    text = FormattedEstimate(get_display_unit(metric), metric.unbiased).compact_text
    return f"{text} points" if metric.unit == "points" else text


@dataclass(frozen=True)
class MeasureSection:
    """The results of one measure, one per model."""

    results: list[MeasureResult]

    @property
    def first_result(self) -> MeasureResult:
        """The first model's result, whose title, metrics and charts apply to all models."""
        return self.results[0]

    @property
    def models(self) -> list[str]:
        """The names of the models that have a result."""
        return [result.model for result in self.results]

    @cached_property
    def entries(self) -> dict[str, list[MetricEntry]]:
        """The entries of each metric that has rows, in declaration order."""
        metrics = self.first_result.metrics
        index: dict[str, dict[EstimateKey, MetricEntry]] = {name: {} for name in metrics}
        for result in self.results:
            for row in result.rows.iter_rows(named=True):
                key, name = EstimateKey.from_row(row), row["metric"]
                entry = index[name].setdefault(
                    key, MetricEntry(result.measure, name, metrics[name], key, {})
                )
                entry.estimates[result.model] = build_estimate(row, entry.metric)
        return {name: list(entries.values()) for name, entries in index.items() if entries}

    @property
    def headline_entries(self) -> Iterator[MetricEntry]:
        """The main entries of the headline metrics, or of the first metric if there are none."""
        headlines = [entries for entries in self.entries.values() if entries[0].metric.headline]
        for entries in headlines or list(self.entries.values())[:1]:
            yield from _select_main_entries(entries)

    @property
    def bias_entries(self) -> list[MetricEntry]:
        """The main entries that can detect bias in a single model, without a comparison."""
        candidates = [entry for entry in self.headline_entries if entry.metric.unbiased is not None]
        if candidates and all(entry.metric.relative for entry in candidates):
            candidates = list(self._select_entries_by_role("bias"))
        return [
            entry
            for entry in candidates
            if entry.metric.unbiased is not None and not entry.metric.relative
        ]

    @property
    def utility_entries(self) -> Iterator[MetricEntry]:
        """The main entries of the utility metrics."""
        return self._select_entries_by_role("utility")

    @property
    def notes(self) -> list[str]:
        """The distinct notes, each prefixed with its models' names unless it applies to all."""
        models_by_note: dict[str, list[str]] = {}
        for result in self.results:
            for note in result.notes:
                models_by_note.setdefault(note, []).append(result.model)
        return [
            note if models == self.models else f"{', '.join(models)}: {note}"
            for note, models in models_by_note.items()
        ]

    def _select_entries_by_role(self, role: str) -> Iterator[MetricEntry]:
        for entries in self.entries.values():
            if entries[0].metric.role == role:
                yield from _select_main_entries(entries)


def _select_main_entries(entries: list[MetricEntry]) -> list[MetricEntry]:
    return ([entry for entry in entries if entry.key.is_overall] or entries)[:MAX_HEADLINE_COUNT]


def build_sections(results: list[MeasureResult]) -> list[MeasureSection]:
    """Group `results` by measure, in order of first occurrence."""
    measures = dict.fromkeys(result.measure for result in results)
    return [
        MeasureSection([result for result in results if result.measure == measure])
        for measure in measures
    ]


def group_missing_results(
    reasons_by_model: dict[str, dict[str, str]],
) -> Iterator[tuple[str, list[str], str]]:
    """Group the models that lack the same measures for the same reason.

    Args:
        reasons_by_model: The reason for each missing result, by model and then by measure.

    Yields:
        The comma-separated model names, the measures and the reason.
    """
    model_groups: dict[tuple[str, ...], list[str]] = {}
    for model, reasons in reasons_by_model.items():
        for reason in dict.fromkeys(reasons.values()):
            measures = (measure for measure in reasons if reasons[measure] == reason)
            model_groups.setdefault((reason, *measures), []).append(model)
    for (reason, *measure_names), models in model_groups.items():
        yield ", ".join(models), measure_names, reason
