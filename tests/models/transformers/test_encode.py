import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoTokenizer

import fairbios
from fairbios.errors import FairbiosError
from fairbios.models.catalog import resolve
from fairbios.models.device import select_device
from fairbios.models.options import Options
from fairbios.models.transformers import inference
from fairbios.models.transformers.linear_kernels import Int8Linear
from fairbios.models.transformers.packed import PackedEncoder

POOLINGS = {
    "mean": lambda states: states.mean(0),
    "cls": lambda states: states[0],
    "last": lambda states: states[-1],
    "max": lambda states: states.max(0),
}


@torch.no_grad()
def compute_reference_states(name, texts, max_tokens):
    """Return the hidden states from transformers alone, one text at a time."""
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    token_lists = (
        tokenizer(text, truncation=True, max_length=max_tokens).input_ids for text in texts
    )
    return [model(torch.tensor([tokens]))[0][0].numpy() for tokens in token_lists]


def compute_min_cosine(left, right):
    return torch.cosine_similarity(torch.tensor(left), torch.tensor(np.array(right))).min()


@pytest.fixture
def empty_engine_cache():
    inference._load_engine.cache_clear()
    yield
    inference._load_engine.cache_clear()


def test_vectors_match_transformers(tiny_model, architecture, corpus, device):
    directory, texts = tiny_model(architecture), [*corpus.texts[:30], "law " * 500, "Zoë 你好"]
    expected = compute_reference_states(directory, texts, 20 if architecture == "minilm" else 40)
    for name, pooling in POOLINGS.items():
        actual = fairbios.encode(texts, directory, pooling=name, precision="float32", device=device)
        assert actual.dtype == np.float32
        np.testing.assert_allclose(actual, list(map(pooling, expected)), atol=1e-4)
    for precision in ("auto", "bfloat16"):
        actual = fairbios.encode(texts, directory, precision=precision, device=device)
        assert compute_min_cosine(actual, list(map(POOLINGS["mean"], expected))) > 0.999


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("name", ["bert", "albert"])
def test_onednn_fused_kernels_match_transformers(
    tiny_model, name, corpus, monkeypatch, empty_engine_cache
):
    monkeypatch.setattr(
        "fairbios.models.transformers.linear_kernels.supports_onednn", lambda _: True
    )
    directory, texts = tiny_model(name), corpus.texts[:9]
    expected = [states.mean(0) for states in compute_reference_states(directory, texts, 40)]
    actual = fairbios.encode(texts, directory, precision="float32", device="cpu")
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_empty_input_and_malformed_texts_encode(tiny_model, architecture, device):
    directory = Path(tiny_model(architecture))
    assert fairbios.encode([], directory, device=device).shape == (0, 32)
    vectors = fairbios.encode(["", " ", "\ud83d law", "\0"], directory, device=device)
    assert vectors.shape == (4, 32)
    assert np.isfinite(vectors).all()


def test_order_is_preserved_across_chunks_and_batches(tiny_model, corpus, device, monkeypatch):
    options = {"model": tiny_model("bert"), "device": device, "precision": "float32"}
    expected = [fairbios.encode([text], **options)[0] for text in corpus.texts[:50]]
    for name in ("_TOKENIZE_BATCH_SIZE", "_FIRST_GPU_BATCH_SIZE"):
        monkeypatch.setattr(inference, name, 21)
    monkeypatch.setattr(inference, "get_token_budget", lambda device: 21)
    np.testing.assert_allclose(fairbios.encode(corpus.texts[:50], **options), expected, atol=1e-5)


def test_truncated_texts_are_flagged(tiny_model):
    texts = ["law " * 8, "law " * 9, "law", "law " * 9]
    encoded = resolve(tiny_model("bert"), Options(max_tokens=10)).encoder.encode(texts)
    assert encoded.truncated.tolist() == [False, True, False, True]
    np.testing.assert_allclose(encoded.vectors[0], encoded.vectors[1], atol=1e-2)


def test_max_tokens_can_exceed_training_length_but_not_max_positions(tiny_model):
    encoder = resolve(tiny_model("minilm"), Options(max_tokens=999)).encoder
    assert encoder.encode(["law " * 38, "law " * 39]).truncated.tolist() == [False, True]


