"""Applies the removal list to a candidate, which has no name column and can hold several people.

This module imports spaCy, so import it only for a row that passes the prefilter.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from fairbios.bios.assembly.removal_matcher import Entries, RemovalMatcher
from fairbios.bios.extract import Bio, Extractor
from fairbios.bios.extraction.sentences import find_sentence_starts
from fairbios.bios.extraction.subject import parse_subject
from fairbios.bios.text.names import PersonName

_COPULA = re.compile(r" is an? ")
_MAX_SUBJECT_LENGTH = 500


class Opening(NamedTuple):
    """The offset and the subject of a sentence "NAME is a ..."."""

    start: int
    name: PersonName


def find_openings(text: str) -> Iterator[Opening]:
    """Yield the openings in `text`, regardless of occupation."""
    for copula in _COPULA.finditer(text):
        min_start = max(0, copula.start() - _MAX_SUBJECT_LENGTH)
        start = max(find_sentence_starts(text, min_start, copula.end()), default=min_start)
        if name := parse_subject(text[start : copula.start()]):
            yield Opening(start, name)


def has_full_name_opening(text: str) -> bool:
    """Return whether `text` introduces someone by a name of several words."""
    return any(" " in opening.name.text for opening in find_openings(text))


def find_candidate_subject(row: dict[str, Any]) -> tuple[str, str, bool] | None:
    """Return the name and text of the subject of a candidate, and whether it is a known person.

    A subject without a built-in occupation may have a custom one, or may be a town or a company.
    """
    outcome = _get_extractor().read(row["paragraph"], row["following"])
    if outcome.name and outcome.raw:
        return outcome.name, outcome.raw, True
    opening = next(find_openings(row["paragraph"]), None)
    if opening and not isinstance(outcome, Bio) and outcome.reason == "no_occupation":
        return opening.name.text, row["paragraph"][opening.start :], False
    return None


def filter_candidate(
    matcher: RemovalMatcher, row: dict[str, Any]
) -> tuple[dict[str, Any] | None, Entries]:
    """Return the candidate without listed people, or None to drop it, and the matching entries."""
    paragraph, following = row["paragraph"], row["following"] or ""
    openings = list(find_openings(paragraph))
    for index, opening in enumerate(openings):
        text = f"{paragraph[opening.start :]} {following}"
        if entries := matcher.match_subject(opening.name.text, text):
            if not index:
                return None, entries
            paragraph, following = paragraph[: opening.start].rstrip(), ""
            del openings[index:]
            break
    if not any(" " in opening.name.text for opening in openings) and (
        entries := matcher.match_mentions({"paragraph": paragraph, "url": row["url"]})
    ):
        return None, entries
    # On a staff page, the next paragraph is the biography of a colleague.
    for opening in find_openings(following):
        if matcher.match_subject(opening.name.text, following[opening.start :]):
            following = following[: opening.start].rstrip()
            break
        openings.append(opening)
    row = row | {"paragraph": paragraph, "following": row["following"] and following}
    changed_cells, entries = matcher.redact_row(row, [opening.name.text for opening in openings])
    return row | changed_cells, entries


@cache
def _get_extractor() -> Extractor:
    return Extractor()
