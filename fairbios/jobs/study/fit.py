"""The fit stage: trains arms of one model on one fold, and predicts the evaluated rows."""

import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairbios.jobs.study.probe import has_own_representation
from fairbios.jobs.study.training import MultiArmJob, TrainingSpec, read_job_table
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.auto import is_expensive_to_train
from fairbios.mitigations.mitigation import Level
from fairbios.store.fingerprint import compute_checksum
from fairbios.store.store import StagedOutput, Store

if TYPE_CHECKING:
    import polars as pl

    from fairbios.measures.statistics.cross_validation import SplitIndices
    from fairbios.mitigations.trained_arm import Predictions, TrainedArm
    from fairbios.models.model import Model


class FitJob(MultiArmJob):
    """Fits arms on one fold, and writes their predictions for its evaluated rows.

    `details["arms"]` has each arm's training summary, probe counts and saved files.

    Args:
        spec: The model, text variant and seed.
        fold: The index of the fold.
        arms: The candidates to fit.
        save_arms: Also store the trained arms, for `load_arm`.
        probe_cell_size: The probe's maximum row count per occupation and gender, or None for no
            probe. Only arms that change the hidden representation are probed here.
        is_trial: Also write the decisions on held-out rows, for `SelectionJob`. A job of an
            expensive model always does.
    """

    version = 4

    def __init__(
        self,
        spec: TrainingSpec,
        fold: int,
        arms: list[Arm],
        *,
        save_arms: bool,
        probe_cell_size: int | None,
        is_trial: bool = False,
    ) -> None:
        super().__init__(spec, fold, arms)
        self.save_arms = save_arms
        self.is_trial = is_trial or is_expensive_to_train(spec.model)
        eligible_names = [arm.name for arm in arms if has_own_representation(arm, spec.model)]
        self.probed_arm_names = eligible_names if probe_cell_size else []
        self.probe_cell_size = probe_cell_size if eligible_names else None

    @property
    def vectors_per_row(self) -> float:
        has_projection = any(arm.get_steps(Level.VECTORS) for arm in self.arms)
        # Counterfactuals copy the training rows, and a projection copies all the vectors.
        return super().vectors_per_row + 0.75 * self.needs_counterfactuals + 1.25 * has_projection

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {
            "saves": self.save_arms,
            "is_trial": self.is_trial,
            "probe_cell_size": self.probe_cell_size,
        }

    def get_predictions_filename(self, arm: Arm) -> str:
        """Return the name of the file with the predictions of `arm`, one of this job's arms."""
        arm_names = [candidate.name for candidate in self.arms]
        return f"predictions-{arm_names.index(arm.name)}.parquet"

    def read_predictions(self, store: Store, arm: Arm) -> pl.DataFrame:
        """Return the decisions and probabilities of `arm`, one of this job's arms."""
        table = read_job_table(store, self, self.get_predictions_filename(arm))
        if (first_arm := self._find_first_arm_of_classifier(arm)).name != arm.name:
            table = self.read_predictions(store, first_arm).with_columns(table)
        return table

    def _find_first_arm_of_classifier(self, arm: Arm) -> Arm:
        """Return the arm whose file has the probabilities, which post-processing leaves as is."""
        identity = arm.get_identity(Level.LOSS)
        return next(other for other in self.arms if other.get_identity(Level.LOSS) == identity)

    @property
    def probe_spec(self) -> TrainingSpec:
        """The model and inputs of the probe that this job's arms share."""
        return self.spec

    def build_split(self, rows: pl.DataFrame) -> SplitIndices:
        """Return the row indices of this job's fold."""
        from fairbios.measures.statistics.cross_validation import build_splits

        return build_splits(rows, self.spec.folds, self.spec.seed)[self.fold]

    def load_model(
        self, store: Store, staged: StagedOutput, rows: pl.DataFrame, split: SplitIndices
    ) -> Model:
        """Return the model to fit to `split` of `rows`."""
        return self.spec.model

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        import numpy as np

        from fairbios.measures.classification.gender_probe import (
            draw_probe_sample,
            probe_representations,
        )
        from fairbios.mitigations.fitting import Fitter

        spec, adapter = self.spec, self.spec.variant.adapter
        rows = spec.variant.read_rows(store)
        split = self.build_split(rows)
        model = self.load_model(store, staged, rows, split)
        ids = rows["id"].gather(split.evaluated)
        original_groups = adapter.build_training_grouping(rows).codes[split.evaluated]
        swapped_groups = adapter.get_counterfactual_groups(original_groups)
        groups = np.concatenate([original_groups, swapped_groups])
        data, truncated_training_count = self.read_training_data(
            store, staged, rows, split.train, split.validation
        )
        evaluated_inputs, truncated_evaluated_count = self.read_inputs(
            store, staged, rows, split.evaluated, split.evaluated
        )
        probe_sample = self.probe_cell_size and draw_probe_sample(
            rows, split, self.probe_cell_size, spec.seed
        )
        if probe_sample:
            probe_inputs, _ = self.read_inputs(
                store, staged, rows, probe_sample.row_indices, np.arange(0)
            )
        fitter = Fitter(
            model, data, seed=spec.seed, checkpoint_factory=partial(self.get_checkpoint, store)
        )
        if self.is_trial:
            data_indices = np.concatenate([split.train, split.validation])
            flip_sample = self.read_flip_sample(
                store, staged, rows, data_indices, fitter.held_out_folds
            )
        del rows

        records = staged.details["arms"] = {}
        scores_identity = None
        for arm in self.arms:
            trained_arm = fitter.fit(arm)
            if arm.scores_identity != scores_identity:
                scores_identity = arm.scores_identity
                scores = trained_arm.compute_scores(evaluated_inputs, groups=groups)
            predictions = _build_prediction_table(trained_arm.apply_rule(scores), ids)
            if self._find_first_arm_of_classifier(arm) is not arm:
                predictions = predictions.drop("probabilities", "swapped")
            predictions.write_parquet(staged.directory / self.get_predictions_filename(arm))
            record = records[arm.name] = {"summary": trained_arm.summary, "probe": []}
            if probe_sample and arm.name in self.probed_arm_names:
                representations = trained_arm.compute_representations(probe_inputs)
                record["probe"] = probe_representations(
                    representations, probe_sample, spec.model.options, spec.seed
                )
            if self.save_arms:
                record["saved"] = self._save_arm(store, staged, trained_arm)
        if self.is_trial:
            self.write_validation_decisions(staged, fitter.held_out_folds, flip_sample)
        staged.counts.update({name: len(indices) for name, indices in split._asdict().items()})
        if truncated_training_count is not None and truncated_evaluated_count is not None:
            staged.counts["truncated"] = truncated_training_count + truncated_evaluated_count
        staged.details["classes"] = data.classes

    def _save_arm(
        self, store: Store, staged: StagedOutput, trained_arm: TrainedArm
    ) -> dict[str, str]:
        """Save the arm, and return the stored name of each of its files.

        Files are named by checksum, so arms that share a network share its file.
        """
        dataset_settings = store.read_manifest(self.dataset).details["made_with"]
        rewrite_settings = {
            name: dataset_settings[name][0]
            for name in ("scrub_level", "keep_contacts", "rules")
            if dataset_settings[name]
        }
        rewrite_settings |= self.spec.variant.adapter.get_rewrite_settings()
        stored_filenames = {}
        with tempfile.TemporaryDirectory(dir=staged.directory) as directory:
            trained_arm.save(directory, rewrite_settings)
            for path in sorted(Path(directory).iterdir()):
                with path.open("rb") as file:
                    stored_filenames[path.name] = f"saved-{compute_checksum(file)}{path.suffix}"
                path.replace(staged.directory / stored_filenames[path.name])
        return stored_filenames


def _build_prediction_table(predictions: Predictions, ids: pl.Series) -> pl.DataFrame:
    """Return one row per id. `predictions` lists the original texts, then the swapped."""
    import polars as pl

    probabilities, decisions = predictions
    columns = {
        "id": ids,
        "decision": decisions[: len(ids)],
        "probabilities": probabilities[: len(ids)],
        "swapped_decision": decisions[len(ids) :],
        "swapped": probabilities[len(ids) :],  # The counterfactual's probabilities
    }
    return pl.DataFrame(columns)
