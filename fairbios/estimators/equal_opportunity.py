"""A classifier whose decisions are post-processed by the `equal-opportunity` mitigation."""

import warnings
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.utils import _safe_indexing, check_random_state, indexable
from sklearn.utils.validation import check_is_fitted

from fairbios.estimators.erasure import ErasureTransformer
from fairbios.estimators.reweighting import compute_row_weights
from fairbios.estimators.validation import (
    EstimatorInputError,
    GroupEncoder,
    count_rows,
    encode_labels,
    pin_strength,
)
from fairbios.estimators.wrapper import (
    ClassifierWrapper,
    create_default_classifier,
    fit_clone,
    iter_components,
)
from fairbios.mitigations.data import UNKNOWN_GROUP
from fairbios.mitigations.decision_rules import (
    DecisionRule,
    HeldOutScores,
    Scores,
    one_hot_encode_groups,
)
from fairbios.mitigations.decisions.equal_opportunity import EqualOpportunity, EqualOpportunityKnown
from fairbios.mitigations.group_classifier import combine_probabilities, count_smoothed_cells
from fairbios.mitigations.losses.reweight import Reweight
from fairbios.mitigations.rule_validation import fit_validated_rule
from fairbios.models.arrays import FloatArray, IndexArray
from fairbios.models.systems.python_outputs import predict_estimator_probabilities


