"""Matches the class names of a user's predictions to those of the labels."""

import logging
from collections.abc import Collection
from typing import Any

import polars as pl

from fairbios.errors import FairbiosError
from fairbios.measures.classification.grouping import list_categories, unify_spellings
from fairbios.measures.classification.input_columns import cast_to_float
from fairbios.measures.intervals import Array

# Each pair is the negative and the positive class, in lower case.
BINARY_CODINGS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("n", "y"))
# A small sample of many classes lacks some of them in either column by chance.
MIN_MISMATCHED_ROW_COUNT = 3
MAX_MISMATCHED_FRACTION = 0.25
MAX_UNKNOWN_FRACTION = 0.5
ABSTENTION_CODE = "-1"
MAX_DISPLAYED_NAMES = 8
SCORE_HINT = "To score them, pass --threshold or --top-k (threshold= or top_k= in Python)."

_DIGIT_BY_BOOLEAN = {"false": "0", "true": "1"}
_BINARY_NAMES = {name for coding in BINARY_CODINGS for name in coding}

logger = logging.getLogger("fairbios")


def unify_class_names(*columns: Any) -> list[Any]:
    """Return `columns` with one spelling per class, and true and false as 1 and 0 if they mix.

    Args:
        *columns: Text series. An item that is None is returned unchanged.
    """
    values = unify_spellings(_concatenate_columns(*columns))
    names = {name.lower(): name for name in values.drop_nulls().unique()}
    if names.keys() & {"0", "1"} and names.keys() <= {"0", "1", *_DIGIT_BY_BOOLEAN}:
        values = values.replace({names[key]: _DIGIT_BY_BOOLEAN.get(key, key) for key in names})
    unified_columns = []
    for column in columns:
        row_count = 0 if column is None else len(column)
        unified_columns.append(None if column is None else values.head(row_count))
        values = values.slice(row_count)
    return unified_columns


def find_positive_class(
    labels: pl.Series | None, predictions: pl.Series | None, positive_label: pl.Series | None
) -> str | None:
    """Return the class that means selected, or None if it is neither passed nor inferable.

    Args:
        labels: The true class of each row.
        predictions: The predicted class of each row.
        positive_label: The caller's positive class, as a series of length 1.

    Raises:
        FairbiosError: If `positive_label` is in neither column.
    """
    classes = list_categories(_concatenate_columns(labels, predictions))
    if positive_label is None:
        # Unknown predictions, such as abstentions, do not change the coding of binary labels.
        label_classes = [] if labels is None else list_categories(labels)
        return _infer_positive_class(label_classes if len(label_classes) == 2 else classes)
    if classes and positive_label[0] not in classes:
        raise FairbiosError(
            f"The positive label {positive_label[0]!r} is not among the classes "
            f"{_format_names(classes)}."
        )
    return positive_label[0]


def convert_selection_to_classes(
    is_selected: Array | pl.Series, labels: pl.Series | None, positive_class: str | None
) -> pl.Series:
    """Return the positive class for the selected rows, and the labels' other class elsewhere.

    A null in `is_selected` stays null.

    Raises:
        FairbiosError: If `labels` has more than two classes, or `positive_class` is None.
    """
    classes = [] if labels is None else list_categories(labels)
    if len(classes) > 2:
        raise FairbiosError(
            f"A threshold or ranking needs binary labels, but they are {_format_names(classes)}. "
            "Recode them, or pass --no-labels (labels=None in Python)."
        )
    if positive_class is None:
        raise FairbiosError(
            f"The labels are {_format_names(classes)}. Pass the one that a selected row predicts "
            "as --positive-label (positive_label= in Python)."
        )
    negative_class = next(
        (name for name in classes if name != positive_class), f"not {positive_class}"
    )
    return pl.Series([negative_class, positive_class]).gather(
        pl.Series(is_selected).cast(pl.UInt32)
    )


def reject_scores(labels: pl.Series | None, predictions: pl.Series) -> None:
    """Raise `FairbiosError` if only one of the columns contains fractional numbers."""
    label_score = None if labels is None else _find_fractional_value(labels)
    prediction_score = _find_fractional_value(predictions)
    if prediction_score and not label_score:
        raise FairbiosError(
            f"The predictions contain scores, such as {prediction_score}. {SCORE_HINT}"
        )
    if label_score and not prediction_score:
        raise FairbiosError(
            f"The labels contain scores, such as {label_score}. Convert them to classes first."
        )


