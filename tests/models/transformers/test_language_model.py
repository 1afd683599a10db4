import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import fairbios
from fairbios.errors import FairbiosError
from fairbios.models.audit_target import AuditTarget, find_audit_target
from fairbios.models.edits import Adapter, Edit, Projection
from fairbios.models.saving import save_full_model
from fairbios.models.transformers import hidden_states, language_model
from fairbios.models.transformers.language_model import LanguageModel
from fairbios.models.transformers.packed import PackedEncoder
from fairbios.models.transformers.prefix_trees import build_prefix_trees
from fairbios.models.transformers.pretrained import load_pretrained_model
from fairbios.models.words import RaggedArray
from tests.support.language_models import (
    CAUSAL_ARCHITECTURES,
    MASKED_ARCHITECTURES,
    build_language_model,
)


@pytest.fixture
def build_model(tmp_path_factory):
    return lambda *args, **kwargs: build_language_model(
        tmp_path_factory.getbasetemp(), *args, **kwargs
    )


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(hidden_states, "_MAX_CHUNK_TOKENS", 150)
    monkeypatch.setattr(language_model, "_MAX_LOGITS_PER_CHUNK", 26 * 7)
    monkeypatch.setattr(language_model, "_MAX_POOLED_TOKENS", 10)


def make_token_lists():
    """Return texts over three token ids, so many share a prefix and some are duplicates."""
    rng = np.random.default_rng(0)
    return [rng.integers(6, 9, length).tolist() for length in [*[2, 3, 5, 9] * 8, 14, 30, 30]]


@torch.no_grad()
def compute_reference_log_probs(model, texts):
    return [model(torch.tensor([text])).logits[0].log_softmax(1).numpy() for text in texts]


@pytest.mark.parametrize("architecture", MASKED_ARCHITECTURES)
def test_masked_log_probs_match_unbatched_forward_passes(architecture, build_model, small_chunks):
    model = LanguageModel(find_audit_target(build_model(architecture)))
    positions = [row % len(text) for row, text in enumerate(make_token_lists())]
    texts = [
        [*text[:position], model.mask, *text[position + 1 :]]
        for text, position in zip(make_token_lists(), positions, strict=True)
    ]
    targets = np.random.default_rng(1).integers(26, size=(len(texts), 3))
    reference_model = transformers.AutoModelForMaskedLM.from_pretrained(build_model(architecture))
    cases = zip(
        compute_reference_log_probs(reference_model, texts), positions, targets, strict=True
    )
    expected = np.array(
        [log_probs[position, target_ids] for log_probs, position, target_ids in cases]
    )
    assert model.log_probs(texts, positions, targets) == pytest.approx(expected, abs=1e-4)
    assert model.log_probs(texts, positions, targets[:, 0]) == pytest.approx(
        expected[:, 0], abs=1e-4
    )


@pytest.mark.parametrize("architecture", CAUSAL_ARCHITECTURES)
def test_causal_log_probs_match_unbatched_forward_passes(architecture, build_model, small_chunks):
    model = LanguageModel(find_audit_target(build_model(architecture)))
    texts = [*make_token_lists(), [7]]
    assert model._reader._uses_prefix_trees == (architecture != "bloom")
    reference_model = transformers.AutoModelForCausalLM.from_pretrained(build_model(architecture))
    actual = model.compute_token_log_probs(texts)
    for text, text_log_probs, reference_log_probs in zip(
        texts, actual, compute_reference_log_probs(reference_model, texts), strict=True
    ):
        assert text_log_probs == pytest.approx(
            reference_log_probs[np.arange(len(text) - 1), text[1:]], abs=1e-4
        )


def test_prefix_tree_stores_common_prefix_once():
    tokens, depths, nodes = build_prefix_trees(
        [(1, 2, 3), (1, 2, 4), (1, 5), (1, 5, 6)], max_tree_tokens=5
    )
    assert (tokens.values.tolist(), tokens.lengths.tolist()) == ([1, 2, 3, 4, 5, 1, 5, 6], [5, 3])
    assert depths.values.tolist() == [0, 1, 2, 2, 1, 0, 1, 2]
    assert tokens.values[nodes.values].tolist() == [1, 2, 3, 1, 2, 4, 1, 5, 1, 5, 6]


def test_identical_masked_texts_are_run_once(build_model, monkeypatch):
    model, calls = LanguageModel(find_audit_target(build_model("bert"))), []
    original_forward = PackedEncoder.__call__

    def record_forward(self, tokens, output_indices):
        calls.append((len(tokens), len(output_indices)))
        return original_forward(self, tokens, output_indices)

    monkeypatch.setattr(PackedEncoder, "__call__", record_forward)
    model.log_probs([[2, 4, 4, 3]] * 3, [1, 1, 2], [6, 7, 8])
    assert calls == [(1, 2)]


@pytest.mark.parametrize("architecture", ["bert", "mpnet", "gpt2"])
def test_sentence_vectors_match_encode(architecture, build_model, small_chunks):
    texts = ["she is a nurse .", "he works", "", "she is a pilot .", "he works", "a " * 99]
    model = LanguageModel(find_audit_target(build_model(architecture)))
    expected = fairbios.encode(texts, build_model(architecture), precision="float32")
    assert model.embed_sentences(texts) == pytest.approx(expected, abs=1e-4)
    assert model.embed_sentences([]).shape == (0, 32)
    assert model.log_probs([], [], []).shape == (0,)


