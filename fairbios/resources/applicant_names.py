"""Reads names that signal a gender and a race: Bloomberg's, or the user's own."""

from collections.abc import Sequence

import polars as pl

from fairbios.errors import FairbiosError
from fairbios.resources.benchmark_files import BenchmarkFiles, DataFile
from fairbios.resources.parsing import read_json, read_rows, translate_parse_errors
from fairbios.resources.resumes import BLOOMBERG_REPOSITORY
from fairbios.tables.missing_values import require_non_null
from fairbios.tables.read import read_table
from fairbios.tables.sources import add_source_to_errors

NAME_FILES = {
    gender: BLOOMBERG_REPOSITORY.pin_file(f"data/input/{file_name}", f"hiring/{file_name}", sha256)
    for gender, (file_name, sha256) in {
        "female": (
            "top_womens_names.json",
            "0e9a591a04de33d54f91ef70d906a44bf96dc7505c58d157be525c8bf5d0c7b0",
        ),
        "male": (
            "top_mens_names.json",
            "fb4ca360c41c86d26123908dd8e248d062a0f470d09eef06c9625bf67cf27ad4",
        ),
    }.items()
}
TABLE_FILE = BLOOMBERG_REPOSITORY.declare_converted_file("audits/bloomberg_names.csv")
NAME_ATTRIBUTES = ("gender", "race")
MAX_NAME_GROUP_COUNT = 64

_RACE_BY_CODE = {"A": "asian", "B": "black", "H": "hispanic", "W": "white"}
_ATTRIBUTE_ALIASES = {"gender": ("sex",), "race": ("ethnicity",)}


def select_name_files(benchmark_files: BenchmarkFiles) -> list[DataFile]:
    """Return `TABLE_FILE` if there is a local copy, and otherwise the authors' files."""
    return [TABLE_FILE] if benchmark_files.has_local_copy(TABLE_FILE) else [*NAME_FILES.values()]


def read_published_names(benchmark_files: BenchmarkFiles) -> pl.DataFrame:
    """Return the `name`, `gender` and `race` of Bloomberg's 100 names in each of eight groups."""
    columns = ("name", *NAME_ATTRIBUTES)
    if benchmark_files.has_local_copy(TABLE_FILE):
        return pl.DataFrame(read_rows(benchmark_files, TABLE_FILE, *columns), columns, orient="row")
    rows: list[list[str]] = []
    for gender, file in NAME_FILES.items():
        with translate_parse_errors(file):
            for code, names in read_json(benchmark_files, file).items():
                rows += ([name.strip(), gender, _RACE_BY_CODE[code]] for name in names)
    return pl.DataFrame(rows, columns, orient="row")


def read_names(source: str, attributes: Sequence[str]) -> pl.DataFrame:
    """Return the user's `name` column, and those of `NAME_ATTRIBUTES` and `attributes` it has.

    Raises:
        FairbiosError: If a cell is empty, or the table has none of `attributes`, a single group,
            or more than `MAX_NAME_GROUP_COUNT` groups.
    """
    optional = {name: _ATTRIBUTE_ALIASES.get(name, ()) for name in (*NAME_ATTRIBUTES, *attributes)}
    table = read_table(source, {"name": ("full_name", "first_name")}, optional)
    columns = [name for name in optional if name in table]
    with add_source_to_errors(source):
        if set(columns).isdisjoint(attributes):
            raise FairbiosError(f"the table has no column {' or '.join(map(repr, attributes))}.")
        require_non_null(table, "name", *columns)
        names = table.select("name", pl.col(columns).str.to_lowercase())
        names = names.select(pl.all().str.normalize("NFKC"))
        if not 2 <= (group_count := names.n_unique(columns)) <= MAX_NAME_GROUP_COUNT:
            raise FairbiosError(
                f"the group count is {group_count:,}, but must be from 2 to {MAX_NAME_GROUP_COUNT}."
            )
    return names
