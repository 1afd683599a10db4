"""The texts that a model reads in one arm, and their counterfactuals."""

import sys
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from fairbios.jobs.datasets.adapter import DatasetAdapter
from fairbios.mitigations.arm import Arm
from fairbios.models.result_cache import RESULT_CACHE, hash_texts
from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.manifest import Output
from fairbios.store.store import Store

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class TextVariant:
    """A dataset's texts after the input transforms in `arm`."""

    adapter: DatasetAdapter
    arm: Arm

    @property
    def dataset(self) -> Output:
        """The dataset version."""
        return self.adapter.dataset

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What determines the texts, for fingerprints."""
        return self.adapter.get_text_identity(self.arm)

    def get_key(self, swapped: bool) -> str:
        """Return the column name of the texts, or of their counterfactuals, in a shard plan."""
        return compute_fingerprint([self.identity, swapped])

    def read_rows(self, store: Store) -> pl.DataFrame:
        """Return the dataset's rows, with the model's text in the column `input`."""
        return self.adapter.read_rows(store, self.arm)

    def get_counterfactual_texts(self, rows: pl.DataFrame) -> list[str]:
        """Return the model's text for each of `rows` with its groups swapped."""
        compute = partial(self.adapter.get_counterfactual_texts, rows, self.arm)
        if not self.arm.rewriters:
            return compute()
        # The counterfactual of a rewritten text is not stored, and swapping is slow.
        texts = RESULT_CACHE.get_or_compute(
            lambda: (self.dataset, self.get_key(True), hash_texts(rows["id"].to_list())),
            compute,
            lambda texts: sum(map(sys.getsizeof, texts)),
        )
        return list(texts)
