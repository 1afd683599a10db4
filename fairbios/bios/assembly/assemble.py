"""Merges any number of tables of biographies or labelled texts into a dataset, in bounded memory.

Every decision concerns the rows of one person, so rows are hash-partitioned to disk by `#person`.
Each partition is then deduplicated and split independently. The names of temporary columns start
with "#".
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
from xxhash import xxh3_64_intdigest

from fairbios.bios.assembly.bios_table import mask_url_column
from fairbios.bios.assembly.duplicates import FULL_TEXT_EXPRESSION, find_original_indices
from fairbios.bios.assembly.ids import add_hash_columns, assign_ids, disambiguate_repeated_digests
from fairbios.bios.assembly.removal_filter import FilteredRows
from fairbios.bios.assembly.splits import assign_splits, compute_person_keys
from fairbios.bios.label_terms import count_label_mentions
from fairbios.bios.schema import (
    COPIES_FILE,
    COPIES_SCHEMA,
    DATASET_SCHEMA,
    SET_APART_FILE,
    SPLITS,
    DatasetSchema,
    get_split_filename,
)

ROWS_PER_PARTITION = 40_000
ROW_GROUP_SIZE = 10_000
# The fixed memory overhead of a table, in rows.
_TABLE_OVERHEAD_ROWS = 10

KEPT_OUTCOME = "kept"


@dataclass
class AssemblyStatistics:
    """The row counts that the dataset's manifest and card report."""

    counts: Counter[str] = field(default_factory=Counter)
    outcome_counts: Counter[tuple[Any, ...]] = field(default_factory=Counter)
    """Rows by outcome, group and name form. Removed rows are in `counts` only."""
    occupation_counts: Counter[tuple[Any, ...]] = field(default_factory=Counter)
    """Kept rows by label and group: occupation and gender, for biographies."""
    label_mention_counts: Counter[tuple[Any, ...]] = field(default_factory=Counter)
    """Kept rows whose text names their occupation, by occupation."""
    crawl_counts: Counter[tuple[Any, ...]] = field(default_factory=Counter)


