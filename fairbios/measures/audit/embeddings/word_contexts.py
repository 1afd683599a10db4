"""Find occurrences of words in a corpus, each with a window of surrounding words."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

MAX_SENTENCE_COUNT = 100_000
MAX_CONTEXTS_PER_WORD = 50
CONTEXT_WINDOW_WORDS = 8
_WORD_PATTERN = re.compile(r"\w+")


class WordContext(NamedTuple):
    """One occurrence of `word`, spelled as `surface_form`, with the text before and after it."""

    word: str
    before: str
    surface_form: str
    after: str

    @property
    def text(self) -> str:
        """The occurrence with its surrounding text."""
        return self.before + self.surface_form + self.after

    @property
    def span(self) -> tuple[int, int]:
        """The start and end offsets of `surface_form` in `text`."""
        return len(self.before), len(self.before) + len(self.surface_form)

    def mask_words(
        self, words: Container[str], names: Container[str], mask_token: str
    ) -> WordContext:
        """Return a copy with `words` and `names` replaced by `mask_token` in the surrounding text.

        Args:
            words: Lowercase words, which match in any case.
            names: Lowercase first names, which match only in title case.
            mask_token: The replacement.
        """

        def mask_match(match: re.Match[str]) -> str:
            token, lowercase = match[0], match[0].lower()
            is_masked = lowercase in words or (token.istitle() and lowercase in names)
            return mask_token if is_masked else token

        return self._replace(
            before=_WORD_PATTERN.sub(mask_match, self.before),
            after=_WORD_PATTERN.sub(mask_match, self.after),
        )


def find_contexts(sentences: Sequence[str], words: Iterable[str], seed: int) -> list[WordContext]:
    """Find up to `MAX_CONTEXTS_PER_WORD` occurrences of each of `words` in `sentences`.

    Matching is case-sensitive, except for the first letter of a sentence. This excludes most
    surnames, such as Baker and King.

    Returns:
        The contexts in round-robin order over the words, so any prefix covers the words evenly.
    """
    rng = np.random.default_rng(seed)
    candidates_by_first_token = defaultdict(list)
    for word in dict.fromkeys(words):
        if first_token := _WORD_PATTERN.match(phrase := word.replace("_", " ")):
            candidates_by_first_token[first_token[0].lower()].append((word, phrase))
    contexts: dict[str, list[WordContext]] = defaultdict(list)
    for index in rng.permutation(len(sentences))[:MAX_SENTENCE_COUNT].tolist():
        sentence = sentences[index]
        for token in _WORD_PATTERN.finditer(sentence):
            for word, phrase in candidates_by_first_token.get(token[0].lower(), ()):
                start, end = token.start(), token.start() + len(phrase)
                surface_form = sentence[start:end]
                is_match = surface_form == phrase or (
                    not start and surface_form == phrase[0].upper() + phrase[1:]
                )
                if (
                    is_match
                    and len(contexts[word]) < MAX_CONTEXTS_PER_WORD
                    and not _WORD_PATTERN.match(sentence, end)
                ):
                    before = " ".join(sentence[:start].split(" ")[-CONTEXT_WINDOW_WORDS - 1 :])
                    after = " ".join(sentence[end:].split(" ")[: CONTEXT_WINDOW_WORDS + 1])
                    contexts[word].append(WordContext(word, before, surface_form, after))
    context_lists = [contexts[word] for word in rng.permutation(sorted(contexts)).tolist()]
    return [context for batch in zip_longest(*context_lists) for context in batch if context]
