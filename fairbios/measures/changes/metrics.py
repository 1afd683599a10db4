"""How each metric is counted, and how its contrast becomes result rows."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from fairbios.measures.changes.contrasts import Contrast
from fairbios.measures.classification.gaps import (
    compute_max_gap,
    compute_rate_range,
    compute_rms_gap,
    compute_signed_gap,
    select_large_classes,
)
from fairbios.measures.classification.grouping import Grouping
from fairbios.measures.classification.outcomes import Outcomes, RateCounts
from fairbios.measures.intervals import Array, Estimate, divide_or_nan, interval
from fairbios.measures.rows import ResultRow, row

Subgroup = tuple[str | None, str]
"""The `attribute` and `group` of a result row."""


def iter_gap_rows(
    rate: str, contrast: Contrast, grouping: Grouping, classes: list[str]
) -> Iterator[ResultRow]:
    """Yield the change in each gap statistic, class gap and rate, for "tpr" or "fpr"."""
    make_row = partial(row, attribute=grouping.attribute, group=grouping.contrast_label)
    totals, prefix = contrast.row_counts, "gap" if rate == "tpr" else "fpr_gap"
    row_count = totals.sum() if rate == "tpr" else totals.sum() // max(len(classes) - 1, 1)
    compute_rms = partial(compute_rms_gap, class_mask=np.ones(len(classes), bool))
    yield make_row(f"{prefix}_rms", contrast.estimate_size(compute_rms), row_count)
    yield make_row(f"{prefix}_max", contrast.estimate_size(compute_max_gap), row_count)
    if rate == "tpr":

        def select_classes(evaluation_totals: Array) -> Array:
            # A group that only the other evaluation has would make every class small.
            return select_large_classes(evaluation_totals[evaluation_totals.any(1)])

        estimate = contrast.estimate_size(compute_rms, select_classes)
        large_mask = select_classes(contrast.terms[0].evaluation_totals)
        yield make_row("gap_rms_large_cells", estimate, totals[:, large_mask].sum())
    gaps = (
        interval(contrast.sample_statistic(compute_signed_gap))
        if grouping.is_binary
        else contrast.estimate_size(compute_rate_range)
    )
    for index, name in enumerate(classes):
        yield make_row(f"{rate}_gap", gaps.get_element(index), totals[:, index].sum(), name)
    subgroups = [(grouping.attribute, name) for name in grouping.names]
    yield from _iter_cell_rows(
        rate, interval(contrast.sample_statistic()), totals, subgroups, classes
    )


def iter_error_rows(
    rate: str,
    inside: Contrast,
    outside: Contrast,
    subgroups: Sequence[Subgroup],
    classes: list[str],
) -> Iterator[ResultRow]:
    """Yield the change in each subgroup's error rate, and in its gap to all other texts."""
    error_rate, sign = ("fpr", 1) if rate == "fpr" else ("fnr", -1)
    changes = sign * inside.sample_statistic()
    gap_changes = changes - sign * outside.sample_statistic()
    for metric, sample in ((error_rate, changes), (f"{error_rate}_gap", gap_changes)):
        yield from _iter_cell_rows(metric, interval(sample), inside.row_counts, subgroups, classes)


def iter_selection_rows(
    contrast: Contrast, subgroups: Sequence[Subgroup], classes: list[str], is_exhaustive: bool
) -> Iterator[ResultRow]:
    """Yield the change in each subgroup's selection rate and impact ratio.

    Unless `is_exhaustive`, small intersections are omitted, so no intersection has a ratio.
    """
    totals = contrast.row_counts
    rates = interval(contrast.sample_statistic())
    yield from _iter_cell_rows("selection_rate", rates, totals, subgroups, classes)
    for attribute in dict.fromkeys(attribute for attribute, _ in subgroups):
        if attribute and (is_exhaustive or "+" not in attribute):
            indices = [index for index, key in enumerate(subgroups) if key[0] == attribute]
            ratios = interval(contrast.sample_statistic(partial(_divide_by_highest, indices)))
            members = [subgroups[index] for index in indices]
            yield from _iter_cell_rows("impact_ratio", ratios, totals[indices], members, classes)


def _divide_by_highest(subgroup_indices: list[int], rates: Array) -> Array:
    rates = rates[:, subgroup_indices]
    return divide_or_nan(rates, np.fmax.reduce(rates, 1, keepdims=True))


def _iter_cell_rows(
    metric: str,
    estimates: Estimate,
    totals: Array,
    subgroups: Sequence[Subgroup],
    classes: list[str],
) -> Iterator[ResultRow]:
    for (subgroup_index, class_index), row_count in np.ndenumerate(totals):
        attribute, group = subgroups[subgroup_index]
        estimate = estimates.get_element(subgroup_index, class_index)
        yield row(
            metric, estimate, row_count, classes[class_index], attribute=attribute, group=group
        )


def count_correct_rows_by_class(outcomes: Outcomes, predictions: Array) -> RateCounts:
    """Count the true positive rate of each class."""
    single_group = Grouping("", [""], np.zeros(len(outcomes.labels), int))
    hits, totals = outcomes.true_positives(single_group, predictions)
    return RateCounts(hits[0], totals[0])


def count_correct_rows(outcomes: Outcomes, predictions: Array) -> RateCounts:
    """Count the accuracy."""
    hits, totals = count_correct_rows_by_class(outcomes, predictions)
    return RateCounts(hits.sum(), totals.sum())


def count_positives(
    rate: str, grouping_index: int, outcomes: Outcomes, predictions: Array
) -> RateCounts:
    """Count the "tpr" or "fpr" of each contrasted group and class."""
    count_hits = outcomes.true_positives if rate == "tpr" else outcomes.false_positives
    return count_hits(outcomes.groupings[grouping_index].contrast, predictions)


def count_subgroup_positives(
    rate: str, membership: Array, outcomes: Outcomes, predictions: Array
) -> RateCounts:
    """Count the "tpr" or "fpr" of each subgroup in `membership`, and each class."""
    hits, totals = count_positives(rate, 0, outcomes, predictions)
    return RateCounts(membership @ hits, membership @ totals)


def count_selections(
    grouping_index: int, membership: Array | None, outcomes: Outcomes, predictions: Array
) -> RateCounts:
    """Count the selection rate of each group, or each subgroup in `membership`, and class."""
    grouping = outcomes.groupings[grouping_index]
    hits = outcomes.count_rows(grouping, predictions)
    group_sizes = outcomes.count_rows(grouping, outcomes.labels).sum(1, keepdims=True)
    totals = np.broadcast_to(group_sizes, hits.shape)
    if membership is None:
        return RateCounts(hits, totals)
    return RateCounts(membership @ hits, membership @ totals)


def count_flips(outcomes: Outcomes, predictions: Array) -> RateCounts:
    """Count the flip rate, which `outcomes` encode as the TPR of class 1."""
    hits, totals = count_correct_rows_by_class(outcomes, predictions)
    return RateCounts(hits[1], totals[1])
