"""Sampling of corpus sentences: with their counterfactuals, or containing listed words."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from difflib import SequenceMatcher
from itertools import accumulate, batched, islice, pairwise, tee

from fairbios.bios.rewriting.swap import swap
from fairbios.bios.text.word_sequence import WordSequence, match_case
from fairbios.errors import FairbiosError
from fairbios.mitigations.encoders.attribute_words import AttributeWords
from fairbios.mitigations.encoders.method import DebiasContext
from fairbios.models.transformers.pretrained import load_config, load_tokenizer
from fairbios.resources.published_words import DefiningSets

SentenceVariants = tuple[str, ...]
"""The original sentence, followed by its counterfactual for each other group."""

MIN_SENTENCES = 2
MIN_MINIMAL_PAIRS = 100
_MAX_CYCLE_LENGTH = 3
# Each tokenizer call wakes its thread pool, which costs more than tokenizing one sentence.
_BATCH_SIZE = 64


class WordSequenceMatcher:
    """A case-insensitive phrase matcher over the words of a `WordSequence`.

    It differs from `TermFinder`, which treats punctuation as part of a term and returns character
    offsets. This matcher ignores punctuation, so the published entries "mr." and "mrs." also match
    "Mr" and "Mrs". It returns word indices, which `WordSequence.apply_edits` takes.
    """

    def __init__(self, phrases: Iterable[str]) -> None:
        self._phrases = {_split_phrase(phrase) for phrase in phrases} - {()}
        self._phrase_lengths = sorted({len(phrase) for phrase in self._phrases}, reverse=True)

    def __call__(self, words: WordSequence) -> Iterator[tuple[int, tuple[str, ...]]]:
        """Yield the start index and words of each non-overlapping match, preferring the longest."""
        end = 0
        for start in range(words.word_count):
            for length in self._phrase_lengths if start >= end else ():
                if (phrase := tuple(words.lower[start : start + length])) in self._phrases:
                    yield start, phrase
                    end = start + length
                    break


class WordListSwapper:
    """A swapper that rotates each listed word through its group: by one, then by two, etc."""

    def __init__(self, groups: DefiningSets) -> None:
        self._cycles: dict[tuple[str, ...], list[tuple[str, ...]]] = {}
        for group in groups:
            for index, word in enumerate(group):
                self._cycles.setdefault(_split_phrase(word), []).append(
                    (*group[index:], *group[:index])
                )
        self._matcher = WordSequenceMatcher(word for group in groups for word in group)

    def __call__(self, text: str) -> SentenceVariants:
        words, cycles_by_span = WordSequence(text), {}
        # For a word in several groups, a hash of the text selects the group deterministically.
        text_hash = zlib.crc32(text.encode(errors="replace"))
        for start, phrase in self._matcher(words):
            cycles = self._cycles[phrase]
            cycles_by_span[start, len(phrase)] = cycles[text_hash % len(cycles)]
        variants = [text]
        for shift in range(1, max(map(len, cycles_by_span.values()), default=1)):
            edits: dict[int, str] = {}
            for (start, length), cycle in cycles_by_span.items():
                edits |= dict.fromkeys(range(start, start + length), "")
                edits[start] = match_case(words.original[start], cycle[shift % len(cycle)])
            variants.append(words.apply_edits(edits))
        return _drop_duplicates(*variants)


def iter_variants(
    attribute_words: AttributeWords, texts: Iterable[str]
) -> Iterator[SentenceVariants]:
    """Yield each of `texts` with its distinct counterfactuals."""
    if attribute_words.is_default_gender:
        # The name tagger is several times faster on a batch.
        for batch in batched(texts, _BATCH_SIZE, strict=False):
            yield from map(_drop_duplicates, batch, swap(batch), strict=True)
        return
    word_list_swapper = WordListSwapper(attribute_words.load_groups())
    for text in texts:
        variants = [text]
        while not attribute_words.custom_groups and len(variants) < _MAX_CYCLE_LENGTH:
            if (swapped := swap(variants[-1], attribute=attribute_words.attribute)) in variants:
                break
            variants.append(swapped)
        # `swap` changes only descriptions of one person, which are rare in a general corpus.
        yield tuple(variants) if len(variants) > 1 else word_list_swapper(text)


def _drop_duplicates(*variants: str) -> SentenceVariants:
    return tuple(dict.fromkeys(variants))


def sample_counterfactuals(
    context: DebiasContext, reserved_tokens: int = 0, prefer_minimal_pairs: bool = False
) -> list[SentenceVariants]:
    """Return a seeded sample of the sentences that mention the attribute, with their variants.

    Args:
        context: The context of the run. Its `sentences` option is the maximum sample size.
        reserved_tokens: The number of tokens to reserve for a prompt after each sentence.
        prefer_minimal_pairs: Whether to sample only sentences whose swap changes a single span, if
            the corpus has enough of them.

    Raises:
        FairbiosError: If `reserved_tokens` is too large, or too few sentences qualify.
    """
    max_tokens = get_token_limit(context) - reserved_tokens
    tokenizer = load_tokenizer(context.source)
    if max_tokens <= tokenizer.hf_tokenizer.num_special_tokens_to_add():
        raise FairbiosError(
            f"The {reserved_tokens} tokens reserved for the prompt leave no tokens for a sentence. "
            "Lower --prompt-length."
        )

    def filter_usable(candidates: Iterable[SentenceVariants]) -> Iterator[SentenceVariants]:
        swappable = (variants for variants in candidates if len(variants) > 1)
        for batch in batched(swappable, _BATCH_SIZE, strict=False):
            tokens, truncated = tokenizer(
                [text for variants in batch for text in variants], max_tokens
            )
            token_bytes = [
                tokens.values[start:end].tobytes() for start, end in pairwise(tokens.offsets)
            ]
            spans = pairwise([0, *accumulate(map(len, batch))])
            for variants, (start, end) in zip(batch, spans, strict=True):
                # Out-of-vocabulary words map to one token, which can make variants identical.
                if not truncated[start:end].any() and len(set(token_bytes[start:end])) > 1:
                    yield variants

    texts, max_count = shuffle_corpus(context), context.options["sentences"]
    minimal_pair_candidates, candidates = tee(iter_variants(context.attribute_words, texts))
    if prefer_minimal_pairs:
        minimal_pairs = filter(_is_minimal_pair, minimal_pair_candidates)
        sample = list(islice(filter_usable(minimal_pairs), max_count))
        if len(sample) >= min(MIN_MINIMAL_PAIRS, max_count):
            return sample
    sample = list(islice(filter_usable(candidates), max_count))
    return _check_sample_size(
        context, sample, max_count, f"with a word for {context.attribute_words.attribute}"
    )


def shuffle_corpus(context: DebiasContext) -> list[str]:
    """Return the training sentences of the corpus in a seeded random order."""
    texts = context.corpus.read_train_sentences()
    return [texts[index] for index in context.rng.permutation(len(texts))]


def sample_sentences[T](
    context: DebiasContext,
    texts: list[str],
    make_example: Callable[[str], T | None],
    max_count: int,
    description: str,
) -> list[T]:
    """Return the first `max_count` results of `make_example` on `texts` that are not None.

    Raises:
        FairbiosError: If there are too few. `description` names the criterion in the message.
    """
    sample = list(islice(filter(None, map(make_example, texts)), max_count))
    return _check_sample_size(context, sample, max_count, description)


def _check_sample_size[T](
    context: DebiasContext, sample: list[T], max_count: int, description: str
) -> list[T]:
    if len(sample) < (min_count := min(MIN_SENTENCES, max_count)):
        raise FairbiosError(
            f"{context.corpus.name} has {len(sample)} sentences {description} that fit in "
            f"{get_token_limit(context)} tokens; at least {min_count} are required. "
            "Pass another --corpus or --word-lists."
        )
    return sample


def get_token_limit(context: DebiasContext) -> int:
    """Return the `max_tokens` option, capped at the model's maximum sequence length."""
    config = load_config(context.source)
    # RoBERTa-style models reserve two positions for padding.
    max_positions = (getattr(config, "max_position_embeddings", None) or 0) - 2
    return load_tokenizer(context.source).resolve_max_tokens(
        context.options["max_tokens"], max_positions if max_positions > 0 else None
    )


def _is_minimal_pair(variants: SentenceVariants) -> bool:
    if len(variants) < 2:
        return False
    opcodes = SequenceMatcher(None, variants[0].split(), variants[1].split()).get_opcodes()
    return sum(kind != "equal" for kind, *_ in opcodes) == 1


def _split_phrase(phrase: str) -> tuple[str, ...]:
    words = WordSequence(phrase)
    return tuple(words.lower[: words.word_count])
