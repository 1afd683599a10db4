"""The base class of the classifiers that wrap another, and the fitting of a wrapped estimator."""

from collections.abc import Iterator
from inspect import signature
from typing import Any, ClassVar

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import has_fit_parameter

from fairbios.estimators.validation import EstimatorInputError

MAX_SOLVER_ITERATIONS = 1000


class ClassifierWrapper(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A classifier that passes `X` unchanged to `estimator`, so it accepts the same inputs.

    Attributes:
        estimator_: The fitted classifier.
        classes_: The sorted classes.
        groups_: The names of the groups.
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sensitive_features": True}

    estimator: Any
    estimator_: Any

    @property
    def n_features_in_(self) -> int:
        """The number of features that `estimator_` was fitted on."""
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The column names that `estimator_` was fitted on, if any."""
        return np.asarray(self.estimator_.feature_names_in_)

    def _get_estimator(self) -> Any:
        return create_default_classifier() if self.estimator is None else self.estimator

    def __sklearn_tags__(self) -> Tags:
        tags, wrapped_tags = super().__sklearn_tags__(), get_tags(self._get_estimator())
        tags.input_tags = wrapped_tags.input_tags
        return tags


def create_default_classifier() -> LogisticRegression:
    """Return the classifier that is used where the caller passes none."""
    return LogisticRegression(max_iter=MAX_SOLVER_ITERATIONS)


def fit_clone(
    estimator: Any, X: Any, y: Any, groups: np.ndarray, sample_weight: np.ndarray | None = None
) -> Any:
    """Fit and return a clone of `estimator`, which may be a pipeline or a hyperparameter search.

    Args:
        estimator: The unfitted estimator.
        X: Its input.
        y: The class of each row.
        groups: The `sensitive_features` of every component that has this parameter.
        sample_weight: The row weights of the final classifier.

    Raises:
        EstimatorInputError: `sample_weight` is passed, and the classifier has no such parameter.
    """
    estimator = clone(estimator)
    components = list(iter_components(estimator))
    parameters = {
        f"{prefix}sensitive_features": groups
        for prefix, component in components
        if has_fit_parameter(component, "sensitive_features")
    }
    if sample_weight is not None:
        prefix, classifier = components[-1]
        if isinstance(classifier, FrozenEstimator) or not _accepts_weights(classifier):
            raise EstimatorInputError(
                f"{type(classifier).__name__}.fit has no sample_weight parameter, so it cannot be "
                "reweighted. Use another estimator, or EqualOpportunityClassifier."
            )
        parameters[f"{prefix}sample_weight"] = sample_weight
    # Prefixed names reach their step without a `set_fit_request` on the caller's estimator.
    with config_context(enable_metadata_routing=False):
        return estimator.fit(X, y, **parameters)


def iter_components(estimator: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the estimators inside pipelines and searches, with the prefix of their parameters."""
    if isinstance(estimator, Pipeline):
        for name, step in estimator.steps:
            if step not in (None, "passthrough"):
                yield from iter_components(step, f"{prefix}{name}__")
    elif is_search(estimator):
        yield from iter_components(estimator.estimator, prefix)
    else:
        yield prefix, estimator


def is_search(estimator: Any) -> bool:
    """Return whether `estimator` is a hyperparameter search, whose base class is private."""
    return hasattr(type(estimator), "_run_search")


def _accepts_weights(classifier: Any) -> bool:
    """Return whether `fit` names `sample_weight`, or has `**kwargs` that may forward it."""
    parameters = signature(classifier.fit).parameters
    return "sample_weight" in parameters or any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
    )
