"""The corpus on which one cross-validation fold debiases its encoder."""

from dataclasses import dataclass
from typing import Any

from fairbios.jobs.datasets.adapter import DatasetAdapter
from fairbios.jobs.debias import DatasetCorpus
from fairbios.measures.baseline import BASELINE_ARM_NAME
from fairbios.mitigations.arm import Arm
from fairbios.resources.corpus import extract_unique_sentences
from fairbios.store.store import Store


@dataclass(frozen=True)
class FoldCorpus(DatasetCorpus):
    """A fold's training rows. Its validation rows are held out, and its evaluated rows unused."""

    adapter: DatasetAdapter
    fold_count: int
    seed: int
    fold: int

    @property
    def identity(self) -> Any:
        return super().identity | {"folds": self.fold_count, "seed": self.seed, "fold": self.fold}

    def _read_sentences(self, split: str) -> list[str]:
        from fairbios.measures.statistics.cross_validation import build_splits

        rows = self.adapter.read_rows(Store(self.store_url), Arm.parse(BASELINE_ARM_NAME))
        indices = build_splits(rows, self.fold_count, self.seed)[self.fold]
        row_indices = indices.train if split == "train" else indices.validation
        return extract_unique_sentences(rows["text"].gather(row_indices))