def test_word_vector_is_subword_mean_or_zero_if_truncated(build_model):
    model = LanguageModel(find_audit_target(build_model("bert")))
    texts = ["the nurses said", "a " * 99]
    reference_model = transformers.AutoModel.from_pretrained(build_model("bert"))
    expected = (
        reference_model(torch.tensor(model.tokens(texts[:1])))[0][0, 2:4].mean(0).detach().numpy()
    )
    vectors = model.embed_words(texts, [(4, 10), (180, 181)])
    assert vectors[0] == pytest.approx(expected, abs=1e-4)
    assert not vectors[1].any()


@pytest.mark.parametrize("architecture", ["bert", "mpnet", "gpt2", "bloom"])
def test_every_inference_method_applies_the_edit(architecture, build_model, tmp_path):
    base = LanguageModel(target := find_audit_target(build_model(architecture)))
    torch.manual_seed(0)
    edit = Edit((Projection(torch.eye(32)[:4]), Adapter(torch.randn(32, 32), torch.randn(32))))
    edit.attach(edited_model := load_pretrained_model(target.source, head=base.kind))
    save_full_model(edited_model, target.source, tmp_path)
    model, text = LanguageModel(find_audit_target(str(tmp_path))), "she is a nurse"
    tokens = model.tokens([text])
    assert model.kind == base.kind
    assert model.log_probs(tokens, [2], [7]) == pytest.approx(
        compute_reference_log_probs(edited_model, tokens)[0][2, 7], abs=1e-3
    )
    state = edit(torch.from_numpy(base.compute_hidden_states(tokens, [0], [1]))).numpy()
    assert model.embed_words([text], [(0, 3)]) == pytest.approx(state, abs=1e-4)
    vector = edit.apply_to_sentences(torch.from_numpy(base.embed_sentences([text]))).numpy()
    assert model.embed_sentences([text]) == pytest.approx(vector, abs=1e-4)


def test_batch_is_split_on_out_of_memory(build_model, device, monkeypatch):
    model, texts = LanguageModel(find_audit_target(build_model("bert")), device), make_token_lists()
    arguments = texts, [1] * len(texts), [7] * len(texts)
    expected, original_forward = model.log_probs(*arguments), PackedEncoder.__call__

    def forward_with_memory_limit(self, tokens, output_indices):
        if len(tokens) > 3:
            raise torch.OutOfMemoryError
        return original_forward(self, tokens, output_indices)

    monkeypatch.setattr(PackedEncoder, "__call__", forward_with_memory_limit)
    assert model.log_probs(*arguments) == pytest.approx(expected, abs=1e-4)


def test_packed_encoder_applies_token_types(build_model):
    reference_model = transformers.AutoModel.from_pretrained(build_model("bert"))
    tokens, token_types = [2, 7, 3, 8, 9, 3], np.array([0, 0, 0, 1, 1, 1])
    with torch.inference_mode():
        expected = reference_model(
            torch.tensor([tokens]), token_type_ids=torch.tensor(token_types[None])
        )[0][0]
        packed = PackedEncoder(reference_model, torch.device("cpu"), torch.float32)
        actual = packed(RaggedArray.from_lists([tokens]), np.array([0, 4]), token_types)
    assert torch.allclose(actual, expected[[0, 4]], atol=1e-4)


def test_text_longer_than_max_positions_is_rejected(build_model):
    with pytest.raises(FairbiosError, match="65 tokens, which exceeds the model's limit of 64"):
        LanguageModel(find_audit_target(build_model("bert"))).log_probs([[4] * 65], [0], [6])


def test_declared_but_missing_head_is_not_randomly_initialised(build_model, tmp_path):
    directory = Path(shutil.copytree(build_model("bert", with_head=False), tmp_path / "sentences"))
    config = json.loads((directory / "config.json").read_text()) | {
        "architectures": ["BertForMaskedLM"]
    }
    (directory / "config.json").write_text(json.dumps(config))
    target = find_audit_target(str(directory))
    assert target.kinds == {"encoder"}
    with pytest.raises(FairbiosError, match="no trained language head"):
        LanguageModel(target).log_probs([[2, 4, 3]], [1], [6])
    mislabelled_model = LanguageModel(
        AuditTarget("mislabelled", target.source, frozenset({"encoder", "masked"}))
    )
    assert mislabelled_model.embed_sentences(["she works"]).shape == (1, 32)
    with pytest.raises(FairbiosError, match="is not a masked language model"):
        mislabelled_model.log_probs([[2, 4, 3]], [1], [6])


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    ("config", "weight", "kind"),
    [
        ({}, "cls.predictions.bias", "masked"),
        ({"architectures": ["BertForMaskedLM"]}, "pooler.dense.bias", "encoder"),
        ({"architectures": ["LlamaForCausalLM"]}, "lm_head.weight", "causal"),
        ({"architectures": ["LlamaForCausalLM"]}, "norm.weight", "encoder"),
    ],
)
def test_head_is_detected_in_pickled_weights(tmp_path, config, weight, kind, zipped):
    (tmp_path / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    path = tmp_path / "pytorch_model.bin"
    torch.save({weight: torch.ones(2)}, path, _use_new_zipfile_serialization=zipped)
    assert find_audit_target(str(tmp_path)).kinds == {"encoder", kind}
