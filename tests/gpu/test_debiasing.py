"""Each debiasing method on the device."""

import shutil

import numpy as np
import pytest

import fairbios
from benchmarks.gpu.texts import generate_sentences

pytest.importorskip("pydantic")

from benchmarks.gpu.debiasing import TINY_OPTIONS, build_context, run_method
from fairbios.mitigations.encoders.registry import BUILT_IN_METHODS

TEXTS = generate_sentences(6)


@pytest.fixture
def debias_and_encode(workload, tmp_path_factory):
    """A function that returns the vectors of `TEXTS` before and after debiasing."""

    def encode_texts(context, model):
        if context.method.is_static:
            return fairbios.encode(TEXTS, "word-vectors", word_vectors=str(model))
        return fairbios.encode(TEXTS, model, device=workload.device, precision="float32")

    def debias_and_encode(method, options=None, **settings):
        context = build_context(workload, method, TINY_OPTIONS | (options or {}), **settings)
        run_method(method, context, directory := tmp_path_factory.mktemp(method))
        vectors = encode_texts(context, context.source.location), encode_texts(context, directory)
        shutil.rmtree(directory)  # Each copy of BERT-base has 440 MB.
        return vectors

    return debias_and_encode


@pytest.mark.parametrize(
    ("method", "options"),
    [*((method, {}) for method in BUILT_IN_METHODS), ("cd3", {"adapter": "relu"})],
    ids=str,
)
def test_method_changes_the_vectors_reproducibly(debias_and_encode, method, options):
    original, debiased = debias_and_encode(method, options)
    assert np.abs(debiased - original).max() > 1e-5
    np.testing.assert_array_equal(debias_and_encode(method, options)[1], debiased)


def test_sent_debias_matches_the_cpu(debias_and_encode):
    original, actual = debias_and_encode("sent-debias", precision="float32")
    _, expected = debias_and_encode("sent-debias", precision="float32", device="cpu")
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected - original)
