"""Folds of rows that are each scored by a classifier that did not train on them."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol, Self

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.auto import is_cross_fitted
from fairbios.mitigations.data import TrainingData
from fairbios.mitigations.decision_rules import HeldOutScores, Scores
from fairbios.mitigations.mitigation import Level
from fairbios.models.arrays import IndexArray, ModelInputs
from fairbios.models.model import Model

CROSS_FIT_FOLD_COUNT = 3
TARGET_HELD_OUT_ROWS = 300_000


class FoldFitter(Protocol):
    """The part of `Fitter` that scores held-out rows."""

    model: Model
    data: TrainingData
    seed: int

    def compute_scores(self, arm: Arm, row_indices: IndexArray) -> Scores:
        """Return the scores of `arm` for the rows of `data` at `row_indices`."""

    def score_inputs(self, arm: Arm, inputs: ModelInputs, groups: IndexArray) -> Scores:
        """Return the scores of `arm` for rows outside `data`."""

    def create_fold_fitter(self, train_indices: IndexArray) -> FoldFitter:
        """Return a fitter of the rows at `train_indices`."""


class HeldOutFolds:
    """Held-out rows with their fitters, and a cache of the scores that decision steps share.

    Args:
        pairs: Pairs of a fitter and the indices of rows that it does not train on.
        final_fitter: The fitter of the classifier to which decision rules are applied, if it
            trains on some of those rows.
    """

    def __init__(
        self, pairs: Sequence[tuple[FoldFitter, IndexArray]], final_fitter: FoldFitter | None = None
    ) -> None:
        self.pairs, self._final_fitter = pairs, final_fitter
        self.data = pairs[0][0].data
        self.row_indices = np.concatenate([indices for _, indices in pairs])
        self.labels = self.data.labels[self.row_indices]
        self.groups = self.data.get_groups(self.row_indices)
        self._cache: dict[str, HeldOutScores] = {}

    @classmethod
    def from_fitter(cls, fitter: FoldFitter) -> Self:
        """Return the validation rows of `fitter`, after any cross-fitted training rows.

        The validation split has too few rows in rare cells, so linear models, which are fast to
        fit, are cross-fitted.
        """
        data = fitter.data
        if not is_cross_fitted(fitter.model):
            return cls([(fitter, data.validation)])
        pairs = [
            (fitter.create_fold_fitter(np.setdiff1d(data.train, fold)), fold)
            for fold in _split_training_rows(data, fitter.seed)
        ]
        return cls([pair for pair in [*pairs, (fitter, data.validation)] if len(pair[1])], fitter)

    def compute_scores(self, arm: Arm) -> Scores:
        """Return the scores of `arm` for `row_indices`, each from the fitter of its fold."""
        return Scores.concatenate(
            [fitter.compute_scores(arm, indices) for fitter, indices in self.pairs]
        )

    def get_scores(self, arm: Arm) -> HeldOutScores:
        """Return the cached input of `DecisionMitigation.rule` for `arm`.

        Raises:
            FairbiosError: If no row is held out.
        """
        if not len(self.row_indices):
            model_name = self.pairs[0][0].model.name
            raise FairbiosError(f"Post-processing {model_name} needs validation rows.")
        key = json.dumps([arm.get_identity(Level.LOSS), arm.needs_attribute_to_predict])
        if key not in self._cache:
            scores = self.compute_scores(arm)
            held_out = HeldOutScores(scores, self.labels, self.groups, self.data.group_names)
            if self._final_fitter:
                final_scores = self._final_fitter.compute_scores(arm, self.row_indices)
                held_out = replace(held_out, final_scores=final_scores)
            self._cache[key] = held_out
        return self._cache[key]


def _split_training_rows(data: TrainingData, seed: int) -> list[IndexArray]:
    """Return stratified folds of `data.train`: as many as reach `TARGET_HELD_OUT_ROWS`."""
    indices = np.random.default_rng(seed).permutation(data.train)
    indices = indices[np.lexsort((data.get_groups(indices), data.labels[indices]))]
    max_fold_count = -(-TARGET_HELD_OUT_ROWS * CROSS_FIT_FOLD_COUNT // len(indices))
    offsets = range(min(CROSS_FIT_FOLD_COUNT, max_fold_count))
    return [np.sort(indices[offset::CROSS_FIT_FOLD_COUNT]) for offset in offsets]
