"""Finds a listed person by surname, with a title or an initial: "Dr. Varga", "O. Varga"."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

import polars as pl

from fairbios.bios.assembly.removal_names import ListedName, Mention, Word, split_words

_TITLES = frozenset(b"dr miss mr mrs ms mx prof professor".split())


class SurnameIndex:
    """An index of listed full names by their last word."""

    def __init__(self, names: Iterable[ListedName]) -> None:
        self._by_surname: defaultdict[bytes, list[ListedName]] = defaultdict(list)
        for name in sorted(names):
            if name.words[1:]:
                self._by_surname[name.words[-1]].append(name)
        self._surnames = [surname.decode() for surname in self._by_surname]
        self._phrases = [
            " " + b" ".join(pair).decode()
            for surname, listed_names in self._by_surname.items()
            for prefix in _TITLES.union(map(_get_initial, listed_names))
            for pair in ((prefix, surname), (surname, prefix))
        ]

    def prefilter_texts(self, texts: pl.Series) -> pl.Series:
        """Return a mask that includes all folded `texts` with a mention, and few others."""
        mask = pl.repeat(False, len(texts), eager=True)
        if not self._surnames:
            return mask
        indices = texts.str.contains_any(self._surnames).arg_true()
        words = " " + texts[indices].str.replace_all(r"\P{L}+", " ")
        return mask.scatter(indices.filter(words.str.contains_any(self._phrases)), True)

    def find_mentions(self, text: str, ignored_surnames: Container[bytes]) -> Iterator[Mention]:
        """Yield each surname with a title or its initial, unless it is part of a longer name."""
        words = split_words(text) if self._surnames else []
        for index, word in enumerate(words):
            if not word.is_capitalised or word.normalised in ignored_surnames:
                continue
            for name in self._by_surname.get(word.normalised, ()):
                if span := _find_span(text, words, index, _get_initial(name)):
                    yield Mention(*span, name)


def _get_initial(name: ListedName) -> bytes:
    return name.words[0].decode()[0].encode()


def _find_span(text: str, words: list[Word], index: int, initial: bytes) -> tuple[int, int] | None:
    """Return the offsets to redact, if the surname at `index` has a title or `initial`."""
    surname = words[index]
    following = words[index + 1] if index + 1 < len(words) else None
    if following and following.is_capitalised:
        if (
            following.separator == ", "
            and following.normalised == initial
            and text.startswith(".", following.end)
        ):
            return surname.start, following.end
        # "Dr. Lee Chang" is another person.
        if following.separator in (" ", "-"):
            return None
    if not _follows_name_part(words, index):
        return None
    previous = words[index - 1]
    if previous.normalised in _TITLES:
        return surname.start, surname.end
    # In "Jon O. Varga", the initial is a middle name.
    is_middle_initial = (
        _follows_name_part(words, index - 1) and words[index - 2].normalised not in _TITLES
    )
    is_initial = previous.normalised == initial and "." in surname.separator
    return (previous.start, surname.end) if is_initial and not is_middle_initial else None


def _follows_name_part(words: list[Word], index: int) -> bool:
    """Return whether a capitalised word, title or initial directly precedes `words[index]`."""
    if not (index and (previous := words[index - 1]).is_capitalised):
        return False
    is_abbreviation = previous.normalised in _TITLES or previous.end - previous.start == 1
    return words[index].separator.strip() in (("", ".") if is_abbreviation else ("",))
