"""Extract "NAME is a(n) TITLE" biographies from paragraphs. See docs/methods.md for the rules."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from fairbios.bios.extraction.body import (
    is_about_non_person,
    is_continuation_paragraph,
    is_first_person,
)
from fairbios.bios.extraction.gender import (
    GENDER_MIXED_REASON,
    GENDER_UNDECIDED_REASON,
    THEY_THEM_REASON,
    infer_gender,
    is_same_person,
)
from fairbios.bios.extraction.occupations import parse_occupations
from fairbios.bios.extraction.sentences import find_sentence_starts
from fairbios.bios.extraction.spacy_pipeline import SpacyPipeline
from fairbios.bios.extraction.subject import parse_subject
from fairbios.bios.extraction.title_matcher import TitleMatch, TitleMatcher, describes_person
from fairbios.bios.text.names import PersonName, classify_name_form
from fairbios.errors import FairbiosError

# These biographies get no F or M label. They are stored as "set apart", outside the splits.
NO_GENDER_LABEL_REASONS = frozenset(
    {THEY_THEM_REASON, GENDER_UNDECIDED_REASON, GENDER_MIXED_REASON}
)
"""Rejection reasons of people who pass every rule but have no F or M label."""

MIN_BODY_WORD_COUNT = 3
MAX_BIOGRAPHY_LENGTH = 10_000
_MAX_SUBJECT_LENGTH = 500

_COPULA_PATTERN = re.compile(r" is an? ")
_PRONOUN_SENTENCE_STARTS = (". She", ". He", ". It", ". This")
# Includes lone surrogates, which spaCy cannot store.
_INVISIBLE_CHARACTER_PATTERN = re.compile(r"[\u00ad\u200b\u200e\u200f\u2060\ufeff\ud800-\udfff]")
_EMPTY_NAME = PersonName("", frozenset())


@dataclass(frozen=True, slots=True)
class Bio:
    """An extracted biography."""

    name: str
    """The name as spelled in the text, without honorifics, degrees, nicknames or "(born ...)"."""
    occupation: str
    title: str
    """The words that matched a title of the occupation."""
    gender: str
    """How the text refers to the person: "F" or "M"."""
    raw: str
    """The first sentence and the body."""
    text: str
    """The body, without the first sentence."""
    name_form: str = "plain"
    aliases: tuple[str, ...] = ()
    """Nicknames, stage names and birth names found in the first sentence."""


@dataclass(frozen=True, slots=True)
class Rejection:
    """The reason why a candidate is not a biography, and the fields determined up to that point.

    If `reason` is in `NO_GENDER_LABEL_REASONS`, every field except `gender` is set.
    """

    reason: str
    gender: str | None = None
    name_form: str | None = None
    name: str | None = None
    occupation: str | None = None
    title: str | None = None
    raw: str | None = None
    text: str | None = None
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class _Opening:
    """A sentence of the form "SUBJECT is a PREDICATE"."""

    start: int
    end: int
    subject: str
    predicate: str
    name: PersonName | None
    role: TitleMatch | str
    """The matched title, or the rejection reason."""


class Extractor:
    """A biography extractor. Construction is slow, so reuse one instance per process.

    Args:
        occupations: The contents of an occupations file. Defaults to the built-in file.
        pipeline: The package name or directory of a trained spaCy pipeline.

    Raises:
        FairbiosError: If `occupations` is invalid or `pipeline` cannot be loaded.
    """

    def __init__(self, occupations: str | None = None, pipeline: str | None = None) -> None:
        self._title_matcher = TitleMatcher(parse_occupations(occupations))
        self._spacy_pipeline = None if pipeline is None else SpacyPipeline(pipeline)

    def read(self, paragraph: str, next_paragraph: str | None = None) -> Bio | Rejection:
        """Return the first biography in `paragraph`, or the reason why there is none.

        Args:
            paragraph: The text of one paragraph.
            next_paragraph: The following paragraph, in which the body may continue.

        Returns:
            A `Bio`, or else the `Rejection` of the first candidate. A first candidate with a reason
            in `NO_GENDER_LABEL_REASONS` takes precedence over later biographies.
        """
        outcomes = self._iter_outcomes(_normalise_text(paragraph), next_paragraph or "")
        first_outcome = next(outcomes, None) or Rejection("no_opening")
        if isinstance(first_outcome, Bio) or first_outcome.reason in NO_GENDER_LABEL_REASONS:
            return first_outcome
        return next((outcome for outcome in outcomes if isinstance(outcome, Bio)), first_outcome)

    def extract(self, text: str) -> list[Bio]:
        """Return every biography in `text`, which has one paragraph per line."""
        paragraphs = [line for line in map(_normalise_text, text.splitlines()) if line]
        bios: list[Bio] = []
        for paragraph, next_paragraph in pairwise([*paragraphs, ""]):
            is_continuation = bool(bios) and bios[-1].text.endswith(paragraph)
            if not is_continuation:
                bios += (
                    outcome
                    for outcome in self._iter_outcomes(paragraph, next_paragraph)
                    if isinstance(outcome, Bio)
                )
        return bios

    def _iter_outcomes(self, paragraph: str, next_paragraph: str) -> Iterator[Bio | Rejection]:
        """Yield one outcome for each person that `paragraph` introduces."""
        current_opening: _Opening | None = None
        for opening in self._iter_openings(paragraph):
            if current_opening is None or (
                current_opening.name is None and _takes_precedence(opening, current_opening)
            ):
                current_opening = opening
            elif current_opening.name and _introduces_other_person(opening, current_opening.name):
                yield self._evaluate_opening(paragraph, current_opening, opening.start, "")
                current_opening = opening
        if current_opening is not None:
            yield self._evaluate_opening(paragraph, current_opening, len(paragraph), next_paragraph)

    def _iter_openings(self, paragraph: str) -> Iterator[_Opening]:
        end = 0
        for copula in _COPULA_PATTERN.finditer(paragraph):
            previous_word = paragraph[paragraph.rfind(" ", 0, copula.start()) + 1 : copula.start()]
            if copula.start() < end or (previous_word.islower() and previous_word.isalpha()):
                continue  # "who is a", "and is a"
            if paragraph.endswith(_PRONOUN_SENTENCE_STARTS, 0, copula.start()):
                continue
            start = max(find_sentence_starts(paragraph, end, copula.end()), default=end)
            subject = paragraph[start : copula.start()][-_MAX_SUBJECT_LENGTH:]
            name = _resolve_bare_name(parse_subject(subject), paragraph, start)
            predicted_starts: Collection[int] = ()
            if name and self._spacy_pipeline:
                predicted_starts, is_non_person = self._spacy_pipeline.analyse_opening(
                    paragraph, start, name
                )
                name = None if is_non_person else name
            name_words = name.words if name else ()
            sentence_ends = find_sentence_starts(
                paragraph, copula.end(), None, name_words, predicted_starts
            )
            end = next(sentence_ends, len(paragraph))
            predicate = paragraph[copula.end() : end]
            yield _Opening(
                start, end, subject, predicate, name, self._title_matcher.match_predicate(predicate)
            )

    def _evaluate_opening(
        self, paragraph: str, opening: _Opening, end: int, next_paragraph: str
    ) -> Bio | Rejection:
        """Apply the rules to the candidate `paragraph[opening.start : end]`."""
        name, role = opening.name, opening.role
        if name is None and isinstance(role, str):
            return Rejection("no_opening")
        name_form = classify_name_form(name.text if name else opening.subject.strip() or "?")
        if end - opening.start > MAX_BIOGRAPHY_LENGTH:
            return Rejection("too_long", None, name_form)

        first_sentence = paragraph[opening.start : opening.end]
        body = paragraph[opening.end : end].rstrip()
        gender_or_reason = infer_gender(first_sentence, body, name or _EMPTY_NAME)
        # The next paragraph can determine an undecided gender, but never change a decided one.
        if (
            name
            and isinstance(role, TitleMatch)
            and (continuation := self._find_continuation(next_paragraph, name))
        ):
            if infer_gender("", continuation, replace(name, honorifics=())) in (
                gender_or_reason,
                GENDER_UNDECIDED_REASON,
            ):
                body = f"{body} {continuation}".lstrip()
            elif gender_or_reason == GENDER_UNDECIDED_REASON:
                body = f"{body} {continuation}".lstrip()
                gender_or_reason = infer_gender(first_sentence, body, name)
            if opening.end == len(paragraph):
                first_sentence += " "

        gender = None if gender_or_reason in NO_GENDER_LABEL_REASONS else gender_or_reason
        if isinstance(role, str):
            return Rejection(role, gender, name_form)
        raw = first_sentence + body
        if name is None or (
            gender_or_reason == GENDER_UNDECIDED_REASON
            and "(" not in first_sentence
            and is_about_non_person(body)
        ):
            return Rejection("not_a_person", gender, name_form)
        if self._title_matcher.has_other_sense(role.occupation, raw):
            return Rejection("title_in_other_sense", gender, name_form)
        if body.count(" ") + 1 < MIN_BODY_WORD_COUNT:
            return Rejection("no_body", gender, name_form)
        if is_first_person(raw):
            return Rejection("first_person", gender, name_form)
        if gender is None:
            return Rejection(
                gender_or_reason,
                None,
                name_form,
                name.text,
                role.occupation,
                role.title,
                raw,
                body,
                name.aliases,
            )
        return Bio(
            name.text, role.occupation, role.title, gender, raw, body, name_form, name.aliases
        )

    def _find_continuation(self, next_paragraph: str, name: PersonName) -> str:
        """Return the prefix of `next_paragraph` that belongs to the biography of `name`."""
        next_paragraph = _normalise_text(next_paragraph)
        if len(next_paragraph) > MAX_BIOGRAPHY_LENGTH or not is_continuation_paragraph(
            next_paragraph, name
        ):
            return ""
        for opening in self._iter_openings(next_paragraph):
            if _introduces_other_person(opening, name):
                next_paragraph = next_paragraph[: opening.start].rstrip()
                break
        return "" if is_first_person(next_paragraph) else next_paragraph


def extract(text: str, occupations: str | None = None, pipeline: str | None = None) -> list[Bio]:
    """Extract every biography from a plain text.

    Args:
        text: Plain text with one paragraph per line.
        occupations: The contents of an occupations file that replaces the built-in 28 occupations.
        pipeline: The package name or directory of a trained spaCy pipeline.

    Returns:
        The biographies in text order. People with no F or M label are omitted; `Extractor.read`
        returns them as a `Rejection`.

    Raises:
        FairbiosError: If `text` is not a str, `occupations` is invalid, or `pipeline` cannot be
            loaded.
    """
    if not isinstance(text, str):
        raise FairbiosError(f"text must be a str, not {type(text).__name__}.")
    return _get_extractor(occupations, pipeline).extract(text)


@lru_cache(maxsize=4)
def _get_extractor(occupations: str | None, pipeline: str | None) -> Extractor:
    return Extractor(occupations, pipeline)


def _normalise_text(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE_CHARACTER_PATTERN.sub("", text))
    return text.strip() if text.isprintable() and "  " not in text else " ".join(text.split())


def _resolve_bare_name(name: PersonName | None, paragraph: str, start: int) -> PersonName | None:
    """Return `name`, or None if it is an unresolved bare word in the middle of `paragraph`.

    Such a word is a name only if it is part of a full name shortly before `start`. The full name is
    then added as an alias.
    """
    if name is None or not name.is_bare_word or not start:
        return name
    escaped_word = re.escape(name.text)
    preceding_text = paragraph[max(start - _MAX_SUBJECT_LENGTH, 0) : start]
    full_name_match = re.search(
        rf"(?:\b[A-Z]\w+ )?\b{escaped_word}\b(?: [A-Z]\.)?(?: [A-Z][\w'’-]+)*", preceding_text
    )
    full_name = full_name_match and parse_subject(full_name_match[0])
    if not full_name or full_name.is_bare_word:
        return None
    return replace(
        name, words=name.words | full_name.words, aliases=(*name.aliases, full_name.text)
    )


def _takes_precedence(opening: _Opening, unnamed_opening: _Opening) -> bool:
    return opening.name is not None or not isinstance(unnamed_opening.role, TitleMatch)


def _introduces_other_person(opening: _Opening, name: PersonName) -> bool:
    """Return whether `opening` has a different name and a person's role.

    "Blue Heron is a charity" has no such role, so it does not end a biography.
    """
    if opening.name is None or is_same_person(opening.name, name):
        return False
    return opening.role != "no_occupation" or describes_person(opening.predicate)
