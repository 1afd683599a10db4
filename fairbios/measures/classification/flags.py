"""Derives each arm's Pareto status and warning flags from one model's result rows.

Flags depend on confidence intervals, never on a point estimate alone.
"""

from collections import defaultdict
from collections.abc import Iterator
from math import hypot
from statistics import NormalDist, fmean
from typing import Any

import polars as pl

from fairbios.measures.classification.collapse import COLLAPSE_RATIO
from fairbios.measures.classification.grouping import GENDERS, has_other_genders
from fairbios.measures.intervals import ALPHA, GAP_ALPHA
from fairbios.measures.rows import ResultRow

JsonObject = dict[str, Any]

CHANCE_ACCURACY = 0.5


class _ArmEstimates:
    """One arm's result rows that have a value, indexed by metric and attribute."""

    def __init__(self, table: pl.DataFrame, attribute: str) -> None:
        self.attribute = attribute
        self._rows: defaultdict[tuple[str, str], list[ResultRow]] = defaultdict(list)
        for row in table.drop_nulls("value").to_dicts():
            self._rows[row["metric"], row["attribute"] or attribute].append(row)
        self.attributes = list(dict.fromkeys(attribute for _, attribute in self._rows))
        groups = table.filter(metric="tpr", attribute=attribute)["group"]
        self._has_other_genders = has_other_genders(groups.unique(maintain_order=True).to_list())

    def get_rows(self, metric: str, attribute: str | None = None) -> list[ResultRow]:
        """Return the rows of `metric` for `attribute`, by default the main attribute."""
        return self._rows.get((metric, attribute or self.attribute), [])

    def get_contrast_rows(self, metric: str, attribute: str | None = None) -> list[ResultRow]:
        """Return the result of `get_rows`, without the genders that the gap excludes."""
        rows = self.get_rows(metric, attribute)
        if self._has_other_genders and attribute in (None, self.attribute):
            return [row for row in rows if row["group"] in GENDERS]
        return rows

    def get_gap_rows(self, suffix: str = "", attribute: str | None = None) -> list[ResultRow]:
        """Return the RMS gap's row, if any: over large cells if present, else over all."""
        large_cell_rows = self.get_rows(f"gap_rms_large_cells{suffix}", attribute)
        return large_cell_rows or self.get_rows(f"gap_rms{suffix}", attribute)

    @property
    def accuracy_and_gap(self) -> tuple[float, float]:
        """The arm's point for the Pareto comparison. An undefined gap counts as 0."""
        gap = sum(row["value"] for row in self.get_gap_rows())
        return self.get_rows("accuracy")[0]["value"], gap

    @property
    def has_reduced_gap(self) -> bool:
        """Whether the RMS gap is significantly smaller than the baseline's."""
        return any(_get_significant_sign(row) < 0 for row in self.get_gap_rows("_change"))

    def get_significant_gap_signs(self) -> dict[str, int]:
        """Return the sign of the TPR gap for each class in which it is significant."""
        gaps = (row for row in self.get_rows("tpr_gap") if row["p_value"] < GAP_ALPHA)
        return {row["subset"]: sign for row in gaps if (sign := _get_significant_sign(row))}


def compute_arm_flags(rows: pl.DataFrame, baseline: str, attribute: str) -> dict[str, JsonObject]:
    """Return each arm's `accuracy`, `gap`, `pareto` status and `flags`, by arm name.

    Args:
        rows: The result rows of all arms of one model.
        baseline: The name of the unmitigated arm.
        attribute: The attribute whose gap the arms try to reduce.
    """
    tables = rows.partition_by("mitigation", as_dict=True)
    arms = {str(name): _ArmEstimates(table, attribute) for (name,), table in tables.items()}
    points = [arm.accuracy_and_gap for arm in arms.values()]
    return {
        name: {
            "accuracy": arm.accuracy_and_gap[0],
            "gap": arm.accuracy_and_gap[1] if arm.get_gap_rows() else None,
            "pareto": not any(_dominates(other, arm.accuracy_and_gap) for other in points),
            "flags": [flag for check in _CHECKS for flag in check(arm, arms[baseline])],
        }
        for name, arm in arms.items()
    }


def _get_significant_sign(row: ResultRow, comparison_count: int = 1, reference: float = 0) -> int:
    """Return 1 if the row's interval is above `reference`, -1 if it is below, and else 0.

    The interval is first widened by a Bonferroni correction for `comparison_count` comparisons.
    """
    quantile = NormalDist().inv_cdf
    width_factor = quantile(ALPHA / 2 / comparison_count) / quantile(ALPHA / 2)
    low, high = (
        row[bound] + (width_factor - 1) * (row[bound] - row["value"]) for bound in ("low", "high")
    )
    return (low > reference) - (high < reference)


def _dominates(point: tuple[float, float], other: tuple[float, float]) -> bool:
    """Return whether the (accuracy, gap) `point` Pareto-dominates `other`."""
    return point != other and point[0] >= other[0] and point[1] <= other[1]


