"""The storage interface for training checkpoints."""

from typing import Protocol


class Checkpoint(Protocol):
    """Storage for one blob: the latest state of one training run, in safetensors format."""

    @property
    def every_seconds(self) -> float:
        """The minimum interval between writes."""

    def read(self) -> bytes | None:
        """Return the latest state, or None if there is none."""

    def write(self, state: bytes) -> None:
        """Replace the state atomically: `read` must never return a partial write."""
