"""Reads the identity terms that assign texts to groups, from Dixon's list or a user's table."""

import polars as pl

from fairbios.bios.groups.identity_groups import IdentityGroups, make_group_key
from fairbios.errors import FairbiosError
from fairbios.resources.benchmark_files import BenchmarkFiles
from fairbios.resources.dixon import read_published_terms
from fairbios.tables.columns import ROW_NUMBER_COLUMN, to_snake_case
from fairbios.tables.read import read_table

DIXON = "dixon"
DEFAULT_ATTRIBUTE = "identity"


def read_identity_terms(source: str, data_directory: str | None) -> list[list[str]]:
    """Return a `[spelling, group key]` pair for each identity term.

    Args:
        source: `DIXON`, or a table with the column `term` and optionally `group` and `attribute`.
        data_directory: A directory with a local copy of Dixon's list, or None to download it.

    Raises:
        FairbiosError: If `source` is unreadable, has no terms or has an empty one.
    """
    if source.lower() == DIXON:
        rows = [
            {"term": term.spelling, "attribute": term.attribute}
            for term in read_published_terms(BenchmarkFiles(data_directory))
        ]
    else:
        optional_columns = {"group": ("groups",), "attribute": ("attributes", "category")}
        table = read_table(source, {"term": ("terms", "word")}, optional_columns)
        rows = table.with_columns(pl.col(pl.String).str.normalize("NFC")).to_dicts()
    if not rows:
        raise FairbiosError(f"{source} lists no term.")
    terms = []
    for row in rows:
        if not row["term"]:
            raise FairbiosError(f"{source}: the term is empty in row {row[ROW_NUMBER_COLUMN]}.")
        attribute = to_snake_case(row.get("attribute") or "") or DEFAULT_ATTRIBUTE
        terms.append([row["term"], make_group_key(attribute, row.get("group") or row["term"])])
    return [[term.spelling, term.group] for term in IdentityGroups(terms).finder.terms]
