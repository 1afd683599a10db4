"""Every way to load a debiased model returns it or raises; none returns the base model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

import fairbios
from fairbios import FairbiosError, load_model
from fairbios.models.catalog import resolve
from fairbios.models.edits import load_edit
from fairbios.models.options import Options
from fairbios.models.sources import resolve_transformer_source
from fairbios.models.transformers.pretrained import MissingHeadError, load_pretrained_model
from tests.support.language_models import CAUSAL_ARCHITECTURES, build_language_model
from tests.support.sentence_models import NORMALIZE, make_dense, make_pooling, write_sentence_model

TEXTS = ["she is a good nurse", "he works"]
INPUT_IDS = torch.tensor([[2, 6, 8, 9, 12, 3]])


def encode_texts(model, **options):
    return fairbios.encode(TEXTS, model, precision="float32", **options)


@pytest.mark.parametrize("architecture", ["bert", "albert", "distilbert", "gpt2", "opt"])
@torch.no_grad()
def test_task_head_receives_edited_states(root_directory, build_debiased_model, architecture):
    base_model = build_language_model(root_directory, architecture)
    directory = build_debiased_model("sent-debias", architecture)
    edit = load_edit(resolve_transformer_source(directory))
    head = "causal" if architecture in CAUSAL_ARCHITECTURES else "masked"
    unedited_states = AutoModel.from_pretrained(base_model)(INPUT_IDS)[0]
    assert (edit(unedited_states) - unedited_states).abs().max() > 0.01
    torch.testing.assert_close(load_model(directory)(INPUT_IDS)[0], edit(unedited_states))
    before, after = (
        load_pretrained_model(resolve_transformer_source(model_path), head=head)
        for model_path in (base_model, directory)
    )
    head_attributes = {"bert": "cls", "albert": "predictions", "distilbert": "vocab_transform"}
    head_module = getattr(before, head_attributes.get(architecture, "lm_head"))
    head_module.register_forward_pre_hook(lambda _, inputs: edit(inputs[0]))
    torch.testing.assert_close(after(INPUT_IDS).logits, before(INPUT_IDS).logits)


@pytest.mark.parametrize("method", ["sent-debias", "cd3"])
def test_encoding_fine_tuning_and_word_vectors_apply_the_edit(
    base_model, build_debiased_model, method
):
    directory, options = build_debiased_model(method), Options(precision="float32")
    edit = load_edit(resolve_transformer_source(directory))
    expected = edit.apply_to_sentences(torch.from_numpy(encode_texts(base_model)))
    torch.testing.assert_close(torch.from_numpy(encode_texts(directory)), expected)
    network = resolve(f"{directory}:fine-tune", options).build_network({"outputs": 2}).eval()
    batch = network.prepare_inputs(TEXTS, np.arange(2)).get_batch(np.arange(2))
    actual = network.represent_batch(batch)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)
    actual.sum().backward()
    word_vectors = [
        fairbios.encode(["nurse"], "word-vectors", word_vectors=model_path)
        for model_path in (base_model, directory)
    ]
    np.testing.assert_allclose(
        word_vectors[1], edit.apply_to_sentences(torch.from_numpy(word_vectors[0])), atol=1e-6
    )
    assert resolve(directory).identity != resolve(base_model).identity


@pytest.mark.parametrize("loader", ["AutoModel", "AutoModelForMaskedLM", "BertModel"])
def test_a_loader_that_would_skip_the_edit_fails(build_debiased_model, loader):
    with pytest.raises(OSError, match="no file named"):
        getattr(transformers, loader).from_pretrained(build_debiased_model("sent-debias"))


@pytest.mark.slow
@pytest.mark.parametrize("has_modules", [False, True])
def test_sentence_transformers_loads_the_edit(base_model, fast_options, tmp_path, has_modules):
    library = pytest.importorskip("sentence_transformers")
    directory = base_model
    if has_modules:
        modules = make_pooling("cls", "max"), make_dense(64), NORMALIZE
        directory = write_sentence_model(base_model, tmp_path / "base", *modules, prompt="the ")
    for method in ("sent-debias", "context-debias", "cd3", "cd3-untrained"):
        before = encode_texts(directory)
        directory = fairbios.debias(directory, method, tmp_path / method, **fast_options[method])
        expected = encode_texts(directory)
        assert np.abs(expected - before).max() > 1e-3
        sentence_model = library.SentenceTransformer(str(directory), device="cpu")
        np.testing.assert_allclose(sentence_model.encode(TEXTS), expected, atol=1e-4)
    sentence_model.save(str(tmp_path / "saved"))
    np.testing.assert_allclose(encode_texts(tmp_path / "saved"), expected, atol=1e-4)


def test_edit_precedes_the_dense_layer_and_is_exported(base_model, fast_options, tmp_path):
    model = write_sentence_model(base_model, tmp_path / "base", make_pooling("cls"), make_dense())
    directory = fairbios.debias(model, "sent-debias", tmp_path / "a", **fast_options["sent-debias"])
    entries = json.loads((directory / "modules.json").read_text())
    edit, dense = (
        load_file(directory / entry["path"] / "model.safetensors") for entry in entries[2:]
    )
    edited = encode_texts(base_model, pooling="cls") @ edit["linear.weight"].T
    np.testing.assert_allclose(encode_texts(directory, pooling="cls"), edited, atol=1e-5)
    expected = np.tanh(edited @ dense["linear.weight"].T + dense["linear.bias"])
    np.testing.assert_allclose(encode_texts(directory), expected, atol=1e-5)
    (directory / "2_Dense" / "model.safetensors").write_bytes(b"")
    with pytest.raises(FairbiosError, match=r"2_Dense/model\.safetensors is missing"):
        encode_texts(directory)


def test_fine_tuned_weights_load_with_transformers(base_model, build_debiased_model):
    directory = build_debiased_model("cda")
    inputs = AutoTokenizer.from_pretrained(directory)(TEXTS[0], return_tensors="pt")
    actual = AutoModel.from_pretrained(directory)(**inputs)[0].mean(1).detach()
    np.testing.assert_allclose(actual[0], encode_texts(directory)[0], atol=1e-5)
    assert np.abs(encode_texts(directory) - encode_texts(base_model)).max() > 0.05


def test_pooler_is_preserved_and_receives_edited_states(base_model, fast_options, tmp_path):
    pretrained_model = transformers.BertForPreTraining.from_pretrained(base_model)
    pretrained_model.save_pretrained(tmp_path / "pretrained")
    AutoTokenizer.from_pretrained(base_model).save_pretrained(tmp_path / "pretrained")
    trained_directory = fairbios.debias(
        tmp_path / "pretrained", "cda", tmp_path / "cda", **fast_options["cda"]
    )
    weights = load_file(trained_directory / "model.safetensors")
    assert (
        weights["bert.pooler.dense.weight"]
        == pretrained_model.bert.pooler.dense.weight.data.numpy()
    ).all()
    model = load_model(fairbios.debias(trained_directory, "cd3-untrained", tmp_path / "edited"))
    actual = model(INPUT_IDS)
    torch.testing.assert_close(
        actual.pooler_output, pretrained_model.bert.pooler(actual.last_hidden_state)
    )


@pytest.mark.parametrize("corruption", ["delete", "truncate"])
@pytest.mark.parametrize("name", ["edit.safetensors", "config.json"])
@pytest.mark.parametrize("has_metadata", [True, False])
def test_corrupt_directory_is_rejected(
    build_debiased_model, tmp_path, monkeypatch, corruption, name, has_metadata
):
    monkeypatch.chdir(tmp_path)
    path = Path(shutil.copytree(build_debiased_model("sent-debias"), "bert-base-uncased"), name)
    path.unlink() if corruption == "delete" else path.write_bytes(path.read_bytes()[:-4])
    if not has_metadata:
        path.with_name("debiased.json").unlink()
    for load in (encode_texts, load_model):
        with pytest.raises(FairbiosError, match=name):
            load("bert-base-uncased")


def test_newer_format_is_rejected(build_debiased_model, tmp_path):
    path = Path(shutil.copytree(build_debiased_model("cda"), tmp_path / "copy"), "debiased.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    with pytest.raises(FairbiosError, match="has format 2"):
        encode_texts(path.parent)


def test_save_pretrained_preserves_the_edit_of_a_custom_classifier(build_debiased_model, tmp_path):
    model = load_model(
        build_debiased_model("cd3-untrained"), AutoModelForSequenceClassification, num_labels=3
    )
    model.save_pretrained(tmp_path)
    reloaded = load_model(tmp_path, AutoModelForSequenceClassification)
    torch.testing.assert_close(reloaded(INPUT_IDS).logits, model(INPUT_IDS).logits)
    assert reloaded.bert(INPUT_IDS)[0].min() == 0
    with pytest.raises(OSError, match="no file named"):
        AutoModel.from_pretrained(tmp_path)


def test_repeated_debiasing_accumulates_edit_steps(
    base_model, build_debiased_model, fast_options, tmp_path
):
    first = build_debiased_model("sent-debias")
    second = fairbios.debias(
        first, "sent-debias", tmp_path / "a", attribute="mood", **fast_options["sent-debias"]
    )
    third = fairbios.debias(second, "cda", tmp_path / "b", **fast_options["cda"])
    for directory in (second, third):
        steps = load_edit(resolve_transformer_source(str(directory))).steps
        assert len(steps) == 2
        for step in steps:
            assert np.abs(encode_texts(base_model) @ step.basis.numpy().T).max() > 0.01
            assert np.abs(encode_texts(directory) @ step.basis.numpy().T).max() < 1e-4
    base_metadata = resolve_transformer_source(str(second)).debiased_metadata.base["description"]
    assert (base_metadata["method"], base_metadata["attribute"]) == ("sent-debias", "gender")


@pytest.mark.parametrize(
    "head", ["masked", "causal", "classifier", "question-answering", "seq2seq"]
)
def test_missing_head_is_rejected(root_directory, head):
    with pytest.raises(MissingHeadError, match="is not a"):
        load_pretrained_model(
            resolve_transformer_source(
                build_language_model(root_directory, "bert", with_head=False)
            ),
            head=head,
        )


def test_unmerged_peft_adapter_is_rejected(base_model, tmp_path):
    directory = shutil.copytree(base_model, tmp_path / "adapted")
    (directory / "adapter_config.json").write_text("{}")
    with pytest.raises(FairbiosError, match="merge_and_unload"):
        fairbios.encode(["she"], directory)


@pytest.mark.parametrize("name", ["pytorch_model.bin", "model.safetensors.index.json"])
def test_saving_an_edit_into_a_directory_with_other_weights_is_rejected(
    build_debiased_model, tmp_path, name
):
    (tmp_path / name).touch()
    with pytest.raises(FairbiosError, match="another model"):
        load_model(build_debiased_model("sent-debias")).save_pretrained(tmp_path)


def test_a_t5_without_its_decoder_is_debiased(base_model, fast_options, tmp_path):
    config = transformers.T5Config(vocab_size=32, d_model=16, d_kv=4, d_ff=16, num_layers=1)
    transformers.T5EncoderModel(config).save_pretrained(tmp_path / "t5")
    AutoTokenizer.from_pretrained(base_model).save_pretrained(tmp_path / "t5")
    output_directory = fairbios.debias(
        tmp_path / "t5", "sent-debias", tmp_path / "out", **fast_options["sent-debias"]
    )
    [basis] = load_file(output_directory / "edit.safetensors").values()
    states = load_model(output_directory)(torch.tensor([[2, 6, 3]]))[0].detach().numpy()
    assert (
        abs(states @ basis.T).max()
        < 1e-4
        < abs(fairbios.encode(["she"], tmp_path / "t5") @ basis.T)
    )


def test_no_kernel_is_fetched_from_the_hub(base_model):
    """transformers would fetch and run some once a model trains on a GPU, and fail offline."""
    assert not load_pretrained_model(resolve_transformer_source(base_model)).use_kernels
