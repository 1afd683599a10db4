"""Transformers that project a sensitive attribute out of feature vectors."""

import warnings
from abc import ABC, abstractmethod
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from fairbios.estimators.validation import GroupEncoder, encode_labels, pin_strength
from fairbios.mitigations.data import UNKNOWN_GROUP
from fairbios.mitigations.features import DenseFeatures, Features, Float64Array, SparseWordFeatures
from fairbios.mitigations.mitigation import VectorMitigation
from fairbios.mitigations.vectors.inlp import Inlp, InlpWithinClass
from fairbios.mitigations.vectors.leace import Leace, LeaceWithinClass
from fairbios.models.projection import Projection

_MATRIX_FORMAT: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class ErasureTransformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, ABC):
    """Fits the projections of a vector mitigation, and applies them around the training mean.

    Attributes:
        groups_: The names of the groups.
        mean_: The mean of the training rows whose group is known. `transform` preserves it.
        projection_: The `Projection` of centred rows. Its `rank` is the number of directions.
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sensitive_features": True}
    _scales_columns: ClassVar[bool]
    """Whether the method is fitted on columns of equal scale."""

    within_class: bool

    @abstractmethod
    def _create_mitigation(self) -> VectorMitigation:
        """Return the mitigation that the hyperparameters specify."""

    def fit(self, X: Any, y: Any = None, *, sensitive_features: Any = None) -> Self:
        """Fit the projection.

        Args:
            X: A dense or sparse [row, feature] matrix, or a table of numbers.
            y: The class of each row. It is read only if `within_class` is set.
            sensitive_features: The group of each row, which is required. Several columns are
                intersected. A row with a missing value is ignored.

        Returns:
            This transformer.

        Raises:
            ValueError: An argument or a hyperparameter is invalid.
        """
        mitigation = self._create_mitigation()
        X = validate_data(self, X, **_MATRIX_FORMAT)
        row_count, dimension = X.shape
        labels = encode_labels(y, row_count)[1] if self.within_class else np.zeros(row_count, int)
        encoder, groups = GroupEncoder.from_features(sensitive_features, row_count)
        if not (is_known := groups != UNKNOWN_GROUP).all():
            X, groups, labels = X[is_known], groups[is_known], labels[is_known]

        mean = np.asarray(X.mean(0, dtype=float)).ravel()
        features, scales = _build_features(X, mean, self._scales_columns)
        round_count = int(mitigation.strength) if mitigation.dial else None
        steps = list(islice(mitigation.projections(features, groups, labels), round_count))
        if not steps:
            warnings.warn(
                f"{type(self).__name__} found no difference between the groups to erase.",
                stacklevel=2,
            )
        scaled = Projection.from_steps(dimension, steps)
        reads: NDArray[Any] = scaled.reads / scales[:, None]
        writes: NDArray[Any] = scaled.writes * scales
        self.projection_ = Projection(reads, writes)
        self.mean_, self.groups_ = mean, encoder.names
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the projection of `X`, as a dense array of the same shape."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_MATRIX_FORMAT)
        reads, writes = self.projection_.reads, self.projection_.writes
        # `Projection.apply` would need a centred copy, which is dense.
        coordinates = (self.mean_ @ reads - X @ reads).astype(X.dtype)
        result = coordinates @ writes.astype(X.dtype)
        if sparse.issparse(X):
            entries = X.tocoo()
            np.add.at(result, (entries.row, entries.col), entries.data)
        else:
            result += X
        return result

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = bool(self.within_class)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class LeaceTransformer(ErasureTransformer):
    """Least-squares concept erasure (Belrose et al. 2023): makes the groups' means equal.

    Args:
        within_class: Make the groups' means equal in each class of `y`, instead of overall.
    """

    # LEACE is equivariant to the columns' units, but its shrinkage and tolerances are not.
    _scales_columns = True

    def __init__(self, *, within_class: bool = False) -> None:
        self.within_class = within_class

    def _create_mitigation(self) -> VectorMitigation:
        return LeaceWithinClass() if self.within_class else Leace()


class InlpTransformer(ErasureTransformer):
    """Iterative null-space projection (Ravfogel et al. 2020).

    Args:
        rounds: The maximum number of linear classifiers whose directions are removed. By default
            4, or 30 if `within_class` is set.
        within_class: Fit each round on the rows of one class of `y`.
    """

    # The projection is orthogonal in the units of `X`.
    _scales_columns = False

    def __init__(self, *, rounds: int | None = None, within_class: bool = False) -> None:
        self.rounds = rounds
        self.within_class = within_class

    def _create_mitigation(self) -> VectorMitigation:
        mitigation = InlpWithinClass() if self.within_class else Inlp()
        return pin_strength(mitigation, "rounds", self.rounds)


def _build_features(
    X: Any, mean: Float64Array, scales_columns: bool
) -> tuple[Features, Float64Array]:
    """Return `X` divided by one scale per column, as float32, and those scales."""
    row_count, dimension = X.shape
    is_sparse = sparse.issparse(X)
    if is_sparse:
        X = sparse.csr_array(X)
        scales = abs(X).max(0).toarray().astype(float)
    else:
        scales = X.std(0, dtype=float)
        # A constant column's deviation is rounding error, which must not be amplified.
        scales[np.ptp(X, axis=0) == 0] = 0
    if not scales_columns:
        scales = np.full(dimension, scales.max())
    scales[scales == 0] = 1
    row_indices = np.arange(row_count)
    if not is_sparse:
        # Centred before the cast, so that a large offset costs no precision.
        return DenseFeatures(
            row_indices, dimension, lambda rows: ((X[rows] - mean) / scales).astype(np.float32)
        ), scales
    # The sparse solver's preconditioner requires column means from 0 to 1.
    scales = np.where(mean < 0, -scales, scales)
    matrix = (X @ sparse.diags_array(1 / scales)).astype(np.float32).tocsr()
    identity = Projection.from_steps(dimension)
    return SparseWordFeatures(row_indices, dimension, matrix, identity), scales
