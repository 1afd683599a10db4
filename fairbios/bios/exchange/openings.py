"""Cuts the opening of an imported biography if it states the occupation, as extraction does.

Texts that already lack their first sentence mention the occupation now and then, and must not lose
a second one. So the decision is per table: openings are cut if they state the occupation
significantly more often than in Bias in Bios.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import islice

import polars as pl

from fairbios.bios.exchange.import_report import ImportReport
from fairbios.bios.extraction.occupations import normalise_title, parse_occupations
from fairbios.bios.extraction.subject import parse_subject

# Upper bounds for Bias in Bios. Among its 28 occupations, at most 18% of the openings mention the
# occupation, and at most 0.3% are an introduction: "FULL NAME is a TITLE".
BASELINE_MENTION_RATE, BASELINE_INTRODUCTION_RATE = 0.2, 0.01
# The rate of introductions with any title, above which a table has its first sentences.
MAX_UNCUT_INTRODUCTION_RATE = 0.5
MIN_Z_SCORE = 3
MAX_SAMPLE_SIZE = 2000
MIN_OCCUPATION_SAMPLE_SIZE = 20
MIN_REMAINDER_WORD_COUNT = 3
EMPTY_BODY_PLACEHOLDER = "_"

# The minimum length includes the sentence after a greeting or heading, and skips "Prof.".
_MIN_OPENING_LENGTH, _MAX_OPENING_LENGTH = 25, 500
# An approximation for detection. The exact boundaries need spaCy, which takes seconds to import.
_SENTENCE_END_PATTERN = re.compile(r"[a-z\d)]{3}[.!?]\s")
_COPULA_REGEX = r" (?:is|was|has been|(?:works|serves|practi[cs]es) as)(?: \w+ly)? (?:an?|the) "
_COPULA_PATTERN = re.compile(_COPULA_REGEX)
_INTRODUCTION_PATTERN = re.compile(
    r"(?:(?:Dr|Mrs?|M[sx]|Prof)\.? )?(?!(?:Dr|Mrs?|M[sx]|Prof)\b)"
    r"[A-ZÀ-Þ][\w.'’-]*(?: (?:[a-z]{2,3} ){0,2}[A-ZÀ-Þ][\w.'’-]*){1,4}"
    rf"(?: \([^)]{{0,100}}\))?(?:,.{{0,40}},)?{_COPULA_REGEX}"
)
_HEADING_END_PATTERN = re.compile(r"\n\s*+(?![a-z])")


def cut_openings(rows: pl.DataFrame, label_column: str, report: ImportReport) -> pl.DataFrame:
    """Remove from `text` the openings that state the occupation in `label_column`.

    A biography's original text is kept in `raw`. A row that already has a different `raw` is not
    cut again. A row with nothing left is dropped, unless it has a split.
    """
    missing_columns = [name for name in ("name", "raw", "split") if name not in rows]
    table = rows.with_columns(pl.lit(None, pl.String).alias(name) for name in missing_columns)
    is_uncut = (pl.col("raw") == pl.col("text")).fill_null(True)
    candidates = table.with_row_index("#index").filter(is_uncut)
    bodies = _find_bodies(candidates.select("#index", "text", "name", "split", label=label_column))
    if not bodies:
        return rows
    body = pl.int_range(pl.len()).replace_strict(bodies, default=None, return_dtype=pl.String)
    rows = rows.with_columns(body.alias("#body"))
    body = pl.col("#body")
    report.record_rows("dropped_no_body", rows.filter(body == ""))
    rows = rows.filter(body.ne_missing(""))
    report.record_rows("changed_opening_cut", rows.filter(body.is_not_null()))
    if not report.is_labelled:
        original = pl.when(body.is_not_null()).then("text")
        rows = rows.with_columns(raw=pl.coalesce("raw", original) if "raw" in rows else original)
    return rows.with_columns(text=pl.coalesce(body, "text")).drop("#body")


def find_subject_names(raw: str | None, text: str) -> tuple[str, ...]:
    """Return the names in the opening that was cut from `raw`, so that scrubbing can find them."""
    copula = _COPULA_PATTERN.search(opening := (raw or "").removesuffix(text))
    name = parse_subject(opening[: copula.start()]) if copula else None
    return (name.text, *name.aliases) if name else ()


def is_known_title(label: str) -> bool:
    """Return whether `label` is a title of a built-in occupation."""
    return normalise_title(label) in _get_synonyms_by_title()


def _find_bodies(rows: pl.DataFrame) -> dict[int, str]:
    """Return the text that remains of each row to cut, by `#index`."""
    leaking_labels, has_introductions = _detect_leaks(rows)
    is_leaking = pl.col("label").is_in(leaking_labels)
    opening = pl.col("text").str.head(_MAX_OPENING_LENGTH)
    has_full_name = pl.col("name").str.contains(" ") & opening.str.contains(
        pl.col("name"), literal=True
    )
    candidates = rows.filter(is_leaking | has_full_name | has_introductions)
    bodies = {}
    for index, text, name, split, label in candidates.iter_rows():
        if (title := _find_title(text, label)) and (
            label in leaking_labels
            or (has_introductions and _is_introduction(text, title))
            or _introduces_name(text, title, name)
        ):
            body = _remove_opening(text, label, title, name)
            bodies[index] = body or (EMPTY_BODY_PLACEHOLDER if split else "")
        # An unlisted title, such as "actress" for actor, would leak the label for one gender.
        elif (
            label in leaking_labels
            and (introduction := _INTRODUCTION_PATTERN.match(text))
            and (body := text[_find_sentence_end(text, introduction.end(), name) :])
        ):
            bodies[index] = body
    return bodies


def _detect_leaks(rows: pl.DataFrame) -> tuple[set[str], bool]:
    """Return the labels whose openings mention them too often, and whether introductions recur."""
    sample = rows.sample(min(rows.height, MAX_SAMPLE_SIZE), seed=0)
    mentions_by_label, introductions = defaultdict(list), []
    for text, label in sample.select("text", "label").iter_rows():
        title = _find_title(text, label)
        mentions_by_label[label].append(title is not None)
        introductions.append(title is not None and _is_introduction(text, title))
    all_mentions = [mention for mentions in mentions_by_label.values() for mention in mentions]
    # A label such as "3", "nurses" or "medicine" is not the title that its introductions state.
    any_introductions = [_INTRODUCTION_PATTERN.match(text) is not None for text in sample["text"]]
    if _exceeds_rate(all_mentions, BASELINE_MENTION_RATE) or _exceeds_rate(
        any_introductions, MAX_UNCUT_INTRODUCTION_RATE
    ):
        return set(rows["label"].unique()), True
    leaking_labels = {
        label
        for label, mentions in mentions_by_label.items()
        if len(mentions) >= MIN_OCCUPATION_SAMPLE_SIZE
        and _exceeds_rate(mentions, 2 * BASELINE_MENTION_RATE)
    }
    return leaking_labels, _exceeds_rate(introductions, BASELINE_INTRODUCTION_RATE)


def _exceeds_rate(outcomes: Sequence[bool], rate: float) -> bool:
    expected_count = len(outcomes) * rate
    return sum(outcomes) > expected_count + MIN_Z_SCORE * math.sqrt(expected_count * (1 - rate))


def _find_title(text: str, label: str) -> re.Match[str] | None:
    """Return the first title of `label` in the opening of `text`."""
    sentence_end = _SENTENCE_END_PATTERN.search(text, _MIN_OPENING_LENGTH, _MAX_OPENING_LENGTH)
    end = sentence_end.end() if sentence_end else _MAX_OPENING_LENGTH
    return _compile_title_pattern(label).search(text, 0, end)


def _is_introduction(text: str, title: re.Match[str]) -> bool:
    return _INTRODUCTION_PATTERN.match(text, 0, title.start()) is not None


def _introduces_name(text: str, title: re.Match[str], name: str | None) -> bool:
    copula = _COPULA_PATTERN.search(text, 0, title.start())
    return bool(copula and name and " " in name and name in text[: copula.start()])


def _remove_opening(text: str, label: str, title: re.Match[str], name: str | None) -> str:
    """Return `text` after the sentence or heading line that contains `title`."""
    end = _find_sentence_end(text, title.start(), name)
    heading_end = _HEADING_END_PATTERN.search(text, title.end())
    is_sentence = _COPULA_PATTERN.search(text, 0, title.start())
    if heading_end and heading_end.end() < end and not is_sentence:
        text = text[heading_end.end() :]
        # The sentence below a heading may state the occupation again.
        if not (repeated_title := _find_title(text, label)):
            return text
        end = _find_sentence_end(text, repeated_title.start(), name)
    if end < len(text):
        return text[end:]
    # A text of one sentence keeps what follows its last title.
    remainder = _compile_title_pattern(label).split(text)[-1].lstrip(" \t\n,;:.-–—")
    return remainder if len(remainder.split()) >= MIN_REMAINDER_WORD_COUNT else ""


def _find_sentence_end(text: str, start: int, name: str | None) -> int:
    """Return the offset of the first sentence that begins after `start`, or the text's length."""
    from fairbios.bios.extraction.sentences import find_sentence_starts

    # Boundaries are defined for single spaces, so the offset is mapped back by counting characters.
    line = " ".join(text[start:].split())
    end = next(find_sentence_starts(line, name_words=(name or "").lower().split()), None)
    if end is None:
        return len(text)
    characters = re.finditer(r"\S", text[start:])
    return start + next(islice(characters, end - line.count(" ", 0, end), None)).start()


@lru_cache(maxsize=MAX_SAMPLE_SIZE)
def _compile_title_pattern(label: str) -> re.Pattern[str]:
    title = normalise_title(label)
    alternatives = (
        r"[\s/_-]*".join(map(re.escape, synonym.split()))
        for synonym in sorted(_get_synonyms_by_title().get(title, [title]), key=len, reverse=True)
    )
    # A numeric label is a code, which no text states.
    regex = "(?!)" if title.isdigit() or not title else "|".join(alternatives)
    return re.compile(rf"(?<!\w)(?:{regex})(?!\w)", re.IGNORECASE)


@cache
def _get_synonyms_by_title() -> dict[str, list[str]]:
    synonym_lists = [list(map(normalise_title, entry.titles)) for entry in parse_occupations()]
    return {title: synonyms for synonyms in synonym_lists for title in synonyms}
