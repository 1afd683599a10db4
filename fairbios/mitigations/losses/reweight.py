"""`reweight`: gives every group the same total weight within each class (Han et al. 2022).

A labelled text can be in many small groups or in none, and equal totals would let a few rows
dominate. So for labelled texts each group keeps its total weight, and is reweighted to the overall
label distribution (Kamiran and Calders 2012).
"""

import numpy as np
from numpy.typing import NDArray

from fairbios.mitigations.data import UNKNOWN_GROUP, TrainingData
from fairbios.mitigations.loss import LossMitigation
from fairbios.mitigations.mitigation import Dial

RAKING_ITERATIONS = 50
# Otherwise one non-binary row could get a third of the weight of its class.
MIN_OTHER_GENDER_CELL_SIZE = 20


class Reweight(LossMitigation):
    """A mitigation that weights each row by the inverse frequency of its group in its class."""

    summary = "Training rows are weighted so that, in each occupation, the groups are balanced."
    dial = Dial(
        "the exponent of the weights, where 1 balances the groups",
        default=1,
        grid=(0.5, 1, 1.5),
        max_value=4,
    )
    needs_attribute_to_train = True

    def weights(self, data: TrainingData) -> NDArray[np.float64]:
        """Return `count[class, group] ** -strength`, scaled to preserve each class's total weight.

        A row has weight 1 if its group is unknown, or has no training rows in its class. For a
        gender other than F and M, that threshold is `MIN_OTHER_GENDER_CELL_SIZE` rows.
        """
        if data.group_membership is not None:
            return _compute_raking_weights(data, data.group_membership) ** self.strength
        groups = data.get_groups(np.arange(len(data.labels)))
        row_indices = data.train[groups[data.train] != UNKNOWN_GROUP]
        # `UNKNOWN_GROUP` indexes the extra last column, which stays 0.
        counts = np.zeros((len(data.classes), len(data.group_names) + 1))
        np.add.at(counts, (data.labels[row_indices], groups[row_indices]), 1)
        if data.has_other_genders:
            counts[:, 2:] *= counts[:, 2:] >= MIN_OTHER_GENDER_CELL_SIZE
        cell_weights = np.maximum(counts, 1) ** -self.strength
        class_totals = (counts * cell_weights).sum(1, keepdims=True)
        cell_weights *= counts.sum(1, keepdims=True) / np.where(class_totals > 0, class_totals, 1)
        return np.where(counts > 0, cell_weights, 1)[data.labels, groups]


def _compute_raking_weights(data: TrainingData, membership: np.ndarray) -> NDArray[np.float64]:
    """Match each group's label distribution to the overall one, by iterative proportional fitting.

    Iteration is needed because the groups overlap. The rows in no group form one more group.
    """
    membership = np.column_stack([membership, ~membership.any(1)])
    is_train = np.isin(np.arange(len(data.labels)), data.train)
    class_count = len(data.classes)
    class_fractions = np.bincount(data.labels[is_train], minlength=class_count) / is_train.sum()
    indices_by_group = [np.flatnonzero(column) for column in membership.T]
    weights = np.ones(len(data.labels))
    for row_indices in indices_by_group * RAKING_ITERATIONS:
        train_indices = row_indices[is_train[row_indices]]
        totals = np.bincount(data.labels[train_indices], weights[train_indices], class_count)
        target_totals = len(train_indices) * class_fractions
        factors = np.divide(target_totals, totals, out=np.ones(class_count), where=totals > 0)
        weights[row_indices] *= factors[data.labels[row_indices]]
    # A validation row can be in a combination of groups that no training row is in.
    return weights.clip(weights[is_train].min(), weights[is_train].max())
