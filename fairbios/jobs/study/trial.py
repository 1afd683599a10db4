"""A job of the fit stage that scores candidates on one fold's training and validation rows."""

from dataclasses import replace
from typing import Any

from fairbios.jobs.study.training import MultiArmJob
from fairbios.store.store import StagedOutput, Store

INNER_FOLD_COUNT = 3
MIN_VALIDATION_ROWS = 5_000
MAX_TRAINING_ROWS = 30_000


class TrialJob(MultiArmJob):
    """Writes each candidate's decisions on held-out rows, for `SelectionJob`.

    A validation split below `MIN_VALIDATION_ROWS` has too few rows in the rare (group, class)
    cells to select by, so the training rows are cross-validated instead.
    """

    version = 3

    @property
    def label(self) -> str:
        return f"trial of {super().label}"

    @property
    def vectors_per_row(self) -> float:
        return 0.75

    @property
    def fit_count(self) -> int:
        return INNER_FOLD_COUNT * len(self.arms)

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {"trial": True}

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        import numpy as np

        from fairbios.measures.statistics.cross_validation import assign_inner_folds, build_splits
        from fairbios.mitigations.fitting import Fitter
        from fairbios.mitigations.held_out_folds import HeldOutFolds

        spec = self.spec
        rows = spec.variant.read_rows(store)
        train, validation, _ = build_splits(rows, spec.folds, spec.seed)[self.fold]
        train = np.sort(np.random.default_rng(spec.seed).permutation(train)[:MAX_TRAINING_ROWS])
        data, _ = self.read_training_data(store, staged, rows, train, validation)
        inner_folds = assign_inner_folds(rows[train], INNER_FOLD_COUNT, spec.seed)

        splits = [(data.train, data.validation)]
        if len(validation) < MIN_VALIDATION_ROWS and inner_folds.max() > 0:
            masks = (inner_folds == fold for fold in np.unique(inner_folds))
            splits = [(data.train[~mask], data.train[mask]) for mask in masks]
        folds = HeldOutFolds(
            [
                (Fitter(spec.model, replace(data, train=train_indices), seed=spec.seed), indices)
                for train_indices, indices in splits
            ]
        )
        data_indices = np.concatenate([train, validation])
        flip_sample = self.read_flip_sample(store, staged, rows, data_indices, folds)
        del rows
        self.write_validation_decisions(staged, folds, flip_sample)
