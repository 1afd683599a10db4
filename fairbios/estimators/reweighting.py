"""A classifier that is trained with the row weights of the `reweight` mitigation."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fairbios.estimators.validation import GroupEncoder, count_rows, encode_labels, pin_strength
from fairbios.estimators.wrapper import ClassifierWrapper, fit_clone
from fairbios.mitigations.data import TrainingData
from fairbios.mitigations.losses.reweight import Reweight
from fairbios.models.arrays import IndexArray


def compute_row_weights(
    mitigation: Reweight, labels: IndexArray, groups: IndexArray, group_names: list[str]
) -> np.ndarray:
    """Return the weights of `mitigation` for rows with these class and group indices."""
    row_indices = np.arange(len(labels))
    data = TrainingData(
        # The weights do not depend on the features.
        inputs=np.empty((len(labels), 0), np.float32),
        labels=labels,
        classes=list(map(str, range(labels.max() + 1))),
        train=row_indices,
        validation=row_indices[:0],
        groups=groups,
        group_names=group_names,
    )
    return mitigation.weights(data)


def _require_method(name: str) -> Callable[[Any], bool]:
    """Return a check that the wrapped estimator has the method `name`."""
    return lambda wrapper: hasattr(getattr(wrapper, "estimator_", wrapper._get_estimator()), name)


class ReweightedClassifier(ClassifierWrapper):
    """Gives every group the same total weight within each class (Han et al. 2022).

    Args:
        estimator: A classifier whose `fit` takes `sample_weight`, or a pipeline that ends in one.
            By default, logistic regression.
        strength: The exponent of the weights, from 0 to 4. 1 balances the groups.

    Attributes:
        sample_weight_: The weight of each training row.
    """

    def __init__(self, estimator: Any = None, *, strength: float = 1.0) -> None:
        self.estimator = estimator
        self.strength = strength

    def fit(self, X: Any, y: Any, *, sensitive_features: Any = None) -> Self:
        """Fit a clone of `estimator` on the weighted rows.

        Args:
            X: Any input that `estimator` accepts.
            y: The class of each row.
            sensitive_features: The group of each row, which is required. Several columns are
                intersected. A row with a missing value has weight 1.

        Returns:
            This classifier.

        Raises:
            ValueError: An argument or a hyperparameter is invalid.
        """
        mitigation = pin_strength(Reweight(), "strength", self.strength)
        row_count = count_rows(X)
        classes, labels = encode_labels(y, row_count)
        encoder, groups = GroupEncoder.from_features(sensitive_features, row_count)
        weights = compute_row_weights(mitigation, labels, groups, encoder.names)
        self.estimator_ = fit_clone(
            self._get_estimator(), X, classes[labels], encoder.decode_groups(groups), weights
        )
        self.classes_, self.groups_, self.sample_weight_ = classes, encoder.names, weights
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted class of each row."""
        check_is_fitted(self)
        return np.asarray(self.estimator_.predict(X))

    @available_if(_require_method("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the [row, class] probabilities, in the order of `classes_`."""
        check_is_fitted(self)
        return np.asarray(self.estimator_.predict_proba(X))

    @available_if(_require_method("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the decision values of `estimator_`."""
        check_is_fitted(self)
        return np.asarray(self.estimator_.decision_function(X))
