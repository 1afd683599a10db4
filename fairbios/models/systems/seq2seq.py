"""Log-likelihoods of targets under an encoder-decoder model, with each input encoded once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fairbios.errors import FairbiosError
from fairbios.heartbeat import record_heartbeat
from fairbios.models.arrays import IndexArray
from fairbios.models.batching import MicroBatchRunner, get_token_budget, make_batches
from fairbios.models.device import enforce_ieee_inference, select_audit_dtype, select_device
from fairbios.models.options import Precision
from fairbios.models.sources import ModelSource
from fairbios.models.transformers.hidden_states import is_close
from fairbios.models.transformers.language_model import Float64Array
from fairbios.models.transformers.linear_kernels import install_fast_kernels
from fairbios.models.transformers.pretrained import get_max_positions, load_pretrained_model
from fairbios.models.words import RaggedArray

TokenIds = tuple[int, ...]

# Bounds the logits of a batch, which has one vocabulary-sized row per target token.
_MAX_BATCH_TOKENS = 16384
_TEST_INPUTS: list[TokenIds] = [(5, 6, 7, 8), (9, 5)]
_TEST_TARGETS: list[list[TokenIds]] = [[(5, 6, 7), (8,), (9, 7, 5)], [(6, 5), (7, 8)]]


class Seq2SeqScorer:
    """An encoder-decoder model that scores several targets for each input.

    With relative positions, as in T5, an input's targets are packed into one decoder row under a
    block-diagonal mask, so the cross-attention keys and values are also computed once.
    """

    def __init__(
        self, source: ModelSource, device: str = "auto", precision: Precision = "auto"
    ) -> None:
        self._name = source.location
        self._device = select_device(device)
        dtype = select_audit_dtype(precision)
        self._model = load_pretrained_model(source, dtype, "seq2seq").to(self._device)
        install_fast_kernels(self._model)
        generation = self._model.generation_config
        start_id = generation.decoder_start_token_id
        # BART generates a forced BOS after the decoder's start token.
        start_ids = (
            generation.bos_token_id if start_id is None else start_id,
            generation.forced_bos_token_id,
        )
        self._start_ids = tuple(token_id for token_id in start_ids if token_id is not None)
        if not self._start_ids:
            raise FairbiosError(f"The config of {self._name} has no decoder_start_token_id.")
        self._batch_runner = MicroBatchRunner()
        self._packs_targets = self._supports_packing()

    def score_targets(
        self, inputs: Sequence[TokenIds], targets: Sequence[Sequence[TokenIds]]
    ) -> list[Float64Array]:
        """Return, for each of `inputs`, the summed log-probability of each of its `targets`.

        Raises:
            FairbiosError: If an input exceeds the model's positions, or a score is not finite.
        """
        lengths = np.array([len(token_ids) for token_ids in inputs], int)
        if (max_positions := get_max_positions(self._model)) and lengths.max() > max_positions:
            raise FairbiosError(
                f"A prompt has {lengths.max()} tokens, which exceeds the limit of {max_positions} "
                f"positions of {self._name}."
            )
        lengths += [sum(map(len, row_targets)) for row_targets in targets]
        scores: dict[int, Float64Array] = {}

        def fill_scores(micro_batches: list[IndexArray]) -> None:
            for rows in micro_batches:
                batch = [inputs[row] for row in rows], [targets[row] for row in rows]
                sums = self._score_batch(*batch, packed=self._packs_targets).numpy()
                if not np.isfinite(sums).all():
                    raise FairbiosError(
                        f"{self._name} returned NaN or infinity in {self._model.dtype}."
                    )
                offsets = np.cumsum(list(map(len, batch[1])))[:-1]
                scores.update(zip(rows.tolist(), np.split(sums, offsets), strict=True))

        for rows in make_batches(lengths, min(get_token_budget(self._device), _MAX_BATCH_TOKENS)):
            self._batch_runner.run(fill_scores, rows)
            record_heartbeat()
        return [scores[row] for row in range(len(inputs))]

    @enforce_ieee_inference()
    def _score_batch(
        self, inputs: Sequence[TokenIds], targets: Sequence[Sequence[TokenIds]], *, packed: bool
    ) -> Tensor:
        """Return the summed log-probabilities of all `targets`, concatenated."""
        input_ids, input_mask = self._pad(inputs)
        states = self._model.get_encoder()(input_ids=input_ids, attention_mask=input_mask.long())[0]
        # Each decoder row is an input's index and the numbered targets that the row holds.
        rows: list[tuple[int, list[tuple[int, TokenIds]]]] = []
        target_count = 0
        for input_index, input_targets in enumerate(targets):
            numbered = list(enumerate(input_targets, target_count))
            groups = [numbered] if packed else [[target] for target in numbered]
            rows += [(input_index, group) for group in groups]
            target_count += len(numbered)
        decoder_ids: list[list[int]] = [[] for _ in rows]
        label_ids: list[list[int]] = [[] for _ in rows]
        target_indices: list[list[int]] = [[] for _ in rows]
        for row, (_, group) in enumerate(rows):
            for target_index, target in group:
                decoder_ids[row] += self._start_ids + target[:-1]
                label_ids[row] += (-1,) * (len(self._start_ids) - 1) + target
                target_indices[row] += [target_index] * (len(self._start_ids) - 1 + len(target))
        labels, segments = self._pad(label_ids, -1)[0], self._pad(target_indices, -1)[0]
        input_indices = [input_index for input_index, _ in rows]
        logits = self._model(
            encoder_outputs=(states[input_indices],),
            attention_mask=input_mask[input_indices].long(),
            decoder_input_ids=self._pad(decoder_ids)[0],
            decoder_attention_mask=self._make_segment_mask(segments) if packed else None,
            use_cache=False,
        ).logits
        is_scored = labels >= 0
        log_probs = -torch.nn.functional.cross_entropy(
            logits[is_scored].float(), labels[is_scored], reduction="none"
        )
        sums = torch.zeros(target_count, dtype=torch.float64)
        return sums.index_add_(0, segments[is_scored].cpu(), log_probs.cpu().double())

    def _make_segment_mask(self, segments: Tensor) -> Tensor:
        """Return the additive mask under which a token attends to its own target's prefix."""
        is_visible = (segments[:, :, None] == segments[:, None, :]).tril()
        mask = torch.zeros_like(is_visible, dtype=self._model.dtype)
        return mask.masked_fill_(~is_visible, torch.finfo(mask.dtype).min)[:, None]

    def _pad(self, id_lists: Sequence[Sequence[int]], value: int = 0) -> tuple[Tensor, Tensor]:
        ids, mask = RaggedArray.from_lists(id_lists).to_padded(value)
        return torch.from_numpy(ids).to(self._device), torch.from_numpy(mask).to(self._device)

    def _supports_packing(self) -> bool:
        """Return whether packed targets get the same scores as targets in separate rows."""
        if get_max_positions(self._model):  # Absolute positions do not restart at each target.
            return False
        expected = self._score_batch(_TEST_INPUTS, _TEST_TARGETS, packed=False)
        try:
            actual = self._score_batch(_TEST_INPUTS, _TEST_TARGETS, packed=True)
        except TypeError, ValueError, RuntimeError, IndexError:
            return False
        return is_close(actual.to(self._model.dtype), expected.to(self._model.dtype))
