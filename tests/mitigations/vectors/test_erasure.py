"""Tests INLP and LEACE against reference implementations, and their effect on synthetic data."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression, Ridge

from benchmarks.peers import import_leace_eraser
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.features import DenseFeatures, SparseWordFeatures
from fairbios.mitigations.fitting import Fitter
from fairbios.mitigations.vectors import inlp
from fairbios.mitigations.vectors.inlp import Inlp
from fairbios.mitigations.vectors.leace import Leace, LeaceWithinClass
from fairbios.models.catalog import resolve
from fairbios.models.classifiers.heads import Head
from fairbios.models.options import Options
from fairbios.models.projection import Projection
from tests.models.conftest import vector_file  # noqa: F401
from tests.support.training_data import (
    compute_max_tpr_gap,
    fit_arm,
    make_text_data,
    make_vector_data,
)


def fit_projection(method, features, data, round_count=None):
    projections = method().projections(features, data.groups, data.labels)
    return Projection.from_steps(features.dimension, list(islice(projections, round_count)))


def compute_max_mean_difference(vectors, groups):
    """Return the largest difference between two groups' means in any coordinate."""
    means = [vectors[groups == group].mean(0, dtype=float) for group in np.unique(groups)]
    return np.ptp(means, axis=0).max()


@pytest.mark.parametrize("group_count", [2, 3])
@pytest.mark.parametrize("method", [Leace, LeaceWithinClass])
def test_leace_matches_concept_erasure_package(method, group_count):
    data, _ = make_vector_data(group_count=group_count, dimension=24)
    concept = np.eye(group_count)[data.groups]
    if method is LeaceWithinClass:
        class_masks = np.eye(3)[data.labels].T[:, :, None]
        concept = np.hstack(
            [(concept - concept[mask[:, 0] > 0].mean(0)) * mask for mask in class_masks]
        )
    centred = data.inputs - data.inputs.mean(0)
    x = torch.from_numpy(centred).double()
    expected = import_leace_eraser().fit(x, torch.from_numpy(concept), svd_tol=1e-6)(x)
    actual = fit_projection(method, DenseFeatures.from_matrix(data.inputs), data).apply(centred)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert np.abs(actual - centred).max() > 1


def test_inlp_matches_explicit_fit_and_project_loop():
    data, _ = make_vector_data(group_count=3)
    residual = data.inputs.astype(float)
    ridge = Ridge(inlp._RIDGE_PENALTY * residual.var(0).sum() * len(residual))
    for _ in range(2):
        basis = np.linalg.qr(ridge.fit(residual, np.eye(3)[data.groups, 1:]).coef_.T)[0]
        residual = residual - residual @ basis @ basis.T
    projection = fit_projection(Inlp, DenseFeatures.from_matrix(data.inputs), data, round_count=2)
    np.testing.assert_allclose(projection.apply(data.inputs), residual, atol=1e-3)
    np.testing.assert_allclose(projection.writes @ projection.reads, np.eye(4), atol=1e-5)


@pytest.mark.parametrize("spec", ["leace", "inlp=10"])
def test_linear_probe_predicts_group_only_without_erasure(spec):
    data, test_indices = make_vector_data(group_count=3)

    def compute_probe_accuracy(spec):
        vectors = fit_arm(spec, data).compute_representations(data.inputs)
        probe = LogisticRegression().fit(vectors[data.train], data.groups[data.train])
        return probe.score(vectors[test_indices], data.groups[test_indices])

    assert compute_probe_accuracy(spec) < 0.38 < 0.9 < compute_probe_accuracy("none")


@pytest.mark.parametrize("spec", ["leace-within-class", "inlp-within-class=30"])
def test_within_class_erasure_removes_gap_that_global_erasure_reverses(spec):
    data, test_indices = make_vector_data(12000, dimension=24)
    trained = fit_arm(spec, data)
    vectors = trained.compute_representations(data.inputs, data.train)
    groups, labels = data.groups[data.train], data.labels[data.train]
    for label in range(3):
        assert compute_max_mean_difference(vectors[labels == label], groups[labels == label]) < 0.01
    reference_gaps = [
        compute_max_tpr_gap(fit_arm(reference_spec, data), data, test_indices)
        for reference_spec in ("none", "leace")
    ]
    assert compute_max_tpr_gap(trained, data, test_indices) < 0.08 < 0.15 < min(reference_gaps)


