"""Validates the hyperparameters, labels and sensitive features of an estimator."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from fairbios.errors import FairbiosError
from fairbios.measures.classification.grouping import build_grouping, unify_spellings
from fairbios.measures.classification.input_columns import convert_column, convert_group_columns
from fairbios.mitigations.data import UNKNOWN_GROUP
from fairbios.mitigations.mitigation import Mitigation
from fairbios.models.arrays import IndexArray


class EstimatorInputError(FairbiosError, ValueError):
    """An invalid argument of an estimator. scikit-learn's callers expect a `ValueError`."""


@dataclass(frozen=True)
class GroupEncoder:
    """Maps the values of `sensitive_features` to indices into `names`."""

    names: list[str]
    index_by_value: dict[str, int]
    """The keys are the results of `_normalise_values`."""

    @classmethod
    def from_features(cls, sensitive_features: Any, row_count: int) -> tuple[Self, IndexArray]:
        """Return the encoder of the groups in `sensitive_features`, and each row's group index.

        Raises:
            EstimatorInputError: The argument is missing or invalid, or has fewer than two groups.
        """
        if sensitive_features is None:
            raise EstimatorInputError(
                "fit requires sensitive_features: the group of each row. In a Pipeline, pass "
                "STEP__sensitive_features, or sensitive_features if metadata routing is enabled."
            )
        values = _read_values(sensitive_features, row_count)
        try:
            grouping = build_grouping("sensitive_features", unify_spellings(values))
        except FairbiosError as error:
            raise EstimatorInputError(str(error)) from None
        is_known = grouping.codes != UNKNOWN_GROUP
        if (group_count := len(np.unique(grouping.codes[is_known]))) < 2:
            raise EstimatorInputError(
                f"sensitive_features must have at least 2 groups, but has {group_count} in "
                f"{row_count} sample(s)."
            )
        keys = [*_normalise_values(pl.Series(grouping.names)), *_normalise_values(values)]
        indices = [*range(len(grouping.names)), *grouping.codes.tolist()]
        index_by_value = dict(zip(keys, indices, strict=True))
        index_by_value.pop(None, None)
        return cls(grouping.names, index_by_value), grouping.codes

    def encode_features(self, sensitive_features: Any, row_count: int) -> IndexArray:
        """Return each row's group index, or `UNKNOWN_GROUP` for a missing value.

        Raises:
            EstimatorInputError: The argument is invalid, or has a group that `fit` did not see.
        """
        values = _read_values(sensitive_features, row_count)
        indices = _normalise_values(values).replace_strict(
            self.index_by_value, default=None, return_dtype=pl.Int64
        )
        if len(unseen_values := values.filter(indices.is_null()).drop_nulls()):
            raise EstimatorInputError(
                f"sensitive_features contains {unseen_values[0]!r}, which is not among the groups "
                f"seen in fit: {', '.join(self.names)}."
            )
        return indices.fill_null(UNKNOWN_GROUP).to_numpy()

    def decode_groups(self, groups: IndexArray) -> np.ndarray:
        """Return the name of each group index, or None for `UNKNOWN_GROUP`."""
        return np.array([*self.names, None], object)[groups]


def encode_labels(y: Any, row_count: int) -> tuple[np.ndarray, IndexArray]:
    """Return the sorted classes of `y`, and each row's index into them.

    Raises:
        ValueError: `y` is missing, is not a classification target, or has another length.
    """
    if y is None:
        raise EstimatorInputError("fit requires y to be passed, but the target y is None.")
    y = column_or_1d(y, warn=True)
    assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    _check_length("y", len(y), row_count)
    return np.unique(y, return_inverse=True)


def count_rows(X: Any) -> int:
    """Return the row count of a matrix, a table, or a sequence such as a list of texts."""
    if shape := getattr(X, "shape", None):
        return int(shape[0])
    return len(X if hasattr(X, "__len__") else np.asarray(X))


def pin_strength[M: Mitigation](mitigation: M, parameter_name: str, value: Any) -> M:
    """Return `mitigation` with the strength `value`, or with its default if that is None.

    Raises:
        EstimatorInputError: `value` is outside the range of the mitigation's `dial`.
    """
    if value is None or (dial := mitigation.dial) is None:
        return mitigation
    if not (isinstance(value, Real) and dial.is_valid_value(float(value))):
        raise EstimatorInputError(
            f"{parameter_name} must be {dial.range_description}, not {value!r}."
        )
    return mitigation.with_strength(float(value))


def _read_values(sensitive_features: Any, row_count: int) -> pl.Series:
    """Return one string per row: the intersection of all columns, or null if one is missing."""
    try:
        columns = _split_columns(sensitive_features)
    except FairbiosError as error:
        raise EstimatorInputError(str(error)) from None
    for column in columns:
        _check_length("sensitive_features", len(column), row_count)
    if len(columns) == 1:
        return columns[0]
    # Escaped, so that ("a & b", "c") and ("a", "b & c") remain different groups.
    parts = (pl.lit(column.str.replace_all("&", "&&", literal=True)) for column in columns)
    return pl.select(pl.concat_str(parts, separator=" & ")).to_series()


def _split_columns(features: Any) -> list[pl.Series]:
    if isinstance(features, Mapping | pl.LazyFrame) or hasattr(features, "columns"):
        return list(convert_group_columns(features).values())
    if isinstance(features, str):
        raise FairbiosError(
            f"sensitive_features must have one value per row, not be the string {features!r}."
        )
    if isinstance(features, list | tuple):
        features = np.array(features, object)
    has_columns = getattr(features, "ndim", 1) == 2 and features.shape[1]
    columns = np.asarray(features).T if has_columns else [features]
    return [convert_column("sensitive_features", column) for column in columns]


def _normalise_values(values: pl.Series) -> pl.Series:
    return values.str.to_lowercase().str.replace_all(r"[\s_]+", " ")


def _check_length(name: str, length: int, row_count: int) -> None:
    if length != row_count:
        raise EstimatorInputError(
            f"X has {row_count:,} rows, but {name} has {length:,}. The lengths must be equal."
        )