class EqualOpportunityClassifier(ClassifierWrapper):
    """Adjusts decisions until the groups' true positive rates agree (Hardt et al. 2016).

    `fit` fits two deterministic rules on held-out scores, for any number of classes. `predict`
    uses the first if it receives `sensitive_features`. Otherwise it uses the second, with groups
    that `group_estimator` infers. A rule that widens a gap on the held-out rows is not applied.

    Args:
        estimator: A classifier or pipeline with `predict_proba` or `decision_function`. By
            default, logistic regression.
        tolerance: The true positive rate gap that is tolerated, from 0 to 1.
        prefit: Whether `estimator` is already fitted, on other rows than those passed to `fit`.
            A `FrozenEstimator` implies it, and survives `clone`.
        group_estimator: The classifier that infers the groups. Its `fit` must take `sample_weight`.
            "auto" is logistic regression after the preprocessing steps of `estimator`. With
            None, `predict` requires `sensitive_features`.
        cv: The number of folds for the held-out scores.
        random_state: The seed of the folds.

    Attributes:
        group_estimator_: The fitted group classifier, or None.
        known_group_rule_: The rule for known groups. Its `summary` describes the fit.
        inferred_group_rule_: The rule for inferred groups, or None.
    """

    __metadata_request__predict: ClassVar[dict[str, bool]] = {"sensitive_features": True}

    def __init__(
        self,
        estimator: Any = None,
        *,
        tolerance: float = 0.05,
        prefit: bool = False,
        group_estimator: Any = "auto",
        cv: int = 3,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.tolerance = tolerance
        self.prefit = prefit
        self.group_estimator = group_estimator
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: Any, *, sensitive_features: Any = None) -> Self:
        """Fit a clone of `estimator`, unless it is already fitted, and then the decision rules.

        Args:
            X: Any input that `estimator` accepts.
            y: The class of each row.
            sensitive_features: The group of each row, which is required. Several columns are
                intersected. Rows with a missing value are not constrained.

        Returns:
            This classifier.

        Raises:
            ValueError: An argument or a hyperparameter is invalid.
        """
        self._validate_hyperparameters()
        row_count = count_rows(X)
        classes, labels = encode_labels(y, row_count)
        encoder, groups = GroupEncoder.from_features(sensitive_features, row_count)
        estimator, group_values = self._get_estimator(), encoder.decode_groups(groups)
        y = classes[labels]

        def fit_estimator(X: Any, indices: IndexArray) -> Any:
            return fit_clone(estimator, X, y[indices], group_values[indices])

        if is_prefit := self.prefit or isinstance(estimator, FrozenEstimator):
            check_is_fitted(estimator)
            classes, labels = _align_labels(y, np.asarray(estimator.classes_))
        self.estimator_ = estimator if is_prefit else fit_estimator(X, np.arange(row_count))
        self.classes_, self.groups_, self._group_encoder = classes, encoder.names, encoder
        folds = self._assign_folds(labels, groups)
        probabilities = final_probabilities = _predict_probabilities(self.estimator_, X, classes)
        if not is_prefit:
            probabilities = _cross_fit(fit_estimator, X, folds, classes)

        def fit_rule(
            step: EqualOpportunity, held_out_cells: FloatArray, final_cells: FloatArray
        ) -> DecisionRule:
            scores = Scores(probabilities, held_out_cells)
            final_scores = Scores(final_probabilities, final_cells)
            held_out = HeldOutScores(scores, labels, groups, encoder.names, final_scores)
            return fit_validated_rule(pin_strength(step, "tolerance", self.tolerance), held_out)

        known_cells = one_hot_encode_groups(groups, len(encoder.names), len(classes))
        self.known_group_rule_ = fit_rule(EqualOpportunityKnown(), known_cells, known_cells)
        self.group_estimator_ = self.inferred_group_rule_ = None
        if self.group_estimator is not None:
            held_out_outputs = self._fit_group_estimator(X, labels, groups, folds)
            self.inferred_group_rule_ = fit_rule(
                EqualOpportunity(),
                combine_probabilities(held_out_outputs, probabilities, self._cell_weights),
                self._infer_cells(X, final_probabilities),
            )
        self._warn_about_inactive_rules()
        return self

    def predict(self, X: Any, *, sensitive_features: Any = None) -> np.ndarray:
        """Return the post-processed class of each row.

        Args:
            X: Any input that `estimator` accepts.
            sensitive_features: The group of each row. By default the groups are inferred.

        Raises:
            ValueError: `sensitive_features` is invalid, or omitted without a `group_estimator`.
        """
        check_is_fitted(self, "known_group_rule_")
        probabilities = _predict_probabilities(self.estimator_, X, self.classes_)
        if sensitive_features is not None:
            groups = self._group_encoder.encode_features(sensitive_features, len(probabilities))
            cells = one_hot_encode_groups(groups, len(self.groups_), len(self.classes_))
            step: EqualOpportunity = EqualOpportunityKnown()
            rule = self.known_group_rule_
        elif self.inferred_group_rule_ is not None:
            cells = self._infer_cells(X, probabilities)
            step, rule = EqualOpportunity(), self.inferred_group_rule_
        else:
            raise EstimatorInputError(
                "predict requires sensitive_features, because group_estimator is None."
            )
        return np.asarray(self.classes_[step.apply_rule(rule, Scores(probabilities, cells))])

    def _validate_hyperparameters(self) -> None:
        pin_strength(EqualOpportunity(), "tolerance", self.tolerance)
        if not (isinstance(self.cv, Integral) and self.cv >= 2):
            raise EstimatorInputError(f"cv must be an integer >= 2, not {self.cv!r}.")
        if isinstance(self.group_estimator, str) and self.group_estimator != "auto":
            raise EstimatorInputError(
                "group_estimator must be a classifier, 'auto' or None, "
                f"not {self.group_estimator!r}."
            )

    def _assign_folds(self, labels: IndexArray, groups: IndexArray) -> IndexArray:
        """Return each row's fold, stratified by class and group. Cells may have fewer rows."""
        order = check_random_state(self.random_state).permutation(len(labels))
        return np.lexsort((order, groups, labels)).argsort() % self.cv

    def _fit_group_estimator(
        self, X: Any, labels: IndexArray, groups: IndexArray, folds: IndexArray
    ) -> FloatArray:
        """Fit `group_estimator_`, and return the held-out [row, group] probabilities.

        The groups are balanced within each class, so that it learns the group and not the class.
        """
        estimator = self.group_estimator
        if isinstance(estimator, str):
            steps = _iter_preprocessing_steps(self._get_estimator())
            estimator = make_pipeline(*steps, create_default_classifier())
        is_known = groups != UNKNOWN_GROUP
        shape = len(self.groups_), len(self.classes_)
        weights = compute_row_weights(Reweight(), labels, groups, self.groups_)
        self._cell_weights = 1 / count_smoothed_cells(groups[is_known], labels[is_known], shape)

        def fit_estimator(X: Any, indices: IndexArray) -> Any:
            if not (mask := is_known[indices]).all():
                X, indices = _select_rows(X, np.flatnonzero(mask)), indices[mask]
            if len(np.unique(groups[indices])) == 1:
                # A group with a single row is absent from one fold.
                return DummyClassifier().fit(X, groups[indices])
            return fit_clone(estimator, X, groups[indices], groups[indices], weights[indices])

        try:
            self.group_estimator_ = fit_estimator(X, np.arange(len(labels)))
        except (TypeError, ValueError) as error:
            raise EstimatorInputError(
                "group_estimator cannot be fitted on X. Pass a classifier that accepts X, or None "
                f"if predict will receive sensitive_features. The cause: {error}"
            ) from error
        return _cross_fit(fit_estimator, X, folds, np.arange(len(self.groups_)))

    def _infer_cells(self, X: Any, probabilities: FloatArray) -> FloatArray:
        outputs = _predict_probabilities(self.group_estimator_, X, np.arange(len(self.groups_)))
        return combine_probabilities(outputs, probabilities, self._cell_weights)

    def _warn_about_inactive_rules(self) -> None:
        if not self.known_group_rule_.summary["constrained_cells"]:
            message = (
                "No class has enough rows in each of two groups, so predict returns the "
                "decisions of estimator."
            )
            warnings.warn(message, stacklevel=3)
            return
        rules = {"with": self.known_group_rule_, "without": self.inferred_group_rule_}
        for preposition, rule in rules.items():
            if rule is not None and rule.is_rejected:
                message = (
                    f"The rule for predict {preposition} sensitive_features failed validation on "
                    "the held-out rows, so that call returns the decisions of estimator."
                )
                warnings.warn(message, stacklevel=3)


