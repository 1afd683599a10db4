"""Tests the rule, the group classifier and the cross-fitting of `equal-opportunity`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fairbios.errors import FairbiosError
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.decision_rules import (
    DecisionRule,
    HeldOutScores,
    Scores,
    one_hot_encode_groups,
)
from fairbios.mitigations.decisions.equal_opportunity import EqualOpportunityKnown
from fairbios.mitigations.fitting import Fitter
from fairbios.mitigations.trained_arm import load_trained_arm
from fairbios.models.catalog import resolve
from fairbios.models.classifiers.heads import Head
from tests.support.training_data import (
    compute_max_tpr_gap,
    fit_arm,
    make_text_data,
    make_vector_data,
)

METHODS = ["equal-opportunity", "equal-opportunity-known"]
DUAL_VALUE_ARM_DIRECTORY = Path(__file__).parent / "data" / "dual-value-arm"


def test_group_estimate_after_scrub_ignores_the_nouns_that_a_swap_changes():
    data, _, _ = make_text_data(600)
    cues = [("husband women", "wife men")[group] for group in data.groups]
    texts = [
        f"{text.split(maxsplit=3)[3]} {cue}" for text, cue in zip(data.inputs, cues, strict=True)
    ]
    fitter = Fitter(resolve("bow"), replace(data, inputs=texts))
    inputs = ["husband women", "wife women", "wife men"]
    scores = fitter.score_inputs(Arm.parse("scrub+equal-opportunity"), inputs, np.zeros(3, int))
    original, swapped_noun, other_topic = scores.group_probabilities[:, 0]
    np.testing.assert_allclose(swapped_noun, original, atol=1e-5)
    assert (other_topic < original - 0.1).all()


@pytest.mark.parametrize("exponent", [0.3, 1, 3], ids=["underconfident", "plain", "overconfident"])
@pytest.mark.parametrize("tolerance", [0.1, 0.03])
def test_observed_gap_meets_the_tolerance_regardless_of_calibration(exponent, tolerance):
    data, test_indices = make_vector_data(12000)
    probabilities = fit_arm("none", data).predict_inputs(data.inputs, test_indices).probabilities
    probabilities = probabilities**exponent / (probabilities**exponent).sum(1, keepdims=True)
    labels, groups = data.labels[test_indices], data.groups[test_indices]
    scores = Scores(probabilities, one_hot_encode_groups(groups, 2, 3))
    held_out, step = HeldOutScores(scores, labels, groups), EqualOpportunityKnown()
    decisions = step.decide(step.with_strength(tolerance).rule(held_out), scores)
    female_rates, male_rates = (
        held_out.count_cells(decisions == labels)[:2] / held_out.cell_counts[:2]
    )
    assert np.sqrt(np.mean((female_rates - male_rates) ** 2)) == pytest.approx(tolerance, abs=0.01)


def test_cell_probabilities_reproduce_the_proportions_of_the_groups_in_each_class():
    data, test_indices = make_vector_data(8000)
    # These vectors show the class but not the group, which leaves only the proportions.
    noise = np.random.default_rng(0).normal(size=(8000, 3))
    data = replace(data, inputs=(noise + 2 * np.eye(3)[data.labels]).astype(np.float32))
    scores = Fitter(Head("linear"), data).compute_scores(Arm.parse(METHODS[0]), test_indices)
    np.testing.assert_allclose(scores.cell_probabilities.sum(1), scores.probabilities, atol=1e-5)
    female_fractions = [np.mean(data.groups[data.labels == label] == 0) for label in range(3)]
    deviations = scores.group_probabilities[:, 0] - female_fractions
    assert abs(deviations).mean() < 0.03


def test_saved_arm_with_dual_values_predicts_the_same(caplog):
    expected = json.loads((DUAL_VALUE_ARM_DIRECTORY / "expected.json").read_text())
    trained = load_trained_arm(DUAL_VALUE_ARM_DIRECTORY, "cpu")
    predictions = trained.predict_inputs(np.array(expected["inputs"], np.float32))
    assert predictions.decisions.tolist() == expected["decisions"]
    assert (predictions.decisions != predictions.probabilities.argmax(1)).any()
    assert not caplog.records


def test_saved_rule_without_slopes_adds_the_mean_offset():
    probabilities = np.float32([[0.8, 0.2], [0.8, 0.2]])
    group_probabilities = np.float32([[0.5, 0.5, 0], [0.4, 0.6, 0]])
    scores = Scores(probabilities, group_probabilities[:, :, None] * probabilities[:, None])
    # The margin is log(4) = 1.39, between the mean offsets 1.25 and 1.5.
    rule = DecisionRule({"offsets": np.array([[0, 0], [0, 2.5], [0, 0]])})
    assert EqualOpportunityKnown().decide(rule, scores).tolist() == [0, 1]


@pytest.mark.parametrize("group_count", [2, 3])
@pytest.mark.parametrize("method", METHODS)
def test_gap_on_test_rows_decreases_with_tolerance(method, group_count):
    data, test_indices = make_vector_data(24000, group_count)
    fitter = Fitter(Head("linear"), data)
    trained_arms = [fitter.fit(Arm.parse(f"{method}={tolerance}")) for tolerance in (1, 0.15, 0.01)]
    unconstrained_gap, loose_gap, tight_gap = (
        compute_max_tpr_gap(trained, data, test_indices) for trained in trained_arms
    )
    # With three groups and 500 to 700 rows per cell, noise in fitting and testing gives about 0.09.
    assert tight_gap < 0.04 * group_count < loose_gap < 0.25 < 0.3 < unconstrained_gap
    assert trained_arms[0].classifier is trained_arms[2].classifier
    unconstrained = trained_arms[0].predict_inputs(data.inputs, test_indices, data.groups)
    assert (unconstrained.decisions == unconstrained.probabilities.argmax(1)).all()


@pytest.mark.parametrize("method", METHODS)
def test_empty_and_small_cells_are_unconstrained(method):
    data, _ = make_vector_data()
    groups = np.where(data.labels == 2, data.groups, 0)
    groups[np.flatnonzero(data.labels == 0)[0]] = 1
    data = replace(data, groups=groups, classes=[*data.classes, "absent"])
    rule = fit_arm(f"{method}=0", data).rule
    cell_counts = {"constrained_cells": 2, "unconstrained_cells": 6}
    assert rule.summary == {"held_out_rows": 2400, **cell_counts, "scale": 1}
    magnitudes = abs(rule.arrays["offsets"]) + abs(rule.arrays["slopes"])
    assert np.argwhere(magnitudes).tolist() == [[0, 2], [1, 2]]


def test_held_out_scores_are_out_of_sample():
    data, _ = make_vector_data(120)
    noise = np.random.default_rng(0).normal(size=(120, 200)).astype(np.float32)
    data = replace(data, inputs=noise, validation=data.validation[:0])
    fitter, arm = Fitter(Head("linear"), data), Arm.parse("equal-opportunity")
    held_out = fitter.held_out_folds.get_scores(arm)
    assert np.mean(held_out.scores.probabilities.argmax(1) == held_out.labels) < 0.55
    train_scores = fitter.compute_scores(arm, data.train)
    assert np.mean(train_scores.probabilities.argmax(1) == data.labels[:60]) > 0.9


def test_only_known_variant_reads_groups_in_prediction():
    data, _ = make_vector_data()
    group_blind, group_aware = (fit_arm(method, data) for method in METHODS)

    def depends_on_groups(trained):
        original, flipped = (
            trained.predict_inputs(data.inputs, groups=groups).decisions
            for groups in (data.groups, 1 - data.groups)
        )
        return not np.array_equal(original, flipped)

    assert not depends_on_groups(group_blind)
    assert depends_on_groups(group_aware)
    predictions = group_aware.predict_inputs(data.inputs, groups=np.full_like(data.groups, -1))
    assert (predictions.decisions == predictions.probabilities.argmax(1)).all()
    with pytest.raises(FairbiosError, match="needs the group"):
        group_aware.predict_inputs(data.inputs)
