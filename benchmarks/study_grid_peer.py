"""The arms of the default `bow` study that scikit-learn and fairlearn can express.

Neither library has erasure for sparse features, or custom loss terms. The peer computes point
estimates only, where fairbios also bootstraps intervals and writes a report.
"""

import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from fairlearn.metrics import MetricFrame
from fairlearn.postprocessing import ThresholdOptimizer
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.model_selection import train_test_split

from benchmarks.peers import write_json

PENALTIES = (27.0, 9.0, 3.0, 1.0, 1 / 3)
REWEIGHT_EXPONENTS = (0.5, 1, 1.5)
TRIAL_ROW_COUNT = 30_000
ACCURACY_BUDGET = 0.02
MIN_CELL_SIZE = 10

Metrics = dict[str, dict[str, float]]


@dataclass
class Features:
    """The word indicators of each split's `column`, with the vocabulary of `train`."""

    train: pl.DataFrame
    dev: pl.DataFrame
    test: pl.DataFrame
    column: str = "text"

    def __post_init__(self) -> None:
        self.vectoriser = CountVectorizer(
            binary=True, token_pattern=r"\w+", min_df=3, dtype=np.float32
        )
        self.train_matrix = self.vectoriser.fit_transform(self.train[self.column])
        self.dev_matrix = self.vectoriser.transform(self.dev[self.column])

    @cached_property
    def test_matrices(self) -> list[Any]:
        """The indicators of the test texts, and of their counterfactuals."""
        swapped_column = "swapped" if self.column == "text" else self.column
        return [self.vectoriser.transform(self.test[c]) for c in (self.column, swapped_column)]

    def fit(self, target: str = "label", weights: Any = None) -> LogisticRegression:
        """Return the model of the penalty path that has the lowest loss on `dev`."""
        model, best_model, best_loss = LogisticRegression(warm_start=True), None, np.inf
        for penalty in PENALTIES:
            model.set_params(alpha=penalty)
            _fit_quietly(model, self.train_matrix, self.train[target], weights)
            is_target = self.dev[target].to_numpy()[:, None] == model.classes_
            loss = -np.log(model.predict_proba(self.dev_matrix)[is_target] + 1e-30).mean()
            if loss >= best_loss:
                break
            best_model, best_loss = deepcopy(model), loss
        return best_model

    def evaluate(self, predict: Callable[[Any], Any]) -> dict[str, float]:
        """Return the test metrics of a function of the indicators."""
        return _compute_metrics(self.test, *map(predict, self.test_matrices))


class PrecomputedScores(BaseEstimator):
    """The estimator of `ThresholdOptimizer`, for inputs that are already one column of scores."""

    def fit(self, scores: Any, labels: Any) -> PrecomputedScores:
        self.is_fitted_ = True
        return self

    def decision_function(self, scores: Any) -> Any:
        return np.asarray(scores)[:, 0]


def _fit_quietly(model: Any, matrix: Any, labels: Any, weights: Any = None) -> Any:
    # The default limit of 100 iterations is kept, which favours the peer.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(matrix, np.asarray(labels), sample_weight=weights)


def _compute_metrics(rows: pl.DataFrame, predictions: Any, swapped: Any) -> dict[str, float]:
    frame = MetricFrame(
        metrics=accuracy_score,
        y_true=rows["label"].to_numpy(),
        y_pred=predictions,
        sensitive_features=rows["group"].to_numpy(),
        control_features=rows["label"].to_numpy(),
    )
    return {
        "accuracy": float(accuracy_score(rows["label"], predictions)),
        "gap_rms": float(np.sqrt(np.nanmean(frame.difference() ** 2))),
        "flip_rate": float(np.mean(predictions != swapped)),
    }


def _run_plain_arm(name: str, *arguments: Any) -> Metrics:
    features = Features(*arguments)
    return {name: features.evaluate(features.fit().predict)}


