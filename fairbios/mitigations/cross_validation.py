"""Out-of-sample predictions of candidate arms, for model selection."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairbios.mitigations.arm import Arm
from fairbios.mitigations.decision_rules import Scores
from fairbios.mitigations.held_out_folds import HeldOutFolds
from fairbios.mitigations.mitigation import Level
from fairbios.mitigations.rule_validation import fit_validated_rule
from fairbios.models.arrays import IndexArray, ModelInputs

RULE_FOLD_COUNT = 3


class FlipSample(NamedTuple):
    """The counterfactuals of some held-out rows, from which the flip rate is estimated.

    Attributes:
        row_indices: The index of each original row in the training data.
        inputs: The model's input for each counterfactual.
        groups: The group of each counterfactual.
    """

    row_indices: IndexArray
    inputs: ModelInputs
    groups: IndexArray


class HeldOutDecisions(NamedTuple):
    """The decisions of one candidate on rows that it was not fitted to.

    Attributes:
        arm: The candidate.
        decisions: The predicted class indices, for the concatenated rows of all folds.
        is_flipped: For each row of the `FlipSample`, whether its counterfactual gets another class.
    """

    arm: Arm
    decisions: IndexArray
    is_flipped: NDArray[np.bool_]


def predict_held_out(
    arms: Sequence[Arm], folds: HeldOutFolds, flip_sample: FlipSample
) -> Iterator[HeldOutDecisions]:
    """Predict held-out rows, and the counterfactuals of some of them, with each arm.

    A decision rule is itself fitted on the held-out scores, so it is cross-validated over
    `RULE_FOLD_COUNT` stratified folds of them.

    Args:
        arms: The candidates. Consecutive arms that differ only in the strength of their decision
            step share their scores.
        folds: The held-out rows and their fitters.
        flip_sample: Counterfactuals of rows in `folds`, in the order of those rows.
    """
    row_indices = folds.row_indices
    rule_folds = np.lexsort((folds.groups, folds.labels)).argsort() % RULE_FOLD_COUNT
    is_sampled = np.isin(row_indices, flip_sample.row_indices)
    for _, arm_group in groupby(arms, lambda arm: arm.scores_identity):
        variants = list(arm_group)
        has_rule = bool(variants[0].get_steps(Level.DECISIONS))
        if has_rule:
            held_out = folds.get_scores(variants[0])
        scores = held_out.scores if has_rule else folds.compute_scores(variants[0])
        swapped_batches = _score_counterfactuals(variants[0], folds, flip_sample)
        swapped_scores = Scores.concatenate([scores[row_indices[:0]], *swapped_batches])
        decisions, swapped_decisions = (
            np.tile(batch.top_classes, (len(variants), 1)) for batch in (scores, swapped_scores)
        )
        for fold in np.unique(rule_folds) if has_rule else ():
            in_fold = rule_folds == fold
            is_sampled_in_fold = in_fold[is_sampled]
            fold_scores, swapped_fold_scores = scores[in_fold], swapped_scores[is_sampled_in_fold]
            rule_rows = replace(held_out.take_rows(~in_fold), superset=held_out)
            for index, arm in enumerate(variants):
                (step,) = arm.get_steps(Level.DECISIONS)
                rule = fit_validated_rule(step, rule_rows)
                decisions[index, in_fold] = step.apply_rule(rule, fold_scores)
                swapped_decisions[index, is_sampled_in_fold] = step.apply_rule(
                    rule, swapped_fold_scores
                )
        # A fixed system abstains with probabilities of 0.
        decisions[:, ~scores.probabilities.any(1)] = -1
        swapped_decisions[:, ~swapped_scores.probabilities.any(1)] = -1
        is_flipped = swapped_decisions != decisions[:, is_sampled]
        yield from map(HeldOutDecisions, variants, decisions, is_flipped, strict=True)


def _score_counterfactuals(
    arm: Arm, folds: HeldOutFolds, flip_sample: FlipSample
) -> Iterator[Scores]:
    """Score each counterfactual with the fitter that holds out its original."""
    start = 0
    for fitter, row_indices in folds.pairs:
        end = start + int(np.isin(row_indices, flip_sample.row_indices).sum())
        if end > start:
            yield fitter.score_inputs(
                arm, flip_sample.inputs[start:end], flip_sample.groups[start:end]
            )
        start = end
