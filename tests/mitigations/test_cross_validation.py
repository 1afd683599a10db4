"""Tests the flip rates that trials measure on held-out rows."""

import pytest

from fairbios.mitigations.arm import Arm
from fairbios.mitigations.cross_validation import FlipSample, predict_held_out
from fairbios.mitigations.fitting import Fitter
from fairbios.models.classifiers.heads import Head
from tests.support.training_data import make_vector_data

ARM_SPECS = ["none", "equal-opportunity=0.02", "equal-opportunity-known=0.02"]


@pytest.mark.parametrize("stride", [3, None], ids=["every third row", "no rows"])
def test_identical_inputs_flip_only_if_the_arm_reads_the_group(stride):
    data, _ = make_vector_data(1500)
    fitter = Fitter(Head("linear"), data)
    folds, row_indices = fitter.held_out_folds, fitter.held_out_folds.row_indices
    sample = row_indices[::stride] if stride else row_indices[:0]
    flip_sample = FlipSample(sample, data.inputs[sample], 1 - data.groups[sample])
    results = list(predict_held_out(list(map(Arm.parse, ARM_SPECS)), folds, flip_sample))
    assert {len(result.is_flipped) for result in results} == {len(sample)}
    assert [result.is_flipped.any() for result in results] == [False, False, bool(stride)]
