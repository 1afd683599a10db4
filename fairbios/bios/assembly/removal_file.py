"""Parses a user's removal file, which has one entry per line or is a table."""

import re
from collections.abc import Iterator

from fairbios.bios.assembly.removal_list import (
    REMOVAL_KINDS,
    ROW_ID_PATTERN,
    RemovalEntry,
    parse_removal_entry,
)
from fairbios.errors import FairbiosError
from fairbios.tables.columns import ROW_NUMBER_COLUMN, ExpectedColumns, to_snake_case
from fairbios.tables.text_files import read_text_file

_COLUMN_ALIASES = {
    "name": ("names", "full_name", "full_names"),
    "first_name": ("given_name", "forename"),
    "last_name": ("surname", "family_name"),
    "url": ("urls", "uri"),
    "domain": ("domains",),
    "id": ("ids", "row_id"),
}
_EXPECTED_COLUMNS = ExpectedColumns(_COLUMN_ALIASES, {})
_STRUCTURED_SUFFIXES = (".parquet", ".xlsx", ".json", ".jsonl", ".arrow", ".feather")
_HEADING_WORD = re.compile(
    r"\b(?:address|comment|contact|customer|date|email|employee|individual|name|people|person"
    r"|reason|removal|request|requester|status|subject|user|website|who)s?\b"
)
_PREFIXED_ENTRY = re.compile(rf'({"|".join(REMOVAL_KINDS)})"?[\s:=,;]+(.*)', re.IGNORECASE)
_DOMAIN = re.compile(r"(?:\*?\.)?[\w-]+(?:\.[\w-]+)*\.[^\W\d_][\w-]+\.?")
_KIND_HEADING = re.compile(r"(?:kind|type)\W+\w+|(?:name|url|domain|id)s?:?", re.IGNORECASE)
_CELL_SEPARATOR = re.compile(r"[,;\t|]")
# In "Varga, Odile" a space follows the comma.
_DELIMITER = re.compile(r"[;\t|]|,(?! )")
_MAX_HEADER_SEARCH_LINES = 20


def read_removal_file(source: str) -> list[RemovalEntry]:
    """Return the entries of the file at `source`, a path or URL.

    Raises:
        FairbiosError: If the file cannot be read, is a table without a known heading, or has an
            invalid entry. The message names the line or row.
    """
    if source.lower().endswith(_STRUCTURED_SUFFIXES):
        located_entries = _iter_table_entries(source, None)
    else:
        lines = read_text_file(source, "the removal list").splitlines()
        heading = _detect_table_heading(lines)
        located_entries = (
            _iter_table_entries(source, heading) if heading else _iter_line_entries(source, lines)
        )
    entries = []
    for location, kind, text in located_entries:
        try:
            entries.append(parse_removal_entry(kind, text))
        except FairbiosError as error:
            raise FairbiosError(f"{source}, {location}: {error}") from error
    return entries


def _detect_table_heading(lines: list[str]) -> str | None:
    """Return the name of a removal column if `lines` are a table with a column per kind."""
    lines = [line for line in lines[:_MAX_HEADER_SEARCH_LINES] if line.strip() and line[0] != "#"]
    headers = [(line, columns) for line in lines if (columns := _find_removal_columns(line))]
    if len(headers) != 1:
        return None
    line, columns = headers[0]
    is_entry = line is lines[-1] and len(columns) == 1 and _PREFIXED_ENTRY.match(line.strip('" '))
    return None if is_entry else columns[0]


def _find_removal_columns(line: str) -> list[str]:
    missing_columns = _EXPECTED_COLUMNS.find_missing_columns(_CELL_SEPARATOR.split(line))
    return [column for column in _COLUMN_ALIASES if column not in missing_columns]


def _iter_table_entries(source: str, heading: str | None) -> Iterator[tuple[str, str, str]]:
    """Yield (location, kind, text) for each non-empty cell of the removal columns."""
    from fairbios.tables.read import read_table

    optional = dict(_COLUMN_ALIASES)
    required = {heading: optional.pop(heading)} if heading else {}
    table = read_table(source, required, optional)
    kinds = [kind for kind in REMOVAL_KINDS if kind in table]
    # Next to another removal column, `id` often numbers the requests.
    if "id" in kinds and not any(map(ROW_ID_PATTERN.fullmatch, table["id"].drop_nulls())):
        kinds.remove("id")
    has_name_parts = "last_name" in table and ("first_name" in table or "name" in table)
    if not (kinds or has_name_parts):
        raise _make_unknown_headings_error(source, ", ".join(table.columns[:-1]))
    for row in table.iter_rows(named=True):
        location = f"row {row[ROW_NUMBER_COLUMN]}"
        if has_name_parts and (last_name := row["last_name"]):
            # Next to "Surname", the column "Name" holds either the first name or the full name.
            name = row.get("name") or row.get("first_name") or ""
            row["name"] = name if last_name in name else f"{name} {last_name}"
        yield from (
            (location, kind, row[kind]) for kind in dict.fromkeys(["name", *kinds]) if row.get(kind)
        )


def _iter_line_entries(source: str, lines: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yield (location, kind, text) for each entry, inferring the kind if it has no prefix."""
    texts = [
        (line_number, text)
        for line_number, line in enumerate(lines, 1)
        if (text := re.split(r"(?:^|\s)#", line, maxsplit=1)[0].strip().strip('",; '))
    ]
    for line_number, text in texts:
        location = f"line {line_number}"
        if _KIND_HEADING.fullmatch(text):
            continue
        if match := _PREFIXED_ENTRY.fullmatch(text):
            yield location, match[1].lower(), match[2]
            continue
        kind = _infer_kind(text)
        if kind == "name" and line_number == texts[0][0] and _is_header(text, len(texts)):
            raise _make_unknown_headings_error(source, text)
        if kind == "name" and "," in text and len(texts) > 1 and _DELIMITER.search(text):
            raise _make_unknown_headings_error(f"{source}, {location}", texts[0][1])
        yield location, kind, text


def _infer_kind(text: str) -> str:
    if ROW_ID_PATTERN.fullmatch(text):
        return "id"
    return "url" if "/" in text else "domain" if _DOMAIN.fullmatch(text) else "name"


def _is_header(first_line: str, line_count: int) -> bool:
    words = to_snake_case(first_line).split("_")
    return bool(_HEADING_WORD.search(" ".join(words))) or (
        line_count > 1 and (len(words) == 1 or bool(_DELIMITER.search(first_line)))
    )


def _make_unknown_headings_error(location: str, headings: str) -> FairbiosError:
    return FairbiosError(
        f"{location}: the table has no column 'name', 'url', 'domain' or 'id' of row ids. Its "
        f"headings are {headings[:200]!r}. Rename a column. If the file is a list of names, start "
        "this line with 'name:'."
    )