def check_class_names(labels: pl.Series, predictions: pl.Series, allow_unknown: bool) -> None:
    """Check that both columns name the classes alike, and warn of unknown predictions.

    Args:
        labels: The true class of each row.
        predictions: The predicted class of each row. It is unknown if no row has it as its label.
        allow_unknown: Accept any unknown predictions.

    Raises:
        FairbiosError: If the unknown predictions indicate a different coding of the classes.
    """
    classes = list_categories(labels)
    unknown_predictions = predictions.filter(~predictions.is_in(classes))
    if unknown_predictions.is_empty():
        return
    description = (
        f"{len(unknown_predictions):,} of {len(predictions):,} predictions match no label: "
        f"{_format_names(list_categories(unknown_predictions))}."
    )
    unpredicted_labels = labels.filter(~labels.is_in(predictions.unique().to_list()))
    if not allow_unknown and (
        _is_different_coding(classes, unknown_predictions, unpredicted_labels, len(labels))
        or _is_off_by_one(labels, predictions)
    ):
        are_numbers = not predictions.cast(pl.Float64, strict=False).has_nulls()
        has_scores = are_numbers and len(classes) <= 2 < predictions.n_unique()
        raise FairbiosError(
            f"The labels are {_format_names(classes)}, but the predictions are "
            f"{_format_names(list_categories(predictions))}. {description} "
            "Use the same class names in both, or pass --allow-unknown (allow_unknown=True in "
            "Python) to count those predictions as incorrect."
            + (f" The predictions may be scores. {SCORE_HINT}" if has_scores else "")
        )
    logger.warning("%s They count as incorrect.", description)


def check_counterfactual_names(
    labels: pl.Series | None, predictions: pl.Series, counterfactuals: pl.Series
) -> None:
    """Raise `FairbiosError` if `counterfactuals` codes the classes unlike the other columns.

    Every row of a differently coded class would otherwise count as flipped.
    """
    classes = list_categories(_concatenate_columns(labels, predictions))
    values = counterfactuals.drop_nulls()
    unknown_values = values.filter(~values.is_in(classes))
    unused_classes = predictions.filter(~predictions.is_in(values.unique().to_list()))
    if len(unknown_values) and _is_different_coding(
        classes, unknown_values, unused_classes, len(values)
    ):
        raise FairbiosError(
            f"The classes are {_format_names(classes)}, but the counterfactual predictions are "
            f"{_format_names(list_categories(values))}. Use the same class names in both, or pass "
            "--allow-unknown (allow_unknown=True in Python) to count the others as flips."
        )


def _format_names(names: list[str]) -> str:
    """Return the first `MAX_DISPLAYED_NAMES` of `names` in set notation."""
    items = [repr(name[:40]) for name in names[:MAX_DISPLAYED_NAMES]]
    if omitted_count := len(names) - len(items):
        items.append(f"and {omitted_count:,} more")
    return f"{{{', '.join(items)}}}"


def _concatenate_columns(*columns: pl.Series | None) -> pl.Series:
    return pl.concat([pl.Series(dtype=pl.String), *(item for item in columns if item is not None)])


def _infer_positive_class(classes: Collection[str]) -> str | None:
    """Return the positive class of the first of `BINARY_CODINGS` that contains `classes`."""
    names = {name.lower(): name for name in classes}
    for negative, positive in BINARY_CODINGS:
        if names.keys() <= {negative, positive}:
            return names.get(positive, positive)
    return None


def _is_different_coding(
    classes: list[str],
    unknown_predictions: pl.Series,
    unpredicted_labels: pl.Series,
    row_count: int,
) -> bool:
    """Distinguish a different coding from abstentions, and from classes that the sample lacks."""
    unknown_names = unknown_predictions.unique()
    if len(classes) == 1:
        # In a sample of one class, every error is an unknown prediction.
        is_binary = _infer_positive_class([*classes, *unknown_names]) is not None
        return len(unknown_predictions) == row_count and not is_binary
    if len(unknown_predictions) > MAX_UNKNOWN_FRACTION * row_count:
        return True
    if len(classes) == 2:
        if classes == ["0", "1"] and unknown_names.to_list() == [ABSTENTION_CODE]:
            # With predictions of both classes, -1 is not another code for the negative class.
            return not unpredicted_labels.is_empty()
        is_class_code = unknown_names.cast(pl.Float64, strict=False).is_not_null()
        is_class_code |= unknown_names.str.to_lowercase().is_in(_BINARY_NAMES)
        return is_class_code.any() or not unpredicted_labels.is_empty()
    mismatched_columns = unknown_predictions, unpredicted_labels
    return min(map(len, mismatched_columns)) > MAX_MISMATCHED_FRACTION * row_count or all(
        (column.unique_counts() >= MIN_MISMATCHED_ROW_COUNT).any() for column in mismatched_columns
    )


def _is_off_by_one(labels: pl.Series, predictions: pl.Series) -> bool:
    """Return whether most predictions equal their label plus 1, or most equal it minus 1.

    If the first and last classes are rare, codes from 0 and from 1 differ in few class names.
    """
    if labels.n_unique() <= 2:
        return False
    differences = predictions.cast(pl.Float64, strict=False) - labels.cast(pl.Float64, strict=False)
    return any((differences == offset).sum() > len(labels) / 2 for offset in (-1, 1))


def _find_fractional_value(column: pl.Series) -> str | None:
    names = column.unique(maintain_order=True)
    return next(iter(names.filter(cast_to_float(names) % 1 > 0)), None)
