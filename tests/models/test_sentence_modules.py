"""A sentence-transformers model gives the vectors that its own modules specify."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import linear, normalize
from transformers import AutoModel, AutoTokenizer

import fairbios
from fairbios import FairbiosError
from fairbios.measures.audit.embedding_space import EmbeddingSpace
from fairbios.measures.audit.measure import AuditContext
from fairbios.measures.audit.plan import Measurement
from fairbios.models.audit_target import find_audit_target
from fairbios.models.catalog import resolve
from fairbios.models.classifier import load_classifier
from fairbios.models.model import Examples
from fairbios.models.options import Options
from fairbios.settings.audit import AuditSettings
from tests.support.sentence_models import (
    NORMALIZE,
    make_dense,
    make_pooling,
    write_sentence_model,
    write_static_model,
)

TEXTS = ["she works in the hospital", "law", "He has her TAX ledger and " * 12]
PROMPT = "the court "
ALL_MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
LAYER_NORM_WEIGHTS = {"norm.weight": torch.arange(8.0), "norm.bias": torch.ones(8)}
LEGACY_POOLING = {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": True}
MODELS = {
    "all modes": ([make_pooling(*ALL_MODES)], {"prompt": PROMPT}),
    "excluded prompt": ([make_pooling(*ALL_MODES, include_prompt=False)], {"prompt": PROMPT}),
    "legacy flags": ([("Pooling", LEGACY_POOLING | {"pooling_mode_cls_token": True}, None)], {}),
    "layers": (
        [
            make_pooling("cls"),
            make_dense(32, 32, use_residual=True, activation_function="torch.nn.GELU"),
            ("Dropout", {"dropout": 0.5}, None),
            make_dense(use_residual=True),
            ("LayerNorm", {"dimension": 8}, LAYER_NORM_WEIGHTS),
            NORMALIZE,
        ],
        {"config_sentence_transformers": {"truncate_dim": 5}},
    ),
    "lower case": (
        [make_pooling("mean")],
        {"sentence_roberta_config": {"do_lower_case": True, "max_seq_length": 9}},
    ),
}


def encode_texts(model, texts=TEXTS, **options):
    return fairbios.encode(texts, model, precision="float32", **options)


def make_audit(model, **settings):
    return AuditContext(find_audit_target(model), AuditSettings(**settings))


@pytest.fixture
def dense_model(tiny_model, tmp_path):
    modules = make_pooling("cls"), make_dense(), NORMALIZE
    return write_sentence_model(tiny_model("bert"), tmp_path / "dense", *modules, prompt=PROMPT)


@pytest.fixture
def static_model(tiny_model, tmp_path):
    return write_static_model(tiny_model("bert"), tmp_path / "static", NORMALIZE, prompt=PROMPT)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["bert", "roberta"])
@pytest.mark.parametrize("name", MODELS)
def test_vectors_equal_those_of_sentence_transformers(tiny_model, tmp_path, architecture, name):
    library = pytest.importorskip("sentence_transformers")
    modules, files = MODELS[name]
    model = write_sentence_model(tiny_model(architecture), tmp_path / "model", *modules, **files)
    reference = library.SentenceTransformer(model, device="cpu")
    reference.max_seq_length = min(reference.max_seq_length, 40)  # It ignores RoBERTa's offset.
    reference.save(str(tmp_path / "saved"))
    texts = [f"{text} firm" for text in TEXTS]
    for prompt in (None, "", "tax "):
        expected = reference.encode(texts, prompt=prompt)
        for directory in (model, tmp_path / "saved"):
            np.testing.assert_allclose(
                encode_texts(directory, texts, prompt=prompt), expected, atol=1e-4
            )
        actual = make_audit(model).model.embed_sentences(texts, Options(prompt=prompt))
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("is_quantised", [False, True])
def test_static_vectors_equal_those_of_sentence_transformers(tiny_model, tmp_path, is_quantised):
    library = pytest.importorskip("sentence_transformers")
    quantised_weights = {
        "embeddings": torch.arange(-48, 48, dtype=torch.int8).reshape(3, 32),
        "mapping": torch.arange(30) % 3,
        "weights": torch.linspace(0.01, 0.1, 30),
    }
    weights = quantised_weights if is_quantised else None
    model = write_static_model(tiny_model("bert"), tmp_path / "a", make_dense(), weights=weights)
    reference = library.SentenceTransformer(model, device="cpu")
    reference.save(str(tmp_path / "saved"))
    texts = [*TEXTS, "", "unknown"]
    for directory in (model, tmp_path / "saved"):
        actual = encode_texts(directory, texts)
        np.testing.assert_allclose(actual, reference.encode(texts), atol=1e-4)


def test_prompt_pooling_and_layers_are_applied_in_order(tiny_model, dense_model):
    first_states = encode_texts(
        tiny_model("bert"), [PROMPT + text for text in TEXTS], pooling="cls"
    )
    weights = make_dense()[2]
    outputs = linear(torch.from_numpy(first_states), *weights.values()).tanh()
    expected = normalize(outputs).numpy()
    np.testing.assert_allclose(encode_texts(dense_model), expected, atol=1e-5)
    actual = EmbeddingSpace(make_audit(dense_model)).embed_sentences(TEXTS)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert encode_texts(dense_model, []).shape == (0, 8)


def test_excluded_prompt_tokens_are_attended_to_but_not_pooled(tiny_model, tmp_path):
    pooling = make_pooling("mean", "weightedmean", "mean_sqrt_len_tokens", include_prompt=False)
    model = write_sentence_model(tiny_model("bert"), tmp_path / "model", pooling, prompt=PROMPT)
    inputs = AutoTokenizer.from_pretrained(model)(PROMPT + "law", return_tensors="pt")
    law, end = AutoModel.from_pretrained(model)(**inputs)[0][0, 3:].detach().numpy()
    expected = [(law + end) / 2, (4 * law + 5 * end) / 9, (law + end) / 2**0.5]
    np.testing.assert_allclose(encode_texts(model)[1], np.concatenate(expected), atol=1e-4)


def test_explicit_pooling_ignores_the_modules(tiny_model, dense_model):
    expected = encode_texts(tiny_model("bert"))
    np.testing.assert_array_equal(encode_texts(dense_model, pooling="mean"), expected)


def test_format_1_classifier_keeps_its_mean_pooled_vectors(tiny_model, dense_model, tmp_path):
    model = resolve(dense_model, Options(pooling="mean", precision="float32"))
    vectors = encode_texts(tiny_model("bert"))
    model.fit(Examples(vectors, [0, 1, 1]), classes=2).save(tmp_path / "arm")
    record = json.loads((path := tmp_path / "arm" / "classifier.json").read_text())
    del record["options"]["prompt"]
    assert record["identity"]["encoder"].keys() == {
        "encoder",
        "folder",
        "pooling",
        "max_tokens",
        "precision",
    }
    path.write_text(json.dumps(record))
    encoder = load_classifier(tmp_path / "arm").model.encoder
    np.testing.assert_array_equal(encoder.encode(TEXTS).vectors, vectors)


def test_fine_tuning_trains_and_saves_the_dense_layer(dense_model, corpus, tmp_path):
    model = resolve(f"{dense_model}:fine-tune", Options(precision="float32", epochs=1))
    classifier = model.fit(Examples(corpus.texts[:24], corpus.labels[:24]), classes=3)
    representations = classifier.compute_representations(TEXTS)
    similarities = normalize(torch.from_numpy(representations)).numpy() * encode_texts(dense_model)
    assert similarities.sum(1).min() > 0.99
    trained_weight = classifier.network.sentence_layers.layers[0].linear.weight.cpu()
    assert not trained_weight.equal(make_dense()[2]["linear.weight"])
    classifier.save(tmp_path / "arm")
    actual = load_classifier(tmp_path / "arm").compute_representations(TEXTS)
    np.testing.assert_allclose(actual, representations, atol=1e-6)


@pytest.mark.parametrize(
    ("fixture_name", "subdirectory"),
    [("dense_model", "2_Dense"), ("static_model", "0_StaticEmbedding")],
)
def test_identities_change_with_the_prompt_and_module_weights(request, fixture_name, subdirectory):
    model = request.getfixturevalue(fixture_name)

    def get_identities(**options):
        measurement = Measurement("stsb", make_audit(model, **options))
        return resolve(model, Options(**options)).identity, measurement.identity

    identities = [
        get_identities(**options) for options in ({}, {"prompt": ""}, {"pooling": "mean"})
    ]
    before, path = encode_texts(model), Path(model, subdirectory, "model.safetensors")
    save_file({name: -tensor for name, tensor in load_file(path).items()}, path)
    np.testing.assert_allclose(encode_texts(model), -before, atol=1e-6)
    for values in zip(*identities, get_identities(), strict=True):
        assert len(set(map(repr, values))) == 4


def test_a_model_that_only_mean_pools_keeps_its_identity(tiny_model, tmp_path):
    model = write_sentence_model(tiny_model("bert"), tmp_path / "model", make_pooling("mean"))
    for name in (model, tiny_model("bert")):
        assert resolve(name).identity == resolve(name, Options(pooling="mean")).identity


def test_static_encoder_averages_token_embeddings(static_model):
    table = load_file(f"{static_model}/0_StaticEmbedding/model.safetensors")["embedding.weight"]
    vocabulary = json.loads(Path(static_model, "0_StaticEmbedding/tokenizer.json").read_text())
    rows = table[[vocabulary["model"]["vocab"][word] for word in ("the", "court", "law")]]
    expected = normalize(rows.mean(0, keepdim=True)).numpy()
    np.testing.assert_allclose(encode_texts(static_model, ["law"]), expected, atol=1e-6)
    space = EmbeddingSpace(make_audit(static_model))
    np.testing.assert_allclose(space.embed_sentences(["law"]), expected, atol=1e-6)
    np.testing.assert_allclose(space.embed_words(["law"]), normalize(rows[2:]), atol=1e-6)
    assert space.filter_known_words(["law", "unknown"]) == ["law"]
    assert space.get_most_frequent_words(2) == ["she", "he"]
    encoder = resolve(static_model, Options(max_tokens=3)).encoder
    assert encoder.encode(TEXTS).truncated.tolist() == [True, False, True]
    with pytest.raises(FairbiosError, match="no transformer to fine-tune"):
        resolve(f"{static_model}:fine-tune")


@pytest.mark.parametrize(
    ("modules", "files", "message"),
    [
        ([("LSTM", None, None), make_pooling("mean")], {}, "the module LSTM at index 1"),
        ([make_pooling("mean"), ("custom.Dense", None, None)], {}, "the module custom.Dense"),
        ([], {}, "no Pooling module"),
        ([make_pooling("median")], {}, "pooling_mode='median'"),
        ([("Pooling", None, None)], {}, "no 1_Pooling/config.json"),
        ([make_pooling("cls"), (*make_dense()[:2], None)], {}, "no 2_Dense/model.safetensors"),
        ([make_pooling("cls"), make_dense(16)], {}, "vectors of dimension 32"),
        ([make_pooling("cls"), make_dense(activation_function="my.Tanh")], {}, "my.Tanh"),
        ([make_pooling("cls"), make_dense(module_input_name="token_embeddings")], {}, "token_emb"),
        (
            [make_pooling("cls")],
            {"sentence_bert_config": {"config_kwargs": {"is_causal": False}}},
            "is_causal=False",
        ),
    ],
)
def test_unsupported_or_incomplete_modules_are_errors(
    tiny_model, tmp_path, modules, files, message
):
    model = write_sentence_model(tiny_model("bert"), tmp_path / "model", *modules, **files)
    with pytest.raises(FairbiosError, match=message):
        encode_texts(model)
    assert encode_texts(model, pooling="mean").shape == (3, 32)


def test_prompt_longer_than_the_token_limit_is_an_error(dense_model):
    with pytest.raises(FairbiosError, match="leaves no token for a text at max_tokens=4"):
        encode_texts(dense_model, max_tokens=4)
