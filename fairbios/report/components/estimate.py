"""Point estimates with confidence intervals, and their formatting."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

from fairbios.measures.intervals import GAP_ALPHA

Unit = Literal["percent", "points", "change", "plain", "score", "precise"]
UNDEFINED_TEXT = "undefined"
NO_DATA_VERDICT = "no data"
NOT_SIGNIFICANT_VERDICT = "not significant"
SMALL_SAMPLE_VERDICT = "sample too small"
INCONCLUSIVE_VERDICTS = (NO_DATA_VERDICT, NOT_SIGNIFICANT_VERDICT, SMALL_SAMPLE_VERDICT)


class UnitFormat(NamedTuple):
    """The display multiplier, decimal places and suffix of a unit."""

    scale: int
    decimals: int
    suffix: str = ""


UNIT_FORMATS: dict[Unit, UnitFormat] = {
    "percent": UnitFormat(100, 1, "%"),
    "points": UnitFormat(100, 1),
    "change": UnitFormat(100, 1),
    "plain": UnitFormat(1, 2),
    # "score" and "precise" match the precision of published CrowS-Pairs and SEAT results.
    "score": UnitFormat(1, 2, "%"),
    "precise": UnitFormat(1, 3),
}


@dataclass(frozen=True)
class FormattedEstimate:
    """A point estimate with its confidence interval, sample size and display unit."""

    unit: Unit
    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0
    p_value: float | None = None
    is_significant: bool = False
    """Whether tables mark the estimate with an asterisk."""

    @classmethod
    def from_row(cls, row: dict[str, Any], unit: Unit) -> Self:
        """Return the estimate in a result row."""
        return cls(unit, row["value"], row["low"], row["high"], row["n"] or 0, row["p_value"])

    def get_significant_sign(self, null_value: float = 0) -> int:
        """Return 1 or -1 if the estimate is significantly above or below `null_value`, else 0."""
        if self.low is None or self.high is None or (self.p_value or 0) >= GAP_ALPHA:
            return 0
        return (self.low > null_value) - (self.high < null_value)

    def select_verdict(self, *, below: str, above: str, null_value: float = 0) -> str:
        """Return `below` or `above` if the estimate differs significantly from `null_value`.

        Otherwise return `NOT_SIGNIFICANT_VERDICT`, or `NO_DATA_VERDICT` if it is undefined.
        """
        if self.value is None:
            return NO_DATA_VERDICT
        return (below, NOT_SIGNIFICANT_VERDICT, above)[self.get_significant_sign(null_value) + 1]

    def mark_significance(self, null_value: float) -> Self:
        """Return a copy whose `is_significant` is tested against `null_value`."""
        return replace(self, is_significant=bool(self.get_significant_sign(null_value)))

    def format_number(self, number: float | None) -> str:
        """Format `number` in this estimate's unit, without the suffix."""
        if number is None:
            return UNDEFINED_TEXT
        scale, decimals, _ = UNIT_FORMATS[self.unit]
        magnitude = abs(scale * number)
        decimals = 0 if magnitude >= 1000 else 1 if magnitude >= 100 else decimals
        sign = "+" if self.unit == "change" and round(scale * number, decimals) > 0 else "-"
        format_spec = ".2e" if magnitude >= 1e7 else f",.{decimals}f"
        return f"{scale * number:{sign}z{format_spec}}".replace("-", "−")

    @property
    def value_text(self) -> str:
        """The point estimate with its suffix."""
        suffix = "" if self.value is None else UNIT_FORMATS[self.unit].suffix
        return self.format_number(self.value) + suffix

    @property
    def compact_text(self) -> str:
        """The point estimate without trailing zeros, for round values."""
        scale, _, suffix = UNIT_FORMATS[self.unit]
        return f"{scale * (self.value or 0):zg}{suffix}".replace("-", "−")

    @property
    def interval_text(self) -> str:
        """The confidence interval, or "" if there is none."""
        if None in (self.value, self.low, self.high):
            return ""
        return f"{self.format_number(self.low)} to {self.format_number(self.high)}"

    @property
    def p_value_text(self) -> str:
        """The p-value, or "" if there is none."""
        if self.p_value is None:
            return ""
        return "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.3f}"

    def __str__(self) -> str:
        if self.value is None:
            return UNDEFINED_TEXT
        unit_name = " points" if self.unit in ("points", "change") else ""
        interval = f" ({self.interval_text})" if self.interval_text else ""
        return f"{self.value_text}{unit_name}{interval}"