def _iter_preprocessing_steps(estimator: Any) -> Iterator[Any]:
    """Yield the transformers before the classifier, except those that erase the groups."""
    *transformers, classifier = (component for _, component in iter_components(estimator))
    yield from (step for step in transformers if not isinstance(step, ErasureTransformer))
    if isinstance(classifier, ClassifierWrapper):
        yield from _iter_preprocessing_steps(classifier._get_estimator())
    elif isinstance(classifier, FrozenEstimator):
        yield from _iter_preprocessing_steps(classifier.estimator)


def _align_labels(y: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, IndexArray]:
    """Return a fitted estimator's `classes` in sorted order, and `y` as indices into them."""
    classes = np.sort(classes)
    if len(unknown_labels := y[~np.isin(y, classes)]):
        raise EstimatorInputError(
            f"y contains {unknown_labels.tolist()[0]!r}, which is not among the classes of the "
            f"fitted estimator: {classes.tolist()}."
        )
    return classes, np.searchsorted(classes, y)


def _cross_fit(
    fit_estimator: Callable[[Any, IndexArray], Any], X: Any, folds: IndexArray, classes: np.ndarray
) -> FloatArray:
    """Return each row's probabilities of `classes`, from a fit without the row's fold.

    `fit_estimator` takes some rows of `X` and their indices. Unlike in `cross_val_predict`, they
    may lack a class.
    """
    probabilities = np.empty((len(folds), len(classes)), np.float32)
    for fold in np.unique(folds):
        train, held_out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        fitted = fit_estimator(_select_rows(X, train), train)
        probabilities[held_out] = _predict_probabilities(fitted, _select_rows(X, held_out), classes)
    return probabilities


def _select_rows(X: Any, indices: IndexArray) -> Any:
    # Despite its underscore, `_safe_indexing` is in scikit-learn's public API reference.
    return _safe_indexing(indexable(X)[0], indices)


def _predict_probabilities(estimator: Any, X: Any, classes: np.ndarray) -> FloatArray:
    """Return the [row, class] probabilities of the sorted `classes`, with 0 for an unseen one."""
    if (columns := predict_estimator_probabilities(estimator, X)) is None:
        raise EstimatorInputError(
            f"{type(estimator).__name__} has neither predict_proba nor decision_function."
        )
    probabilities = np.zeros((len(columns), len(classes)), np.float32)
    probabilities[:, np.searchsorted(classes, estimator.classes_)] = columns
    return probabilities
