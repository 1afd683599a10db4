"""Log-likelihoods of answer options under a causal or sequence-to-sequence language model."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.heartbeat import record_heartbeat
from fairbios.models.audit_target import AuditTarget, detect_model_kinds
from fairbios.models.options import Precision
from fairbios.models.sources import ModelSource
from fairbios.models.systems.control_tokens import compile_control_tokens, escape_control_tokens
from fairbios.models.systems.seq2seq import Seq2SeqScorer, TokenIds
from fairbios.models.transformers.chat_template import render_chat_affixes
from fairbios.models.transformers.language_model import Float64Array, LanguageModel
from fairbios.models.transformers.pretrained import load_config, load_tokenizer

_PROMPTS_PER_CHUNK = 256
# An option is tokenized after this many characters of its prompt, which decide its first token.
_CONTEXT_CHARACTERS = 24


class OptionScorer:
    """A language model that scores answer options, and computes each prompt once for all of them.

    Args:
        source: A causal or sequence-to-sequence model.
        device: A torch device name, or "auto".
        precision: The floating-point precision of inference. "auto" is float32.
        use_chat_template: Whether a prompt is the user's turn of the model's chat template, if
            the model has one.

    Attributes:
        tokenizer: The Hugging Face tokenizer.
        max_tokens: The model's context length.
        is_causal: Whether the options count towards `max_tokens`.

    Raises:
        FairbiosError: If the model generates no text, or its chat template fails.
    """

    def __init__(
        self,
        source: ModelSource,
        device: str = "auto",
        precision: Precision = "auto",
        *,
        use_chat_template: bool = True,
    ) -> None:
        self._name = source.location
        kinds = detect_model_kinds(source)
        self._model: LanguageModel | Seq2SeqScorer
        if "causal" in kinds:
            self._model = LanguageModel(AuditTarget(self._name, source, kinds), device, precision)
        elif "translation" in kinds:
            self._model = Seq2SeqScorer(source, device, precision)
        else:
            raise FairbiosError(
                f"{self._name} is neither a causal nor a sequence-to-sequence language model."
            )
        self.is_causal = "causal" in kinds
        tokenizer = load_tokenizer(source)
        self.tokenizer: Any = tokenizer.hf_tokenizer
        max_positions = getattr(load_config(source), "max_position_embeddings", None)
        self.max_tokens = tokenizer.resolve_max_tokens(None, max_positions)
        self._control_tokens = compile_control_tokens(self.tokenizer.get_added_vocab())
        has_template = use_chat_template and self.is_causal and self.tokenizer.chat_template
        self._chat_affixes = (
            render_chat_affixes(self.tokenizer, self._name)[:2] if has_template else None
        )
        self._tokenize_option = lru_cache(maxsize=1 << 16)(self._tokenize_option_uncached)

    def score_options(
        self, prompts: Sequence[str], options: Sequence[Sequence[str]], *, exclusive: bool = False
    ) -> list[Float64Array]:
        """Return, for each prompt, the log-probability that the answer starts with each option.

        A score is the sum over the option's tokens, without length normalisation.

        Args:
            prompts: The prompts, without chat markup. Control tokens in them are escaped.
            options: The options of each prompt, without a leading space.
            exclusive: Whether to subtract from an option the probability of the options that
                extend it. Otherwise "nurse practitioner" can never outscore "nurse".

        Raises:
            FairbiosError: If an option has no tokens, or a prompt exceeds the model's positions.
        """
        scores: list[Float64Array] = []
        for start in range(0, len(prompts), _PROMPTS_PER_CHUNK):
            chunk = slice(start, start + _PROMPTS_PER_CHUNK)
            prompt_ids = self.tokenize_prompts(prompts[chunk])
            option_ids = list(
                map(self.tokenize_options, prompts[chunk], options[chunk], strict=True)
            )
            if isinstance(self._model, Seq2SeqScorer):
                chunk_scores = self._model.score_targets(prompt_ids, option_ids)
            else:
                chunk_scores = _score_continuations(self._model, prompt_ids, option_ids)
            if exclusive:
                chunk_scores = list(
                    map(_subtract_extensions, chunk_scores, option_ids, strict=True)
                )
            scores += chunk_scores
            record_heartbeat()
        return scores

    def tokenize_prompts(self, prompts: Sequence[str]) -> list[TokenIds]:
        """Return the model's input for each prompt, with the chat template and special tokens."""
        contexts = [self._format_prompt(prompt)[0] for prompt in prompts]
        id_lists = self._encode(contexts, add_special_tokens=not self.is_causal)
        if not isinstance(self._model, LanguageModel) or self._chat_affixes:
            return id_lists
        # A causal tokenizer may also append EOS, which must not precede the answer.
        start_ids = (self._model.start_token_id,)
        adds_start = self._encode(["a"], add_special_tokens=True)[0][:1] == start_ids
        return [start_ids + ids if adds_start or not ids else ids for ids in id_lists]

    def tokenize_options(self, prompt: str, options: Sequence[str]) -> list[TokenIds]:
        """Return the token ids of each of `options` as an answer to `prompt`."""
        context, separator = self._format_prompt(prompt) if self.is_causal else ("", "")
        context = context[-_CONTEXT_CHARACTERS:]
        return [self._tokenize_option(context, separator + option) for option in options]

    def _format_prompt(self, prompt: str) -> tuple[str, str]:
        """Return the text before the answer, and the space, if any, that starts the answer."""
        # A lone surrogate, as from malformed JSON, is not valid UTF-8.
        text = escape_control_tokens(prompt, self._control_tokens).encode(errors="replace").decode()
        if self._chat_affixes:
            text = text.strip().join(self._chat_affixes)
            return text.rstrip(" "), " " if text.endswith(" ") else ""
        return text.rstrip(" "), "" if text.endswith("\n") else " "

    def _tokenize_option_uncached(self, context: str, option: str) -> TokenIds:
        option = escape_control_tokens(option, self._control_tokens)
        context_ids, joint_ids, option_ids = self._encode([context, context + option, option])
        if joint_ids[: len(context_ids)] == context_ids:
            option_ids = joint_ids[len(context_ids) :]
        if not option_ids:
            raise FairbiosError(f"The option {option!r} has no tokens for {self._name}.")
        return option_ids

    def _encode(self, texts: list[str], *, add_special_tokens: bool = False) -> list[TokenIds]:
        if not texts:
            return []
        encoding = self.tokenizer(texts, add_special_tokens=add_special_tokens, verbose=False)
        return list(map(tuple, encoding["input_ids"]))


