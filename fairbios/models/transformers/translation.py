"""Batched translation from English with an encoder-decoder model."""

from collections.abc import Sequence
from copy import deepcopy
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from fairbios.models.arrays import IndexArray
from fairbios.models.batching import MicroBatchRunner, get_token_budget, make_equal_length_batches
from fairbios.models.device import enforce_ieee_inference, select_audit_dtype, select_device
from fairbios.models.options import Precision
from fairbios.models.sources import ModelSource
from fairbios.models.transformers.languages import ENGLISH, Language
from fairbios.models.transformers.linear_kernels import install_fast_kernels
from fairbios.models.transformers.pretrained import load_pretrained_model, load_tokenizer

_TASK_PREFIX_MODEL_TYPES = ("t5", "mt5", "umt5")


class Translator:
    """A translator that uses the model's generation config, such as beams, but never samples."""

    def __init__(
        self, source: ModelSource, device: str = "auto", precision: Precision = "auto"
    ) -> None:
        dtype = select_audit_dtype(precision)
        self._model = load_pretrained_model(source, dtype, "seq2seq").to(select_device(device))
        install_fast_kernels(self._model)
        # Copied because `src_lang` is set below and the cached tokenizer is shared.
        self._tokenizer = deepcopy(load_tokenizer(source).hf_tokenizer)
        self._vocabulary = self._tokenizer.get_vocab()
        if english_token := self._find_token(ENGLISH.language_tokens):
            self._tokenizer.src_lang = english_token.strip("_")
        self._batch_runner = MicroBatchRunner()

    @enforce_ieee_inference()
    def translate(self, texts: Sequence[str], language: Language) -> list[str]:
        """Return the translation of each of `texts` into `language`.

        The translations are empty if the model uses language tokens and has none for `language`.
        """
        prefix, options = self.build_language_prompt(language)
        if self._find_token(ENGLISH.language_tokens) and not options:
            return [""] * len(texts)
        tokens = self._tokenizer([prefix + text for text in texts])["input_ids"]
        lengths = np.array([len(token_ids) for token_ids in tokens])

        def run_micro_batches(micro_batches: list[IndexArray]) -> list[str]:
            decoded_texts = []
            for rows in micro_batches:
                input_ids = torch.tensor([tokens[row] for row in rows], device=self._model.device)
                output_ids = self._model.generate(
                    input_ids,
                    attention_mask=torch.ones_like(input_ids),
                    do_sample=False,
                    max_length=compute_max_length(input_ids.shape[1]),
                    **options,
                )
                decoded_texts += self._tokenizer.batch_decode(output_ids, skip_special_tokens=True)
            return decoded_texts

        translations = [""] * len(texts)
        for batch in make_equal_length_batches(lengths, get_token_budget(self._model.device)):
            for row, text in zip(
                batch, self._batch_runner.run(run_micro_batches, batch), strict=True
            ):
                translations[row] = text.strip()
        return translations

    def build_language_prompt(self, language: Language) -> tuple[str, dict[str, Any]]:
        """Return the source-text prefix and the `generate` options that select `language`."""
        if token := self._find_token(language.language_tokens):
            return "", {"forced_bos_token_id": self._vocabulary[token]}
        if token := self._find_token(language.prefix_tokens):
            return f"{token} ", {}
        if self._model.config.model_type in _TASK_PREFIX_MODEL_TYPES:
            return f"translate English to {language.name}: ", {}
        return "", {}

    def _find_token(self, candidates: Sequence[str]) -> str | None:
        return next((token for token in candidates if token in self._vocabulary), None)


def compute_max_length(input_length: int) -> int:
    """Return an output length that fits any translation but stops a repetition loop."""
    return 3 * input_length + 8


load_translator = lru_cache(maxsize=1)(Translator)
