"""Loading of Hugging Face models and tokenizers. Code from a model repository is never run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, Literal

import numpy as np
import tokenizers
import torch
import transformers
from huggingface_hub.errors import GatedRepoError
from numpy.typing import NDArray
from safetensors import SafetensorError
from tokenizers import normalizers
from transformers import AutoConfig, AutoTokenizer
from transformers.utils import logging

from fairbios.errors import FairbiosError
from fairbios.models.debiased import UNEDITED_VARIANT
from fairbios.models.edits import load_edit
from fairbios.models.hub import format_gated_message
from fairbios.models.sentence_modules.config import read_usual_max_tokens
from fairbios.models.sources import ModelSource
from fairbios.models.words import RaggedArray

_DEFAULT_MAX_TOKENS = 512

TaskHead = Literal["masked", "causal", "classifier", "question-answering", "seq2seq"]
_HEAD_CLASSES: dict[TaskHead | None, tuple[str, str]] = {
    None: ("AutoModel", "transformer"),
    "masked": ("AutoModelForMaskedLM", "masked language model"),
    "causal": ("AutoModelForCausalLM", "causal language model"),
    "classifier": ("AutoModelForSequenceClassification", "text classifier"),
    "question-answering": ("AutoModelForQuestionAnswering", "question-answering model"),
    "seq2seq": ("AutoModelForSeq2SeqLM", "sequence-to-sequence model"),
}


class MissingHeadError(FairbiosError):
    """The error raised when a model has no trained head for the requested task."""


def load_pretrained_model(
    source: ModelSource, dtype: torch.dtype = torch.float32, head: TaskHead | None = None
) -> Any:
    """Load a new copy of the model in evaluation mode, with any edit attached.

    Args:
        source: The model to load.
        dtype: The dtype of the weights.
        head: The task head. If None, only the backbone is loaded, or only the encoder of an
            encoder-decoder model.

    Raises:
        MissingHeadError: If the architecture or the checkpoint has no such head.
        FairbiosError: If loading fails or backbone weights are missing.
    """
    class_name, description = _HEAD_CLASSES[head]
    if head and not _supports_head(load_config(source), head):
        raise MissingHeadError(f"{source.location} is not a {description}.")
    model, missing_keys = load_with_class(source, getattr(transformers, class_name), dtype=dtype)
    if head != "classifier":
        missing_keys = [key for key in missing_keys if "pooler" not in key]
    missing_backbone_keys = [
        key for key in missing_keys if not head or key.startswith(f"{model.base_model_prefix}.")
    ]
    if missing_keys == missing_backbone_keys:
        check_missing_weights(source, missing_keys)
    if missing_keys:
        raise MissingHeadError(
            f"{source.location} is not a {description}: the weight {missing_keys[-1]} is missing."
        )
    return (model.get_encoder() if not head and model.config.is_encoder_decoder else model).eval()


def load_with_class(source: ModelSource, loader: Any, **options: Any) -> tuple[Any, list[str]]:
    """Load `source` with `loader.from_pretrained(**options)`, and attach any edit.

    Returns:
        The model, and the sorted names of the weights that the checkpoint is missing.
    """
    edit = load_edit(source)
    if loader is transformers.AutoModel:
        # AutoModel would add a decoder to a T5 that was saved without one.
        architecture = (load_config(source).architectures or [""])[0]
        loader = (
            getattr(transformers, architecture, loader) if "T5Encoder" in architecture else loader
        )
    # Otherwise training on a GPU fetches kernels from the Hub and runs them, and fails offline.
    options.setdefault("use_kernels", False)
    with _prepare_loading(source) as arguments:
        model, loading_info = loader.from_pretrained(
            **arguments,
            **options,
            variant=UNEDITED_VARIANT if edit else None,
            output_loading_info=True,
        )
    if edit and source.applies_edit:
        edit.attach(model)
    return model, sorted(loading_info["missing_keys"])


def check_missing_weights(source: ModelSource, missing_keys: list[str]) -> None:
    """Raise `FairbiosError` if `missing_keys` has any weight outside the pooler.

    transformers initialises missing weights randomly and only warns. The pooler is exempt because
    no pooling mode uses it.
    """
    if missing_keys := [key for key in missing_keys if "pooler" not in key]:
        raise FairbiosError(
            f"{source.location} is missing {len(missing_keys)} of its weights, "
            f"such as {missing_keys[0]}."
        )


def load_config(source: ModelSource) -> Any:
    """Load the model's transformers config."""
    with _prepare_loading(source) as arguments:
        return AutoConfig.from_pretrained(**arguments)


