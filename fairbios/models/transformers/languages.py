"""Target languages, their special tokens, and a vocabulary check. Does not import torch."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from fairbios.models.sources import ModelSource

_MIN_SINGLE_TOKEN_FRACTION = 0.6


class Language(NamedTuple):
    """A language, with the tokens by which translation models identify it."""

    name: str
    language_tokens: tuple[str, ...] = ()
    """The tokens with which NLLB, M2M-100 and mBART start a text in this language."""
    prefix_tokens: tuple[str, ...] = ()
    """The source-text prefixes that select this target language in Marian and MADLAD."""
    common_words: str = ""
    """Frequent words, from general knowledge. None is common in English or another entry."""


ENGLISH = Language("English", ("eng_Latn", "__en__", "en_XX"))
LANGUAGES = {
    "da": Language(
        "Danish",
        ("dan_Latn", "__da__"),
        (">>dan<<", ">>da<<", "<2da>"),
        "og ikke til af være blev også hvor hvis jeg",
    ),
    "sv": Language(
        "Swedish",
        ("swe_Latn", "__sv__", "sv_SE"),
        (">>swe<<", ">>sv<<", "<2sv>"),
        "och inte är för också från när att jag ett",
    ),
    "ru": Language(
        "Russian",
        ("rus_Cyrl", "__ru__", "ru_RU"),
        (">>rus<<", ">>ru<<", "<2ru>"),
        "что это для как было его она при только или",
    ),
    "zh": Language(
        "Chinese",
        ("zho_Hans", "__zh__", "zh_CN"),
        (">>cmn_Hans<<", ">>zh<<", "<2zh>"),
        "他 她 是 在 了 你 也 就 都 很",
    ),
}


def supports_language(source: ModelSource, language: Language) -> bool:
    """Return whether the tokenizer of `source` covers `language`.

    A tokenizer that was trained on a language has its most frequent words as single tokens.
    """
    encode, decode = _load_codec(source)
    words = language.common_words.split()
    # A space may be a separate token, and an out-of-vocabulary word does not round-trip.
    tokens_per_word = [[decode([token]).strip() for token in encode(f"a {word}")] for word in words]
    single_token_count = sum(
        word in word_tokens for word, word_tokens in zip(words, tokens_per_word, strict=True)
    )
    return single_token_count >= _MIN_SINGLE_TOKEN_FRACTION * len(words)


@lru_cache(maxsize=1)
def _load_codec(source: ModelSource) -> tuple[Callable[[str], Any], Callable[[list[int]], Any]]:
    """Return the encode and decode functions of the model's tokenizer."""
    if path := source.find_file("tokenizer.json"):
        from tokenizers import Tokenizer

        fast_tokenizer = Tokenizer.from_file(str(path))
        return lambda text: fast_tokenizer.encode(text).ids, fast_tokenizer.decode
    from fairbios.models.transformers.pretrained import load_tokenizer

    slow_tokenizer = load_tokenizer(source).hf_tokenizer
    # Marian has separate tokenizers for its source and target languages.
    return lambda text: slow_tokenizer(text_target=text)["input_ids"], slow_tokenizer.decode
