"""The first stage of `cd3`: a beam search for prompts that separate counterfactual pairs."""

from collections import Counter
from itertools import batched, compress, islice

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.mitigations.encoders.encoding import compute_in_chunks, count_tokens, encode
from fairbios.mitigations.encoders.method import CheckpointFactory, DebiasContext
from fairbios.mitigations.encoders.sentences import SentenceVariants, iter_variants
from fairbios.models.arrays import FloatArray
from fairbios.models.transformers.pretrained import load_tokenizer
from fairbios.models.word_vectors.static_edit import normalise_rows
from fairbios.models.words import split_words


class PromptSearch:
    """A beam search for the prompts that minimise the cosine similarity within pairs."""

    def __init__(self, context: DebiasContext, variant_sets: list[SentenceVariants]) -> None:
        self._context = context
        options = context.options
        self.pairs = [variants[:2] for variants in variant_sets[: options["prompt_pairs"]]]
        self.words = select_prompt_words(context)
        self._extension_count = min(options["prompt_extensions"], len(self.words))
        self.candidate_counts = [len(self.words)]
        """The number of prompts to score at each prompt length."""
        for _ in range(options["prompt_length"] - 1):
            self.candidate_counts.append(
                min(self.candidate_counts[-1], options["prompt_beam"]) * self._extension_count
            )
        self.beam_sizes = [min(count, options["prompt_beam"]) for count in self.candidate_counts]

    @property
    def total_candidate_count(self) -> int:
        """The number of prompts to score, over all lengths."""
        return sum(self.candidate_counts)

    @property
    def token_count(self) -> int:
        """The estimated number of tokens that the search encodes."""
        texts = [text for pair in self.pairs for text in pair]
        unprompted_token_count = count_tokens(self._context, texts)
        return sum(
            count * (unprompted_token_count + length * len(texts))
            for length, count in enumerate(self.candidate_counts, 1)
        )

    def find_prompts(self, checkpoints: CheckpointFactory) -> dict[str, float]:
        """Return the best prompts of every length, mapped to their mean cosine similarity."""
        best_prompts: dict[str, float] = {}
        best_words: list[str] = []
        candidates = self.words
        for length, beam_size in enumerate(self.beam_sizes, 1):
            label, texts_per_prompt = f"Prompts of length {length}", 2 * len(self.pairs)
            scores = compute_in_chunks(
                self._context,
                checkpoints,
                label,
                candidates,
                self.compute_similarities,
                texts_per_prompt,
            )
            ranked = [
                (candidates[index], float(scores[index]))
                for index in np.argsort(scores, kind="stable")
            ]
            best_words = best_words or [word for word, _ in ranked[: self._extension_count]]
            best_prompts |= ranked[:beam_size]
            candidates = [
                f"{prompt} {word}" for prompt, _ in ranked[:beam_size] for word in best_words
            ]
        return best_prompts

    def compute_baseline_similarity(self) -> float:
        """Return the mean cosine similarity within the pairs, without a prompt."""
        return float(self.compute_similarities([""])[0])

    def compute_similarities(self, prompts: list[str]) -> FloatArray:
        """Return the mean cosine similarity within the pairs, with each prompt appended."""
        texts = [
            f"{text} {prompt}".strip() for prompt in prompts for pair in self.pairs for text in pair
        ]
        vectors = normalise_rows(encode(self._context, texts)).reshape(
            len(prompts), len(self.pairs), 2, -1
        )
        return vectors.prod(2).sum(2).mean(1)


def select_prompt_words(context: DebiasContext) -> list[str]:
    """Return the corpus's most frequent single-token words that indicate no group.

    Raises:
        FairbiosError: If the corpus has no such word.
    """
    counts = Counter(
        word for text in context.corpus.read_train_sentences() for word in split_words(text)
    )
    frequent_words = [
        word for word, _ in counts.most_common() if word.isalpha() and word == word.lower()
    ]
    lengths = load_tokenizer(context.source).tokenize_words(frequent_words).lengths
    candidates = [word for word, length in zip(frequent_words, lengths, strict=True) if length == 1]
    # Some words are swapped only where they name or describe one person.
    phrases = (f"{determiner} {word}" for word in candidates for determiner in ("a", "my"))
    variant_counts = batched(
        map(len, iter_variants(context.attribute_words, phrases)), 2, strict=True
    )
    neutral_words = compress(candidates, (counts == (1, 1) for counts in variant_counts))
    if not (words := list(islice(neutral_words, context.options["prompt_words"]))):
        raise FairbiosError(
            f"{context.corpus.name} has no attribute-neutral, single-token word for a prompt."
        )
    return words
