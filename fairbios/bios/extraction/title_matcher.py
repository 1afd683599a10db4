"""Match the first-named, current occupation in the predicate that follows "is a"."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product, takewhile

from spacy.attrs import LOWER
from spacy.matcher import PhraseMatcher
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc
from spacy.vocab import Vocab

from fairbios.bios.extraction.occupations import Occupation, normalise_title
from fairbios.bios.text.word_classes import get_word_set

_CONJUNCTIONS = get_word_set("role_links")
_ARTICLES = get_word_set("articles")
_FUNCTION_WORDS = get_word_set("phrase_ends")
_INSTITUTION_NOUNS = get_word_set("before_of")
_HEAD_FOLLOWERS = get_word_set("head_followers", "phrase_ends", "role_links", "articles", "degrees")
_COMPOUND_FORMING_WORDS = get_word_set("compounding")
_NOT_PRACTISED_MODIFIERS = get_word_set("not_practised")
_PAST_MODIFIERS = get_word_set("past")
_PRESENT_MODIFIERS = get_word_set("present")
_ROLE_CONNECTORS = _CONJUNCTIONS | _PRESENT_MODIFIERS | {"", "also"}
_ROLE_NOUNS = get_word_set("roles")
_NON_ROLE_WORDS = get_word_set("not_roles")
_ASSISTANT_NOUNS = get_word_set("assistant_nouns")
_ADJECTIVAL_ROLES = get_word_set("adjectival_roles")
_SECOND_ROLES = get_word_set("second_roles")
_ROLE_SUFFIXES = ("er", "or", "ist", "ician", "arian", "ess", "man", "eur")

_WORD_PATTERN = re.compile(r"\w+")
_PUNCTUATION_REGEX = r"['’]s\b|[^\w\s.]"
_PARENTHETICAL_PATTERN = re.compile(r" ?\((?!(?:now )?retired\))[^()]*\)|[\"“”`*()]")
_IDIOM_PATTERN = re.compile(
    f"(?i:{'|'.join(sorted(get_word_set('idioms'))).replace('-', ' ')})|Doctor Who"
)
_NOT_PRACTISED_POSTMODIFIER_PATTERN = re.compile(
    r"(?:- )?(?:turned|retired|in (?:- )?(?:training(?! and)|the making)|to (?:- )?be(?= [,.]|$)"
    r"|to - be|by (?:training|education)|at heart(?= (?:[,.;]|and|but|who|with)|$)"
    r"|(?:, )?(?:now |who (?:has |is )?(?:now )?)retired(?! from))\b"
)
_FIGURATIVE_PATTERN = re.compile(
    r"(?:{titles}) (?:with [a-z]+s|(?:of|with) (?:[a-z]+ )?(?:{objects}))(?:[.,;]| and\b| who\b|$)"
    r"|(?:architect|model|surgeon) of (?!(?:\S+ ){{0,3}}(?:{literal})\b)[a-z]".format(
        titles="|".join(sorted(get_word_set("figurative_titles"))),
        objects="|".join(sorted(get_word_set("figurative_objects"))),
        literal="|".join(sorted(get_word_set("literal_complements"))),
    )
)
_MAX_PREDICATE_LENGTH = 400
_MAX_MODIFIER_COUNT = 30
_LOOKAHEAD_WORD_COUNT = 5
# spaCy's vocabulary grows with every new word, so the tokenizer is recreated above this size.
_MAX_VOCABULARY_SIZE = 100_000


@dataclass(frozen=True, slots=True)
class TitleMatch:
    """An occupation, and the `title` that matched it as spelled in the text."""

    occupation: str
    title: str


@dataclass(frozen=True, slots=True)
class _TitleMention:
    start: int
    end: int
    occupation: str | None
    """None for an exception, such as "role model"."""


class TitleMatcher:
    """A matcher for the titles of `occupations`."""

    def __init__(self, occupations: Iterable[Occupation]) -> None:
        self._tokenizer = _create_tokenizer()
        self._matcher = PhraseMatcher(self._tokenizer.vocab, attr="LOWER")
        self._occupation_by_title: dict[str, str | None] = {}
        self._other_sense_patterns: dict[str, re.Pattern[str]] = {}
        for occupation in occupations:
            for exception in occupation.exceptions:
                self._occupation_by_title.setdefault(normalise_title(exception), None)
            for title in occupation.titles:
                self._occupation_by_title[normalise_title(title)] = occupation.name
            if occupation.not_about:
                alternatives = "|".join(
                    re.escape(phrase.lower()) for phrase in occupation.not_about
                )
                self._other_sense_patterns[occupation.name] = re.compile(rf"\b(?:{alternatives})\b")
        self._title_words_by_last_word: dict[str, list[set[str]]] = {}
        for words in map(_WORD_PATTERN.findall, self._occupation_by_title):
            self._title_words_by_last_word.setdefault(words[-1], []).append(set(words))
        self._occupation_by_match_id: dict[int, str | None] = {}
        for title, occupation_name in self._occupation_by_title.items():
            self._matcher.add(
                title, [self._tokenizer(spelling) for spelling in _generate_spellings(title)]
            )
            self._occupation_by_match_id[self._tokenizer.vocab.strings[title]] = occupation_name

    def match_predicate(self, predicate: str) -> TitleMatch | str:
        """Return the occupation that `predicate` names, or else the rejection reason."""
        text = _PARENTHETICAL_PATTERN.sub("", predicate[:_MAX_PREDICATE_LENGTH]).replace(
            " - ", " — "
        )
        # Tokenisation is the slowest step, so truncate a few words after the last possible title.
        end = self._find_last_title_end(text.lower())
        if end is None:
            return "no_occupation"
        if len(self._tokenizer.vocab) > _MAX_VOCABULARY_SIZE:
            self._tokenizer = _create_tokenizer()
        text = text[:end] + " ".join(text[end:].split(" ")[:_LOOKAHEAD_WORD_COUNT])
        text = _IDIOM_PATTERN.sub(lambda idiom: idiom[0].replace(" ", "-"), text)
        text = text.replace("‑", "-").strip()
        doc = self._tokenizer(text)
        words = [token.lower_ for token in doc]
        mentions = self._select_mentions(self._matcher(doc))
        heads = [mention for mention in mentions if _is_head(words, mention.end)]
        reason = "no_occupation"
        for index, head in enumerate(heads):
            modifiers = _find_title_modifiers(_mask_locations(doc, words, head.start))
            if modifiers is None:
                return "not_first_role" if head.occupation and index == 0 else reason
            if _is_not_practised(modifiers, words[head.end :]):
                reason = "not_present_role"
                continue
            occupation = self._refine_occupation(head, modifiers, words)
            if occupation is None:
                break
            if _FIGURATIVE_PATTERN.match(text, doc[head.start].idx):
                return "title_in_other_sense"
            if any(
                self._is_second_occupation(later_head, occupation, words)
                for later_head in heads[index + 1 :]
            ):
                return "two_occupations"
            return TitleMatch(occupation, doc[head.start : head.end].text)
        return reason

    def has_other_sense(self, occupation: str, biography: str) -> bool:
        """Return whether `biography` contains one of the `not_about` phrases of `occupation`.

        For example, "software" shows that a "senior architect" does not design buildings.
        """
        pattern = self._other_sense_patterns.get(occupation)
        return pattern is not None and pattern.search(biography.lower()) is not None

    def _find_last_title_end(self, text: str) -> int | None:
        """Return the end offset of the last possible title in `text`.

        Return None unless `text` contains every word of some title.
        """
        text_words = set(_WORD_PATTERN.findall(text))
        last_words = {
            word
            for word in text_words.intersection(self._title_words_by_last_word)
            if any(map(text_words.issuperset, self._title_words_by_last_word[word]))
        }
        if not last_words:
            return None
        return max(word.end() for word in _WORD_PATTERN.finditer(text) if word[0] in last_words)

    def _select_mentions(self, matches: list[tuple[int, int, int]]) -> list[_TitleMention]:
        """Return the `matches` in text order, keeping the longer of two that overlap."""
        mentions: list[_TitleMention] = []
        for match_id, start, end in sorted(
            matches, key=lambda match: (match[1] - match[2], match[1])
        ):
            if all(end <= other.start or other.end <= start for other in mentions):
                mentions.append(_TitleMention(start, end, self._occupation_by_match_id[match_id]))
        return sorted(mentions, key=lambda mention: mention.start)

    def _refine_occupation(
        self, head: _TitleMention, modifiers: list[str], words: list[str]
    ) -> str | None:
        """Return the most specific occupation: yoga_teacher for "yoga and meditation teacher"."""
        title = " ".join(words[head.start : head.end])
        for modifier in reversed(modifiers):
            if (compound_title := f"{modifier} {title}") in self._occupation_by_title:
                return self._occupation_by_title[compound_title]
        return head.occupation

    def _is_second_occupation(
        self, mention: _TitleMention, occupation: str, words: list[str]
    ) -> bool:
        """Return whether the later `mention` is another current occupation of the same person."""
        if mention.occupation in (None, occupation):
            return False
        start = mention.start
        while start and not _is_phrase_boundary(words, start - 1):
            start -= 1
        if _is_not_practised(words[start : mention.start], words[mention.end :]):
            return False
        if start and words[start - 1] in _ARTICLES:
            start -= 1
        previous_word, connector = ["", "", *words[:start]][-2:]
        if connector == "is":  # Not "whose mother is a nurse".
            return previous_word in ("who", "and", "she", "he", "also", ",")
        return connector in _ROLE_CONNECTORS or (previous_word, connector) == ("well", "as")


def describes_person(predicate: str) -> bool:
    """Return whether `predicate` names any role of a person, listed as an occupation or not."""
    phrase = takewhile(lambda word: word not in _FUNCTION_WORDS, predicate.lower().split()[:8])
    return any(_is_role(word.strip(".,;")) for word in phrase)


def _create_tokenizer() -> Tokenizer:
    """Return a tokenizer that splits off only punctuation and "'s".

    It is several times as fast as spaCy's English rules.
    """
    return Tokenizer(
        Vocab(lex_attr_getters={LOWER: str.lower}),
        prefix_search=re.compile(rf"^(?:{_PUNCTUATION_REGEX})").search,
        suffix_search=re.compile(rf"(?:{_PUNCTUATION_REGEX}|\.)$").search,
        infix_finditer=re.compile(_PUNCTUATION_REGEX).finditer,
        max_cache_size=_MAX_VOCABULARY_SIZE,
    )


def _generate_spellings(title: str) -> Iterator[str]:
    """Yield `title` with a space or hyphen in its first four separators, and either apostrophe."""
    first_word, *other_words = title.split(" ", 4)
    for separators in product(" -", repeat=len(other_words)):
        spelling = first_word + "".join(
            separator + word for separator, word in zip(separators, other_words, strict=True)
        )
        yield from {spelling, spelling.replace("'", "’")}


def _is_role(word: str) -> bool:
    return word in _ROLE_NOUNS or (word.endswith(_ROLE_SUFFIXES) and word not in _NON_ROLE_WORDS)


def _is_head(words: list[str], end: int) -> bool:
    """Return whether the title ending at `end` heads its noun phrase.

    "Physician" in "physician assistant" does not.
    """
    word, next_word = [*words[end : end + 2], ".", "."][:2]
    if word == "-":
        return next_word in ("turned", "in", "to", "cum") or (
            _is_role(next_word) and next_word not in _ASSISTANT_NOUNS
        )
    if word in ("'s", "’s"):
        return False
    if word in _SECOND_ROLES:
        return _is_head(words, end + 1)
    if word in _COMPOUND_FORMING_WORDS:
        return next_word in _FUNCTION_WORDS or next_word in _ARTICLES
    return word in _HEAD_FOLLOWERS or not word[0].isalpha() or word.endswith(("ed", "ing", "ly"))


def _is_hyphenated(words: list[str], index: int) -> bool:
    return "-" in words[max(index - 1, 0) : index + 2]


def _is_phrase_boundary(words: list[str], index: int) -> bool:
    word = words[index]
    is_function_word = word in _FUNCTION_WORDS or word in _CONJUNCTIONS or word in _ARTICLES
    return is_function_word and not _is_hyphenated(words, index)


def _mask_locations(doc: Doc, words: list[str], title_start: int) -> list[str]:
    """Return the words before `title_start`, with location names masked.

    In "Denver, Colorado poet", Denver has the suffix of a role noun but is not one.
    """
    preceding_words = words[:title_start]
    for index in range(title_start - 2):
        if words[index + 1] in _CONJUNCTIONS and words[index] not in _ROLE_NOUNS:
            word, _, next_word = (token.text for token in doc[index : index + 3])
            if word.istitle() and next_word[0].isupper() and doc[title_start].text.islower():
                preceding_words[index] = "location"
    return preceding_words


def _find_title_modifiers(preceding_words: list[str]) -> list[str] | None:
    """Return the title's modifiers among `preceding_words`, or None if another role comes first."""
    if len(preceding_words) > _MAX_MODIFIER_COUNT:
        return None
    start = 0
    has_earlier_role = has_only_past_roles = False
    for index, word in enumerate(preceding_words):
        previous_word = preceding_words[index - 1] if index else ""
        if word == "turned":
            start, has_earlier_role = index + 1, False
        elif (
            index
            and (word in _ARTICLES or word in _PRESENT_MODIFIERS)
            and not _is_hyphenated(preceding_words, index)
        ):
            if has_only_past_roles and (
                previous_word in _CONJUNCTIONS or previous_word in _PRESENT_MODIFIERS
            ):
                start, has_earlier_role = index + 1, False  # "former nurse and now a professor"
                has_only_past_roles = word in _PRESENT_MODIFIERS
            elif word in _ARTICLES and index > start:
                return None
        elif word in _PAST_MODIFIERS:
            has_only_past_roles = not has_earlier_role
        elif word in _CONJUNCTIONS or (word == "-" and index == len(preceding_words) - 1):
            has_earlier_role = has_earlier_role or (
                _is_role(previous_word) and not _separates_adjectives(preceding_words, index)
            )
        elif word in _FUNCTION_WORDS and index and not _is_hyphenated(preceding_words, index):
            has_earlier_role = (
                has_earlier_role or word != "of" or previous_word not in _INSTITUTION_NOUNS
            )
    return None if has_earlier_role else preceding_words[start:]


def _separates_adjectives(preceding_words: list[str], index: int) -> bool:
    """Return True for the comma in "veteran, award-winning", but not in "Army veteran, "."""
    return (
        preceding_words[index] == ","
        and index + 1 < len(preceding_words)
        and preceding_words[index - 1] in _ADJECTIVAL_ROLES
        and (index == 1 or preceding_words[index - 2] == ",")
    )


def _is_not_practised(modifiers: list[str], following_words: list[str]) -> bool:
    if not _NOT_PRACTISED_MODIFIERS.isdisjoint(modifiers) or modifiers[-1:] == ["student"]:
        return True
    if "-" in modifiers and re.search("(?:would|to) - be|one - time", " ".join(modifiers)):
        return True
    return _NOT_PRACTISED_POSTMODIFIER_PATTERN.match(" ".join(following_words[:6])) is not None
