"""Find the words of a text that indicate an attribute, once for both scrub and swap."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

from fairbios.bios.rewriting.attributes import load_attribute_lexicon
from fairbios.bios.rewriting.first_names import load_name_lexicon
from fairbios.bios.rewriting.mentions import find_name_mentions
from fairbios.bios.rewriting.name_tagger import restore_case
from fairbios.bios.rewriting.possessives import is_possessive_determiner
from fairbios.bios.rewriting.subject_name import SubjectName, add_supplied_name
from fairbios.bios.rewriting.subject_search import add_inferred_names, score_names
from fairbios.bios.rewriting.term_occurrences import find_term_occurrences
from fairbios.bios.text.pronouns import (
    CONTEXTUAL_HONORIFIC_COUNTERPARTS,
    GENDER_BY_WORD,
    find_gendered_indices,
)
from fairbios.bios.text.word_sequence import WordSequence
from fairbios.errors import FairbiosError, make_unknown_name_error

_BATCH_SIZE = 64
_GENDER_ALIASES = {"f": "F", "female": "F", "m": "M", "male": "M", "nonbinary": None}


class TextRecord(NamedTuple):
    """A text and what the caller knows about its subject. See `swap` for the fields."""

    text: str
    name: str | None = None
    gender: str | None = None
    aliases: Sequence[str] = ()


def find_indicators(
    records: Iterable[TextRecord], attribute: str | Path = "gender"
) -> Iterator[AttributeIndicators]:
    """Yield the indicators of `attribute` in each of `records`."""
    # Each step runs on a batch, to amortise NumPy's overhead and keep its tables in the CPU cache.
    for batch in batched(records, _BATCH_SIZE, strict=False):
        parsed_texts = list(map(_parse_record, batch))
        score_names([parsed_text[:3] for parsed_text in parsed_texts])
        yield from [AttributeIndicators(*parsed_text, attribute) for parsed_text in parsed_texts]


def _parse_record(record: TextRecord) -> tuple[WordSequence, SubjectName, str | None, list[int]]:
    words, subject = WordSequence(record.text), SubjectName()
    if words.is_uncased:
        restore_case(words)
    names = [record.name or "", *_parse_aliases(record.aliases)]
    for index, name in enumerate(filter(str.strip, names)):
        add_supplied_name(subject, name, is_alias=index > 0)
    indices = find_gendered_indices(words)
    return words, subject, _parse_gender(record.gender) or infer_gender(words, indices), indices


class AttributeIndicators:
    """The words of a text that indicate an attribute. `find_indicators` creates it.

    Attributes:
        words: The tokenised text, to which all indices refer.
        lexicon: The terms of the attribute.
        is_gender_attribute: Whether the attribute is gender.
        gender: The subject's gender, supplied or inferred, or None.
        subject: The parts of the subject's name.
        name_mentions: The folded word at each index that mentions the subject's name.
        gendered_indices: The indices of pronouns and honorifics. Empty for other attributes.
        term_occurrences: The occurrences of the attribute's terms outside `name_mentions`.
    """

    def __init__(
        self,
        words: WordSequence,
        subject: SubjectName,
        gender: str | None,
        gendered_indices: list[int],
        attribute: str | Path,
    ) -> None:
        self.words, self.subject, self.gender = words, subject, gender
        self.lexicon = load_attribute_lexicon(attribute)
        self.is_gender_attribute = attribute == "gender"
        add_inferred_names(words, subject, gender)
        self.name_mentions = mentions = find_name_mentions(words, subject)
        gendered_indices += [i - 1 for i in mentions if _is_contextual_honorific(words, i - 1)]
        indices = gendered_indices if self.is_gender_attribute else []
        self.gendered_indices = [index for index in indices if index not in mentions]
        occurrences = find_term_occurrences(words, self.lexicon, are_nouns=self.is_gender_attribute)
        self.term_occurrences = [item for item in occurrences if item.start not in mentions]

    def find_relative_names(self) -> dict[int, str]:
        """Return the gender, by index, of each first name that follows a gendered noun.

        For example, Tom and Bo in "her sons, Tom and Bo".
        """
        words, genders = self.words, load_name_lexicon().genders
        subject_parts = self.subject.given_names | self.subject.remaining_parts
        gender_by_index = {}
        for start, index, term, is_personal in self.term_occurrences:
            # "née" is followed by a surname, not a first name.
            expects_name = self.is_gender_attribute and is_personal and term.words != ("née",)
            expects_name = expects_name and words.separators[index] in (" ", ", ", " (")
            while expects_name and words.is_capitalised(index) and index not in gender_by_index:
                gender = genders.get(word := words.folded[index])
                if gender is None or word in subject_parts or words.is_in_institution_name(index):
                    break
                gender_by_index[index] = gender
                index += 2 if words.lower[index + 1] == "and" else 1
                is_list_item = words.separators[index] == ", " or words.lower[index - 1] == "and"
                expects_name = is_list_item and words.lower[start].endswith("s")
        return gender_by_index


def _is_contextual_honorific(words: WordSequence, index: int) -> bool:
    is_listed = words.lower[index] in CONTEXTUAL_HONORIFIC_COUNTERPARTS
    return is_listed and words.is_capitalised(index) and words.continues_name(index + 1)


def _parse_aliases(aliases: Any) -> list[str]:
    if isinstance(aliases, tuple) and not aliases:
        return []
    is_collection = isinstance(aliases, Iterable) and not isinstance(aliases, str)
    values = list(aliases) if is_collection else [aliases or ""]
    if not all(isinstance(value, str) for value in values):
        raise FairbiosError(f"aliases must be a list of strings, not {aliases!r}.")
    return values


def _parse_gender(gender: str | None) -> str | None:
    if gender is not None and gender.lower() not in _GENDER_ALIASES:
        raise make_unknown_name_error("gender", gender, ("F", "M"))
    return _GENDER_ALIASES[gender.lower()] if gender else None


def infer_gender(words: WordSequence, gendered_indices: list[int]) -> str | None:
    """Return the more frequent gender, the first one on a tie, or None.

    Object pronouns ("thanked her") are ignored, because they refer to another person.
    """
    genders = [
        GENDER_BY_WORD[word]
        for index in gendered_indices
        if (word := words.lower[index]) != "him"
        and (word != "her" or is_possessive_determiner(words, index))
    ]
    return max([genders[0], "F", "M"], key=genders.count) if genders else None
