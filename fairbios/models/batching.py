"""Groups rows into batches for encoding, training and prediction."""

from collections.abc import Callable

import numpy as np
import torch

from fairbios.errors import FairbiosError
from fairbios.models.arrays import IndexArray

# Training sorts by length only within a bucket of this many batches, so that batches stay random.
_BATCHES_PER_BUCKET = 16
_CPU_TOKEN_BUDGET = 1024
_GPU_TOKEN_BUDGET = 65536


def get_token_budget(device: torch.device) -> int:
    """Return the maximum token count of an inference batch.

    A CPU is fastest when the batch fits in its cache, and a GPU when the batch saturates it.
    """
    return _CPU_TOKEN_BUDGET if device.type == "cpu" else _GPU_TOKEN_BUDGET


def make_batches(
    lengths: IndexArray,
    max_size: int,
    *,
    padded: bool = True,
    shuffle: np.random.Generator | None = None,
) -> list[IndexArray]:
    """Group rows of similar length into batches, longest first.

    Args:
        lengths: The token count of each row.
        max_size: The maximum token count of a batch; a longer row forms a batch of its own.
            With `shuffle`, the maximum row count instead.
        padded: Whether padding to the longest row of the batch counts towards `max_size`.
        shuffle: For training, the generator that randomises the batches and their order.

    Returns:
        The row indices of each batch. Every row is in exactly one batch.
    """
    if shuffle is not None:
        order = shuffle.permutation(len(lengths))
        bucket_indices = np.arange(len(order)) // (_BATCHES_PER_BUCKET * max_size)
        order = order[np.lexsort((-lengths[order], bucket_indices))]
        batches = np.split(order, range(max_size, len(order), max_size))
        return [batches[index] for index in shuffle.permutation(len(batches))]
    order = np.argsort(-lengths, kind="stable")
    sorted_lengths = np.maximum(lengths[order], 1)
    end_offsets = sorted_lengths.cumsum()
    batches, start = [], 0
    while start < len(order):
        if padded:
            end = start + max_size // int(sorted_lengths[start])
        else:
            max_offset = end_offsets[start] - sorted_lengths[start] + max_size
            end = int(np.searchsorted(end_offsets, max_offset, side="right"))
        batches.append(order[start : max(end, start + 1)])
        start += len(batches[-1])
    return batches


def make_equal_length_batches(lengths: IndexArray, token_budget: int) -> list[IndexArray]:
    """Group rows of equal length, which need no padding, into batches within `token_budget`."""
    groups = (np.flatnonzero(lengths == length) for length in np.unique(lengths))
    return [
        row_indices[batch]
        for row_indices in groups
        for batch in make_batches(lengths[row_indices], token_budget)
    ]


class MicroBatchRunner:
    """A runner that splits batches into micro-batches after out-of-memory errors.

    `micro_batch_count` doubles after each such error, and applies to all later batches.
    """

    def __init__(self) -> None:
        self.micro_batch_count = 1

    def run[T](self, process: Callable[[list[IndexArray]], T], batch: IndexArray) -> T:
        """Return the result of `process` on the list of all micro-batches of `batch`.

        `process` must be safe to retry.

        Raises:
            FairbiosError: If memory runs out with one row per micro-batch.
        """
        while True:
            try:
                return process(np.array_split(batch, min(self.micro_batch_count, len(batch))))
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                if self.micro_batch_count >= len(batch):
                    raise FairbiosError(
                        "Out of memory on a single row. Lower max_tokens, or use a smaller model."
                    ) from error
            # Inside the except block, the traceback still references the failed attempt's tensors.
            self.micro_batch_count *= 2
            torch.cuda.empty_cache()


def _is_out_of_memory(error: Exception) -> bool:
    # The CPU and MPS allocators raise a plain RuntimeError.
    message_matches = "can't allocate memory" in str(error) or "out of memory" in str(error)
    return message_matches or isinstance(error, torch.OutOfMemoryError | MemoryError)