class DatasetAssembler:
    """A writer of one dataset version.

    Args:
        output_directory: Receives the version's tables, and temporary files under `scratch/`.
        apply_removals: Applies the removal list to a batch of input rows.
        previous_copies: The previous version's `COPIES_FILE` table, from which ids are inherited.
        schema: The schema of the dataset's kind.
        custom_titles: The titles in the user's occupations file, by occupation.
        keep_contacts: Whether to leave the contacts in URLs unmasked.
    """

    def __init__(
        self,
        output_directory: Path,
        apply_removals: Callable[[pl.DataFrame], FilteredRows],
        previous_copies: pl.LazyFrame | None,
        schema: DatasetSchema,
        *,
        custom_titles: Mapping[str, Iterable[str]] | None = None,
        keep_contacts: bool = False,
    ) -> None:
        self.statistics = AssemblyStatistics()
        self._output_directory = output_directory
        self._scratch_directory = output_directory / "scratch"
        self._apply_removals = apply_removals
        self._previous_copies = (
            pl.LazyFrame(schema=COPIES_SCHEMA) if previous_copies is None else previous_copies
        )
        self._extra_columns: set[str] = set()
        self._schema = schema
        self._custom_titles, self._keep_contacts = custom_titles or {}, keep_contacts
        self._label_columns = schema.label_column, schema.group_column

    def write(self, tables: Iterable[pl.DataFrame], row_count: int) -> None:
        """Write the dataset's tables. The output does not depend on the order of the rows.

        Args:
            tables: The input rows, with the columns of the schema's `input_schema` and any extra
                string columns.
            row_count: The total number of input rows, which determines the number of partitions.
        """
        partition_count = math.ceil(row_count / ROWS_PER_PARTITION) or 1
        keys_per_partition = math.ceil(2**32 / partition_count)
        partition_expression = pl.col("#person") // 2**32 // keys_per_partition
        batches = _iter_batches(map(self._schema.migrate_columns, tables))
        for batch_index, batch in enumerate(batches):
            self._extra_columns.update(set(batch.columns) - set(self._schema.input_schema))
            rows, removal_counts, _ = self._apply_removals(batch)
            self.statistics.counts.update(removal_counts)
            rows = rows.with_columns(compute_person_keys(rows))
            rows = rows.with_columns(partition_expression.alias("#partition"))
            for (partition_index,), part in rows.partition_by("#partition", as_dict=True).items():
                self._spill_rows(part, f"partition-{partition_index}", batch_index)
        for partition_index in range(partition_count):
            min_key = partition_index * keys_per_partition << 32
            max_key = min((partition_index + 1) * keys_per_partition << 32, 2**64) - 1
            previous_copies = self._previous_copies.filter(
                pl.col("person") >= min_key, pl.col("person") <= max_key
            )
            self._process_partition(
                self._pop_partition(partition_index), previous_copies.collect(), partition_index
            )
        for name in (*map(get_split_filename, SPLITS), SET_APART_FILE, COPIES_FILE):
            parts = sorted((self._scratch_directory / name).iterdir())
            pl.scan_ipc(parts, glob=False).sink_parquet(
                self._output_directory / name,
                compression_level=1,
                statistics=name == COPIES_FILE,
                row_group_size=ROW_GROUP_SIZE,
            )
            for path in parts:
                path.unlink()

    def _spill_rows(self, rows: pl.DataFrame, name: str, sequence_number: int) -> None:
        (self._scratch_directory / name).mkdir(parents=True, exist_ok=True)
        rows.write_ipc(self._scratch_directory / name / f"{sequence_number:08}")

    def _pop_partition(self, partition_index: int) -> pl.DataFrame:
        """Read a partition's rows, and delete its spill files."""
        extra_columns = dict.fromkeys(sorted(self._extra_columns), pl.String)
        parts = [
            pl.DataFrame(
                schema={**self._schema.input_schema, **extra_columns, "#person": pl.UInt64}
            )
        ]
        for path in self._scratch_directory.glob(f"partition-{partition_index}/*"):
            parts.append(pl.read_ipc(path.read_bytes()).drop("#partition"))
            path.unlink()
        return pl.concat(parts, how="diagonal")

    def _process_partition(
        self, rows: pl.DataFrame, previous_copies: pl.DataFrame, partition_index: int
    ) -> None:
        """Deduplicate and split one partition, and spill the resulting tables."""
        extra_columns = sorted(self._extra_columns)
        rows = disambiguate_repeated_digests(
            add_hash_columns(_sort_oldest_first(rows), self._label_columns)
        ).with_row_index("#row")
        rows = rows.with_columns(find_original_indices(rows, self._label_columns))
        if not self._keep_contacts:
            # After removal, since pages that differ only in a contact get the same masked URL.
            rows = rows.with_columns(mask_url_column(rows["url"]))
        rows = assign_ids(assign_splits(rows), previous_copies).with_columns(
            _build_outcome_expression()
        )
        kept_rows = rows.filter(pl.col("#outcome") == KEPT_OUTCOME)
        for split in SPLITS:
            part = kept_rows.filter(pl.col("split") == split).select(
                *self._schema.published_columns, *extra_columns
            )
            self._spill_rows(part, get_split_filename(split), partition_index)
            self.statistics.counts[split] += part.height
        set_apart_rows = rows.filter(pl.col("#outcome") == pl.col("set_apart"))
        # Only biographies are set apart, so this file always has their columns.
        set_apart_rows = set_apart_rows.rename(
            dict(zip(self._label_columns, ("occupation", "gender"), strict=True))
        )
        self._spill_rows(
            set_apart_rows.select(*DATASET_SCHEMA, *extra_columns, "set_apart"),
            SET_APART_FILE,
            partition_index,
        )
        copies = _build_copies_table(rows, kept_rows, self._label_columns)
        self._spill_rows(copies, COPIES_FILE, partition_index)
        self.statistics.counts.update(
            _count_changes(previous_copies, copies),
            rows=kept_rows.height,
            set_apart=set_apart_rows.height,
        )
        self._update_statistics(rows, kept_rows)

    def _update_statistics(self, rows: pl.DataFrame, kept_rows: pl.DataFrame) -> None:
        statistics = self.statistics
        statistics.outcome_counts.update(
            _count_rows_by(rows, "#outcome", self._schema.group_column, "name_form")
        )
        statistics.occupation_counts.update(_count_rows_by(kept_rows, *self._label_columns))
        if self._schema.label_column == "occupation":
            mention_counts = count_label_mentions(kept_rows, self._custom_titles)
            statistics.label_mention_counts.update(mention_counts)
        statistics.crawl_counts.update(_count_rows_by(kept_rows, "crawl"))
        is_in_multiple_splits = pl.col("split").n_unique().over("#text_hash") > 1
        statistics.counts.update(
            duplicate=int((rows["#outcome"] == "duplicate").sum()),
            near_duplicate=int((rows["#outcome"] == "near_duplicate").sum()),
            repeated=kept_rows.height - kept_rows["#text_hash"].n_unique(),
            on_both_sides=kept_rows.select(is_in_multiple_splits.sum()).item(),
        )


