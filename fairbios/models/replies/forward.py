"""Teacher-forced forward passes of a reply model, with or without gradients."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairbios.models.replies.tokenizer import ReplyTokenizer
from fairbios.models.words import RaggedArray

IGNORED_LABEL = -100


class ReplyBatch(NamedTuple):
    """Prompts and replies, padded on the right."""

    inputs: dict[str, Tensor]
    """The keyword arguments of the network."""
    labels: Tensor
    """[row, position]: the token that each output position predicts, or `IGNORED_LABEL`. They are
    already shifted, so they are not the `labels` argument of a causal transformers model."""

    @property
    def label_mask(self) -> Tensor:
        """[row, position]: whether the position predicts a reply token."""
        return self.labels != IGNORED_LABEL

    @property
    def targets(self) -> Tensor:
        """The reply tokens of all rows, concatenated."""
        return self.labels[self.label_mask]


def pad_token_ids(
    id_lists: Sequence[Sequence[int]], device: torch.device, value: int = 0
) -> tuple[Tensor, Tensor]:
    """Return `id_lists` padded on the right with `value`, and the attention mask."""
    ids, mask = RaggedArray.from_lists(id_lists).to_padded(value)
    return torch.from_numpy(ids).long().to(device), torch.from_numpy(mask).long().to(device)


def collate_replies(
    tokenizer: ReplyTokenizer,
    prompt_ids: Sequence[Sequence[int]],
    reply_ids: Sequence[Sequence[int]],
    device: torch.device,
) -> ReplyBatch:
    """Return the batch in which each of `reply_ids` answers the matching `prompt_ids`."""
    if tokenizer.is_causal:
        pairs = list(zip(prompt_ids, reply_ids, strict=True))
        input_ids, mask = pad_token_ids([[*prompt, *reply[:-1]] for prompt, reply in pairs], device)
        labels = [[*[IGNORED_LABEL] * (len(prompt) - 1), *reply] for prompt, reply in pairs]
        inputs = {"input_ids": input_ids, "attention_mask": mask}
        return ReplyBatch(inputs, pad_token_ids(labels, device, IGNORED_LABEL)[0])
    input_ids, mask = pad_token_ids(prompt_ids, device)
    decoder_ids = [[tokenizer.decoder_start_id, *reply[:-1]] for reply in reply_ids]
    inputs = {"input_ids": input_ids, "attention_mask": mask}
    inputs["decoder_input_ids"] = pad_token_ids(decoder_ids, device)[0]
    return ReplyBatch(inputs, pad_token_ids(reply_ids, device, IGNORED_LABEL)[0])


def compute_reply_logits(network: Any, batch: ReplyBatch) -> Tensor:
    """Return the [token, vocabulary] logits of `batch.targets`.

    The output layer is a large part of the cost, and skips the prompt and the padding.
    """
    with select_head_positions(network, batch.label_mask):
        return network(**batch.inputs, use_cache=False).logits[0]


@contextmanager
def select_head_positions(network: Any, index: Any) -> Iterator[None]:
    """Make the output layer of `network` read only `states[index]`, as a batch of one row."""
    hook = network.get_output_embeddings().register_forward_pre_hook(
        lambda _, arguments: (arguments[0][index][None],)
    )
    try:
        yield
    finally:
        hook.remove()