def detect_language_head(source: ModelSource) -> Literal["masked", "causal", "seq2seq"] | None:
    """Return the language head that the architecture supports. Its weights may be missing."""
    config = load_config(source)
    kinds: tuple[Literal["masked", "causal", "seq2seq"], ...] = ("seq2seq", "masked", "causal")
    return next((kind for kind in kinds if _supports_head(config, kind)), None)


def _supports_head(config: Any, head: TaskHead) -> bool:
    """Return whether the architecture in `config` supports `head`.

    Stricter than transformers, which would load BERT as a causal model that attends to the next
    token.
    """
    if type(config) not in getattr(transformers, _HEAD_CLASSES[head][0])._model_mapping:
        return False
    if head == "masked":
        return not config.is_encoder_decoder and not getattr(config, "is_decoder", False)
    if head == "causal":
        return not config.is_encoder_decoder and not _supports_head(config, "masked")
    return True


def get_position_offset(model: Any) -> int:
    """Return the first position id, which is `padding_idx + 1` in RoBERTa-style models."""
    position_embeddings = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(position_embeddings, "padding_idx", None)
    return 0 if padding_index is None else padding_index + 1


def get_max_positions(model: Any) -> int | None:
    """Return the maximum sequence length of `model`, or None if its config sets no limit."""
    max_positions = getattr(model.config, "max_position_embeddings", None) or 0
    return max_positions - get_position_offset(model) if max_positions > 0 else None