def _run_reweight(train: pl.DataFrame, dev: pl.DataFrame, test: pl.DataFrame) -> Metrics:
    def fit_reweighted(features: Features, exponent: float) -> LogisticRegression:
        weight = pl.len().over("cell").cast(pl.Float64) ** -exponent
        table = features.train.with_columns(weight=weight)
        weights = table.select(pl.col("weight") / pl.mean("weight").over("label"))
        return features.fit(weights=weights.to_series().to_numpy())

    trial = Features(train.sample(min(TRIAL_ROW_COUNT, train.height), seed=0), dev, test)
    trial_metrics = {}
    for exponent in (0, *REWEIGHT_EXPONENTS):
        predictions = fit_reweighted(trial, exponent).predict(trial.dev_matrix)
        trial_metrics[exponent] = _compute_metrics(dev, predictions, predictions)
    min_accuracy = trial_metrics[0]["accuracy"] - ACCURACY_BUDGET
    exponent = min(
        REWEIGHT_EXPONENTS,
        key=lambda e: (trial_metrics[e]["accuracy"] < min_accuracy, trial_metrics[e]["gap_rms"]),
    )
    features = Features(train, dev, test)
    return {"reweight": features.evaluate(fit_reweighted(features, exponent).predict)}


def _run_post_processing(train: pl.DataFrame, dev: pl.DataFrame, test: pl.DataFrame) -> Metrics:
    """Run `none`, and one-vs-rest thresholds on its scores: `ThresholdOptimizer` is binary.

    The thresholds have no tolerance, which is fairlearn's default.
    """
    features = Features(train, dev, test)
    model, group_model = features.fit(), features.fit("group")
    labels, groups = train["label"].to_numpy(), train["group"].to_numpy()
    fit_rows, held_out = train_test_split(range(train.height), test_size=1 / 3, random_state=0)
    fold_model = LogisticRegression(alpha=model.alpha * 2 / 3)
    _fit_quietly(fold_model, features.train_matrix[fit_rows], labels[fit_rows])
    held_out_scores = fold_model.predict_proba(features.train_matrix[held_out])
    optimisers = {}
    for label, scores in zip(fold_model.classes_, held_out_scores.T, strict=True):
        is_label = labels[held_out] == label
        if np.bincount(groups[held_out][is_label], minlength=2).min() >= MIN_CELL_SIZE:
            optimisers[np.searchsorted(model.classes_, label)] = ThresholdOptimizer(
                estimator=PrecomputedScores(),
                constraints="true_positive_rate_parity",
                predict_method="decision_function",
            ).fit(scores[:, None].astype(float), is_label, sensitive_features=groups[held_out])

    def predict_with_groups(matrix: Any, row_groups: Any) -> Any:
        scores = model.predict_proba(matrix).astype(float)
        is_accepted = scores > 0.5
        for column, optimiser in optimisers.items():
            is_accepted[:, column] = optimiser.predict(
                scores[:, [column]], sensitive_features=row_groups, random_state=0
            )
        return model.classes_[(scores + is_accepted).argmax(1)]

    test_groups = test["group"].to_numpy()
    known_predictions = map(
        predict_with_groups, features.test_matrices, (test_groups, 1 - test_groups), strict=True
    )
    return {
        "none": features.evaluate(model.predict),
        "equal-opportunity": features.evaluate(
            lambda matrix: predict_with_groups(matrix, group_model.predict(matrix))
        ),
        "equal-opportunity-known": _compute_metrics(test, *known_predictions),
    }


def run_peer_grid() -> None:
    """Run the arms on bios.parquet with one process per core, and write metrics.json."""
    rows = pl.read_parquet("bios.parquet").with_columns(
        label=pl.col("occupation").rank("dense"), group=(pl.col("gender") == "F").cast(pl.Int64)
    )
    rows = rows.with_columns(cell=2 * pl.col("label") + pl.col("group"))
    train, dev, test = (rows.filter(split=split) for split in ("train", "dev", "test"))
    if dev.is_empty():  # fairbios then validates on a tenth of the training rows too.
        dev, train = train.gather_every(10), train.filter(pl.int_range(pl.len()) % 10 > 0)
    swapped = train.with_columns(text="swapped")
    is_substituted = np.random.default_rng(0).random(train.height) < 0.5
    substituted = pl.concat([train.filter(~is_substituted), swapped.filter(is_substituted)])
    # Longest first, for load balance.
    results = Parallel(n_jobs=-1)(
        [
            delayed(_run_plain_arm)("swap", pl.concat([train, swapped]), dev, test),
            delayed(_run_reweight)(train, dev, test),
            delayed(_run_post_processing)(train, dev, test),
            delayed(_run_plain_arm)("scrub", train, dev, test, "scrubbed"),
            delayed(_run_plain_arm)("substitute", substituted, dev, test),
        ]
    )
    write_json("metrics.json", {name: row for result in results for name, row in result.items()})
