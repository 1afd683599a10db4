"""The input of a measure: one classifier's predictions, and the groups to compare."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairbios.measures.classification.grouping import Grouping
from fairbios.measures.intervals import Array


class CounterfactualOutcomes(NamedTuple):
    """The same classifier's output on the gender-swapped texts."""

    predictions: Array
    probability_change: Array
    """The true class's probability for the swapped text minus that for the original."""


class RateCounts(NamedTuple):
    """The numerators and denominators of a rate, each of shape (groups, classes)."""

    hits: Array
    totals: Array


@dataclass(frozen=True)
class Outcomes:
    """One classifier's predictions, with the true labels and the groups of the same rows."""

    classes: list[str]
    labels: Array
    """Indices into `classes`."""
    predictions: Array
    """Indices into `classes`, or -1 for any other prediction."""
    groupings: list[Grouping]
    """The first is the main grouping: gender, in a study."""
    baseline_predictions: Array | None = None
    """The predictions of the unmitigated arm, for paired comparisons."""
    counterfactual: CounterfactualOutcomes | None = None

    def count_rows(
        self, grouping: Grouping, class_indices: Array, mask: Array | bool = True
    ) -> Array:
        """Return the number of rows in `mask` for each group and each of `class_indices`."""
        is_counted = (grouping.codes >= 0) & (class_indices >= 0) & mask
        shape = len(grouping.names), len(self.classes)
        cell_indices = grouping.codes[is_counted] * shape[1] + class_indices[is_counted]
        return np.bincount(cell_indices, minlength=shape[0] * shape[1]).reshape(shape)

    def true_positives(self, grouping: Grouping, predictions: Array) -> RateCounts:
        """Return the true positive counts and the row counts, by group and class.

        Args:
            grouping: One of `groupings`.
            predictions: A class index per row, such as `self.predictions`.
        """
        hits = self.count_rows(grouping, self.labels, predictions == self.labels)
        return RateCounts(hits, self.count_rows(grouping, self.labels))

    def false_positives(self, grouping: Grouping, predictions: Array) -> RateCounts:
        """Return the false positive counts and the negative row counts, by group and class."""
        row_counts = self.count_rows(grouping, self.labels)
        hits = self.count_rows(grouping, predictions, predictions != self.labels)
        return RateCounts(hits, row_counts.sum(1, keepdims=True) - row_counts)

    def get_agreed_predictions(self) -> Array:
        """Return the predictions on which this arm and the baseline agree, and -1 elsewhere."""
        return np.where(self.predictions == self.baseline_predictions, self.predictions, -1)
