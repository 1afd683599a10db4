"""Applies the removal list to a table: of candidates, imported rows, biographies or a dataset."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import polars as pl

from fairbios.bios.assembly.normalisation import normalise_name
from fairbios.bios.assembly.removal_list import RemovalEntry, RemovalList, RemovedSubject
from fairbios.bios.assembly.removal_matcher import Entries, RemovalMatcher, get_matcher
from fairbios.bios.assembly.removal_signature import compute_signature
from fairbios.bios.rewriting.scrub import ScrubLevel

Row = dict[str, Any]


class FilteredRows(NamedTuple):
    """The result of `filter_rows`."""

    rows: pl.DataFrame
    counts: Counter[str]
    """The numbers of `removed` and `redacted` rows, in total and by entry."""
    is_changed: bool


def filter_rows(
    removals: RemovalList, rows: pl.DataFrame, scrub_level: ScrubLevel = "standard"
) -> FilteredRows:
    """Drop the rows of listed people, and redact their names from the other rows.

    Args:
        removals: The store's list.
        rows: A table of strings, with a column `paragraph` or `text`.
        scrub_level: The level at which the `scrubbed` column of a redacted row is regenerated.
    """
    counts: Counter[str] = Counter()
    if not removals.entries or rows.is_empty():
        return FilteredRows(rows, counts, False)
    matcher = get_matcher(removals)
    replacements: dict[int, Row | None] = {}
    for index in matcher.prefilter_rows(rows).arg_true():
        row = rows.row(index, named=True)
        new_row, entries = _filter_row(matcher, row, scrub_level)
        if new_row != row:
            replacements[index] = new_row
        if entries:
            action = "redacted" if new_row else "removed"
            counts.update([action, *(removals.get_count_name(action, entry) for entry in entries)])
    if not replacements:
        return FilteredRows(rows, counts, False)
    if "paragraph" in rows and "text" not in rows:
        continuation_indices = _find_continuations(rows, replacements)
        replacements |= dict.fromkeys(continuation_indices)
        counts["removed"] += len(continuation_indices)
    indexed_rows = rows.with_row_index("#index")
    new_rows = pl.DataFrame(
        [row | {"#index": index} for index, row in replacements.items() if row], indexed_rows.schema
    )
    unchanged_rows = indexed_rows.filter(~pl.col("#index").is_in(list(replacements)))
    rows = pl.concat([unchanged_rows, new_rows]).sort("#index").drop("#index")
    return FilteredRows(rows, counts, True)


def find_subjects_by_url(removals: RemovalList, rows: pl.DataFrame) -> Iterator[RemovedSubject]:
    """Yield the subjects of the `rows` that are on a listed page or domain."""
    matcher = get_matcher(removals)
    for row in rows.filter(matcher.prefilter_urls(rows)).iter_rows(named=True):
        if entries := matcher.match_url(row["url"]):
            yield from describe_subjects(row, entries)


def describe_subjects(row: Row, entries: Iterable[RemovalEntry]) -> list[RemovedSubject]:
    """Return the subject of `row`, once for each of the `entries` that remove it."""
    if "text" in row:
        name, text, is_person = _get_subject_name(row), _get_full_text(row), True
    else:
        from fairbios.bios.assembly.removal_candidates import find_candidate_subject

        if (subject := find_candidate_subject(row)) is None:
            return []
        name, text, is_person = subject
    normalised_name = b" ".join(normalise_name(name or "")).decode()
    signature = compute_signature(text)
    return [RemovedSubject(entry, normalised_name, is_person, signature) for entry in entries]


def _filter_row(
    matcher: RemovalMatcher, row: Row, scrub_level: ScrubLevel
) -> tuple[Row | None, Entries]:
    """Return the redacted row, or None to drop it, and the matching entries."""
    url_entries = matcher.match_url(row.get("url"))
    if "text" not in row:
        from fairbios.bios.assembly.removal_candidates import filter_candidate

        candidate, entries = filter_candidate(matcher, row)
        if url_entries:
            return None, url_entries | (set() if candidate else entries)
        return candidate, entries
    name = _get_subject_name(row)
    entries = url_entries | matcher.match_subject(name, _get_full_text(row))
    # Without a full name, nothing shows that the row is about someone else.
    if len(normalise_name(name)) < 2:
        entries |= matcher.match_mentions(row)
    elif not row.get("name"):
        # The parsed subject of an opening may include other words: "Meet Odile Varga".
        entries |= {e for e in matcher.match_mentions({"name": name}) if e.kind == "name"}
    if entries:
        return None, entries
    changed_cells, entries = matcher.redact_row(row, [name])
    row = row | changed_cells
    if "text" in changed_cells and row.get("scrubbed") is not None:
        row |= _rewrite_text(row, scrub_level)
    return row, entries


def _get_subject_name(row: Row) -> str:
    """Return the row's `name` or, without one, the subject of the opening that import cut."""
    return row.get("name") or next(iter(_find_opening_names(row)), "")


def _find_opening_names(row: Row) -> tuple[str, ...]:
    from fairbios.bios.exchange.openings import find_subject_names

    return find_subject_names(row["raw"], row["text"]) if row.get("raw") else ()


def _get_full_text(row: Row) -> str:
    return row.get("raw") or row["text"]


def _rewrite_text(row: Row, scrub_level: ScrubLevel) -> dict[str, str]:
    """Return new `scrubbed` and `swapped` cells, as the old ones can hold half a listed name."""
    from fairbios.bios.extraction.subject import parse_subject
    from fairbios.bios.rewriting.indicators import TextRecord
    from fairbios.bios.rewriting.rewrite import scrub_and_swap

    # The aliases are not stored, but an extracted row's first sentence has them.
    subject = row["record"] and parse_subject(_get_full_text(row).partition(" is a")[0])
    aliases = subject.aliases if subject else ()
    if not row["name"]:
        aliases = _find_opening_names(row)
    record = TextRecord(row["text"], row["name"], row["gender"], aliases)
    return next(scrub_and_swap([record], scrub_level))._asdict()


def _find_continuations(rows: pl.DataFrame, replacements: dict[int, Row | None]) -> list[int]:
    """Return the indices of the candidates that continue a dropped one: "Odile is a sailor"."""
    from fairbios.bios.assembly.removal_candidates import has_full_name_opening

    dropped_indices = {index for index, row in replacements.items() if row is None}
    continuation_indices = []
    for index in sorted(dropped_indices):
        while (
            (index := index + 1) < rows.height
            and index not in dropped_indices
            and rows["paragraph"][index] == rows["following"][index - 1]
            and not has_full_name_opening(rows["paragraph"][index])
        ):
            continuation_indices.append(index)
    return continuation_indices
