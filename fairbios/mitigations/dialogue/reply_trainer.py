"""A trainable reply model: its likelihood loss, its fine-tuning and its output directory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from torch import Tensor
from torch.nn.functional import nll_loss

from fairbios.mitigations.encoders.method import CheckpointFactory, DebiasContext
from fairbios.mitigations.encoders.progress import (
    TRAINING_COST_FACTOR,
    log_cost_estimate,
    log_progress,
)
from fairbios.mitigations.encoders.training import TrainingPlan, run_training_plan
from fairbios.models.arrays import IndexArray, Json
from fairbios.models.device import make_training_autocast
from fairbios.models.replies.config_keys import TOKEN_LIMITS_KEY
from fairbios.models.replies.forward import compute_reply_logits
from fairbios.models.replies.model import ReplyModel, load_reply_model
from fairbios.models.replies.tokenizer import Controls
from fairbios.models.saving import save_pretrained
from fairbios.models.transformers.pretrained import get_max_positions, suppress_logging

EPOCHS = 3
LEARNING_RATE = 5e-5
# T5's weights are about ten times as large as those of other transformers.
T5_LEARNING_RATE = 5e-4
# The square root of the number of batches that `make_batches` sorts together.
_REPLY_QUANTILE_COUNT = 4

TokenPenalty = Callable[[Tensor, Tensor, IndexArray], Tensor]
"""Maps log-probabilities [token, vocabulary], targets and each token's example to a summed loss."""


@dataclass(frozen=True)
class EncodedExamples:
    """The token ids of each example's prompt and reply."""

    prompt_ids: list[list[int]]
    reply_ids: list[list[int]]

    @cached_property
    def prompt_lengths(self) -> IndexArray:
        """The token count of each prompt."""
        return np.array(list(map(len, self.prompt_ids)))

    @cached_property
    def reply_lengths(self) -> IndexArray:
        """The token count of each reply."""
        return np.array(list(map(len, self.reply_ids)))

    @property
    def lengths(self) -> IndexArray:
        """The token count of each example."""
        return self.prompt_lengths + self.reply_lengths

    def compute_sort_keys(self, *, is_causal: bool) -> IndexArray:
        """Return keys such that examples with adjacent keys need little padding in one batch.

        An encoder-decoder model pads prompts and replies separately, so its examples are sorted by
        the quantile of the reply's length, and then by the prompt's length.
        """
        if is_causal:
            return self.lengths
        fractions = np.linspace(0, 1, _REPLY_QUANTILE_COUNT, endpoint=False)
        quantiles = np.digitize(
            self.reply_lengths, np.unique(np.quantile(self.reply_lengths, fractions))
        )
        # The direction alternates, for the batches that span two quantiles.
        offsets = np.where(quantiles % 2, self.prompt_lengths, -self.prompt_lengths)
        return 2 * quantiles * (self.prompt_lengths.max() + 1) + offsets


def requires_dropout(plan: TrainingPlan) -> bool:
    """Return whether `plan` exceeds one epoch. Within one, dropout only slows training."""
    return (plan.step_count - 1) * plan.batch_size >= len(plan.example_lengths)


class ReplyTrainer:
    """A copy of the base model with float32 weights, on the run's device.

    Args:
        work: The context of the run.
        checkpoints: The checkpoint factory of the run.
    """

    def __init__(self, work: DebiasContext, checkpoints: CheckpointFactory) -> None:
        self._work, self._checkpoints = work, checkpoints
        base = load_reply_model(
            work.source, work.model_options.device, trainable=True, max_reply_tokens=1
        )
        self.network = network = base.network
        self.autocast = make_training_autocast(work.model_options.precision, network.device)
        self.learning_rate: float = work.options["learning_rate"] or (
            T5_LEARNING_RATE if "t5" in network.config.model_type else LEARNING_RATE
        )
        max_reply_tokens = work.options["max_reply_tokens"]
        if max_positions := get_max_positions(network):
            max_reply_tokens = min(max_reply_tokens, max_positions // 2)
        limits = {
            "max_message_tokens": work.options["max_tokens"],
            "max_reply_tokens": max_reply_tokens,
        }
        setattr(network.config, TOKEN_LIMITS_KEY, limits)
        self.model = ReplyModel(network, base.tokenizer.hf_tokenizer, **limits)

    def encode_examples(self, table: pl.DataFrame, controls: Controls = None) -> EncodedExamples:
        """Tokenize the `message` and `reply` columns of `table`."""
        return EncodedExamples(
            self.model.encode_prompts(table["message"].to_list(), controls),
            self.model.tokenizer.encode_replies(table["reply"].to_list()),
        )

    def compute_likelihood_loss(
        self, examples: EncodedExamples, rows: IndexArray, penalty: TokenPenalty | None = None
    ) -> Tensor:
        """Return the cross-entropy per reply token of the `examples` at `rows`, plus `penalty`.

        The divisor is the expected token count of a batch. The actual count would give more weight
        to short replies, which are batched together.
        """
        batch = self.model.collate(
            [examples.prompt_ids[row] for row in rows], [examples.reply_ids[row] for row in rows]
        )
        with self.autocast:
            logits = compute_reply_logits(self.network, batch)
        log_probabilities, targets = logits.float().log_softmax(1), batch.targets
        loss = nll_loss(log_probabilities, targets, reduction="sum")
        if penalty:
            loss += penalty(log_probabilities, targets, rows.repeat(examples.reply_lengths[rows]))
        return loss / (len(rows) * examples.reply_lengths.mean())

    def fine_tune(
        self,
        table: pl.DataFrame,
        controls: Controls = None,
        penalty: TokenPenalty | None = None,
        *,
        is_last_stage: bool = True,
    ) -> Json:
        """Maximise the likelihood of the replies in `table`, and return the training summary."""
        work, examples = self._work, self.encode_examples(table, controls)
        plan = TrainingPlan.from_options(work, examples.lengths, EPOCHS, work.options["batch_size"])
        log_cost_estimate(
            work,
            f"Fine-tuning for {plan}",
            TRAINING_COST_FACTOR * plan.token_count,
            self.network.num_parameters(),
        )
        plan = replace(
            plan,
            example_lengths=examples.compute_sort_keys(is_causal=self.model.tokenizer.is_causal),
            learning_rate=self.learning_rate,
            checkpoints_last_step=not is_last_stage,
        )

        def compute_loss(rows: IndexArray) -> Tensor:
            self.network.train(requires_dropout(plan))
            return self.compute_likelihood_loss(examples, rows, penalty)

        summary = run_training_plan(work, self._checkpoints, plan, self.network, compute_loss)
        return summary | {"learning_rate": self.learning_rate}

    def measure_perplexity(self, table: pl.DataFrame, controls: Controls = None) -> Json:
        """Return the perplexity of the replies in `table`, which is None if it is empty."""
        perplexity = None
        if table.height:
            messages, replies = table["message"].to_list(), table["reply"].to_list()
            log_progress("Scoring %s held-out replies.", f"{table.height:,}")
            perplexity = self.model.score_replies(messages, replies, controls).perplexity
            log_progress("Their perplexity is %.2f.", perplexity)
        return {"validation_examples": table.height, "validation_perplexity": perplexity}

    def save_model(self, directory: Path) -> None:
        """Write the network and its tokenizer into `directory`."""
        with suppress_logging():
            save_pretrained(self.network.cpu(), directory)
            self.model.tokenizer.hf_tokenizer.save_pretrained(directory)
