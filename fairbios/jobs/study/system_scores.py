"""The encode stage of a fixed system: its class probabilities are stored like vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fairbios.jobs.study.answer_cache import AnswerCache
from fairbios.jobs.study.encode import EncodeJob, ShardPlanJob
from fairbios.jobs.study.text_variant import TextVariant
from fairbios.jobs.study.trial import MAX_TRAINING_ROWS, MIN_VALIDATION_ROWS
from fairbios.models.arrays import Json
from fairbios.models.model import Encoded, Encoder
from fairbios.models.systems.endpoint_system import EndpointSystem
from fairbios.models.systems.system import System
from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.store import Store

if TYPE_CHECKING:
    import polars as pl

    from fairbios.measures.statistics.cross_validation import SplitIndices

SYSTEM_MEMORY_BYTES = 5_000_000_000


@dataclass(frozen=True)
class SystemSplitter:
    """Selects the rows that a system scores, which are fewer than a trained model reads."""

    folds: int | None
    has_validation: bool
    """Whether an arm is selected, or a decision rule is fitted."""

    def build_split(self, rows: pl.DataFrame, fold: int, seed: int) -> SplitIndices:
        """Return a split in which `train` is only for the group classifier, and is not scored.

        The system is not fitted to the training rows, so up to half of them extend a validation
        split that is smaller than `MIN_VALIDATION_ROWS`.
        """
        import numpy as np

        from fairbios.measures.statistics.cross_validation import (
            SplitIndices,
            build_splits,
            compute_seeded_hashes,
        )

        # Without folds, all seeds use the same rows, so that they need no further scores.
        seed = seed if self.folds else 0
        train, validation, evaluated = build_splits(rows, self.folds, seed)[fold]
        if not self.has_validation:
            return SplitIndices(train[:0], validation[:0], evaluated)
        # Ordered by hash, so that a new dataset version selects mostly the same rows.
        train = train[compute_seeded_hashes(rows["id"].gather(train), seed).arg_sort().to_numpy()]
        moved_count = min(max(0, MIN_VALIDATION_ROWS - len(validation)), len(train) // 2)
        return SplitIndices(
            np.sort(train[moved_count:][:MAX_TRAINING_ROWS]),
            np.union1d(validation, train[:moved_count]),
            evaluated,
        )


@dataclass(frozen=True)
class StoredSystem(Encoder):
    """A system at one revision. An endpoint's answers are cached in the store."""

    system: System
    revision_key: list[str | None] | None
    store_url: str

    @property
    def identity(self) -> Json:
        return self.system.identity | {"system_revision": self.revision_key}

    def open_answer_cache(self) -> AnswerCache | None:
        """Return the stored answers if the system is an endpoint, and otherwise None."""
        if not isinstance(self.system, EndpointSystem):
            return None
        return AnswerCache(Store(self.store_url), self.system, compute_fingerprint(self.identity))

    def encode_distinct(self, texts: list[str]) -> Encoded:
        import numpy as np

        if isinstance(self.system, EndpointSystem) and (cache := self.open_answer_cache()):
            return self.system.encode_decisions(cache.fetch_decisions(texts))
        encoded = self.system.encode_distinct(texts)
        # safetensors writes an array's memory as row-major, whatever its strides.
        return Encoded(
            np.ascontiguousarray(encoded.vectors), np.ascontiguousarray(encoded.truncated)
        )


class SystemEncodeJob(EncodeJob):
    """Scores one shard of texts with a fixed system."""

    def estimate_memory_bytes(self, store: Store) -> float:
        # The system's size is unknown, so a CPU runs one worker, with all the threads.
        return SYSTEM_MEMORY_BYTES


class SystemPlanJob(ShardPlanJob):
    """Shards the texts that a fixed system has to score, and their counterfactuals.

    Args:
        stored_system: The system.
        variants: The text variants to score.
        splitter: Selects the rows.
        reuse_shards: Reuse the shards that the store already has for this system and revision.
    """

    def __init__(
        self,
        stored_system: StoredSystem,
        variants: list[TextVariant],
        splitter: SystemSplitter,
        *,
        reuse_shards: bool,
    ) -> None:
        super().__init__(
            stored_system.system.name,
            stored_system,
            variants,
            swap_all_rows=bool(splitter.folds),
            reuse_shards=reuse_shards,
        )
        self.stored_system = stored_system
        self.splitter = splitter

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {"has_validation": self.splitter.has_validation}

    def plan_encode_jobs(self, store: Store) -> list[EncodeJob]:
        jobs: list[EncodeJob] = []
        for planned in super().plan_encode_jobs(store):
            jobs.append(job := SystemEncodeJob(self.encoder, self, planned.shard_id))
            job.uses_gpu = self.stored_system.system.uses_gpu
        return jobs

    def count_unscored_texts(self, store: Store, pending_jobs: Sequence[EncodeJob]) -> int:
        """Return how many texts `pending_jobs` pass to the system: an endpoint's request count."""
        import polars as pl

        cache, manifest = self.stored_system.open_answer_cache(), store.read_manifest(self.output)
        text_count = 0
        for job in pending_jobs:
            with store.open_file(manifest, f"{job.shard_id}.parquet") as path:
                texts = pl.read_parquet(path, glob=False)["text"].to_list()
            text_count += len(cache.select_missing(texts) if cache else texts)
        return text_count

    def _iter_hashed_texts(self, store: Store) -> Iterator[tuple[str, pl.DataFrame]]:
        import numpy as np
        import polars as pl

        from fairbios.measures.statistics.cross_validation import compute_seeded_hashes

        for variant in self.variants:
            rows = variant.read_rows(store).with_row_index()
            scored_rows = rows
            if not self.splitter.folds:  # With folds, every row is evaluated.
                split = self.splitter.build_split(rows, 0, 0)
                scored_rows = rows[np.concatenate([split.validation, split.evaluated])]
            swapped = pl.Series(variant.get_counterfactual_texts(scored_rows), dtype=pl.String)
            for is_swapped, texts in ((False, scored_rows["input"]), (True, swapped)):
                table = scored_rows.select(
                    "index", text=texts, hash=compute_seeded_hashes(texts, 0)
                )
                aligned = rows.select("index").join(table, "index", "left", maintain_order="left")
                yield variant.get_key(is_swapped), aligned.drop("index")
