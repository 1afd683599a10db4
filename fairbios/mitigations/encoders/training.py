"""Training of a debiasing method's loss for a fixed number of steps."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from fairbios.mitigations.encoders.method import CheckpointFactory, DebiasContext
from fairbios.mitigations.encoders.progress import ProgressLogger, log_progress
from fairbios.models.arrays import IndexArray, Json
from fairbios.models.training.loop import TrainingHyperparameters, TrainingObjective, train_module

_LOSS_BIN_COUNT = 10


@dataclass(frozen=True)
class TrainingPlan:
    """The example lengths, step count and batch size of a training run."""

    example_lengths: IndexArray
    """The token count of each example."""
    step_count: int
    batch_size: int
    name: str = "training"
    """The name of the checkpoint, which distinguishes the stages of one method."""
    learning_rate: float | None = None
    """Overrides the option `learning_rate`."""
    learning_rates_by_prefix: Mapping[str, float] = field(default_factory=dict)
    """As in `TrainingObjective`, like `checkpoints_last_step`."""
    checkpoints_last_step: bool = False

    @classmethod
    def from_options(
        cls, context: DebiasContext, lengths: IndexArray, epochs: int, batch_size: int
    ) -> TrainingPlan:
        """Return a plan for `epochs` and `batch_size`, unless the options override them."""
        effective_batch_size = min(context.options["batch_size"] or batch_size, len(lengths))
        return cls(
            lengths,
            context.options["steps"] or math.ceil(epochs * len(lengths) / effective_batch_size),
            effective_batch_size,
        )

    @property
    def token_count(self) -> float:
        """The estimated number of training tokens."""
        return self.step_count * self.batch_size * float(self.example_lengths.mean())

    def __str__(self) -> str:
        return f"{self.step_count:,} steps of {self.batch_size:,}"


class _LossRecorder(nn.Module):
    """A wrapper that keeps the loss history in buffers, so that checkpoints include it."""

    # The example count and loss sum per bin. The names are `state_dict` keys in checkpoints.
    examples: Tensor
    losses: Tensor

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.register_buffer("examples", torch.zeros(_LOSS_BIN_COUNT, dtype=torch.int64))
        self.register_buffer("losses", torch.zeros(_LOSS_BIN_COUNT, dtype=torch.float64))


def run_training_plan(
    context: DebiasContext,
    checkpoints: CheckpointFactory,
    plan: TrainingPlan,
    module: nn.Module,
    compute_loss: Callable[[IndexArray], Tensor],
) -> Json:
    """Train `module` in place, resuming from a checkpoint if there is one.

    Args:
        context: The context of the run, for the seed and the learning rate.
        checkpoints: The checkpoint factory of the run.
        plan: The examples, step count and batch size.
        module: The module to train.
        compute_loss: Returns the mean loss of the examples at the given indices.

    Returns:
        A summary with the step count, the batch size and the mean loss in each tenth of the run.
    """
    total_example_count = plan.step_count * plan.batch_size
    rng = context.rng
    example_count = len(plan.example_lengths)
    permutations = [
        rng.permutation(example_count)
        for _ in range(math.ceil(total_example_count / example_count))
    ]
    order = np.concatenate(permutations)[:total_example_count]
    recorder = _LossRecorder(module)
    progress = ProgressLogger(f"{plan.name.capitalize()} steps", plan.step_count)

    def compute_and_record_loss(rows: IndexArray) -> Tensor:
        processed_count = int(recorder.examples.sum())
        progress(processed_count // plan.batch_size)
        loss = compute_loss(order[rows])
        bin_index = min(
            processed_count * _LOSS_BIN_COUNT // total_example_count, _LOSS_BIN_COUNT - 1
        )
        recorder.examples[bin_index] += len(rows)
        recorder.losses[bin_index] += loss.item() * len(rows)
        return loss

    hyperparameters = TrainingHyperparameters(
        1, plan.learning_rate or context.options["learning_rate"], plan.batch_size, plan.step_count
    )
    objective = TrainingObjective(
        recorder,
        compute_and_record_loss,
        plan.example_lengths[order],
        learning_rates_by_prefix={
            f"module.{prefix}": rate for prefix, rate in plan.learning_rates_by_prefix.items()
        },
        checkpoints_last_step=plan.checkpoints_last_step,
    )
    recorder.register_load_state_dict_post_hook(
        lambda *_: log_progress(
            "Resuming at step %d.", int(recorder.examples.sum()) // plan.batch_size
        )
    )
    train_module(objective, hyperparameters, context.settings.seed, checkpoints(plan.name))
    losses = (recorder.losses / recorder.examples)[recorder.examples > 0]
    return {"steps": plan.step_count, "batch_size": plan.batch_size, "losses": losses.tolist()}
