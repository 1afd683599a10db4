"""The fit stage of a fixed system: it reads the stored scores, and fits only decision rules."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from fairbios.jobs.datasets.adapter import DatasetAdapter, encode_labels
from fairbios.jobs.study.encode import VECTORS_FILE, VectorReader
from fairbios.jobs.study.fit import FitJob
from fairbios.jobs.study.system_revisions import get_revision_key
from fairbios.jobs.study.system_scores import StoredSystem, SystemPlanJob, SystemSplitter
from fairbios.jobs.study.text_variant import TextVariant
from fairbios.jobs.study.training import LINEAR_ROWS_PER_SECOND, TrainingSpec
from fairbios.measures.statistics.training_overlap import compute_overlap_z_score
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.mitigation import Level
from fairbios.mitigations.text.fairness_instruction import split_instruction
from fairbios.models.classifiers.bag_of_words import BagOfWords
from fairbios.models.model import Model
from fairbios.models.systems.python_system import PythonSystem
from fairbios.models.systems.system import SystemModel
from fairbios.settings import Settings
from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.store import StagedOutput, Store

if TYPE_CHECKING:
    import polars as pl

    from fairbios.measures.intervals import Array
    from fairbios.measures.statistics.cross_validation import SplitIndices

# A false alarm only leaves the dev split as the validation set.
MAX_OVERLAP_Z_SCORE = 2


@dataclass(frozen=True)
class SystemSpec(TrainingSpec):
    """A fixed system with one text variant. It reads texts, so `vectors` is None."""

    plan: SystemPlanJob = field(kw_only=True)
    baseline_plan: SystemPlanJob = field(kw_only=True)
    """The plan without an instruction. Its first variant is the unmodified text."""


def plan_system_specs(
    model: SystemModel, arms: list[Arm], adapter: DatasetAdapter, settings: Settings, store: Store
) -> dict[str, TrainingSpec]:
    """Return the system and its texts for each distinct `input_transforms` of `arms`."""
    has_selection = len(arms) > 1 and adapter.has_single_attribute
    has_rule = any(arm.get_steps(Level.DECISIONS) for arm in arms)
    splitter = SystemSplitter(settings.folds, has_selection or has_rule)
    variants: dict[str | None, dict[str, TextVariant]] = {}
    for arm in arms:
        instruction, rewriters = split_instruction(arm.input_transforms, model.options)
        instruction_variants = variants.setdefault(instruction, {})
        instruction_variants[arm.input_transforms.name] = TextVariant(adapter, rewriters)
    specs: dict[str, TrainingSpec] = {}
    plans: dict[str | None, SystemPlanJob] = {}
    # The baseline is the first arm.
    for instruction, variant_by_name in variants.items():
        system = model.system.bind(model.system.task, instruction)
        plans[instruction] = plan = SystemPlanJob(
            StoredSystem(system, get_revision_key(store, system), store.url),
            list(variant_by_name.values()),
            splitter,
            reuse_shards="encode" not in settings.force,
        )
        for name, variant in variant_by_name.items():
            specs[name] = SystemSpec(
                SystemModel(system),
                variant,
                None,
                settings.folds,
                settings.seed,
                plan=plan,
                baseline_plan=plans[None],
            )
    return specs


class SystemFitJob(FitJob):
    """Writes the predictions of a fixed system's arms for one text variant and fold."""

    spec: SystemSpec

    @property
    def probe_spec(self) -> TrainingSpec:
        """A system exposes no representation, so its texts are probed like those of `bow`."""
        spec = self.spec
        model = BagOfWords("bow", spec.model.options)
        return TrainingSpec(model, spec.variant, None, spec.folds, spec.seed)

    def estimate_seconds(self, store: Store) -> float:
        row_count = store.read_manifest(self.dataset).counts["rows"]
        return self.fit_count * row_count / LINEAR_ROWS_PER_SECOND

    def get_settings(self) -> dict[str, Any]:
        plan = self.spec.plan
        model = self.spec.model
        return super().get_settings() | {
            "scores": self._scores_key,
            "has_validation": plan.splitter.has_validation,
            "max_overlap_z_score": MAX_OVERLAP_Z_SCORE,
            "group_classifier": BagOfWords("bow", model.options).identity,
        }

    def build_split(self, rows: pl.DataFrame) -> SplitIndices:
        """Return the splitter's split, without training rows that the system was trained on.

        Its scores on those would show no gap for an arm to close. The test reads no evaluated row,
        and only the baseline's scores, so that all arms have the same validation rows.
        """
        split = self.spec.plan.splitter.build_split(rows, self.fold, self.spec.seed)
        if self.spec.folds or not len(split.validation):
            return split
        z_score = compute_overlap_z_score(*self._count_correct_by_split(rows, split.validation))
        if z_score <= MAX_OVERLAP_Z_SCORE:
            return split
        is_dev = (rows["split"] == "dev").to_numpy()
        return split._replace(validation=split.validation[is_dev[split.validation]])

    def load_model(
        self, store: Store, staged: StagedOutput, rows: pl.DataFrame, split: SplitIndices
    ) -> Model:
        """Return the system with the stored scores of the validation and evaluated rows."""
        import numpy as np

        plan, variant = self.spec.plan, self.spec.variant
        reader, indices = VectorReader(plan), np.concatenate([split.evaluated, split.validation])
        texts, _ = self.read_inputs(store, staged, rows, indices, indices)
        staged.extra_inputs += [plan.output, *reader.list_shards(store)]
        encoded = reader.read(
            store, {variant.get_key(False): indices, variant.get_key(True): indices}
        )
        evaluated_count, is_unparseable = len(split.evaluated), ~encoded.vectors.any(1)
        # With folds, the validation rows are evaluated in other folds.
        correct_counts, row_counts = self._count_correct_by_split(
            rows, split.evaluated if self.spec.folds else indices
        )
        summary = {
            "train_split_correct": correct_counts[0],
            "train_split_rows": row_counts[0],
            "other_split_correct": correct_counts[1],
            "other_split_rows": row_counts[1],
            "evaluated": evaluated_count,
            "unparseable": int(is_unparseable[:evaluated_count].sum()),
            "unparseable_swapped": int(is_unparseable[len(indices) :][:evaluated_count].sum()),
            "truncated": int(encoded.truncated[:evaluated_count].sum()),
        }
        scores = dict(zip(cast(list[str], texts), encoded.vectors, strict=True))
        return SystemModel(plan.stored_system.system, scores, {"system": summary})

    def _count_correct_by_split(
        self, rows: pl.DataFrame, indices: Array
    ) -> tuple[list[int], list[int]]:
        """Return the baseline's correct and total counts, in the train split and outside it."""
        plan = self.spec.baseline_plan
        store, key = Store(plan.stored_system.store_url), plan.variants[0].get_key(False)
        scores = VectorReader(plan).read(store, {key: indices}).vectors
        is_correct = scores.any(1) & (scores.argmax(1) == encode_labels(rows)[1][indices])
        is_train = (rows["split"] == "train").to_numpy()[indices]
        masks = is_train, ~is_train
        return [int(is_correct[mask].sum()) for mask in masks], [int(mask.sum()) for mask in masks]

    @cached_property
    def _scores_key(self) -> Any:
        """The revision, or for a Python system the checksum of its scores, which must exist.

        A Python system has a new revision in every run, but unchanged scores need no new fit.
        """
        plan = self.spec.plan
        if not isinstance(plan.stored_system.system, PythonSystem):
            return [plan.get_settings()["shard_version"], plan.stored_system.revision_key]
        store = Store(plan.stored_system.store_url)
        manifests = map(store.read_manifest, VectorReader(plan).list_shards(store))
        return compute_fingerprint(
            [[shard.settings["texts"], shard.files[VECTORS_FILE].checksum] for shard in manifests]
        )
