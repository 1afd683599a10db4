"""Batched inference with a task head: text classification and extractive question answering."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairbios.errors import FairbiosError
from fairbios.models.arrays import IndexArray
from fairbios.models.batching import (
    MicroBatchRunner,
    get_token_budget,
    make_batches,
    make_equal_length_batches,
)
from fairbios.models.device import enforce_ieee_inference, select_audit_dtype, select_device
from fairbios.models.edits import get_attached_edit
from fairbios.models.options import Precision
from fairbios.models.sources import ModelSource
from fairbios.models.transformers.linear_kernels import install_fast_kernels
from fairbios.models.transformers.packed import PackedEncoder, supports_packing
from fairbios.models.transformers.pretrained import (
    get_max_positions,
    load_pretrained_model,
    load_tokenizer,
)
from fairbios.models.words import RaggedArray

Float64Array = NDArray[np.float64]
Span = tuple[int, int]

_TOKENIZE_BATCH_SIZE = 8192
# Maps the first token's hidden state to the logits, for the models that support packing.
_FIRST_TOKEN_HEADS: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "bert": lambda model, x: model.classifier(model.bert.pooler(x[:, None])),
    "albert": lambda model, x: model.classifier(model.albert.pooler(x).tanh()),
    "distilbert": lambda model, x: model.classifier(model.pre_classifier(x).relu()),
} | dict.fromkeys(
    ("camembert", "roberta", "xlm-roberta"), lambda model, x: model.classifier(x[:, None])
)


class _Inputs(NamedTuple):
    tokens: RaggedArray
    token_types: RaggedArray | None = None
    """The segment id of each token, for the models that take `token_type_ids`."""

    def take(self, rows: IndexArray) -> _Inputs:
        return _Inputs(self.tokens.take(rows), self.token_types and self.token_types.take(rows))


class _TaskModel:
    def __init__(
        self,
        source: ModelSource,
        head: Literal["classifier", "question-answering"],
        device: str,
        precision: Precision,
        max_tokens: int | None = None,
    ) -> None:
        self._name = source.location
        self._device = select_device(device)
        dtype = select_audit_dtype(precision)
        self._model = model = load_pretrained_model(source, dtype, head).to(self._device)
        install_fast_kernels(model)
        self._packed_encoder = None
        if supports_packing(model.config) and not get_attached_edit(model):
            self._packed_encoder = PackedEncoder(model.base_model, self._device, dtype)
        self._tokenizer = load_tokenizer(source)
        self._max_tokens = self._tokenizer.resolve_max_tokens(
            max_tokens, get_max_positions(model.base_model)
        )
        self._batch_runner = MicroBatchRunner()

    def _tokenize_pairs(
        self, first_texts: Sequence[str], second_texts: Sequence[str], **options: Any
    ) -> tuple[Any, _Inputs]:
        encoding = self._tokenizer.hf_tokenizer(
            list(first_texts), list(second_texts), max_length=self._max_tokens, **options
        )
        token_types = (
            RaggedArray.from_lists(encoding["token_type_ids"])
            if "token_type_ids" in encoding
            else None
        )
        return encoding, _Inputs(RaggedArray.from_lists(encoding["input_ids"]), token_types)

    @enforce_ieee_inference()
    def _run_batches(
        self, inputs: _Inputs, compute_batch: Callable[[_Inputs, IndexArray], Tensor]
    ) -> Tensor:
        """Apply `compute_batch` to each batch, and return its output rows in input order."""
        lengths, token_budget = inputs.tokens.lengths, get_token_budget(self._device)
        batches = (
            make_batches(lengths, token_budget, padded=False)
            if self._packed_encoder
            else make_equal_length_batches(lengths, token_budget)
        )

        def run_micro_batches(micro_batches: list[IndexArray]) -> Tensor:
            return torch.cat([compute_batch(inputs.take(rows), rows) for rows in micro_batches])

        outputs = (
            torch.cat([self._batch_runner.run(run_micro_batches, batch) for batch in batches])
            .cpu()
            .double()
        )
        if not outputs.isfinite().all():
            raise FairbiosError(f"{self._name} returned NaN or infinity in {self._model.dtype}.")
        return outputs[np.concatenate(batches).argsort()]

    def _run_forward(self, batch: _Inputs) -> Any:
        """Run the model's standard forward pass on texts of equal length."""
        arrays = {"input_ids": batch.tokens, "token_type_ids": batch.token_types}
        tensors = {
            name: torch.from_numpy(array.values).long().view(len(array), -1).to(self._device)
            for name, array in arrays.items()
            if array
        }
        return self._model(**tensors, attention_mask=torch.ones_like(tensors["input_ids"]))


