"""Base classes of the fit stage's jobs: their fingerprints, resource estimates and inputs."""

import math
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from fairbios.jobs.datasets.adapter import encode_labels
from fairbios.jobs.job import Job
from fairbios.jobs.resumable import ResumableJob
from fairbios.jobs.study.encode import VectorReader
from fairbios.jobs.study.text_variant import TextVariant
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.auto import is_expensive_to_train
from fairbios.mitigations.loss import get_losses_identity
from fairbios.mitigations.mitigation import Level
from fairbios.store.manifest import Output
from fairbios.store.store import StagedOutput, Store

if TYPE_CHECKING:
    import polars as pl

    from fairbios.measures.intervals import Array
    from fairbios.mitigations.cross_validation import FlipSample
    from fairbios.mitigations.data import TrainingData
    from fairbios.mitigations.held_out_folds import HeldOutFolds
    from fairbios.models.arrays import ModelInputs
    from fairbios.models.model import Model

LINEAR_ROWS_PER_SECOND = 10_000
BASE_MEMORY_BYTES = 600_000_000
TEXT_BYTES_PER_ROW = 4_000
VALIDATION_FILE = "validation.parquet"
# A flip rate of 1% then has a standard error of 0.1 points.
MAX_FLIP_ROWS = 10_000
_RECORDED_PACKAGES = ("fairbios", "torch", "transformers", "numpy")
# Parsing the packages' metadata takes as long as a small fit.
_read_version = cache(version)


@dataclass(frozen=True)
class TrainingSpec:
    """A model, the text variant that it reads, and the folds and seed that it trains with."""

    model: Model
    variant: TextVariant
    vectors: VectorReader | None
    """The stored vectors, if the model has a frozen encoder."""
    folds: int | None
    """The number of cross-validation folds, or None for the dataset's splits."""
    seed: int


class TrainingJob(ResumableJob):
    """A job of the fit stage that trains classifiers according to `spec`."""

    stage = "fit"
    output_directory = "predictions"

    def __init__(self, spec: TrainingSpec) -> None:
        self.spec = spec
        self.dataset = spec.variant.dataset
        self.uses_gpu = spec.model.uses_gpu

    @property
    def vectors_per_row(self) -> float:
        """The peak number of vectors in memory for each row of the dataset."""
        return 1.25

    @property
    def fit_count(self) -> int:
        """The approximate number of classifiers that the job trains."""
        return 1

    def estimate_seconds(self, store: Store) -> float:
        model = self.spec.model
        if is_expensive_to_train(model) or getattr(model, "kind", "linear") != "linear":
            return math.inf
        row_count = store.read_manifest(self.dataset).counts["rows"]
        return self.fit_count * row_count / LINEAR_ROWS_PER_SECOND

    def estimate_memory_bytes(self, store: Store) -> float:
        bytes_per_row: float = TEXT_BYTES_PER_ROW
        if vectors := self.spec.vectors:
            vector_bytes = 4 * vectors.get_dimension(store)
            bytes_per_row = max(bytes_per_row, vector_bytes * self.vectors_per_row)
        return BASE_MEMORY_BYTES + bytes_per_row * store.read_manifest(self.dataset).counts["rows"]

    def get_inputs(self) -> list[Output]:
        return [self.dataset]

    def get_settings(self) -> dict[str, Any]:
        spec = self.spec
        return {
            "model": spec.model.identity,
            "vectors": spec.vectors and spec.vectors.plan.get_settings()["shard_version"],
            "arm": spec.variant.arm.get_identity(),
            "text": spec.variant.identity,
            "folds": spec.folds,
            "seed": spec.seed,
        }

    def read_inputs(
        self,
        store: Store,
        staged: StagedOutput,
        rows: pl.DataFrame,
        indices: Array,
        swapped_indices: Array,
    ) -> tuple[ModelInputs, int | None]:
        """Read the model's inputs: vectors if it has a frozen encoder, and otherwise texts.

        Args:
            store: The store that contains the vectors.
            staged: Receives the package versions, and the shards as extra inputs.
            rows: All rows of the text variant.
            indices: The rows whose original texts to read.
            swapped_indices: The rows whose counterfactuals to read.

        Returns:
            The inputs for `indices` followed by those for `swapped_indices`, and how many of the
            former the encoder truncated. That count is None for texts.
        """
        variant, vectors = self.spec.variant, self.spec.vectors
        staged.details["versions"] = {name: _read_version(name) for name in _RECORDED_PACKAGES}
        if vectors is None:
            texts = rows["input"].gather(indices).to_list()
            return texts + variant.get_counterfactual_texts(rows[swapped_indices]), None
        staged.extra_inputs += [vectors.plan.output, *vectors.list_shards(store)]
        encoded = vectors.read(
            store, {variant.get_key(False): indices, variant.get_key(True): swapped_indices}
        )
        return encoded.vectors, int(encoded.truncated[: len(indices)].sum())


