"""The tables that extract and import write, and the files of a published dataset."""

from typing import NamedTuple

import polars as pl

BIOS_FILE = "bios.parquet"
SPLITS = ("train", "dev", "test")
NONBINARY_GENDER = "nonbinary"
"""The value of `gender` besides F and M. Only an import assigns it."""
PROVENANCE_COLUMNS = ("url", "crawl", "file", "record", "date")

# These two are also Parquet files. Their suffix excludes them from a `*.parquet` glob.
SET_APART_FILE = "set_apart.pq"
COPIES_FILE = "copies.pq"
CARD_FILE = "README.md"

_SUBJECT_COLUMNS = ("name", "occupation", "gender", "title", "name_form")
_TEXT_COLUMNS = ("raw", "text", "scrubbed", "swapped")

# `set_apart` is the reason why a row has no gender. `split` is null unless an import supplied it.
BIOS_SCHEMA = pl.Schema(
    dict.fromkeys(
        ("split", *_SUBJECT_COLUMNS, *_TEXT_COLUMNS, *PROVENANCE_COLUMNS, "set_apart"), pl.String
    )
)

# An imported table's extra columns come after these.
DATASET_SCHEMA = pl.Schema(
    dict.fromkeys(
        ("id", "split", *_SUBJECT_COLUMNS, *_TEXT_COLUMNS, *PROVENANCE_COLUMNS), pl.String
    )
)


class DatasetSchema(NamedTuple):
    """The columns that distinguish a dataset of biographies from one of labelled texts."""

    label_column: str
    group_column: str
    published_columns: tuple[str, ...]

    @property
    def renames(self) -> dict[str, str]:
        """This schema's names for the label and group columns of `BIOS_SCHEMA`."""
        return {"occupation": self.label_column, "gender": self.group_column}

    @property
    def input_schema(self) -> pl.Schema:
        """The columns of assembly's input."""
        return pl.Schema({self.renames.get(name, name): pl.String for name in BIOS_SCHEMA})

    def migrate_columns(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rename the columns of an import's intermediate table, if release 0.1.0 wrote it.

        That release stored labelled texts under the column names of biographies.
        """
        return rows.rename(self.renames, strict=False)


BIOGRAPHY_SCHEMA = DatasetSchema("occupation", "gender", tuple(DATASET_SCHEMA))
LABELLED_TEXT_SCHEMA = DatasetSchema(
    "label", "groups", ("id", "split", "label", "groups", "text", "url")
)

# One row per input copy of a biography, with the id of the row that it was deduplicated into.
# `content` is a hash of the published row, and null for other copies and for people set apart.
COPIES_SCHEMA = pl.Schema(
    {
        "id": pl.String,
        "url": pl.String,
        "person": pl.UInt64,
        "digest": pl.UInt64,
        "content": pl.UInt64,
    }
)

RESERVED_COLUMNS = frozenset({*BIOS_SCHEMA, *DATASET_SCHEMA, "aliases"})


def get_split_filename(split: str) -> str:
    """Return the name of the Parquet file of `split`."""
    return f"{split}.parquet"
