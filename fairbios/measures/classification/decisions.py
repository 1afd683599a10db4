"""Derives each row's predicted class from a user's classes, scores or ranks."""

from typing import Any, NamedTuple

import polars as pl

from fairbios.errors import FairbiosError
from fairbios.measures.classification.class_names import (
    check_class_names,
    check_counterfactual_names,
    convert_selection_to_classes,
    find_positive_class,
    reject_scores,
    unify_class_names,
)
from fairbios.measures.classification.input_columns import convert_column, parse_numbers
from fairbios.measures.classification.ranking import (
    Ranking,
    check_ranks,
    rank_rows,
    select_counterfactual_ranks,
    select_counterfactual_scores,
)
from fairbios.measures.intervals import Array


class Decisions(NamedTuple):
    """The classes of each row, with one spelling per class."""

    labels: pl.Series | None
    predictions: pl.Series
    counterfactuals: pl.Series | None
    """Null for a row without a counterfactual."""
    positive_class: str | None
    ranking: Ranking | None = None
    scores: pl.Series | None = None


def derive_decisions(
    columns: dict[str, pl.Series],
    threshold: float | None,
    top_k: int | None,
    positive_label: Any,
    allow_unknown: bool,
) -> Decisions:
    """Return the decisions in `columns`, with the options of `fairbios.score`.

    Args:
        columns: Text columns: `prediction` or `rank`, and optionally `label`, `query` and
            `counterfactual`.
        threshold: The minimum score of a selected row.
        top_k: The number of rows to select in each query.
        positive_label: The class that means selected, or None to infer it.
        allow_unknown: Accept predictions that match no label.

    Raises:
        FairbiosError: If the columns code their classes differently, or a score is not a number.
    """
    positive = (
        None if positive_label is None else convert_column("positive_label", [positive_label])
    )
    if threshold is None and top_k is None:
        return _match_classes(columns, positive, allow_unknown)
    labels, positive = unify_class_names(columns.get("label"), positive)
    positive_class = find_positive_class(labels, None, positive)
    queries, has_ranks = columns.get("query"), "rank" in columns
    description = "ranks" if has_ranks else "scores"
    numbers = parse_numbers(description, columns["rank" if has_ranks else "prediction"])
    ranking = None
    if top_k is None:
        is_selected = (numbers >= threshold).to_numpy()
    else:
        if has_ranks:
            check_ranks(numbers, queries)
        ranking = rank_rows(numbers if has_ranks else -numbers, queries, top_k)
        is_selected = ranking.is_selected
    predictions = convert_selection_to_classes(is_selected, labels, positive_class)
    counterfactuals = None
    if "counterfactual" in columns:
        new_numbers = parse_numbers(f"counterfactual {description}", columns["counterfactual"])
        if top_k is None:
            is_reselected = new_numbers >= threshold
        elif has_ranks:
            is_reselected = select_counterfactual_ranks(numbers, new_numbers, queries, is_selected)
        else:
            is_reselected = select_counterfactual_scores(numbers, new_numbers, queries, top_k)
        counterfactuals = convert_selection_to_classes(is_reselected, labels, positive_class)
    scores = None if has_ranks else numbers
    return Decisions(labels, predictions, counterfactuals, positive_class, ranking, scores)


def select_probabilities(column: pl.Series | None, decisions: Decisions) -> Array | None:
    """Return the probabilities to calibrate: `column`, or else scores that lie in [0, 1].

    Raises:
        FairbiosError: If `column` is outside [0, 1], or there is no label or no positive class.
    """
    has_binary_target = decisions.labels is not None and decisions.positive_class is not None
    if column is None:
        scores = decisions.scores
        if has_binary_target and scores is not None and scores.is_between(0, 1).all():
            return scores.to_numpy()
        return None
    if not has_binary_target:
        raise FairbiosError(
            "Calibration needs labels, and the class that the probabilities are of as "
            "--positive-label (positive_label= in Python)."
        )
    probabilities = parse_numbers("probabilities", column)
    if len(invalid_values := probabilities.filter(~probabilities.is_between(0, 1))):
        raise FairbiosError(
            f"The probabilities must be from 0 to 1, but contain {invalid_values[0]:g}."
        )
    return probabilities.to_numpy()


def _match_classes(
    columns: dict[str, pl.Series], positive: pl.Series | None, allow_unknown: bool
) -> Decisions:
    reject_scores(columns.get("label"), columns["prediction"])
    labels, predictions, counterfactuals, positive = unify_class_names(
        columns.get("label"), columns["prediction"], columns.get("counterfactual"), positive
    )
    positive_class = find_positive_class(labels, predictions, positive)
    if labels is not None:
        check_class_names(labels, predictions, allow_unknown)
    if counterfactuals is not None and not allow_unknown:
        check_counterfactual_names(labels, predictions, counterfactuals)
    return Decisions(labels, predictions, counterfactuals, positive_class)