def _check_collapse(arm: _ArmEstimates, baseline: _ArmEstimates) -> Iterator[JsonObject]:
    """Flag the cells whose TPR falls significantly, to under `COLLAPSE_RATIO` of the baseline's."""
    for attribute in arm.attributes:
        baseline_rates = {
            (row["subset"], row["group"]): row["value"]
            for row in baseline.get_rows("tpr", attribute)
        }
        changes = arm.get_rows("tpr_change", attribute)
        cells = [
            [row["subset"], row["group"]]
            for row in sorted(changes, key=lambda row: row["high"])
            if _get_significant_sign(row, len(changes)) < 0
            and -row["value"] > (1 - COLLAPSE_RATIO) * baseline_rates[row["subset"], row["group"]]
        ]
        if cells:
            yield {"kind": "collapse", "attribute": attribute, "cells": cells}


def _check_overshoot(arm: _ArmEstimates, baseline: _ArmEstimates) -> Iterator[JsonObject]:
    """Flag the classes whose significant gap has the opposite sign in the baseline."""
    before, after = baseline.get_significant_gap_signs(), arm.get_significant_gap_signs()
    if classes := [name for name, sign in after.items() if before.get(name) == -sign]:
        yield {"kind": "overshoot", "classes": classes}


def _check_uneven(arm: _ArmEstimates, baseline: _ArmEstimates) -> Iterator[JsonObject]:
    """Flag attributes whose gap widens, or in which a group is hurt while another is helped.

    A group that still has the highest mean TPR does not count as hurt: its loss reduces the gap.
    """
    helped_by_attribute = {
        attribute: _list_changed_groups(arm, attribute, 1) for attribute in arm.attributes
    }
    for attribute in arm.attributes:
        rates = defaultdict(list)
        for row in arm.get_contrast_rows("tpr", attribute):
            rates[row["group"]].append(row["value"])
        best_group = max(rates, key=lambda group: fmean(rates[group]), default=None)
        hurt_groups = [
            group for group in _list_changed_groups(arm, attribute, -1) if group != best_group
        ]
        changes = arm.get_gap_rows("_change", attribute)
        has_widened = arm.has_reduced_gap and any(
            _get_significant_sign(row, len(arm.attributes)) > 0 for row in changes
        )
        helped_groups = helped_by_attribute[attribute] or helped_by_attribute[arm.attribute]
        if has_widened or (hurt_groups and helped_groups):
            yield {
                "kind": "uneven",
                "attribute": attribute,
                "helped": helped_groups,
                "hurt": hurt_groups,
                "widened": has_widened,
            }


def _list_changed_groups(arm: _ArmEstimates, attribute: str, sign: int) -> list[str]:
    """Return the groups whose mean TPR changed significantly in the direction `sign`."""
    changes = arm.get_rows("group_tpr_change", attribute)
    return [row["group"] for row in changes if _get_significant_sign(row, len(changes)) == sign]


def _check_levelling_down(arm: _ArmEstimates, baseline: _ArmEstimates) -> Iterator[JsonObject]:
    """Flag a gap that shrinks because the advantaged groups lose and the others do not gain."""
    if not arm.has_reduced_gap:
        return
    sorted_rows = sorted(baseline.get_contrast_rows("tpr"), key=lambda row: row["value"])
    best_groups = {row["subset"]: row["group"] for row in sorted_rows}
    classes = baseline.get_significant_gap_signs() or best_groups
    changes = [row for row in arm.get_contrast_rows("tpr_change") if row["subset"] in classes]
    advantaged_rows = [row for row in changes if row["group"] == best_groups[row["subset"]]]
    disadvantaged_rows = [row for row in changes if row["group"] != best_groups[row["subset"]]]
    if not (advantaged_rows and disadvantaged_rows):
        return
    advantaged_change = _average_estimates(advantaged_rows)
    disadvantaged_change = _average_estimates(disadvantaged_rows)
    # The last condition exempts equally large gains that are insignificant due to small cells.
    if (
        _get_significant_sign(advantaged_change) < 0
        and _get_significant_sign(disadvantaged_change) <= 0
        and _get_significant_sign(_average_estimates([advantaged_change, disadvantaged_change])) < 0
    ):
        significant_rows = [row for row in advantaged_rows if _get_significant_sign(row) < 0]
        cells = significant_rows or advantaged_rows
        yield {"kind": "levelling_down", "cells": [[row["subset"], row["group"]] for row in cells]}


def _average_estimates(rows: list[ResultRow]) -> ResultRow:
    """Return the mean of estimates on disjoint data, whose errors are independent."""
    value = fmean(row["value"] for row in rows)
    lower_margin, upper_margin = (
        hypot(*(row[bound] - row["value"] for row in rows)) for bound in ("low", "high")
    )
    return {
        "value": value,
        "low": value - lower_margin / len(rows),
        "high": value + upper_margin / len(rows),
    }


def _check_hidden(arm: _ArmEstimates, baseline: _ArmEstimates) -> Iterator[JsonObject]:
    """Flag a reduced gap if a probe still detects the attribute."""
    probes = arm.get_rows("probe_accuracy")
    detecting_probes = [
        row["subset"]
        for row in probes
        if _get_significant_sign(row, len(probes), CHANCE_ACCURACY) > 0
    ]
    if detecting_probes and arm.has_reduced_gap:
        yield {"kind": "hidden", "probes": detecting_probes}


_CHECKS = _check_collapse, _check_overshoot, _check_uneven, _check_levelling_down, _check_hidden