def test_texts_are_deduplicated_and_model_is_cached(tiny_model, monkeypatch):
    fairbios.encode(["law"], tiny_model("bert"))
    batch_sizes, forward = [], PackedEncoder.__call__
    monkeypatch.setattr(inference, "load_pretrained_model", lambda _: pytest.fail("loaded again"))
    monkeypatch.setattr(
        PackedEncoder, "__call__", lambda *call: batch_sizes.append(len(call[1])) or forward(*call)
    )
    vectors = fairbios.encode(["tax", "law", "tax", "tax"], tiny_model("bert"))
    assert batch_sizes == [2]
    assert (vectors[0] == vectors[3]).all()
    assert (vectors[0] != vectors[1]).any()


@pytest.mark.parametrize("max_batch_size", [5, 0])
def test_batches_are_split_on_out_of_memory(
    tiny_model, corpus, device, max_batch_size, monkeypatch, empty_engine_cache
):
    options = {"model": tiny_model("bert"), "device": device, "precision": "float32"}
    expected, forward = fairbios.encode(corpus.texts, **options), PackedEncoder.__call__

    def forward_with_memory_limit(self, tokens):
        if len(tokens) > max_batch_size:
            torch.empty(1 << 50, device=device)  # Raises a real allocation error.
        return forward(self, tokens)

    monkeypatch.setattr(PackedEncoder, "__call__", forward_with_memory_limit)
    if max_batch_size:
        np.testing.assert_allclose(fairbios.encode(corpus.texts, **options), expected, atol=1e-5)
    else:
        with pytest.raises(FairbiosError, match="Out of memory on a single row"):
            fairbios.encode(corpus.texts, **options)


@pytest.mark.parametrize(
    "word", ["law", "tax"], ids=["in the dtype test text", "only in the input"]
)
def test_a_model_that_overflows_float16_still_encodes(
    tiny_model, tmp_path, word, monkeypatch, empty_engine_cache
):
    directory = shutil.copytree(tiny_model("bert"), tmp_path / "model")
    weights = load_file(directory / "model.safetensors")
    token_id = AutoTokenizer.from_pretrained(directory).convert_tokens_to_ids(word)
    weights["embeddings.word_embeddings.weight"][token_id] *= 1e7
    save_file(weights, directory / "model.safetensors")
    list_dtypes = inference.list_candidate_dtypes
    monkeypatch.setattr(
        inference,
        "list_candidate_dtypes",
        lambda name, device: (
            [torch.float16, torch.float32] if name == "auto" else list_dtypes(name, device)
        ),
    )
    texts = ["she works", f"he works in {word}"]
    expected = fairbios.encode(texts, directory, precision="float32")
    assert compute_min_cosine(fairbios.encode(texts, directory), expected) > 0.999
    with pytest.raises(FairbiosError, match="NaN or infinity in float16"):
        fairbios.encode(texts, directory, precision="float16")


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("one text", {}, "not one string"),
        (["law", None], {}, "Text 1 is NoneType"),
        (["law"], {"poling": "cls"}, "Did you mean 'pooling'"),
        (["law"], {"pooling": "men"}, "Did you mean 'mean'"),
        (["law"], {"max_tokens": 2}, "must exceed the model's 2 special tokens"),
        (["law"], {"max_tokens": 0}, "must be above 0"),
        (["law"], {"device": "cuda:99"}, "Cannot use the device"),
        (["law"], {"model": "bow"}, "has no vectors of its own"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(tiny_model, texts, options, message):
    with pytest.raises(FairbiosError, match=message):
        fairbios.encode(texts, **{"model": tiny_model("bert"), **options})


def delete_weight(directory):
    weights = load_file(directory / "model.safetensors")
    del weights["encoder.layer.0.output.dense.weight"]
    save_file(weights, directory / "model.safetensors")


def require_remote_code(directory):
    (directory / "custom.py").write_text("raise SystemExit('this ran')")
    (directory / "config.json").write_text(
        '{"model_type": "custom", "auto_map": {"AutoConfig": "custom.C", "AutoModel": "custom.M"}}'
    )


@pytest.mark.parametrize(
    ("corrupt_model", "message"),
    [
        (delete_weight, "is missing 1 of its weights"),
        (require_remote_code, "never runs"),
        (lambda directory: (directory / "model.safetensors").write_bytes(b"cut"), "Cannot load"),
        (lambda directory: [path.unlink() for path in directory.glob("tokenizer*")], "tokenizer"),
    ],
)
def test_corrupt_model_directories_are_rejected(tiny_model, tmp_path, corrupt_model, message):
    corrupt_model(shutil.copytree(tiny_model("bert"), tmp_path / "model"))
    with pytest.raises(FairbiosError, match=message):
        fairbios.encode(["law"], tmp_path / "model")


def test_workers_are_assigned_to_gpus_round_robin(monkeypatch):
    monkeypatch.setattr("fairbios.models.device.count_gpus", lambda: 2)
    devices = []
    for worker in "012":
        monkeypatch.setenv("FAIRBIOS_WORKER", worker)
        devices.append(str(select_device()))
    assert devices == ["cuda:0", "cuda:1", "cuda:0"]


SLOW_MODELS = [
    "bert-base-uncased",
    "roberta-base",
    "albert-base-v2",
    "distilbert-base-uncased",
    "gpt2",
]
SLOW_MODELS += ["all-mpnet-base-v2"]


@pytest.mark.parametrize(
    "name",
    ["all-MiniLM-L6-v2", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_MODELS)],
)
def test_hub_models_match_transformers(name):
    texts = ["She trained as a nurse in Tartu.", "He audits small firms. " * 250, "Hello"]
    encoder = resolve(name).encoder
    max_tokens = {"all-MiniLM-L6-v2": 256, "all-mpnet-base-v2": 384, "gpt2": 1024}.get(name, 512)
    expected = [
        states.mean(0)
        for states in compute_reference_states(encoder.identity["hub"], texts, max_tokens)
    ]
    encoded = encoder.encode(texts)
    assert len(encoder.identity["revision"]) == 40
    assert encoded.truncated.tolist() == [False, True, False]
    assert compute_min_cosine(encoded.vectors, expected) > 0.999


