"""Look up the gender and origin of a first name, and select its counterpart for a swap.

Names are recognised with Faker's name tables, and otherwise by their spelling. Replacement names
come from `data/first_names.toml`.
"""

import pkgutil
import tomllib
import zlib
from collections import Counter
from collections.abc import Collection, Container, Iterable
from functools import cache, lru_cache
from importlib import import_module
from itertools import batched, chain, filterfalse, repeat
from typing import NamedTuple

from fairbios.bios.rewriting.name_model import list_ngrams, load_name_model
from fairbios.bios.text.word_classes import DATA_DIRECTORY, FUNCTION_WORDS, get_word_set
from fairbios.bios.text.word_sequence import fold_word

_FIELD_BY_GENDER = {"F": "female", "M": "male"}
NAMES_BY_ORIGIN = tomllib.loads((DATA_DIRECTORY / "first_names.toml").read_text("utf-8"))
_PRIMARY_LOCALE = "en_US"
_VOTE_COUNTS = {_PRIMARY_LOCALE: 4}
"""Any other locale has one vote. Biographies are in English, where Andrea and Jean are female."""
_WORD_CLASS_NAMES = ("dictionary_words", "word_names", "weekdays_and_months")
_LOCALE_LOGIT = 2.0
"""The evidence for an origin whose Faker locales list a name."""
_SURNAME_WEIGHT = 0.4
"""The weight of the surname's spelling as evidence of origin. That of the first name is 1."""


class NameLexicon(NamedTuple):
    """Lookup tables of first names, surnames and English words. All entries are folded."""

    genders: dict[str, str | None]
    """The gender of each folded first name, or None for a unisex name."""
    origins: dict[str, str]
    """The origin of each listed or common English first name."""
    names_by_origin: dict[str, set[str]]
    """The first names of each origin's Faker locales."""
    common_first_names: frozenset[str]
    """First names that rarely have another meaning."""
    surnames: frozenset[str]
    common_surnames: frozenset[str]
    leading_family_names: frozenset[str]
    """Chinese, Korean and Vietnamese family names, which may precede the given name."""
    dictionary_words: frozenset[str]
    """English words, for which capitalisation alone is not evidence of a name."""


@cache
def load_name_lexicon() -> NameLexicon:
    """Build the name lexicon from Faker's tables and the built-in word lists, once per process."""
    from faker.providers import person

    providers = {
        module.name: import_module(f"{person.__name__}.{module.name}").Provider
        for module in pkgutil.iter_modules(person.__path__)
    }

    def read_names(locale: str, *fields: str) -> set[str]:
        return _fold_names(chain(*(getattr(providers.get(locale), field, ()) for field in fields)))

    votes: dict[str, Counter[str]] = {gender: Counter() for gender in _FIELD_BY_GENDER}
    names_by_locale: dict[str, set[str]] = {locale: set() for locale in providers}
    for locale in providers:
        for gender, field in _FIELD_BY_GENDER.items():
            names = read_names(locale, f"first_names_{field}", f"first_romanized_names_{field}")
            votes[gender].update([*names] * _VOTE_COUNTS.get(locale, 1))
            names_by_locale[locale] |= names
    female_votes, male_votes = votes["F"], votes["M"]
    genders: dict[str, str | None] = dict.fromkeys(female_votes, "F")
    genders |= dict.fromkeys(male_votes, "M")
    genders |= {
        name: _get_majority_gender(female_votes[name], male_votes[name])
        for name in female_votes.keys() & male_votes.keys()
    }

    builtin_origins: dict[str, str] = {}
    names_by_origin: dict[str, set[str]] = {}
    for origin, entry in reversed(NAMES_BY_ORIGIN.items()):
        locales = entry["locales"].split()
        names_by_origin[origin] = set().union(*(names_by_locale.get(key, ()) for key in locales))
        for gender, field in _FIELD_BY_GENDER.items():
            names = _fold_names(f"{entry[field]} {entry.get(f'more_{field}', '')}".split())
            genders |= dict.fromkeys(names, gender)
            builtin_origins |= dict.fromkeys(names, origin)

    # These locales also list the English names that are common in Africa.
    names_by_origin["african"] -= names_by_origin["english"]
    word_classes = load_name_model().word_classes
    english_words = (word for word, word_class in word_classes.items() if word_class[0] in "lm")
    english_names = names_by_locale[_PRIMARY_LOCALE] | get_word_set("word_names")
    family_names = " ".join(entry.get("family_names", "") for entry in NAMES_BY_ORIGIN.values())
    return NameLexicon(
        genders=genders,
        origins=dict.fromkeys(english_names, "english") | builtin_origins,
        names_by_origin=names_by_origin,
        common_first_names=frozenset(english_names | builtin_origins.keys()),
        surnames=frozenset().union(*(read_names(locale, "last_names") for locale in providers)),
        common_surnames=frozenset(read_names(_PRIMARY_LOCALE, "last_names")),
        leading_family_names=frozenset(family_names.split()),
        dictionary_words=FUNCTION_WORDS.union(english_words, get_word_set(*_WORD_CLASS_NAMES)),
    )


