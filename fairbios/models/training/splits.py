"""The validated training and validation examples of a fit."""

from dataclasses import dataclass

from fairbios.models.arrays import FloatArray, IndexArray, ModelInputs


@dataclass(frozen=True)
class Split:
    """Validated examples: `targets[i]` is the correct output index for `inputs[row_indices[i]]`."""

    inputs: ModelInputs
    row_indices: IndexArray
    targets: IndexArray
    weights: FloatArray | None = None
    """One weight per target, with a mean of 1."""


@dataclass(frozen=True)
class TrainingSplits:
    """The splits of one fit. Their targets are in `range(output_count)`."""

    train: Split
    validation: Split | None
    output_count: int