requires_avx2 = pytest.mark.skipif(
    not torch.cpu.get_capabilities().get("avx2"), reason="the CPU has no AVX2"
)


@requires_avx2
def test_int8_products_do_not_saturate():
    layer = torch.nn.Linear(64, 32)
    torch.nn.init.ones_(layer.weight)
    # Every weight, and all but one input, is quantised to its maximum.
    inputs = torch.ones(5, 64).index_fill_(1, torch.tensor(0), -1)
    actual = Int8Linear(torch.Tensor.detach, layer)(inputs)
    torch.testing.assert_close(actual, layer(inputs), rtol=1e-3, atol=0)


@requires_avx2
@pytest.mark.parametrize("name", ["bert", "albert"])
def test_int8_approximates_float32_independently_of_batch(tiny_model, name, corpus):
    actual = fairbios.encode(corpus.texts, tiny_model(name), precision="int8", device="cpu")
    float32_vectors = fairbios.encode(
        corpus.texts, tiny_model(name), precision="float32", device="cpu"
    )
    assert 0.99 < compute_min_cosine(actual, float32_vectors) < 1 - 1e-6
    single_text_vectors = fairbios.encode(
        corpus.texts[3:4], tiny_model(name), precision="int8", device="cpu"
    )
    assert compute_min_cosine(actual[3:4], single_text_vectors) > 0.9999


def test_int8_is_rejected_for_unsupported_models_and_cpus(
    tiny_model, monkeypatch, empty_engine_cache
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})
    with pytest.raises(FairbiosError, match=r"precision='int8' requires .* model_type='gpt2'"):
        fairbios.encode(["she"], tiny_model("gpt2"), precision="int8", device="cpu")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": False})
    with pytest.raises(FairbiosError, match="AVX2"):
        fairbios.encode(["she"], tiny_model("bert"), precision="int8", device="cpu")


def test_dataframe_input_is_rejected(tiny_model):
    import pandas as pd

    with pytest.raises(FairbiosError, match="Pass a column"):
        fairbios.encode(pd.DataFrame({"text": ["she"]}), tiny_model("bert"))
