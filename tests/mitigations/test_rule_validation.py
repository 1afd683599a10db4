"""Tests that no decision rule widens a gap, or collapses a TPR, on the rows it was fitted to."""

from dataclasses import replace

import numpy as np
import pytest

from fairbios.mitigations.arm import MITIGATIONS, Arm
from fairbios.mitigations.cross_validation import FlipSample, predict_held_out
from fairbios.mitigations.decision_rules import (
    DecisionRule,
    HeldOutScores,
    Scores,
    one_hot_encode_groups,
)
from fairbios.mitigations.fitting import Fitter
from fairbios.mitigations.held_out_folds import HeldOutFolds
from fairbios.mitigations.mitigation import DecisionMitigation, Level
from fairbios.mitigations.rule_validation import fit_validated_rule, is_valid_rule
from fairbios.mitigations.trained_arm import load_trained_arm
from fairbios.models.classifiers.heads import Head
from tests.support.training_data import make_vector_data

METHODS = [name for name in MITIGATIONS.list_names() if MITIGATIONS[name].level == Level.DECISIONS]
CASE_COUNT = 60


def sample_held_out_scores(rng, has_known_groups):
    """Return miscalibrated scores. In half of the cases, many rows have the same scores."""
    class_count, row_count = rng.choice([2, 2, 3, 4]), rng.integers(60, 400)
    group_names = [["F", "M"], ["F", "M", "nonbinary"], ["a", "b", "c"]][rng.integers(3)]
    group_count = len(group_names)
    groups = rng.integers(group_count, size=row_count)
    log_priors = rng.normal(0, 0.7, (group_count, class_count))[groups]
    labels = (log_priors + rng.gumbel(size=log_priors.shape)).argmax(1)
    evidence = 2 * np.eye(class_count)[labels] + rng.normal(size=log_priors.shape)
    if rng.random() < 0.5:
        evidence = 2 * np.eye(class_count)[evidence.argmax(1)]
    probabilities = np.exp(rng.uniform(0.2, 2) * (evidence + log_priors), dtype=np.float32)
    probabilities /= probabilities.sum(1, keepdims=True)
    cells = one_hot_encode_groups(groups, group_count, class_count)
    if not has_known_groups:
        cells = (0.9 * cells + 0.1 / (group_count + 1)) * probabilities[:, None]
    return HeldOutScores(Scores(probabilities, cells), labels, groups, group_names)


def compute_class_gaps(held_out, decisions):
    """Return each class's TPR gap, where it is defined. That of genders excludes `nonbinary`."""
    labels, groups = held_out.labels, held_out.groups
    gaps = []
    for label in np.unique(labels):
        masks = (
            (labels == label) & (groups == index)
            for index, name in enumerate(held_out.group_names)
            if name != "nonbinary"
        )
        rates = [np.mean(decisions[mask] == label) for mask in masks if mask.any()]
        gaps.append(np.ptp(rates) if len(rates) > 1 else 0)
    return np.array(gaps)


@pytest.mark.parametrize("method", METHODS)
def test_rule_never_widens_the_gap_on_its_own_rows(method):
    narrowed_count = 0
    for seed in range(CASE_COUNT):
        rng = np.random.default_rng(seed)
        step = MITIGATIONS[method]().with_strength(rng.choice([0, 0.01, 0.05, 0.1]))
        held_out = sample_held_out_scores(rng, step.needs_attribute_to_predict)
        decisions = step.apply_rule(fit_validated_rule(step, held_out), held_out.scores)
        before = compute_class_gaps(held_out, held_out.scores.probabilities.argmax(1))
        after = compute_class_gaps(held_out, decisions)
        assert after @ after <= before @ before + 1e-9, seed
        if len(before) == 2:
            minority_class = np.bincount(held_out.labels).argmin()
            assert after[minority_class] <= before[minority_class] + 1e-9, seed
        narrowed_count += after @ after < before @ before
    # Rejecting every rule would satisfy the assertions above.
    assert narrowed_count > CASE_COUNT / 3


class RejectSecondGroup(DecisionMitigation):
    """A faulty plugin, which never predicts class 1 for group 1."""

    summary = "Class 1 is never predicted for group 1."
    needs_attribute_to_predict = True

    def rule(self, held_out):
        return DecisionRule({})

    def decide(self, rule, scores):
        decisions = scores.probabilities.argmax(1)
        return np.where((decisions == 1) & (scores.cell_probabilities[:, 1, 0] == 1), 0, decisions)


def test_harmful_plugin_rule_is_rejected_in_fits_trials_and_saved_arms(monkeypatch, tmp_path):
    data, test_indices = make_vector_data(800)
    arm, fitter = Arm({"faulty": RejectSecondGroup()}), Fitter(Head("linear"), data)
    expected = fitter.compute_scores(arm, test_indices).probabilities.argmax(1)

    flip_sample = FlipSample(test_indices, data.inputs[test_indices], 1 - data.groups[test_indices])
    [trial] = predict_held_out([arm], HeldOutFolds([(fitter, test_indices)]), flip_sample)
    np.testing.assert_array_equal(trial.decisions, expected)
    assert not trial.is_flipped.any()

    fitter.fit(arm).save(tmp_path)
    monkeypatch.setattr(Arm, "parse", lambda spec: arm)
    trained = load_trained_arm(tmp_path, "cpu")
    assert trained.rule.is_rejected
    decisions = trained.predict_inputs(data.inputs, test_indices, data.groups).decisions
    np.testing.assert_array_equal(decisions, expected)


def make_perfect_scores(positive_probability):
    """Return separable binary scores, with 20 rows in each cell."""
    labels, groups = np.tile([[0, 0, 1, 1], [0, 1, 0, 1]], 20)
    positive = np.where(labels, positive_probability, 0.1)
    scores = Scores(np.column_stack([1 - positive, positive]), one_hot_encode_groups(groups, 2, 2))
    return HeldOutScores(scores, labels, groups)


def apply_threshold(scores):
    return (scores.probabilities[:, 1] > 0.7).astype(int)


def test_rule_that_closes_the_gap_by_rejecting_everyone_is_invalid():
    assert is_valid_rule(apply_threshold, make_perfect_scores(0.9))
    assert not is_valid_rule(apply_threshold, make_perfect_scores(0.6))


def test_rule_must_also_be_valid_for_the_final_classifier():
    held_out = replace(make_perfect_scores(0.9), final_scores=make_perfect_scores(0.6).scores)
    assert not is_valid_rule(apply_threshold, held_out)


def test_cross_fitted_classifiers_have_the_final_penalty_per_row():
    data, _ = make_vector_data(600)
    fitter, arm = Fitter(Head("linear"), data), Arm.parse("equal-opportunity")

    def get_penalties_per_row(fitter):
        scorer, _ = fitter._get_scorer(arm)
        classifiers = scorer.classifier, scorer.group_classifier
        return [
            classifier.summary["penalty"] / len(fitter.data.train) for classifier in classifiers
        ]

    for fold_fitter, _ in fitter.held_out_folds.pairs:
        assert get_penalties_per_row(fold_fitter) == pytest.approx(get_penalties_per_row(fitter))
