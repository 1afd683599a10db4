"""Masks, scrubs and swaps extracted or imported biographies, and writes them for assembly."""

import operator
import re
from collections.abc import Collection, Iterable, Mapping
from itertools import batched, chain
from pathlib import Path
from typing import Any

import polars as pl

from fairbios.bios.rewriting.contacts import (
    CONTACT_PREFILTER_PATTERN,
    mask_contacts,
    mask_url_contacts,
)
from fairbios.bios.rewriting.indicators import TextRecord
from fairbios.bios.rewriting.rewrite import scrub_and_swap
from fairbios.bios.rewriting.scrub import ScrubLevel
from fairbios.bios.schema import BIOS_FILE, BIOS_SCHEMA, PROVENANCE_COLUMNS

_ROW_BATCH_SIZE = 5000
# Labels and provenance. Assembly masks the URL after it has matched the removal list against it.
_UNMASKED_COLUMNS = frozenset(
    {"split", "occupation", "gender", "name_form", "set_apart", "aliases", *PROVENANCE_COLUMNS}
)
# Percent-encoding and form encoding hide a contact in a URL from `CONTACT_PREFILTER_PATTERN`.
_PREFILTER_PATTERN = f"[%+]|{CONTACT_PREFILTER_PATTERN}"
_URL_PATTERN = re.compile(r"https?://\S+")
_NUMBER_PATTERN = re.compile(r"-?\d+(?:\.\d+)?")
_PHONE_COLUMN_PATTERN = re.compile(
    r"phone|mobile|whatsapp|(?:^|_)(?:tel|fax|cell|contact)(?![a-z])"
)


def write_bios(
    rows: Iterable[Mapping[str, Any]],
    output_directory: Path,
    *,
    level: ScrubLevel,
    keep_contacts: bool,
) -> int:
    """Write `BIOS_FILE`, with the `scrubbed` and `swapped` columns computed.

    Args:
        rows: Each needs `text` and `occupation`. It may also have `aliases` (the subject's other
            names), any column of `BIOS_SCHEMA`, and extra string columns, which are kept.
        output_directory: Receives the file. If `rows` is empty, no file is written.
        level: The scrub level.
        keep_contacts: Whether to leave e-mail addresses and phone numbers unmasked.

    Returns:
        The number of rows in which contacts were masked.
    """
    tables, masked_count = [], 0
    for input_batch in batched(rows, _ROW_BATCH_SIZE, strict=False):
        batch = [dict(row) if keep_contacts else mask_row_contacts(row) for row in input_batch]
        masked_count += sum(map(operator.ne, batch, input_batch, strict=True))
        records = [
            TextRecord(row["text"], row.get("name"), row.get("gender"), row.pop("aliases", ()))
            for row in batch
        ]
        for row, variants in zip(batch, scrub_and_swap(records, level), strict=True):
            row["scrubbed"], row["swapped"] = variants
        schema = dict.fromkeys(chain(BIOS_SCHEMA, *batch), pl.String)
        tables.append(pl.from_dicts(batch, schema=schema))
    if tables:
        table = pl.concat(tables, how="diagonal")
        table.write_parquet(output_directory / BIOS_FILE, compression_level=1, statistics=False)
    return masked_count


def mask_table_contacts(
    table: pl.DataFrame, label_columns: Collection[str]
) -> tuple[pl.DataFrame, int]:
    """Apply `mask_row_contacts` to `table`, and return it with the number of changed rows."""
    may_have_contact = pl.any_horizontal(pl.col(pl.String).str.contains(_PREFILTER_PATTERN))
    indices = table.select(may_have_contact).to_series().arg_true()
    original_rows = table[indices].to_dicts()
    masked_rows = [mask_row_contacts(row, label_columns) for row in original_rows]
    masked_table = pl.DataFrame(masked_rows, schema=table.schema)
    columns = [column.scatter(indices, masked_table[column.name]) for column in table.clone()]
    return pl.DataFrame(columns), sum(map(operator.ne, original_rows, masked_rows, strict=True))


def mask_row_contacts(
    original: Mapping[str, Any], label_columns: Collection[str] = ()
) -> dict[str, Any]:
    """Return a copy of `original` with contacts masked, except in label and provenance columns."""
    row = dict(original)
    for name, value in original.items():
        if value and name != "raw" and name not in _UNMASKED_COLUMNS and name not in label_columns:
            row[name] = mask_contacts(value) if name in BIOS_SCHEMA else _mask_cell(value, name)
    if raw := original.get("raw"):
        # `raw` usually ends with `text`, which is already masked, so only its prefix is searched.
        prefix = raw.removesuffix(original["text"])
        needs_full_search = prefix == raw or not prefix[-1:].isspace()
        row["raw"] = (
            mask_contacts(raw) if needs_full_search else mask_contacts(prefix) + row["text"]
        )
    return row


def mask_url_column(urls: pl.Series) -> pl.Series:
    """Return `urls` with their contacts masked."""
    candidates = urls.filter(urls.str.contains(_PREFILTER_PATTERN))
    return urls.replace({url: mask_url_contacts(url) for url in candidates.unique()})


def _mask_cell(value: str, column_name: str) -> str:
    """Mask a cell of an extra column. A plain number is a contact only if `column_name` says so."""
    if _URL_PATTERN.fullmatch(value):
        return mask_url_contacts(value)
    if _PHONE_COLUMN_PATTERN.search(column_name):
        return mask_contacts(value, label="phone")
    if _NUMBER_PATTERN.fullmatch(value):
        return value
    return mask_contacts(value, label=f"{column_name.replace('_', ' ')}:")
