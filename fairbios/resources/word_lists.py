"""Reads a user's word lists from a TOML or JSON file. Each list replaces the default one."""

import json
import tomllib
from typing import Annotated, Any
from unicodedata import normalize

from pydantic import Field, StringConstraints, ValidationError, field_validator

from fairbios.errors import FairbiosError, make_unknown_name_error
from fairbios.settings.section import SettingsSection
from fairbios.tables.text_files import read_text_file

Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Attribute = Annotated[Word, StringConstraints(to_lower=True)]
Words = Annotated[tuple[Word, ...], Field(min_length=1)]
WordSetPair = Annotated[dict[str, Words], Field(min_length=2, max_length=2)]
DefiningSet = Annotated[tuple[Word, ...], Field(min_length=2)]
NonEmptyDefiningSets = Annotated[tuple[DefiningSet, ...], Field(min_length=1)]

_MALE_WORDS = "he him his himself mr male males masculine man men boy boys father son brother uncle"


class AssociationTestConfig(SettingsSection):
    """A user-defined association test.

    A positive effect size associates the first target set with the first attribute set.
    """

    attribute: Attribute = "gender"
    targets: WordSetPair
    attributes: WordSetPair


class WordLists(SettingsSection):
    """The content of a `--word-lists` file. The field names are its keys."""

    pairs: dict[Attribute, NonEmptyDefiningSets] = Field(default_factory=dict)
    """By attribute, word sets that differ only in group. For gender, the female word is first."""
    stereotypes: dict[Attribute, WordSetPair] = Field(default_factory=dict)
    """By attribute, the words stereotyped for each of two groups, in the order of `pairs`."""
    occupations: tuple[Word, ...] = ()
    identity_terms: tuple[Word, ...] = ()
    tests: dict[str, AssociationTestConfig] = Field(default_factory=dict)

    # The opposite order would silently flip the sign of every gender metric.
    @field_validator("pairs")
    @classmethod
    def _require_female_word_first(
        cls, pairs: dict[str, NonEmptyDefiningSets]
    ) -> dict[str, NonEmptyDefiningSets]:
        for defining_set in pairs.get("gender", ()):
            if _is_male_word(defining_set[0]):
                raise ValueError(f"for gender, put the female word first in {list(defining_set)}")
        return pairs

    @field_validator("stereotypes")
    @classmethod
    def _sort_female_set_first(cls, stereotypes: dict[str, WordSetPair]) -> dict[str, WordSetPair]:
        if word_sets := stereotypes.get("gender"):
            stereotypes["gender"] = {
                name: word_sets[name] for name in sorted(word_sets, key=_is_male_word)
            }
        return stereotypes


def _is_male_word(word: str) -> bool:
    return word.lower() in _MALE_WORDS.split()


def _parse_document(text: str) -> dict[str, Any]:
    """Parse TOML or JSON. A JSON list is the gender pairs, as Bolukbasi et al. publish them."""
    try:
        document = json.loads(text)
    except json.JSONDecodeError:
        if text.lstrip().startswith("{"):
            raise
        return tomllib.loads(text)
    if isinstance(document, dict):
        return document
    return {"pairs": {"gender": document}} if document else {}


def read_word_lists(path: str | None) -> WordLists:
    """Return the word lists in the file at `path`, or empty lists if `path` is None.

    Raises:
        FairbiosError: If the file is unreadable, empty or not TOML or JSON, or a list is invalid.
    """
    if path is None:
        return WordLists()
    text = normalize("NFC", read_text_file(path, "the word lists"))
    try:
        document = _parse_document(text)
        if not document:
            raise FairbiosError(f"{path} contains no word list.")
        for name in sorted(document.keys() - WordLists.model_fields.keys()):
            raise make_unknown_name_error(f"word list in {path}:", name, WordLists.model_fields)
        return WordLists(**document)
    except ValidationError as error:
        messages = (
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}." for problem in error.errors()
        )
        raise FairbiosError(f"Invalid word lists in {path}. {' '.join(messages)}") from None
    except (ValueError, RecursionError) as error:
        raise FairbiosError(f"The word lists in {path} are not TOML or JSON: {error}") from error
