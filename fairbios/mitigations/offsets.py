"""The offsets that `equal-opportunity` adds to log probabilities.

A true positive rate is linear in the decisions, so the most accurate rule for given rates
multiplies each class's probability by a linear function of the group probabilities. The offset is
the logarithm of that factor. An offset that is itself linear in the group probabilities accepts
very improbable classes where a group is likely, and loses far more accuracy for the same gap.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fairbios.mitigations.features import Float64Array
from fairbios.models.arrays import FloatArray

_MIN_PROBABILITY = 1e-20
# Bounds the penalty for the group's proxies, so that clear evidence of a class outweighs them.
_MIN_FACTOR = 0.02


class Offsets(NamedTuple):
    """The parameters of `q @ shifts + exponent * log(1 + q @ slopes)`, for group probabilities `q`.

    Attributes:
        shifts: A [group, class] array.
        slopes: A [group, class] array.
        exponent: The power of the factor, which matches it to uncalibrated probabilities.
    """

    shifts: Float64Array
    slopes: Float64Array
    exponent: float

    @classmethod
    def from_arrays(cls, arrays: dict[str, Float64Array]) -> Self:
        """Invert `to_arrays`. A saved arm may have only the shifts."""
        shifts = arrays["offsets"]
        return cls(shifts, arrays.get("slopes", 0 * shifts), arrays.get("exponent", np.ones(1))[0])

    def to_arrays(self) -> dict[str, Float64Array]:
        """Return the `DecisionRule.arrays`, whose keys are stored."""
        exponent = np.array([self.exponent])
        return {"offsets": self.shifts, "slopes": self.slopes, "exponent": exponent}

    def scale_by(self, factor: float) -> Self:
        """Return the parameters that multiply every row's offsets by `factor`."""
        return self._replace(shifts=factor * self.shifts, exponent=factor * self.exponent)

    def compute_values(self, group_probabilities: FloatArray) -> FloatArray:
        """Return the [row, class] offsets for the [row, group, class] `group_probabilities`."""
        mean_shifts, mean_slopes = (
            np.einsum("igc,gc->ic", group_probabilities, parameters.astype(np.float32))
            for parameters in (self.shifts, self.slopes)
        )
        return mean_shifts + np.float32(self.exponent) * compute_log_factors(mean_slopes)


def compute_log_factors[T: np.floating](mean_slopes: NDArray[T]) -> NDArray[T]:
    """Return `log(1 + mean_slopes)`, with the factor limited to at least `_MIN_FACTOR`."""
    return np.log(np.maximum(1 + mean_slopes, _MIN_FACTOR))


def compute_log_probabilities(probabilities: FloatArray) -> FloatArray:
    """Return the logarithm of `probabilities`, which is finite even where they are 0."""
    return np.log(np.maximum(probabilities, _MIN_PROBABILITY))
