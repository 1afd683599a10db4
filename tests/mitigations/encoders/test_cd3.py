"""The adapters of `cd3`: their initial state, defaults, utility and stored forms."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save
from transformers import AutoTokenizer

import fairbios
from fairbios import FairbiosError
from fairbios.mitigations.encoders.adapter_training import ResidualAdapterModule
from fairbios.mitigations.encoders.cd3 import ADAPTER_DEFAULTS
from fairbios.models.edits import Edit, load_edit
from fairbios.models.sources import resolve_transformer_source
from fairbios.models.training.loop import TrainingHyperparameters, TrainingObjective, train_module

TEXTS = ["she is a good nurse", "he works"]


def encode_texts(model):
    return fairbios.encode(TEXTS, model, precision="float32")


def test_residual_adapter_starts_as_the_identity():
    vectors = np.random.default_rng(0).normal(size=(6, 16)).astype(np.float32)
    edit = Edit(
        (ResidualAdapterModule(vectors, rank=2, seed=0).requires_grad_(False).to_edit_step(),)
    )
    np.testing.assert_allclose(edit.apply_to_array(vectors), vectors, atol=1e-3)


@pytest.mark.parametrize("mean_norm", [5, 200])
def test_residual_adapter_removes_the_pair_difference_and_preserves_the_rest(mean_norm):
    generator = torch.Generator().manual_seed(0)
    # Feature 0 encodes the group, and feature 1 is the mean that all vectors share.
    pair_vectors = torch.randn(1, 256, 32, generator=generator).repeat(2, 1, 1)
    pair_vectors[..., 0] = torch.tensor([[1.0], [-1.0]])
    pair_vectors[..., 1] = mean_norm
    module = ResidualAdapterModule(pair_vectors.flatten(0, 1).numpy(), rank=1, seed=0)
    options = ADAPTER_DEFAULTS["residual"]
    objective = TrainingObjective(
        module, lambda rows: module.compute_loss(pair_vectors[:, rows], options), np.ones(256, int)
    )
    train_module(objective, TrainingHyperparameters(40, 0.02, 64, 1), seed=0)
    outputs = module.requires_grad_(False).to_edit_step().apply_to_sentences(pair_vectors)
    assert (outputs[0] - outputs[1]).norm(dim=1).mean() < 0.2 * 2
    assert (outputs - pair_vectors)[..., 1:].square().mean() < 0.02


def test_drift_weight_limits_the_change_of_the_vectors(base_model, fast_options, tmp_path):
    def compute_drift(drift_weight):
        options = fast_options["cd3"] | {"drift_weight": drift_weight}
        directory = fairbios.debias(base_model, "cd3", tmp_path / str(drift_weight), **options)
        return np.linalg.norm(encode_texts(directory) - encode_texts(base_model))

    assert compute_drift(100) < 0.2 * compute_drift(0.01)


def test_mean_of_edited_token_states_is_the_sentence_vector(base_model, build_debiased_model):
    directory = build_debiased_model("cd3")
    inputs = AutoTokenizer.from_pretrained(base_model)(TEXTS[0], return_tensors="pt")
    actual = fairbios.load_model(directory)(**inputs)[0].mean(1).detach()
    np.testing.assert_allclose(actual[0], encode_texts(directory)[0], atol=1e-5)


def test_exported_dense_module_equals_the_residual_adapter(base_model, build_debiased_model):
    source = resolve_transformer_source(directory := build_debiased_model("cd3"))
    (entry,) = json.loads(source.find_file("modules.json").read_text())[2:]
    config = json.loads(source.find_file(f"{entry['path']}/config.json").read_text())
    weights = load_file(source.find_file(f"{entry['path']}/model.safetensors"))
    assert config["activation_function"].endswith("Identity")
    actual = torch.from_numpy(encode_texts(base_model)) @ weights["linear.weight"].T
    np.testing.assert_allclose(actual + weights["linear.bias"], encode_texts(directory), atol=1e-5)


def test_relu_adapter_returns_the_vectors_of_version_1(base_model, fast_options, tmp_path):
    options = fast_options["cd3"] | {"adapter": "relu", "steps": 4}
    fairbios.debias(base_model, "cd3", tmp_path, precision="float32", device="cpu", **options)
    vector = encode_texts(tmp_path)[0]
    actual = [np.linalg.norm(vector), vector @ np.cos(np.arange(len(vector)))]
    assert actual == pytest.approx([0.3607, 0.1068], abs=2e-3)
    (step,) = load_edit(resolve_transformer_source(str(tmp_path))).steps
    assert type(step).__name__ == "Adapter"


def test_stored_format_1_adapter_normalises_sentences_and_applies_relu():
    tensors = {"weight": torch.tensor([[1.0, 2.0], [-1.0, 0.0]]), "bias": torch.tensor([0.5, 0.1])}
    edit = Edit.from_bytes(save({f"0.Adapter.{name}": value for name, value in tensors.items()}))
    vectors = torch.tensor([[3.0, 4.0]])
    torch.testing.assert_close(edit.apply_to_sentences(vectors), torch.tensor([[2.7, 0.0]]))
    torch.testing.assert_close(edit(vectors), torch.tensor([[11.5, 0.0]]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"adapter": "relu", "drift_weight": 1}, "no drift penalty"),
        ({"adapter": "linear"}, "'residual' or 'relu'"),
        ({"drift_weight": 0}, "greater than 0"),
    ],
)
def test_invalid_adapter_options_are_rejected(base_model, data_options, tmp_path, options, message):
    with pytest.raises(FairbiosError, match=message):
        fairbios.debias(base_model, "cd3", tmp_path / "out", **data_options, **options)
    assert not (tmp_path / "out").exists()