def _iter_batches(tables: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Regroup `tables` into batches of about `ROWS_PER_PARTITION` rows."""
    batch, size = [], 0
    for table in (
        part for input_table in tables for part in input_table.iter_slices(ROWS_PER_PARTITION)
    ):
        batch.append(table)
        size += max(table.height, _TABLE_OVERHEAD_ROWS)
        if size >= ROWS_PER_PARTITION:
            yield pl.concat(batch, how="diagonal", rechunk=True)
            batch, size = [], 0
    if batch:
        yield pl.concat(batch, how="diagonal", rechunk=True)


def _sort_oldest_first(rows: pl.DataFrame) -> pl.DataFrame:
    """Sort each person's rows by date and then by descending length, in a total order.

    The first copy is the one kept, so adding a newer crawl changes no row.
    """
    negative_length = -FULL_TEXT_EXPRESSION.str.len_bytes().cast(pl.Int64)
    sort_keys = ("#person", "date", "crawl", negative_length, "url", "raw", "text")
    tie_breakers = [
        name for name in rows.columns if name not in ("#person", "date", "crawl", "url")
    ]
    return rows.sort(
        *sort_keys, *(name for name in tie_breakers if name not in ("raw", "text")), nulls_last=True
    )


def _build_outcome_expression() -> pl.Expr:
    return (
        pl.when(pl.col("#row") == pl.col("#original"))
        .then(pl.col("set_apart").fill_null(KEPT_OUTCOME))
        .when(pl.col("#digest").is_first_distinct())
        .then(pl.lit("near_duplicate"))
        .otherwise(pl.lit("duplicate"))
        .alias("#outcome")
    )


def _build_copies_table(
    rows: pl.DataFrame, kept_rows: pl.DataFrame, label_columns: tuple[str, str]
) -> pl.DataFrame:
    """Return the `COPIES_SCHEMA` table of a partition."""
    content_columns = ("split", *label_columns, "text", "scrubbed", "swapped")
    contents = kept_rows.select(
        pl.concat_str(content_columns, separator="\n", ignore_nulls=True).cast(pl.Binary)
    )
    hashes = pl.Series(list(map(xxh3_64_intdigest, contents.to_series())), dtype=pl.UInt64)
    return (
        rows.select("#row", "id", "url", person="#person", digest="#digest")
        .join(
            kept_rows.select("#row", content=hashes), on="#row", how="left", maintain_order="left"
        )
        .select(*COPIES_SCHEMA)
    )


def _count_changes(previous_copies: pl.DataFrame, copies: pl.DataFrame) -> dict[str, int]:
    """Count the published rows that were added, deleted or modified since `previous_copies`."""
    previous_rows, current_rows = (
        table.select("id", "content").drop_nulls() for table in (previous_copies, copies)
    )
    common_rows = previous_rows.join(current_rows, on="id")
    return {
        "added": current_rows.height - common_rows.height,
        "gone": previous_rows.height - common_rows.height,
        "altered": int((common_rows["content"] != common_rows["content_right"]).sum()),
    }


def _count_rows_by(rows: pl.DataFrame, *keys: str) -> dict[tuple[Any, ...], int]:
    return {row[:-1]: row[-1] for row in rows.group_by(keys).len().iter_rows()}
