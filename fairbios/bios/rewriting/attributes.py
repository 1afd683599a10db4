"""Load the terms that indicate an attribute from a TOML file. See docs/formats.md for its keys."""

import tomllib
from dataclasses import dataclass
from functools import cache, lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from fairbios.bios.text.word_classes import DATA_DIRECTORY
from fairbios.bios.text.word_sequence import WordSequence, fold_word
from fairbios.errors import FairbiosError, make_unknown_name_error

BUILTIN_ATTRIBUTES = ("gender", "race", "religion")
_LIST_KEYS = ("modifiers", "generic", "titles", "scrub_only", "keep")
_TABLE_KEYS = ("one_way", "nouns")

Phrase = tuple[str, ...]


class AttributeTerm(NamedTuple):
    """A word or phrase that indicates an attribute, and its replacement in a swap."""

    words: Phrase
    counterpart: str | None
    """None for a term that is scrubbed and never swapped."""
    categories: frozenset[str]
    """The keys of the file's lists that contain the term, plus "proper" if it is capitalised."""


@dataclass(frozen=True)
class AttributeLexicon:
    """The terms of one attribute."""

    terms_by_first_word: dict[str, list[AttributeTerm]]
    """The terms that start with each folded word, longest first."""
    noun_forms: dict[str, str]
    """The noun that replaces an adjective at the end of a phrase: "Jew" for "Jewish"."""


def load_attribute_lexicon(attribute: str | Path) -> AttributeLexicon:
    """Load `attribute`, the name of a built-in attribute or the path of a TOML file.

    Raises:
        FairbiosError: If the name is unknown, or the file is unreadable or invalid.
    """
    if attribute in BUILTIN_ATTRIBUTES:
        return _load_builtin_lexicon(attribute)
    path = Path(attribute if isinstance(attribute, PathLike) else str(attribute))
    if not path.suffix and not path.exists():
        raise make_unknown_name_error("attribute", str(attribute), BUILTIN_ATTRIBUTES)
    try:
        return _parse_lexicon(path.read_text("utf-8-sig"))
    except (OSError, ValueError, FairbiosError) as error:
        raise FairbiosError(f"Cannot read {path} as a TOML file of word groups: {error}") from error


@cache
def _load_builtin_lexicon(name: str) -> AttributeLexicon:
    return _parse_lexicon((DATA_DIRECTORY / "attributes" / f"{name}.toml").read_text("utf-8"))


@lru_cache(maxsize=16)
def _parse_lexicon(text: str) -> AttributeLexicon:
    document = tomllib.loads(text)
    _validate_document(document)
    counterparts: dict[Phrase, str] = {}
    pairs = [
        pair
        for group in document.get("groups", [])
        for pair in zip(group, group[1:] + group[:1], strict=True)
    ]
    pairs += document.get("one_way", {}).items()
    for word, counterpart in pairs:
        replacement = counterpart.strip()
        if counterparts.setdefault(_tokenise_phrase(word), replacement) != replacement:
            raise FairbiosError(f"{word!r} has two counterparts. List it in only one group.")
    listed_words = {key: document.get(key, []) for key in _LIST_KEYS}
    listed_words["proper"] = [word for word, _ in pairs if word[:1].isupper()]
    phrase_sets = {key: set(map(_tokenise_phrase, words)) for key, words in listed_words.items()}
    terms: dict[str, list[AttributeTerm]] = {}
    for phrase in sorted(set(counterparts).union(*phrase_sets.values()), key=len, reverse=True):
        categories = frozenset(key for key, phrases in phrase_sets.items() if phrase in phrases)
        term = AttributeTerm(phrase, counterparts.get(phrase), categories)
        terms.setdefault(fold_word(phrase[0]), []).append(term)
    return AttributeLexicon(terms, document.get("nouns", {}))


def _validate_document(document: dict[str, Any]) -> None:
    for key, value in document.items():
        if key == "groups":
            is_valid = isinstance(value, list) and all(
                _is_phrase_list(group) and len(group) > 1 for group in value
            )
            expected_type = 'a list of groups of two or more words, such as [["young", "old"]]'
        elif key in _LIST_KEYS:
            is_valid, expected_type = _is_phrase_list(value), "a list of words"
        elif key in _TABLE_KEYS:
            is_valid = isinstance(value, dict) and _is_phrase_list([*value, *value.values()])
            expected_type = 'a table of replacements, such as mum = "dad"'
        else:
            raise make_unknown_name_error("key", key, ("groups", *_LIST_KEYS, *_TABLE_KEYS))
        if not is_valid:
            raise FairbiosError(f"{key!r} must be {expected_type}.")
    if not any(document.get(key) for key in ("groups", "one_way", "scrub_only")):
        raise FairbiosError("the file lists no words under 'groups', 'one_way' or 'scrub_only'.")


def _is_phrase_list(value: object) -> bool:
    return isinstance(value, list) and all(
        isinstance(phrase, str) and _tokenise_phrase(phrase) for phrase in value
    )


def _tokenise_phrase(text: str) -> Phrase:
    words = WordSequence(text)
    return tuple(words.lower[: words.word_count])
