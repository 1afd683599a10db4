"""Contract tests that every registered mitigation must pass with every type of model."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import fairbios
from fairbios.errors import FairbiosError
from fairbios.mitigations.arm import MITIGATIONS, Arm
from fairbios.mitigations.fitting import Fitter
from fairbios.mitigations.mitigation import Level
from fairbios.mitigations.trained_arm import load_trained_arm
from fairbios.models.catalog import resolve
from fairbios.models.options import Options
from tests.models.conftest import tiny_model, vector_file  # noqa: F401
from tests.support.training_data import fit_arm, make_text_data

MODEL_NAMES = ["bow", "word-vectors", "word-vectors:mlp", "gru", "BERT", "BERT:fine-tune"]
# Encoder methods replace the model before any fit. test_debiased_arm.py covers them.
# These texts have no job title for `mask-label` to delete. text/test_mask_label.py covers it.
# `fairness-instruction` needs a prompted system. flows/test_system_study.py covers it.
METHODS = [
    name
    for name in MITIGATIONS.list_names()
    if MITIGATIONS[name].level != Level.ENCODER
    and name not in ("mask-label", "fairness-instruction")
]
ARM_SPECS = [*METHODS, "scrub+swap+inlp=1+leace-within-class+reweight+equal-opportunity=0"]
TEXT_DATA, _, SWAPPED_TEXTS = make_text_data(400)
TEXT_DATA = replace(TEXT_DATA, train=np.arange(160), validation=np.arange(160, 360))
TEST_INDICES = np.arange(360, 400)


@pytest.fixture(scope="module")
def get_fitter_and_baseline(tiny_model, vector_file):  # noqa: F811
    """A cached function that returns a model's fitter, and its separately trained baseline arm."""

    @cache
    def get_fitter_and_baseline(model_name, is_scrubbed):
        hyperparameters = {"epochs": 2, "batch_size": 80, "learning_rate": 0.01, "hidden_size": 8}
        options = Options(word_vectors=vector_file, device="cpu", **hyperparameters)
        model = resolve(model_name.replace("BERT", tiny_model("bert")), options)
        inputs = [*TEXT_DATA.inputs, *SWAPPED_TEXTS]
        if is_scrubbed:
            inputs = list(map(fairbios.scrub, inputs))
        if model.encoder:
            inputs = model.encoder.encode(inputs).vectors
        data = TEXT_DATA.with_counterfactuals(inputs, np.arange(len(SWAPPED_TEXTS)))
        return Fitter(model, data), Fitter(model, data).fit(Arm.parse("none"))

    return get_fitter_and_baseline


@pytest.mark.parametrize("spec", ARM_SPECS)
@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_arm_has_effect_and_round_trips_through_save(
    get_fitter_and_baseline, tmp_path, model_name, spec
):
    arm = Arm.parse(spec)
    fitter, _ = get_fitter_and_baseline(model_name, "scrub" in arm.steps)
    data, trained = fitter.data, fitter.fit(arm)
    probabilities, decisions = trained.predict_inputs(data.inputs, TEST_INDICES, data.groups)
    assert probabilities.shape == (len(TEST_INDICES), 3)
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)

    unscrubbed_fitter, baseline = get_fitter_and_baseline(model_name, False)
    baseline_probabilities, _ = baseline.predict_inputs(unscrubbed_fitter.data.inputs, TEST_INDICES)
    if arm.base_name.startswith("equal-opportunity"):
        np.testing.assert_allclose(probabilities, baseline_probabilities, atol=1e-5)
        assert trained.summary["decisions"]["constrained_cells"]
    else:
        assert np.abs(probabilities - baseline_probabilities).max() > 1e-5

    trained.save(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}
    groups = [data.group_names[group] for group in data.groups[TEST_INDICES]]
    texts = [TEXT_DATA.inputs[index] for index in TEST_INDICES]
    reloaded = load_trained_arm(tmp_path, "cpu")
    result = reloaded.predict(texts, groups=groups if arm.needs_attribute_to_predict else None)
    assert result["prediction"].to_list() == [data.classes[label] for label in decisions]
    np.testing.assert_allclose(result.drop("prediction").to_numpy(), probabilities, atol=1e-5)


@pytest.mark.parametrize("name", METHODS)
def test_fit_is_deterministic_and_ignores_test_rows(get_fitter_and_baseline, name):
    fitter, _ = get_fitter_and_baseline("word-vectors", False)
    arm, data = Arm.parse(name), fitter.data
    unused_indices = np.setdiff1d(np.arange(len(data.labels)), data.used_indices)
    inputs, labels, groups = data.inputs.copy(), data.labels.copy(), data.groups.copy()
    inputs[unused_indices], labels[unused_indices], groups[unused_indices] = np.nan, 0, 1
    masked_fitter = Fitter(fitter.model, replace(data, inputs=inputs, labels=labels, groups=groups))
    expected = fitter.fit(arm).predict_inputs(data.inputs, TEST_INDICES, data.groups)
    actual = masked_fitter.fit(arm).predict_inputs(data.inputs, TEST_INDICES, data.groups)
    np.testing.assert_array_equal(actual.probabilities, expected.probabilities)
    np.testing.assert_array_equal(actual.decisions, expected.decisions)


@pytest.mark.parametrize("name", METHODS)
def test_method_requires_exactly_its_declared_fields(get_fitter_and_baseline, name):
    fitter, _ = get_fitter_and_baseline("bow", False)
    arm = Arm.parse(name)
    is_required = {
        "groups": arm.needs_attribute_to_train,
        "names": arm.needs_names,
        "counterfactual_indices": arm.needs_counterfactuals,
    }
    minimal_data = replace(
        fitter.data, **{field: None for field in is_required if not is_required[field]}
    )
    Fitter(fitter.model, minimal_data).fit(arm)
    for field in filter(is_required.get, is_required):
        with pytest.raises(FairbiosError, match=f"{name} cannot apply to bow"):
            Fitter(fitter.model, replace(minimal_data, **{field: None})).fit(arm)


@pytest.mark.parametrize("name", METHODS)
def test_method_supports_three_groups_and_unknown_group(get_fitter_and_baseline, name):
    fitter, _ = get_fitter_and_baseline("word-vectors", False)
    groups = fitter.data.groups.copy()
    groups[::5], groups[1::5] = 2, -1
    data = replace(fitter.data, groups=groups, group_names=["F", "M", "X"])
    trained = fit_arm(name, data, fitter.model)
    predictions = trained.predict_inputs(data.inputs, TEST_INDICES, groups)
    assert np.isfinite(predictions.probabilities).all()


@pytest.mark.parametrize("name", MITIGATIONS.list_names())
def test_method_has_summary_and_valid_dial(name):
    method = MITIGATIONS[name]
    assert method.summary.endswith(".")
    if method.dial:
        assert all(map(method.dial.is_valid_value, [method.dial.default, *method.dial.grid]))
