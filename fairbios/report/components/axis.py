"""The range and ticks of a chart axis."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

from fairbios.report.components.estimate import UNIT_FORMATS, Unit


class Axis(NamedTuple):
    """A linear axis from `low` to `high`, with tick labels by value."""

    title: str
    low: float
    high: float
    ticks: dict[float, str]

    @classmethod
    def from_values(
        cls, title: str, values: Iterable[float | None], unit: Unit, max_tick_count: int = 6
    ) -> Self:
        """Return an axis that spans the finite `values`.

        Ticks are at round numbers, so `max_tick_count` is an approximate limit.
        """
        finite_values = [value for value in values if value is not None and math.isfinite(value)]
        low, high = min(finite_values, default=0), max(finite_values, default=0)
        scale, _, suffix = UNIT_FORMATS[unit]
        margin = 0.05 * (high - low) or 0.05 * abs(high) or 1 / scale
        low, high = low - margin, high + margin
        min_step = scale * (high - low) / max_tick_count
        magnitude = 10 ** math.floor(math.log10(min_step))
        step = next(
            factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step
        )
        ticks = {
            i * step / scale: f"{i * step:{'+' if i and unit == 'change' else '-'}zg}{suffix}"
            for i in range(math.ceil(scale * low / step), math.floor(scale * high / step) + 1)
        }
        ticks = {value: label.replace("-", "−") for value, label in ticks.items()}
        return cls(title, low, high, ticks)

    @classmethod
    def from_unit_interval(cls, title: str) -> Self:
        """Return an axis from 0 to 1, labelled in percent."""
        ticks = {percent / 100: f"{percent}%" for percent in range(0, 101, 25)}
        return cls(title, -0.02, 1.02, ticks)

    @classmethod
    def from_categories(cls, categories: list[str]) -> Self:
        """Return a vertical axis with one row per category, the first at the top."""
        return cls("", len(categories) - 0.4, -0.6, dict(enumerate(categories)))

    def interpolate_value(self, fraction: float) -> float:
        """Return the value at `fraction` of the distance from `low` to `high`."""
        return self.low + fraction * (self.high - self.low)

    def normalise_value(self, value: float) -> float:
        """Return the position of `value` along the axis, clamped to [0, 1]."""
        return min(max((value - self.low) / (self.high - self.low), 0), 1)
