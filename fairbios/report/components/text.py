"""Formatting helpers for sentences and terminal output."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

INTERVAL_NOTE = "Ranges are 95% confidence intervals."


class Finding(NamedTuple):
    """A highlighted claim and its supporting evidence."""

    claim: str
    evidence: str


def format_list(items: Iterable[str], max_count: int = 100) -> str:
    """Join `items` as "a, b and c", or as "a, b and 5 more" if 2 or more exceed `max_count`."""
    parts = list(items)
    if len(parts) > max_count + 1:
        parts[max_count:] = [f"{len(parts) - max_count:,} more"]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def format_quoted_list(items: Iterable[str], max_count: int = 100) -> str:
    """Join `items` like `format_list`, with each item in quotation marks."""
    return format_list((f"“{item}”" for item in items), max_count)


def capitalise_first(text: str) -> str:
    """Uppercase the first character of `text`, leaving the rest unchanged."""
    return text[:1].upper() + text[1:]


def format_label(label: str) -> str:
    """Replace the underscores in `label` with spaces."""
    return label.replace("_", " ")


def deduplicate_sentences(notes: Iterable[str], seen_sentences: set[str]) -> Iterator[str]:
    """Yield each note without the sentences in `seen_sentences`, which is updated in place.

    The first sentence of a note is always kept.
    """
    for note in notes:
        first_sentence, *later_sentences = re.split(r"(?<=\.) ", note)
        new_sentences = (sentence for sentence in later_sentences if sentence not in seen_sentences)
        yield " ".join([first_sentence, *new_sentences])
        seen_sentences.update(later_sentences)


def escape_control_characters(text: str) -> str:
    """Escape non-printable `text`, so that input labels cannot inject terminal control codes."""
    return text if text.isprintable() else repr(text)


def align_columns(rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Return one line per row, with the cells escaped and padded into left-aligned columns."""
    escaped_rows = [list(map(escape_control_characters, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped_rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in escaped_rows)
