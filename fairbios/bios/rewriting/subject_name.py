"""The parts of the subject's name, and the parser for a caller-supplied name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from fairbios.bios.rewriting.first_names import (
    compute_given_name_logit,
    infer_origin,
    load_name_lexicon,
)
from fairbios.bios.rewriting.name_tagger import SHORT_TITLES, get_word_class
from fairbios.bios.text.word_classes import NAME_PARTICLES, NAME_SUFFIXES, get_word_set
from fairbios.bios.text.word_sequence import MAX_NAME_WORD_COUNT, WORD_JOINERS, WordSequence

ROLES = get_word_set(
    "titles", "ranks", "honorifics", "before_names", "female_styles", "male_styles"
)
_EAST_ASIAN_ORIGINS = ("chinese", "korean", "vietnamese")
_MIN_UNLISTED_NAME_LOGIT = 3.0
_INITIALS_PATTERN = re.compile(r"\w|[^aeiouy]{2,4}")
_UMLAUT_TRANSLITERATIONS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})


@dataclass
class SubjectName:
    """The folded parts of the subject's name."""

    given_names: set[str] = field(default_factory=set)
    """The given names, which a swap changes."""
    remaining_parts: set[str] = field(default_factory=set)
    """The surnames, initials and other parts, which a swap does not change."""
    ambiguous_parts: set[str] = field(default_factory=set)
    """Names that may belong to the subject or to another person. Scrubbed, but not swapped."""
    logits: dict[int, float] = field(default_factory=dict)
    """The tagger's log odds, by word index, that a word of the text names the subject."""
    is_supplied: bool = False

    def has_full_name(self) -> bool:
        """Return whether both a given name and another part are known."""
        return bool(self.given_names and self.remaining_parts)

    def get_parts(self) -> set[str]:
        """Return all parts that a scrub replaces."""
        return self.given_names | self.remaining_parts | self.ambiguous_parts

    def add_full_name(self, words: WordSequence, indices: Sequence[int]) -> None:
        """Add the full name at `indices` of `words`.

        The first word is a given name, unless it is a family name or an ordinary word. So is a
        middle word that is a common first name.
        """
        lexicon = load_name_lexicon()
        groups: list[list[str]] = []
        for index in indices:
            if not groups or words.separators[index] not in WORD_JOINERS:
                groups.append([])
            groups[-1].append(words.folded[index])
        if len(groups) > 1 and _is_family_name_first(groups[0], groups[-1]):
            self.remaining_parts.update(groups.pop(0))
            self.given_names.update(*groups, map("".join, groups))
            return
        for group_index, group in enumerate(groups):
            part, word = group[0], "".join(group)
            if group_index == 0:
                is_word = get_word_class(word)[1] == "0" or word in lexicon.dictionary_words
                is_word = is_word or bool(_INITIALS_PATTERN.fullmatch(word))
                is_listed = part in lexicon.genders and compute_given_name_logit(part) > 0
                is_given_name = is_listed or part in lexicon.origins or not is_word
            else:
                is_middle_name = group_index < len(groups) - 1 and part not in NAME_PARTICLES
                is_given_name = is_middle_name and part in lexicon.common_first_names
                is_given_name = is_given_name and part not in lexicon.common_surnames
            # Pages also write Ji-woo as Jiwoo, and O'Brien as OBrien.
            (self.given_names if is_given_name else self.remaining_parts).update(group, [word])


def _is_family_name_first(first_group: list[str], last_group: list[str]) -> bool:
    """Return True for Kim Ji-woo and Wang Xiaoling, False for Kim Novak and Li Wang."""
    lexicon, first, last = load_name_lexicon(), "".join(first_group), "".join(last_group)
    is_listed = first in lexicon.leading_family_names
    if not (is_listed or len(last_group) == 2) or last in lexicon.leading_family_names:
        return False
    if not is_listed:
        return first not in lexicon.common_first_names and infer_origin(last) in _EAST_ASIAN_ORIGINS
    is_rare_given_name = last not in lexicon.genders and compute_given_name_logit(last) > 0
    is_given_name = is_rare_given_name or infer_origin(last, first) in _EAST_ASIAN_ORIGINS
    return is_given_name and last not in lexicon.surnames


def add_supplied_name(subject: SubjectName, name: str, is_alias: bool = False) -> None:
    """Parse the caller-supplied `name` and add its parts to `subject`."""
    subject.is_supplied = True
    head, _, tail = name.partition("(born")[0].partition(",")
    is_surname_first = len(head.split()) == 1 and tail.strip() and "." not in tail
    is_surname_first = is_surname_first and tail.strip().lower() not in NAME_SUFFIXES
    if (transliterated_name := name.translate(_UMLAUT_TRANSLITERATIONS)) != name:
        add_supplied_name(subject, transliterated_name, is_alias)
    words = WordSequence(f"{tail.strip()} {head}" if is_surname_first else head)
    lexicon = load_name_lexicon()
    indices = list(range(min(words.word_count, 2 * MAX_NAME_WORD_COUNT)))
    # Dean and Earl are first names, except before another first name.
    while len(indices) > 1 and (word := words.lower[indices[0]]) in ROLES:
        if word in lexicon.genders and word not in SHORT_TITLES and len(indices) == 2:
            break
        del indices[0]
    while len(indices) > 2 and words.lower[indices[-1]] in NAME_SUFFIXES:
        indices.pop()
    if not indices:
        return
    first_part = words.folded[indices[0]]
    parts, logit = {words.folded[index] for index in indices}, compute_given_name_logit(first_part)
    # A stage name is one unlisted word, or has an ordinary word instead of a surname.
    word_classes = {get_word_class(part) for part in parts - NAME_PARTICLES if len(part) > 2}
    is_rare = len(indices) == 1 and logit < _MIN_UNLISTED_NAME_LOGIT
    is_stage_name = first_part not in lexicon.genders and (is_rare or word_classes & {"l00", "m00"})
    if is_alias and first_part not in lexicon.common_first_names:
        subject.ambiguous_parts |= parts
    elif is_stage_name or (len(indices) == 1 and (indices[0] > 0 or logit < 0)):
        subject.remaining_parts |= parts
    else:
        subject.add_full_name(words, indices)
