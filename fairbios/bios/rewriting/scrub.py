"""Replace the words that indicate a person's gender, or another attribute, with a placeholder."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from fairbios.bios.rewriting.columns import map_texts
from fairbios.bios.rewriting.contacts import mask_contacts
from fairbios.bios.rewriting.indicators import AttributeIndicators, TextRecord, find_indicators
from fairbios.bios.rewriting.resumes import scrub_stated_gender
from fairbios.bios.text.word_sequence import WORD_JOINERS
from fairbios.errors import make_unknown_name_error

ScrubLevel = Literal["standard", "strong"]
SCRUB_LEVELS = get_args(ScrubLevel)
SCRUB_PLACEHOLDER = "_"


def scrub(
    text: str | Iterable[str | None] | None,
    name: str | Iterable[str | None] | None = None,
    *,
    level: ScrubLevel = "standard",
    aliases: Sequence[str] = (),
    attribute: str | Path = "gender",
) -> Any:
    """Replace pronouns, honorifics, the subject's name and contact details with "_".

    Args:
        text: The text to scrub, or a list or Series of texts.
        name: The subject's name, or one for each text. If missing, it is inferred from `text`.
        level: "standard", or "strong" to also replace gendered nouns and affiliations, relatives'
            first names, and a stated gender or pronouns.
        aliases: Other names of the subject.
        attribute: "gender", "race", "religion" or the path of a TOML file. For an attribute other
            than gender, its terms are replaced instead of the pronouns and honorifics.

    Returns:
        The scrubbed text, or a list or Series of them. A missing text stays missing.

    Raises:
        FairbiosError: If an argument has the wrong type or length, `level` or `attribute` is
            unknown, or the attribute file is invalid.
    """

    def scrub_rows(rows: list[tuple[str, str | None]]) -> Iterable[str]:
        mask = partial(mask_contacts, email=SCRUB_PLACEHOLDER, phone=SCRUB_PLACEHOLDER)
        records = (TextRecord(mask(text), name, aliases=aliases) for text, name in rows)
        return map(partial(scrub_indicators, level=level), find_indicators(records, attribute))

    return map_texts(scrub_rows, text, name=name)


def scrub_indicators(indicators: AttributeIndicators, level: ScrubLevel) -> str:
    """Return the text of `indicators`, scrubbed at `level`.

    Raises:
        FairbiosError: If `level` is not in `SCRUB_LEVELS`.
    """
    if level not in SCRUB_LEVELS:
        raise make_unknown_name_error("scrub level", str(level), SCRUB_LEVELS)
    edits = dict.fromkeys(indicators.gendered_indices, SCRUB_PLACEHOLDER)
    mentions, separators = indicators.name_mentions, indicators.words.separators
    for index in mentions:
        # One placeholder for Anne-Marie or O'Brien, so that the name's structure does not leak.
        is_compound_part = index - 1 in mentions and separators[index] in WORD_JOINERS
        edits[index] = "" if is_compound_part else SCRUB_PLACEHOLDER
    if level == "strong" or not indicators.is_gender_attribute:
        edits |= dict.fromkeys(indicators.find_relative_names(), SCRUB_PLACEHOLDER)
        for start, end, *_ in indicators.term_occurrences:
            edits |= dict.fromkeys(range(start, end), "") | {start: SCRUB_PLACEHOLDER}
    text = indicators.words.apply_edits(edits)
    if level == "strong" and indicators.is_gender_attribute:
        return scrub_stated_gender(text, SCRUB_PLACEHOLDER)
    return text
