"""Logging of a debiasing method's estimated cost and its progress."""

import logging
import time
from datetime import timedelta

from fairbios.mitigations.encoders.method import DebiasContext

log = logging.getLogger("fairbios.debias")

LOG_INTERVAL_SECONDS = 30
TRAINING_COST_FACTOR = 3
"""The approximate cost of a training token, relative to an inference token."""
# Float32 throughput of one core of a recent CPU: 500 BERT-base tokens per second.
_MULTIPLICATIONS_PER_SECOND = 4.25e10


def log_progress(message: str, *values: object) -> None:
    """Log `message % values` at INFO level, adding a stderr handler if there is no handler."""
    # Worker processes configure no logging, and hours without output would look like a hang.
    if not log.hasHandlers():
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
    log.info(message, *values)


def log_cost_estimate(
    context: DebiasContext, description: str, token_count: float, parameter_count: int | None = None
) -> None:
    """Log the cost of a run and, on a CPU, its estimated duration.

    Args:
        context: The context of the run.
        description: What the run is about to do.
        token_count: The cost of the entire run, in inference tokens.
        parameter_count: The weights that a token multiplies. Defaults to those of the layers.
    """
    import torch

    from fairbios.models.device import select_device
    from fairbios.models.transformers.pretrained import load_config

    device, config = select_device(context.model_options.device), load_config(context.source)
    log_progress("%s: about %s inference tokens on %s.", description, f"{token_count:,.0f}", device)
    layer_count, hidden_size = (
        getattr(config, name, 0) for name in ("num_hidden_layers", "hidden_size")
    )
    core_count = torch.get_num_threads()
    parameter_count = parameter_count or 12 * layer_count * hidden_size**2
    seconds = token_count * parameter_count / _MULTIPLICATIONS_PER_SECOND / core_count
    if device.type == "cpu" and seconds >= 1:
        size_options = [
            name
            for name in context.options
            if name.startswith(("sentences", "prompt")) or name.endswith("steps")
        ]
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in size_options)
        log_progress(
            "Estimated duration: %s on %d CPU core%s. To reduce it, lower %s. "
            "An interrupted run resumes from its checkpoints.",
            *(_round_duration(seconds), core_count, "s" * (core_count > 1), flags),
        )


class ProgressLogger:
    """A logger of the completed count and remaining time, once per `LOG_INTERVAL_SECONDS`."""

    def __init__(self, label: str, total: int) -> None:
        self._label, self._total = label, total
        self._last_log_time = time.monotonic()
        self._first_sample: tuple[float, int] | None = None

    def __call__(self, completed_count: int) -> None:
        """Record progress. Do not call it for restored items, which would inflate the rate."""
        now = time.monotonic()
        start_time, start_count = self._first_sample = self._first_sample or (now, completed_count)
        if (
            now - self._last_log_time >= LOG_INTERVAL_SECONDS
            and start_count < completed_count < self._total
        ):
            self._last_log_time = now
            remaining_seconds = (
                (self._total - completed_count)
                * (now - start_time)
                / (completed_count - start_count)
            )
            log_progress(
                "%s: %s of %s, %s remaining",
                self._label,
                f"{completed_count:,}",
                f"{self._total:,}",
                _round_duration(remaining_seconds),
            )


def _round_duration(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
