"""Tests `swap`, `substitute` and the counterfactual rows that they select from."""

from dataclasses import replace

import numpy as np
import pytest

from fairbios.errors import FairbiosError
from fairbios.mitigations.text.substitute import Substitute
from fairbios.mitigations.text.swap import Swap
from fairbios.models.catalog import resolve
from tests.support.training_data import fit_arm, make_text_data, split_training_data

ROW_COUNT = 2000
ORIGINAL_DATA, TEST_INDICES, SWAPPED_TEXTS = make_text_data(ROW_COUNT)
PAIRED_DATA = ORIGINAL_DATA.with_counterfactuals(
    [*ORIGINAL_DATA.inputs, *SWAPPED_TEXTS], np.arange(ROW_COUNT)
)


def select_train_indices(method, data=PAIRED_DATA, seed=0):
    return method().choose(data, np.random.default_rng(seed))


def test_swap_balances_groups_in_every_class():
    def count_cells(indices):
        cell_indices = PAIRED_DATA.labels[indices] * 2 + PAIRED_DATA.groups[indices]
        return np.bincount(cell_indices).reshape(3, 2)

    before, after = count_cells(PAIRED_DATA.train), count_cells(select_train_indices(Swap))
    assert (before.max(1) > 2 * before.min(1)).all()
    assert (after == before.sum(1, keepdims=True)).all()


def test_substitute_selects_one_variant_per_row_by_seed():
    indices = select_train_indices(Substitute)
    assert (indices % ROW_COUNT == PAIRED_DATA.train).all()
    assert np.mean(indices != PAIRED_DATA.train) == pytest.approx(0.5, abs=0.05)
    assert (indices == select_train_indices(Substitute)).all()
    assert (indices != select_train_indices(Substitute, seed=1)).any()


@pytest.mark.parametrize(("spec", "max_sensitivity"), [("swap", 0.001), ("substitute", 0.06)])
def test_augmentation_removes_sensitivity_to_pronouns(spec, max_sensitivity):
    def compute_sensitivity(spec):
        trained = fit_arm(spec, PAIRED_DATA, resolve("bow"))
        original, swapped = (
            trained.predict_inputs(texts, TEST_INDICES).probabilities
            for texts in (ORIGINAL_DATA.inputs, SWAPPED_TEXTS)
        )
        return np.abs(original - swapped).mean()

    assert compute_sensitivity(spec) < max_sensitivity < 0.15 < compute_sensitivity("none")


def test_counterfactual_identical_to_original_is_ignored():
    inputs = [*ORIGINAL_DATA.inputs] * 2
    inputs[0], inputs[ROW_COUNT] = "_ has a wife", "_ has a husband"
    data = ORIGINAL_DATA.with_counterfactuals(inputs, np.arange(ROW_COUNT))
    assert sorted(select_train_indices(Swap, data)) == [*data.train, ROW_COUNT]
    assert np.flatnonzero(data.groups[ROW_COUNT:] != ORIGINAL_DATA.groups).tolist() == [0]


def test_counterfactual_group_is_inferred_only_for_two_groups():
    data, _ = split_training_data(
        np.eye(4, dtype=np.float32), np.zeros(4, int), np.array([0, 1, -1, 1])
    )
    inputs, indices = np.vstack([data.inputs, -data.inputs]), np.arange(4)
    assert data.with_counterfactuals(inputs, indices).groups[4:].tolist() == [1, 0, -1, 0]
    three_group_data = replace(data, group_names="abc")
    assert three_group_data.with_counterfactuals(inputs, indices).groups[4:].tolist() == [-1] * 4
    explicit_groups = three_group_data.with_counterfactuals(inputs, indices, indices % 3).groups
    assert explicit_groups[4:].tolist() == [0, 1, 2, 0]
    assert three_group_data.with_counterfactuals(inputs, indices).inputs is inputs


def test_groups_of_wrong_length_or_range_are_rejected():
    with pytest.raises(FairbiosError, match="2000 inputs but 3 groups"):
        replace(ORIGINAL_DATA, groups=np.zeros(3, int))
    with pytest.raises(FairbiosError, match="an index into the 2 group_names"):
        replace(ORIGINAL_DATA, groups=ORIGINAL_DATA.groups + 1)