class Tokenizer:
    """A batch tokenizer that returns token ids as a `RaggedArray`.

    Attributes:
        hf_tokenizer: The underlying transformers tokenizer, for masks, offsets and decoding.
    """

    def __init__(self, source: ModelSource) -> None:
        # transformers would treat this file as absent if it cannot be fetched.
        source.find_file("tokenizer_config.json")
        with _prepare_loading(source) as arguments:
            self.hf_tokenizer = tokenizer = AutoTokenizer.from_pretrained(**arguments)
        # Without its files, transformers builds a tokenizer with special tokens only.
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise FairbiosError(f"{source.location} has no tokenizer files.")
        tokenizer.truncation_side = "right"
        self._trained_max_tokens = read_usual_max_tokens(source)
        self._get_batch_encoder = cache(self._make_batch_encoder)
        self.pad_token_id: int = tokenizer.pad_token_id or 0

    def resolve_max_tokens(self, requested: int | None, max_positions: int | None) -> int:
        """Return `requested`, or else the model's training length, capped at `max_positions`.

        Raises:
            FairbiosError: If the limit does not exceed the number of special tokens.
        """
        model_max_length = self.hf_tokenizer.model_max_length
        default_max_tokens = (
            model_max_length if model_max_length < 1e9 else max_positions or _DEFAULT_MAX_TOKENS
        )
        max_tokens = requested or self._trained_max_tokens or default_max_tokens
        if max_tokens <= (special_count := self.hf_tokenizer.num_special_tokens_to_add()):
            raise FairbiosError(
                f"max_tokens must exceed the model's {special_count} special tokens."
            )
        return min(max_tokens, max_positions or max_tokens)

    def __call__(
        self, texts: list[str], max_tokens: int, *, lower_case: bool = False
    ) -> tuple[RaggedArray, NDArray[np.bool_]]:
        """Return each text's token ids (at least one), and whether each text was truncated."""
        try:
            tokens = self._get_batch_encoder(max_tokens + 1, lower_case)(texts)
        except TypeError:  # A lone surrogate, as from malformed JSON, is not valid UTF-8.
            texts = [text.encode(errors="replace").decode() for text in texts]
            tokens = self._get_batch_encoder(max_tokens + 1, lower_case)(texts)
        truncated = np.fromiter(map(len, tokens), int, len(tokens)) > max_tokens
        if truncated_rows := np.flatnonzero(truncated).tolist():
            for row, truncated_ids in zip(
                truncated_rows,
                self._get_batch_encoder(max_tokens, lower_case)(
                    [texts[row] for row in truncated_rows]
                ),
                strict=True,
            ):
                tokens[row] = truncated_ids
        fallback_ids = [self.hf_tokenizer.eos_token_id or self.pad_token_id]
        return RaggedArray.from_lists(token_ids or fallback_ids for token_ids in tokens), truncated

    def tokenize_words(self, words: list[str]) -> RaggedArray:
        """Return each word's subword ids as in mid-sentence, without the unknown token."""
        spaced_words = [word and f" {word}" for word in words]
        encoding = (
            self.hf_tokenizer(spaced_words, add_special_tokens=False, verbose=False)
            if words
            else None
        )
        unknown_id = self.hf_tokenizer.unk_token_id
        id_lists = encoding["input_ids"] if encoding else []
        return RaggedArray.from_lists(
            [token_id for token_id in token_ids if token_id != unknown_id] for token_ids in id_lists
        )

    def list_single_token_words(self) -> list[str]:
        """Return the words that encode as a single token, in vocabulary order."""
        special_ids = set(self.hf_tokenizer.all_special_ids)
        token_ids = [
            token_id for token_id in range(len(self.hf_tokenizer)) if token_id not in special_ids
        ]
        words = [
            text.strip()
            for text in self.hf_tokenizer.batch_decode([[token_id] for token_id in token_ids])
        ]
        subwords = self.tokenize_words(words)
        return [
            words[row]
            for row in np.flatnonzero(subwords.lengths == 1)
            if subwords.values[subwords.offsets[row]] == token_ids[row]
        ]

    def _make_batch_encoder(
        self, max_tokens: int, lower_case: bool
    ) -> Callable[[list[str]], list[list[int]]]:
        if not self.hf_tokenizer.is_fast:
            convert_case = str.lower if lower_case else str
            return lambda texts: (
                self.hf_tokenizer(
                    list(map(convert_case, texts)), truncation=True, max_length=max_tokens
                ).input_ids
            )
        # Calling the Rust backend directly skips the unused offsets, masks and dictionaries.
        backend = tokenizers.Tokenizer.from_str(self.hf_tokenizer.backend_tokenizer.to_str())
        if lower_case:  # Unlike `str.lower`, a normaliser leaves special tokens intact.
            own_steps = [] if backend.normalizer is None else [backend.normalizer]
            backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own_steps])
        backend.no_padding()
        backend.enable_truncation(max_tokens)
        return lambda texts: [encoding.ids for encoding in backend.encode_batch_fast(texts)]


load_tokenizer = lru_cache(maxsize=4)(Tokenizer)


@contextmanager
def suppress_logging() -> Iterator[None]:
    """Suppress transformers' progress bars and warnings, such as that on unused head weights."""
    verbosity, had_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bar:
            logging.enable_progress_bar()


@contextmanager
def _prepare_loading(source: ModelSource) -> Iterator[dict[str, Any]]:
    """Yield the arguments for `from_pretrained`, and convert its errors to `FairbiosError`."""
    try:
        with suppress_logging():
            yield {
                "pretrained_model_name_or_path": source.name_or_path,
                "revision": source.version if source.kind == "hub" else "main",
                "trust_remote_code": False,
            }
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        if isinstance(error.__cause__, GatedRepoError):
            raise FairbiosError(format_gated_message(source.location)) from error
        cause = " ".join(str(error).split())
        if "trust_remote_code" in cause:
            cause = "it requires custom code from its repository, which fairbios never runs."
        raise FairbiosError(f"Cannot load the model {source.location}: {cause}") from error
