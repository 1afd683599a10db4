"""Conditions on result rows, such as `impact_ratio<0.8`, that fail a CI job when they hold."""

import math
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from fairbios.errors import FairbiosError, make_unknown_name_error

if TYPE_CHECKING:
    import polars as pl

FILTER_COLUMNS = ("model", "mitigation", "measure", "attribute", "subset", "group")
# A rate of 4/15 divided by 5/15 must equal 0.8, whatever its rounding error.
_TOLERANCE = 1e-12
_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION_PATTERN = re.compile(
    r"(?P<abs>abs\()?\s*(?P<metric>\w[\w-]*)\s*(?:\[(?P<filters>.+)\])?(?:\.(?P<bound>low|high))?"
    r"\s*(?(abs)\))\s*(?P<operator>[<>]=?)\s*"
    r"(?P<limit>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
)
# Only a comma before `COLUMN=` separates filters, so a value may contain commas.
_FILTER_SEPARATOR_PATTERN = re.compile(r",(?=\s*\w+\s*=)")


@dataclass(frozen=True)
class Condition:
    """A comparison of every matching result row with a limit."""

    text: str
    metric: str
    filters: dict[str, str]
    """The required value of some of `FILTER_COLUMNS`. An empty string matches null."""
    column: str
    """`value`, `low` or `high`."""
    is_absolute: bool
    operator: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `METRIC<LIMIT`, in full `abs(METRIC[COLUMN=VALUE,...].low)>=LIMIT`.

        Raises:
            FairbiosError: If `text` has another form, or filters an unknown column.
        """
        match = _CONDITION_PATTERN.fullmatch(text.strip())
        if not (match and math.isfinite(limit := float(match["limit"]))):
            raise FairbiosError(
                f"{text!r} is not a metric, one of <, <=, > and >=, and a number. Examples: "
                '"impact_ratio<0.8", "abs(tpr_gap[subset=nurse])>0.1". Quote it for the shell.'
            )
        filters = {}
        for item in _FILTER_SEPARATOR_PATTERN.split(match["filters"]) if match["filters"] else ():
            column, separator, value = map(str.strip, item.partition("="))
            if not separator or column in filters:
                raise FairbiosError(f"The filters of {text!r} must be distinct COLUMN=VALUE pairs.")
            if column not in FILTER_COLUMNS:
                raise make_unknown_name_error("filter column", column, FILTER_COLUMNS)
            filters[column] = value
        column, is_absolute = match["bound"] or "value", bool(match["abs"])
        metric = match["metric"]
        return cls(text.strip(), metric, filters, column, is_absolute, match["operator"], limit)

    def find_failures(self, results: pl.DataFrame) -> list[str]:
        """Describe each row for which the condition holds or is undefined, and any missing rows.

        Every model in `results` must have a matching row, unless a filter selects one model.
        """
        rows = results.filter(metric=self.metric).to_dicts()
        if not rows:
            return [str(make_unknown_name_error("metric", self.metric, set(results["metric"])))]
        for column, expected in self.filters.items():
            values = {row.get(column) or "" for row in rows}
            if expected not in values:
                return [str(make_unknown_name_error(column, expected, values))]
            rows = [row for row in rows if (row.get(column) or "") == expected]
        failures = list(self._describe_failed_rows(rows))
        if "model" not in self.filters:
            measured_models = {row["model"] for row in rows}
            failures += (
                f"no matching row for model={model}"
                for model in results["model"].unique(maintain_order=True)
                if model not in measured_models
            )
        return failures

    def _describe_failed_rows(self, rows: list[dict[str, Any]]) -> Iterator[str]:
        for row in rows:
            value = row[self.column]
            is_defined = value is not None and not math.isnan(value)
            if not is_defined or self._holds_for(value):
                labels = [f"{name}={row[name]}" for name in FILTER_COLUMNS if row.get(name)]
                # The only arm of a file of predictions is not worth naming.
                labels = labels if row["model"] else labels[1:]
                value_text = f"{value:.4g}" if is_defined else "undefined"
                yield " for ".join(filter(None, [value_text, ", ".join(labels)]))

    def _holds_for(self, value: float) -> bool:
        difference = (abs(value) if self.is_absolute else value) - self.limit
        return _OPERATORS[self.operator](difference if abs(difference) > _TOLERANCE else 0, 0)
