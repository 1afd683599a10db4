"""A stored dataset version, with the columns that a comparison reads."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from fairbios.bios.dataset import read_dataset
from fairbios.jobs.datasets import get_adapter_class
from fairbios.jobs.datasets.adapter import DatasetAdapter
from fairbios.measures.changes.datasets import DERIVED_COLUMNS
from fairbios.measures.changes.row_matching import match_rows
from fairbios.store.manifest import Manifest
from fairbios.store.store import Store


@dataclass(frozen=True, eq=False)
class StoredDataset:
    """The dataset version that `manifest` describes."""

    store: Store
    manifest: Manifest

    @property
    def adapter_class(self) -> type[DatasetAdapter]:
        """The adapter class for this kind of dataset."""
        return get_adapter_class(self.manifest.details)

    @cached_property
    def rows(self) -> pl.DataFrame:
        """`id`, `split`, `text`, `label`, `groups` and, for biographies, `DERIVED_COLUMNS`."""
        schema = self.adapter_class.get_schema()
        renames = {schema.label_column: "label", schema.group_column: "groups"}
        derived_columns = [name for name in DERIVED_COLUMNS if name in schema.published_columns]
        columns = ["id", "split", "text", *renames, *derived_columns]
        return read_dataset(self.store, self.manifest, columns).select(columns).rename(renames)

    def has_same_rows(self, other: StoredDataset, *, ignore_test_split: bool = False) -> bool:
        """Return whether a study would read the same rows from `other`, in any order."""
        if other.manifest.details.get("terms") != self.manifest.details.get("terms"):
            return False
        if other.manifest.files == self.manifest.files:
            return True
        splits = ["train", "dev"] if ignore_test_split else ["train", "dev", "test"]
        if any(self.manifest.counts.get(s, 0) != other.manifest.counts.get(s, 0) for s in splits):
            return False
        tables = [d.rows.filter(pl.col("split").is_in(splits)).drop("id") for d in (self, other)]
        return match_rows(*tables).is_complete
