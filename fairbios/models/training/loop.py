"""The training loop, for any torch module and any mini-batch loss.

All randomness is derived from the seed and the step number, and the learning rate from the step
number. A checkpoint therefore needs only tensors and a few counters to resume exactly.
"""

import json
import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn
from torch.optim.adamw import adamw

from fairbios.errors import FairbiosError
from fairbios.models.arrays import IndexArray, Json
from fairbios.models.batching import MicroBatchRunner, make_batches
from fairbios.models.options import Options
from fairbios.models.training.checkpoint import Checkpoint
from fairbios.models.training.networks import copy_state_dict

log = logging.getLogger(__name__)

_WARMUP_FRACTION = 0.06
_EARLY_STOPPING_PATIENCE = 3
_ADAMW_OPTIONS: Json = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.01}
_ADAMW_OPTIONS |= {"fused": True, "amsgrad": False, "maximize": False}


@dataclass(frozen=True)
class TrainingHyperparameters:
    """The epoch count, peak learning rate and batch size of a training run."""

    epochs: int
    learning_rate: float
    batch_size: int
    min_step_count: int
    """On a small dataset, `apply_options` reduces the batch size to reach about this many steps."""

    def apply_options(self, options: Options, row_count: int) -> Self:
        """Return these defaults adapted to `row_count` training rows, overridden by `options`."""
        epochs = options.epochs or self.epochs
        max_batch_size = max(row_count * epochs // self.min_step_count, 8)
        return replace(
            self,
            epochs=epochs,
            learning_rate=options.learning_rate or self.learning_rate,
            batch_size=options.batch_size or min(self.batch_size, max_batch_size),
        )

    def to_record(self) -> Json:
        """Return the values under the keys that checkpoint digests hash."""
        record = asdict(self)
        record["least_steps"] = record.pop("min_step_count")
        return record


@dataclass(frozen=True)
class TrainingObjective:
    """A module and the losses with which it is trained and validated."""

    module: nn.Module
    """Its parameters with `requires_grad` are trained. Its entire state is checkpointed."""
    compute_loss: Callable[[IndexArray], Tensor]
    """Returns the mean loss of the examples at these indices, which may be a micro-batch."""
    lengths: IndexArray
    """The length of each example, to batch examples of similar length."""
    compute_validation_loss: Callable[[], float] | None = None
    """Called after each epoch, for early stopping. The best epoch's state is kept."""
    learning_rates_by_prefix: Mapping[str, float] = field(default_factory=dict)
    """Peak learning rates by parameter name prefix. Each group's gradient is clipped separately."""
    checkpoints_last_step: bool = False
    """Whether to checkpoint the finished run, so that resuming a later stage skips it."""


@dataclass
class _Progress:
    """The counters that a checkpoint stores."""

    run_digest: str
    """Identifies the model, seed and examples, so that no other run's checkpoint is resumed."""
    step: int = 0
    validation_losses: list[float] = field(default_factory=list)

    @classmethod
    def from_record(cls, record: Json) -> Self:
        return cls(record["run"], record["step"], record["validation_losses"])

    def to_record(self) -> Json:
        return {
            "run": self.run_digest,
            "step": self.step,
            "validation_losses": self.validation_losses,
        }

    @property
    def best_epoch(self) -> int:
        return int(np.argmin(self.validation_losses)) + 1

    @property
    def should_stop_early(self) -> bool:
        epoch_count = len(self.validation_losses)
        return epoch_count > 0 and epoch_count - self.best_epoch >= _EARLY_STOPPING_PATIENCE


def train_module(
    objective: TrainingObjective,
    hyperparameters: TrainingHyperparameters,
    seed: int,
    checkpoint: Checkpoint | None = None,
    run_digest: str = "",
) -> Json:
    """Train `objective.module` in place, using AdamW with warmup and linear decay.

    Args:
        objective: The module and its losses.
        hyperparameters: The epoch count, peak learning rate and batch size.
        seed: The seed of the batch order and of dropout.
        checkpoint: Storage for periodic checkpoints, from which training resumes.
        run_digest: Identifies everything that determines the result. A checkpoint with a different
            digest is ignored.

    Returns:
        The training summary.

    Raises:
        FairbiosError: If training diverges, or memory runs out on a single example.
    """
    trainer = _Trainer(objective, hyperparameters, seed, _Progress(run_digest))
    with use_seed(trainer.device, seed):
        return trainer.train(checkpoint)


class _Trainer:
    """The optimiser state and progress of one training run."""

    def __init__(
        self,
        objective: TrainingObjective,
        hyperparameters: TrainingHyperparameters,
        seed: int,
        progress: _Progress,
    ) -> None:
        self.objective = objective
        self.module = objective.module
        self.hyperparameters = hyperparameters
        self.seed = seed
        self.progress = progress
        self.steps_per_epoch = math.ceil(len(objective.lengths) / hyperparameters.batch_size)
        self.step_count = hyperparameters.epochs * self.steps_per_epoch
        self.parameters = {
            name: tensor for name, tensor in self.module.named_parameters() if tensor.requires_grad
        }
        self.device = next(iter(self.parameters.values())).device
        self.names_by_prefix: dict[str, list[str]] = {}
        for name in self.parameters:
            prefix = next(filter(name.startswith, objective.learning_rates_by_prefix), "")
            self.names_by_prefix.setdefault(prefix, []).append(name)
        # AdamW's first moments, second moments and step counts, under their checkpoint keys.
        self.optimizer_state: dict[str, dict[str, Tensor]] = {
            "mean": {name: torch.zeros_like(tensor) for name, tensor in self.parameters.items()},
            "square": {name: torch.zeros_like(tensor) for name, tensor in self.parameters.items()},
            "steps": {name: tensor.new_zeros(()) for name, tensor in self.parameters.items()},
        }
        self.micro_batch_runner = MicroBatchRunner()
        self.best_state: dict[str, Tensor] = {}

    def train(self, checkpoint: Checkpoint | None) -> Json:
        if checkpoint and (state := checkpoint.read()):
            self._restore_state(state)
        objective, hyperparameters, progress = self.objective, self.hyperparameters, self.progress
        last_save_time = time.monotonic()
        while progress.step < self.step_count and not progress.should_stop_early:
            epoch, first_batch_index = divmod(progress.step, self.steps_per_epoch)
            rng = np.random.default_rng([self.seed, epoch])
            batches = make_batches(objective.lengths, hyperparameters.batch_size, shuffle=rng)
            for batch in batches[first_batch_index:]:
                self._train_batch(batch)
                if objective.compute_validation_loss and progress.step % self.steps_per_epoch == 0:
                    self._validate_epoch(objective.compute_validation_loss)
                if checkpoint and (
                    time.monotonic() - last_save_time >= checkpoint.every_seconds
                    or (objective.checkpoints_last_step and progress.step == self.step_count)
                ):
                    checkpoint.write(self._serialise_state())
                    last_save_time = time.monotonic()
            if not all(tensor.isfinite().all() for tensor in self.parameters.values()):
                raise FairbiosError(
                    "Training diverged to NaN or infinite weights. Lower the model option "
                    f"learning_rate from {hyperparameters.learning_rate:g}."
                )
            log.debug("Finished epoch %d of at most %d", epoch + 1, hyperparameters.epochs)
        self.module.eval().zero_grad()
        if self.best_state:
            self.module.load_state_dict(self.best_state)
        epoch_count = progress.step // self.steps_per_epoch
        return {
            "epochs": epoch_count,
            "best_epoch": progress.best_epoch if self.best_state else epoch_count,
            "validation_loss": min(progress.validation_losses, default=None),
            "batch_size": hyperparameters.batch_size,
            "learning_rate": hyperparameters.learning_rate,
        }

    def _train_batch(self, batch: IndexArray) -> None:
        step, step_count = self.progress.step, self.step_count
        warmup_factor = (step + 1) / math.ceil(_WARMUP_FRACTION * step_count)
        schedule_factor = min(warmup_factor, (step_count - step) / step_count)
        self.micro_batch_runner.run(self._accumulate_gradients, batch)
        default_rate = self.hyperparameters.learning_rate
        for prefix, names in self.names_by_prefix.items():
            peak_rate = self.objective.learning_rates_by_prefix.get(prefix, default_rate)
            self._step_optimizer(names, schedule_factor * peak_rate)
        self.progress.step += 1

    @torch.no_grad()
    def _step_optimizer(self, names: list[str], learning_rate: float) -> None:
        """Clip and apply the gradients of the parameters in `names`.

        This uses the functional AdamW, as the class takes seconds to import torch's compiler.
        """
        grads = {name: grad for name in names if (grad := self.parameters[name].grad) is not None}
        groups: list[Mapping[str, Tensor]] = [self.parameters, *self.optimizer_state.values()]
        parameters, means, squares, steps = ([group[name] for name in grads] for group in groups)
        if parameters:
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            options: dict[str, Any] = _ADAMW_OPTIONS | {"lr": learning_rate}
            adamw(parameters, list(grads.values()), means, squares, [], steps, **options)

    def _accumulate_gradients(self, micro_batches: list[IndexArray]) -> None:
        _seed_generators(self.device, self.seed, self.progress.step + 1)
        self.module.train().zero_grad()
        row_count = sum(map(len, micro_batches))
        for micro_batch in micro_batches:
            (self.objective.compute_loss(micro_batch) * (len(micro_batch) / row_count)).backward()

    @torch.no_grad()
    def _validate_epoch(self, compute_validation_loss: Callable[[], float]) -> None:
        self.module.eval()
        self.progress.validation_losses.append(compute_validation_loss())
        if self.progress.best_epoch == len(self.progress.validation_losses):
            self.best_state = copy_state_dict(self.module)

    def _serialise_state(self) -> bytes:
        groups = {
            "network": copy_state_dict(self.module),
            "best": self.best_state,
            **self.optimizer_state,
        }
        progress_json = bytearray(json.dumps(self.progress.to_record()).encode())
        state = {
            f"{group}/{name}": tensor.cpu().contiguous()
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }
        return save({"progress/json": torch.frombuffer(progress_json, dtype=torch.uint8), **state})

    def _restore_state(self, serialised_state: bytes) -> None:
        try:
            state = load(serialised_state)
        except SafetensorError:
            log.warning("Ignoring a corrupt checkpoint")
            return
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in state.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor
        progress_json = groups.pop("progress")["json"].numpy().tobytes()
        progress = _Progress.from_record(json.loads(progress_json))
        if progress.run_digest != self.progress.run_digest:
            log.warning("Ignoring a checkpoint of another model, seed or dataset")
            return
        log.info("Resuming training at step %d", progress.step)
        self.progress = progress
        self.module.load_state_dict(groups.pop("network"))
        self.best_state = groups.pop("best", {})
        for group, tensors in self.optimizer_state.items():
            for name, tensor in tensors.items():
                tensor.copy_(groups[group][name])


def _seed_generators(device: torch.device, *entropy: int) -> None:
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type != "cpu":
        torch.manual_seed(seed)


@contextmanager
def use_seed(device: torch.device, seed: int) -> Iterator[None]:
    """Seed torch and make it deterministic. Restore the caller's state and settings on exit."""
    if device.type != "cuda":
        with torch.random.fork_rng([]):
            _seed_generators(device, seed)
            yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    previous_mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("error")
    try:
        with torch.random.fork_rng([device]):
            _seed_generators(device, seed)
            yield
    finally:
        torch.set_deterministic_debug_mode(previous_mode)