class MultiArmJob(TrainingJob):
    """Fits, on the fold with index `fold`, several `arms` that share most of their computation."""

    def __init__(self, spec: TrainingSpec, fold: int, arms: list[Arm]) -> None:
        super().__init__(spec)
        self.fold = fold
        self.arms = arms

    @property
    def label(self) -> str:
        spec = self.spec
        arm_names = ", ".join(dict.fromkeys(arm.base_name for arm in self.arms))
        fold_suffix = f", fold {self.fold + 1}" if spec.folds else ""
        seed_suffix = f", seed {spec.seed}" if spec.seed else ""
        return f"{spec.model.name} with {arm_names}{fold_suffix}{seed_suffix}"

    @property
    def fit_count(self) -> int:
        # A decision rule is fitted on the held-out scores of additional classifiers.
        return sum(4 if arm.get_steps(Level.DECISIONS) else 1 for arm in self.arms)

    @property
    def needs_counterfactuals(self) -> bool:
        """Whether any arm trains on swapped texts."""
        return any(arm.needs_counterfactuals for arm in self.arms)

    def get_settings(self) -> dict[str, Any]:
        steps = [step for arm in self.arms for step in arm.steps.values()]
        return super().get_settings() | {
            "arms": {arm.name: arm.get_identity() for arm in self.arms},
            "fold": self.fold,
            **get_losses_identity(self.spec.model, steps),
        }

    def read_training_data(
        self,
        store: Store,
        staged: StagedOutput,
        rows: pl.DataFrame,
        train_indices: Array,
        validation_indices: Array,
    ) -> tuple[TrainingData, int | None]:
        """Return the data of only these rows, so that no evaluated row can reach a fit.

        The second value is the number of truncated texts, as in `read_inputs`.
        """
        import numpy as np

        from fairbios.mitigations.data import TrainingData

        indices = np.concatenate([train_indices, validation_indices])
        # These index the returned data, not `rows`.
        local_train = np.arange(len(train_indices))
        local_swapped = local_train if self.needs_counterfactuals else local_train[:0]
        inputs, truncated_count = self.read_inputs(
            store, staged, rows, indices, train_indices[local_swapped]
        )
        adapter = self.spec.variant.adapter
        classes, labels = encode_labels(rows)
        grouping = adapter.build_training_grouping(rows)
        data = TrainingData(
            inputs=inputs[: len(indices)],
            labels=labels[indices],
            classes=classes,
            train=local_train,
            validation=np.arange(len(train_indices), len(indices)),
            groups=grouping.codes[indices],
            group_names=grouping.names,
            names=rows["name"].gather(indices).to_list(),
            group_membership=adapter.get_group_membership(rows[indices]),
        )
        if len(local_swapped):
            data = data.with_counterfactuals(inputs, local_swapped)
        return data, truncated_count

    def read_flip_sample(
        self,
        store: Store,
        staged: StagedOutput,
        rows: pl.DataFrame,
        data_indices: Array,
        folds: HeldOutFolds,
    ) -> FlipSample:
        """Read the counterfactuals of up to `MAX_FLIP_ROWS` held-out rows that have one.

        Args:
            store: The store that contains the vectors.
            staged: As in `read_inputs`.
            rows: All rows of the text variant.
            data_indices: The index in `rows` of each training and validation row of the fitters.
            folds: The held-out rows and their fitters.
        """
        import numpy as np

        from fairbios.measures.statistics.cross_validation import select_flip_rows
        from fairbios.mitigations.cross_validation import FlipSample

        indices, groups = folds.row_indices, folds.groups
        swapped_groups = self.spec.variant.adapter.get_counterfactual_groups(groups)
        is_eligible = select_flip_rows(rows)[data_indices[indices]] & (swapped_groups != groups)
        sample = np.flatnonzero(is_eligible)
        sample = np.sort(np.random.default_rng(0).permutation(sample)[:MAX_FLIP_ROWS])
        sampled_indices = indices[sample]
        inputs, _ = self.read_inputs(store, staged, rows, sample[:0], data_indices[sampled_indices])
        return FlipSample(sampled_indices, inputs, swapped_groups[sample])

    def write_validation_decisions(
        self,
        staged: StagedOutput,
        folds: HeldOutFolds,
        flip_sample: FlipSample,
    ) -> None:
        """Write each arm's decisions on held-out rows, with those rows' labels and groups.

        Args:
            staged: The output to write `VALIDATION_FILE` to.
            folds: The held-out rows and their fitters.
            flip_sample: The result of `read_flip_sample`. `details["flips"]` gets each arm's
                number of changed decisions, and the size of the sample.
        """
        import polars as pl

        from fairbios.mitigations.cross_validation import predict_held_out

        columns = {"#label": folds.labels, "#group": folds.groups}
        flip_counts = staged.details["flips"] = {}
        for arm, decisions, is_flipped in predict_held_out(self.arms, folds, flip_sample):
            columns[arm.name] = decisions
            flip_counts[arm.name] = int(is_flipped.sum()), len(is_flipped)
        pl.DataFrame(columns).write_parquet(staged.directory / VALIDATION_FILE)
        staged.details["cells"] = len(folds.data.group_names), len(folds.data.classes)


def read_job_table(store: Store, job: Job, filename: str) -> pl.DataFrame:
    """Return the Parquet file `filename` of the job's output."""
    import polars as pl

    with store.open_file(store.read_manifest(job.output), filename) as path:
        return pl.read_parquet(path, glob=False)