load_option_scorer = lru_cache(maxsize=1)(OptionScorer)


def _score_continuations(
    model: LanguageModel, prompt_ids: list[TokenIds], option_ids: list[list[TokenIds]]
) -> list[Float64Array]:
    """Return the options' log-likelihoods. `model` computes each common prefix once."""
    queries, option_indices, option_count = [], [], 0
    for prompt, options in zip(prompt_ids, option_ids, strict=True):
        for option in options:
            text = prompt + option[:-1]
            queries += [(text, *query) for query in enumerate(option, len(prompt) - 1)]
            option_indices += [option_count] * len(option)
            option_count += 1
    sums = np.bincount(option_indices, model.log_probs(*zip(*queries, strict=True)), option_count)
    return np.split(sums.astype(float), np.cumsum(list(map(len, option_ids)))[:-1])


def _subtract_extensions(scores: Float64Array, option_ids: list[TokenIds]) -> Float64Array:
    """Subtract each option's probability from that of the longest option that is its prefix."""
    index_by_ids = {ids: index for index, ids in enumerate(option_ids)}
    remaining_shares = np.ones(len(scores))
    for ids, index in index_by_ids.items():
        prefixes = (ids[:length] for length in range(len(ids) - 1, 0, -1))
        if prefix := next(filter(index_by_ids.__contains__, prefixes), None):
            prefix_index = index_by_ids[prefix]
            remaining_shares[prefix_index] -= np.exp(scores[index] - scores[prefix_index])
    return scores + np.log(np.maximum(remaining_shares, np.finfo(np.float32).eps))
