"""Normalises texts and names, so that case, accents, spacing and punctuation are ignored.

Ids and splits are hashes of these forms, so a change here changes them in published datasets.
"""

import re
from functools import cache
from itertools import chain

from xxhash import xxh3_64_intdigest

from fairbios.bios.text.names import ALL_HONORIFICS
from fairbios.bios.text.word_classes import get_word_set
from fairbios.bios.text.word_sequence import APOSTROPHES, fold_word

_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_WORD_BYTES = bytes(
    byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in range(256)
).lower()


_HONORIFICS = frozenset(map(str.encode, ALL_HONORIFICS))
_SUFFIXES = frozenset(map(str.encode, get_word_set("generations", "degrees")))
_SUFFIXES_AFTER_COMMA = _SUFFIXES.union(map(str.encode, get_word_set("degrees_or_surnames")))


def split_normalised_words(text: str) -> list[bytes]:
    """Return the words of `text`, in lower case and without accents."""
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda match: _fold_character(match[0]), text)
    return text.encode().translate(_WORD_BYTES, b"'`").split()


def join_normalised_words(text: str) -> bytes:
    """Return the concatenated words, since WARC and WET text may differ in spacing."""
    return b"".join(split_normalised_words(text))


def split_name_parts(name: str) -> list[list[bytes]]:
    """Return the normalised words of each comma-separated part of `name`, omitting degrees."""
    first, *others = name.split(",")
    parts = [split_normalised_words(first)]
    for part in others:
        is_degree = join_normalised_words(part) in _SUFFIXES_AFTER_COMMA or (
            part.isupper() and not first.isupper()
        )
        # After a single-word surname, "Jo" or "J." is the first name.
        if len(parts) == len(parts[0]) == 1 or not is_degree:
            parts.append(split_normalised_words(part))
    return [part for part in parts if part]


def normalise_name(name: str) -> list[bytes]:
    """Return the normalised words of `name`, first name first, without honorifics or suffixes.

    Both "Dr. José A. Muñoz, MD" and "Munoz, Jose A." give `[b"jose", b"a", b"munoz"]`.
    """
    words = (
        list(chain(*split_name_parts(name)[1::-1])) if "," in name else split_normalised_words(name)
    )
    while len(words) > 2 and words[0] in _HONORIFICS:
        del words[0]
    while len(words) > 2 and words[-1] in _SUFFIXES:
        del words[-1]
    return words


def compute_person_key(name_words: list[bytes]) -> int:
    """Return a hash of the first and last name only, since middle names are often omitted."""
    return xxh3_64_intdigest(b"%b %b" % (name_words[0], name_words[-1]))


def are_middle_names_compatible(first_words: list[bytes], second_words: list[bytes]) -> bool:
    """Return whether each middle name or initial of the shorter name is in the longer one."""
    shorter, longer = sorted((first_words[1:-1], second_words[1:-1]), key=len)
    return all(any(a == b or a == b[:1] or b == a[:1] for b in longer) for a in shorter)


@cache
def _fold_character(character: str) -> str:
    if character in APOSTROPHES:
        return ""
    return "".join(part if part.isalnum() else " " for part in fold_word(character))