def select_counterpart_name(
    name: str, gender: str, surnames: Collection[str] = (), excluded_names: Container[str] = ()
) -> str:
    """Select a first name of the other gender and the same origin, deterministically.

    Args:
        name: The folded first name to replace.
        gender: The gender before the swap, "F" or "M".
        surnames: The person's folded surnames, which are evidence of the origin of a rare `name`.
        excluded_names: Folded names to avoid, unless that leaves no choice.
    """
    origin = infer_origin(name, *sorted(surnames))
    choices = NAMES_BY_ORIGIN[origin]["male" if gender == "F" else "female"].split()
    start = zlib.crc32(name.encode()) % len(choices)
    rotation = choices[start:] + choices[:start]
    return next((name for name in rotation if fold_word(name) not in excluded_names), rotation[0])


@lru_cache(maxsize=65536)
def infer_origin(name: str, *surnames: str) -> str:
    """Return the key of `NAMES_BY_ORIGIN` that is most likely for the folded first name `name`."""
    if name in load_name_lexicon().origins:
        return load_name_lexicon().origins[name]
    names_by_origin, weights = load_name_lexicon().names_by_origin, load_name_model().origin_weights
    logits = [_LOCALE_LOGIT * (name in names_by_origin[origin]) for origin in NAMES_BY_ORIGIN]
    for word, scale in [(name, 1.0), *((s, _SURNAME_WEIGHT / len(surnames)) for s in surnames)]:
        for ngram in list_ngrams(word):
            for origin_index, weight in batched(weights.get(ngram, ()), 2, strict=True):
                logits[int(origin_index)] += scale * weight
    return list(NAMES_BY_ORIGIN)[logits.index(max(logits))]


@lru_cache(maxsize=65536)
def compute_given_name_logit(name: str) -> float:
    """Return the log odds that the folded `name` is a given name rather than a surname."""
    lexicon = load_name_lexicon()
    logit = sum(map(load_name_model().given_name_weights.get, list_ngrams(name), repeat(0.0)))
    # Each of Faker's tables that lists the name is further evidence.
    logit += 4 * (name in lexicon.common_first_names) + 1.5 * (name in lexicon.genders)
    return logit - 2 * (name in lexicon.common_surnames) - 2 * (name in lexicon.surnames)


def _fold_names(names: Iterable[str]) -> set[str]:
    latin_names = [name for name in names if name < "\u0250" and name.isalpha()]
    # Most names are ASCII, and one `lower` call on the joined string is faster.
    ascii_names = " ".join(filter(str.isascii, latin_names)).lower().split()
    return {*ascii_names, *map(fold_word, filterfalse(str.isascii, latin_names))}


def _get_majority_gender(female_count: int, male_count: int) -> str | None:
    is_unisex = female_count < 2 * male_count and male_count < 2 * female_count
    return None if is_unisex else "F" if female_count > male_count else "M"
