"""`LeaceTransformer` and `InlpTransformer` erase the groups from dense and sparse features."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from fairbios.estimators import InlpTransformer, LeaceTransformer
from fairbios.mitigations.features import DenseFeatures
from fairbios.mitigations.vectors.inlp import Inlp


def compute_mean_range(X, groups):
    """Return each column's range of group means, in units of its standard deviation."""
    return np.ptp([X[groups == group].mean(0) for group in np.unique(groups)], axis=0) / X.std(0)


@pytest.mark.parametrize("transformer", [LeaceTransformer(), InlpTransformer()], ids=repr)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, sparse.csc_matrix])
def test_probe_falls_to_chance(transformer, convert, train, held_out):
    def measure_probe_accuracy(transform):
        probe = LogisticRegression().fit(transform(convert(train.X)), train.groups)
        return probe.score(transform(convert(held_out.X)), held_out.groups)

    transformer.fit(convert(train.X), sensitive_features=train.groups)
    assert measure_probe_accuracy(lambda X: X) > 0.9
    assert measure_probe_accuracy(transformer.transform) < 0.55


def test_leace_matches_the_closed_form_of_the_paper(train):
    centred = train.X - train.X.mean(0)
    indicator = (train.groups == "F") - np.mean(train.groups == "F")
    eigenvalues, eigenvectors = np.linalg.eigh(centred.T @ centred)
    whitening = eigenvectors / np.sqrt(eigenvalues) @ eigenvectors.T
    direction = whitening @ centred.T @ indicator
    projector = np.outer(direction, direction) / (direction @ direction)
    expected = train.X - centred @ whitening @ projector @ np.linalg.inv(whitening)
    actual = LeaceTransformer().fit_transform(train.X, sensitive_features=train.groups)
    # The shrinkage of the covariance accounts for the difference.
    assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(train.X - expected)


def test_leace_equalises_means_of_columns_with_any_unit(train):
    groups = np.char.add(train.groups, np.where(train.X[:, 3] > 0, " old", " young"))
    X = train.X * [1, 1e8, 1e-4, 1e-4, 1, 1] + [0, 0, 0, 0, 1e9, 0]
    assert compute_mean_range(X, groups)[2:4].min() > 0.5
    erased = LeaceTransformer().fit_transform(X, sensitive_features=groups)
    assert compute_mean_range(erased, groups).max() < 1e-4


def test_within_class_equalises_means_in_each_class(train):
    transformer = LeaceTransformer(within_class=True)
    erased = transformer.fit_transform(train.X, train.y, sensitive_features=train.groups)
    for mask in (train.y == "nurse", train.y == "surgeon"):
        assert compute_mean_range(erased[mask], train.groups[mask]).max() < 1e-4
    with pytest.raises(ValueError, match="requires y"):
        transformer.fit(train.X, sensitive_features=train.groups)


def test_inlp_removes_the_direction_that_a_study_removes(train):
    features = DenseFeatures.from_matrix(train.X.astype(np.float32))
    groups = (train.groups == "M").astype(int)
    expected = next(Inlp().projections(features, groups, groups * 0))
    actual = InlpTransformer(rounds=1).fit(train.X, sensitive_features=train.groups).projection_
    np.testing.assert_allclose(actual.apply(train.X), expected.apply(train.X), atol=1e-4)


def test_rows_without_a_group_are_ignored_in_fit(train):
    groups = [*train.groups[:2000], *[None] * 1000]
    actual = LeaceTransformer().fit(train.X, sensitive_features=groups)
    expected = LeaceTransformer().fit(train.X[:2000], sensitive_features=groups[:2000])
    np.testing.assert_allclose(actual.transform(train.X), expected.transform(train.X))


def test_data_frame_keeps_its_columns_and_constant_values(train):
    frame = pd.DataFrame(train.X, columns=list("abcdef")).assign(f=0.1)
    transformer = LeaceTransformer().set_output(transform="pandas")
    erased = transformer.fit_transform(frame, sensitive_features=train.groups)
    assert list(erased.columns) == list("abcdef")
    np.testing.assert_allclose(erased["f"], 0.1)


def test_equal_group_means_warn_and_change_nothing():
    X = np.array([[1.0, 2], [3, 4], [1, 2], [3, 4]])
    with pytest.warns(UserWarning, match="no difference"):
        erased = LeaceTransformer().fit_transform(X, sensitive_features=list("aabb"))
    assert (erased == X).all()