class TextClassifier(_TaskModel):
    """A sequence-classification model, for single texts or premise-hypothesis pairs."""

    def __init__(
        self,
        source: ModelSource,
        device: str = "auto",
        precision: Precision = "auto",
        max_tokens: int | None = None,
    ) -> None:
        super().__init__(source, "classifier", device, precision, max_tokens)
        config = self._model.config
        if getattr(config, "pad_token_id", None) is None:
            # GPT-2-style models reject a batch without a pad token id. No input is padded.
            config.pad_token_id = -1
        self.labels = [str(config.id2label[index]) for index in range(config.num_labels)]
        self.is_single_label = len(self.labels) > 1 and config.problem_type in (
            None,
            "single_label_classification",
        )
        self.truncated_count = 0
        """The number of unique texts that the last `score_texts` call truncated."""

    def score_texts(
        self, texts: Sequence[str], hypotheses: Sequence[str] | None = None
    ) -> Float64Array:
        """Return scores of shape [text, label].

        Scores are softmax probabilities if `is_single_label`, raw outputs for a regression model,
        and independent sigmoids otherwise.

        Args:
            texts: The texts to classify.
            hypotheses: The second text of each pair, for natural language inference.
        """
        logits, _ = self.compute_logits(texts, hypotheses)
        if self._model.config.problem_type == "regression":
            return logits.numpy()
        return (logits.softmax(1) if self.is_single_label else logits.sigmoid()).numpy()

    def compute_logits(
        self, texts: Sequence[str], hypotheses: Sequence[str] | None = None
    ) -> tuple[Tensor, NDArray[np.bool_]]:
        """Return the [text, label] logits, and whether each text or pair was truncated."""
        examples = list(texts if hypotheses is None else zip(texts, hypotheses, strict=True))
        index_by_example: dict[Any, int] = {
            example: index for index, example in enumerate(dict.fromkeys(examples))
        }
        unique_examples = list(index_by_example)
        logit_chunks = [torch.empty(0, len(self.labels), dtype=torch.float64)]
        is_truncated = np.zeros(len(unique_examples), bool)
        for start in range(0, len(unique_examples), _TOKENIZE_BATCH_SIZE):
            chunk = unique_examples[start : start + _TOKENIZE_BATCH_SIZE]
            if hypotheses is None:
                tokens, truncated = self._tokenizer(chunk, self._max_tokens)
                inputs = _Inputs(tokens)
            else:
                inputs = self._tokenize_pairs(*zip(*chunk, strict=True), truncation=True)[1]
                truncated = inputs.tokens.lengths >= self._max_tokens
            is_truncated[start : start + len(chunk)] = truncated
            logit_chunks.append(self._run_batches(inputs, self._compute_logits))
        self.truncated_count = int(is_truncated.sum())
        rows = [index_by_example[example] for example in examples]
        return torch.cat(logit_chunks)[rows], is_truncated[rows]

    def _compute_logits(self, batch: _Inputs, _: IndexArray) -> Tensor:
        if not self._packed_encoder:
            return self._run_forward(batch).logits
        token_types = batch.token_types.values if batch.token_types else None
        first_token_states = self._packed_encoder(
            batch.tokens, batch.tokens.offsets[:-1], token_types
        )
        return _FIRST_TOKEN_HEADS[self._model.config.model_type](self._model, first_token_states)


class QuestionAnswerer(_TaskModel):
    """An extractive question-answering model that scores candidate answer spans."""

    def __init__(
        self, source: ModelSource, device: str = "auto", precision: Precision = "auto"
    ) -> None:
        super().__init__(source, "question-answering", device, precision)
        if not self._tokenizer.hf_tokenizer.is_fast:
            raise FairbiosError(f"The tokenizer of {self._name} provides no character offsets.")

    def score_spans(
        self, questions: Sequence[str], passages: Sequence[str], spans: Sequence[Sequence[Span]]
    ) -> Float64Array:
        """Return the start logit plus the end logit of each span, with shape [question, span].

        Args:
            questions: One question per row.
            passages: One passage per row.
            spans: For each row, the candidate `(start, end)` character ranges in its passage.

        Raises:
            FairbiosError: If truncation removes a span from its passage.
        """
        encoding, inputs = self._tokenize_pairs(
            questions, passages, truncation="only_second", return_offsets_mapping=True
        )
        token_spans = np.array(
            [
                [self._find_token_span(encoding, row, span) for span in candidate_spans]
                for row, candidate_spans in enumerate(spans)
            ]
        )

        def score_batch(batch: _Inputs, rows: IndexArray) -> Tensor:
            output_indices = (token_spans[rows] + batch.tokens.offsets[:-1, None, None]).ravel()
            if self._packed_encoder:
                token_types = batch.token_types.values if batch.token_types else None
                logits = self._model.qa_outputs(
                    self._packed_encoder(batch.tokens, output_indices, token_types)
                )
            else:
                output = self._run_forward(batch)
                logits = torch.stack([output.start_logits, output.end_logits], -1)
                logits = logits.flatten(0, 1)[output_indices]
            return logits.float().view(len(rows), -1, 2, 2).diagonal(0, 2, 3).sum(-1)

        return self._run_batches(inputs, score_batch).numpy()

    def _find_token_span(self, encoding: Any, row: int, span: Span) -> Span:
        tokens = enumerate(
            zip(encoding.sequence_ids(row), encoding.offset_mapping[row], strict=True)
        )
        positions = [
            position
            for position, (sequence_id, (start, end)) in tokens
            if sequence_id == 1 and start < span[1] and span[0] < end
        ]
        if not positions:
            raise FairbiosError(
                f"The answer span {span} of passage {row} is truncated by the limit of "
                f"{self._max_tokens} tokens for {self._name}."
            )
        return positions[0], positions[-1]


load_text_classifier = lru_cache(maxsize=1)(TextClassifier)
load_question_answerer = lru_cache(maxsize=1)(QuestionAnswerer)