def test_normalisation_does_not_reintroduce_group_difference(vector_file):  # noqa: F811
    data, _ = make_vector_data()
    # One group is skewed, so its mean after normalisation differs even if it is equal before.
    skew = np.random.default_rng(1).exponential(8, len(data.labels)) * data.groups
    data.inputs[:, -1] += skew.astype(np.float32)
    groups = data.groups[data.train]
    model = resolve("word-vectors", Options(word_vectors=vector_file))
    vectors = fit_arm("leace", data, model).compute_representations(data.inputs, data.train)
    assert compute_max_mean_difference(vectors, groups) < 1e-5

    erased = fit_arm("leace", data).compute_representations(data.inputs, data.train)
    normalised_after_erasure = erased / np.linalg.norm(erased, axis=1, keepdims=True)
    assert compute_max_mean_difference(normalised_after_erasure, groups) > 0.01


@pytest.mark.parametrize("method", [Inlp, Leace, LeaceWithinClass])
def test_sparse_and_dense_features_give_same_projection(method):
    data, _ = make_vector_data(dimension=24)
    indicators = (data.inputs > 2.5).astype(np.float32)
    sparse_features = SparseWordFeatures(
        np.arange(len(indicators)), 24, csr_array(indicators), Projection.from_steps(24)
    )
    sparse_result, dense_result = (
        fit_projection(method, features, data, 2).apply(indicators)
        for features in (sparse_features, DenseFeatures.from_matrix(indicators))
    )
    np.testing.assert_allclose(sparse_result, dense_result, atol=0.02)


def test_bow_scores_have_equal_group_means_after_leace():
    data, _, _ = make_text_data()

    def compute_score_difference(spec):
        classifier = fit_arm(spec, data, resolve("bow")).classifier
        scores = classifier.compute_representations(data.inputs, data.train)
        return compute_max_mean_difference(scores, data.groups[data.train])

    assert compute_score_difference("leace") < 1e-4 < 0.5 < compute_score_difference("none")


def test_bow_representation_is_projected():
    data, _, _ = make_text_data()
    trained = fit_arm("leace", data, resolve("bow"))
    vectors = trained.compute_representations(data.inputs, data.train)
    assert compute_max_mean_difference(vectors, data.groups[data.train]) < 1e-4
    assert vectors.std() > 0.1


def test_projection_ignores_rows_of_unknown_group():
    data, _ = make_vector_data()
    groups = np.where(np.arange(len(data.groups)) < 500, -1, data.groups)
    actual, expected = (
        fit_arm("leace", variant).scorer.eraser.projection
        for variant in (replace(data, groups=groups), replace(data, train=data.train[500:]))
    )
    np.testing.assert_array_equal(actual.reads, expected.reads)


@pytest.mark.parametrize("spec", ["inlp", "leace", "inlp-within-class", "leace-within-class"])
def test_constant_vectors_give_rank_zero_and_warning(spec, caplog):
    data, _ = make_vector_data(200)
    assert fit_arm(spec, replace(data, inputs=np.ones_like(data.inputs))).summary["erased"] == 0
    assert "no difference between the groups" in caplog.text


def test_inlp_rounds_are_reused_across_strengths(monkeypatch):
    data, _ = make_vector_data(400)
    expected = fit_arm("inlp=2", data).scorer.eraser.projection
    calls, compute_covariance = [], DenseFeatures.compute_covariance
    monkeypatch.setattr(
        DenseFeatures,
        "compute_covariance",
        lambda self: calls.append(1) or compute_covariance(self),
    )
    fitter = Fitter(Head("linear"), data)
    trained_arms = [fitter.fit(Arm.parse(f"inlp={round_count}")) for round_count in (1, 3, 2)]
    assert [trained.summary["erased"] for trained in trained_arms] == [1, 3, 2]
    assert len(calls) == 1
    np.testing.assert_array_equal(trained_arms[2].scorer.eraser.projection.reads, expected.reads)


def test_composed_projection_equals_sequential_application():
    rng = np.random.default_rng(0)
    first, second = (Projection(rng.normal(size=(5, 2)), rng.normal(size=(2, 5))) for _ in range(2))
    x, composed = rng.normal(size=(3, 5)), Projection.from_steps(5, [first, second])
    np.testing.assert_allclose(composed.apply(x), second.apply(first.apply(x)), atol=1e-4)
    np.testing.assert_allclose(
        composed.apply(x) @ x.T, x @ composed.fold_into_weights(x.T), atol=1e-4
    )
