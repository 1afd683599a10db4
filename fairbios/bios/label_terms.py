"""The job titles of a dataset's occupations, which give away the label where a text has them."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from fairbios.bios.extraction.occupations import normalise_title, parse_occupations

if TYPE_CHECKING:
    import polars as pl


@cache
def get_builtin_titles() -> dict[str, tuple[str, ...]]:
    """Return the titles of each built-in occupation."""
    return {occupation.name: occupation.titles for occupation in parse_occupations()}


def list_label_terms(
    occupations: Iterable[str], custom_titles: Mapping[str, Iterable[str]]
) -> list[str]:
    """Return the names and titles of `occupations`, in lowercase and sorted.

    `custom_titles`, from the user's occupations file, take precedence over the built-in titles.
    """
    titles_by_name = {**get_builtin_titles(), **custom_titles}
    titles = (title for name in occupations for title in (name, *titles_by_name.get(name, ())))
    return sorted({normalise_title(title) for title in titles if any(map(str.isalpha, title))})


def list_dataset_label_terms(details: Mapping[str, Any]) -> list[str]:
    """Return the terms of all occupations, from the `details` of a dataset's manifest."""
    return list_label_terms({cell[0] for cell in details["occupations"]}, details.get("titles", {}))


def build_term_pattern(terms: Iterable[str]) -> str:
    """Return a polars pattern for any of `terms` as whole words, or its plural or possessive."""
    alternatives = [
        r"[\s-]*".join(re.escape(word).replace("'", "['’]") for word in term.split())
        for term in sorted(terms, key=len, reverse=True)
    ]
    if not alternatives:
        return "[a&&b]"  # The empty class.
    # ASCII word boundaries, because Unicode ones disable the regex engine's fast path.
    inflected_terms = f"(?i:(?:{'|'.join(alternatives)})(?:e?s|['’]s)?)"
    return rf"(?-u:\b{{start-half}}){inflected_terms}(?-u:\b{{end-half}})"


def count_label_mentions(
    rows: pl.DataFrame, custom_titles: Mapping[str, Iterable[str]]
) -> dict[tuple[str], int]:
    """Return, for each occupation, the number of its `rows` whose `text` has one of its terms."""
    return {
        key: int(
            group["text"]
            .str.contains(build_term_pattern(list_label_terms(key, custom_titles)))
            .sum()
        )
        for key, group in rows.select("occupation", "text").group_by("occupation")
    }
