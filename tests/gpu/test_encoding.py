"""Encoding on the device, against transformers in float32 on the CPU."""

from functools import cache

import numpy as np
import pytest

import fairbios
from benchmarks.gpu.texts import generate_biographies
from benchmarks.gpu.workload import MODEL_SHAPES

REFERENCE_TEXT_COUNT = 24
# The error's norm, relative to that of the differences between texts. Cosines would be too
# tolerant, because the vectors of a random model are all similar.
MAX_RELATIVE_ERRORS = {"float32": 1e-3, "float16": 0.02, "bfloat16": 0.1, "auto": 0.1}


@pytest.fixture(scope="module")
def texts(workload):
    """On a GPU, enough texts for several tokenizer chunks and several batches per chunk."""
    biographies = generate_biographies(workload.select_value(4000, 40)).texts
    return ["", " ".join(biographies[:20]), *biographies]


@pytest.fixture(scope="module")
def get_reference(workload, texts):
    """A cached function that returns row indices of `texts`, and their expected vectors."""
    import torch
    import transformers

    @cache
    @torch.no_grad()
    def get_reference(name):
        directory = workload.build_model(name)
        model = transformers.AutoModel.from_pretrained(directory)
        tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
        rows = [0, *np.linspace(1, len(texts) - 1, REFERENCE_TEXT_COUNT).astype(int)]
        inputs = (tokenizer(texts[row], truncation=True, return_tensors="pt") for row in rows)
        return rows, torch.cat([model(batch.input_ids)[0].mean(1) for batch in inputs]).numpy()

    return get_reference


@pytest.mark.parametrize("precision", MAX_RELATIVE_ERRORS)
@pytest.mark.parametrize("name", MODEL_SHAPES)
def test_vectors_match_transformers(workload, texts, get_reference, name, precision):
    rows, expected = get_reference(name)
    directory = workload.build_model(name)
    actual = fairbios.encode(texts, directory, device=workload.device, precision=precision)
    assert np.isfinite(actual).all()
    error = np.linalg.norm(actual[rows] - expected) / np.linalg.norm(expected - expected.mean(0))
    assert error < MAX_RELATIVE_ERRORS[precision]
