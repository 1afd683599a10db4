"""Contract tests of the encoder level: an arm trains on the debiased model, and reloads it."""

import json
import shutil

import numpy as np
import pytest

import fairbios
from fairbios.errors import FairbiosError
from fairbios.mitigations.encoders.method import get_model_source, replace_model_source
from fairbios.mitigations.trained_arm import load_trained_arm
from fairbios.models.catalog import resolve
from fairbios.models.options import Options
from fairbios.models.sources import resolve_vectors_source
from tests.models.conftest import tiny_model, vector_file  # noqa: F401
from tests.support.training_data import fit_arm, make_text_data, split_training_data

DATA, _, _ = make_text_data(60)


@pytest.mark.parametrize(
    ("method", "model_name"),
    [
        ("hard-debias", "word-vectors"),
        ("hard-debias", "gru"),
        ("sent-debias", "BERT"),
        ("sent-debias", "BERT:fine-tune"),
    ],
)
def test_saved_arm_never_falls_back_to_base_model(
    tiny_model,  # noqa: F811
    vector_file,  # noqa: F811
    tmp_path,
    method,
    model_name,
):
    options = Options(word_vectors=vector_file, epochs=1, hidden_size=8, device="cpu")
    base_model = resolve(model_name.replace("BERT", tiny_model("bert")), options)
    corpus_path, word_lists_path = tmp_path / "corpus.txt", tmp_path / "lists.json"
    corpus_path.write_text("\n".join(f"{text}." for text in DATA.inputs))
    word_lists_path.write_text(json.dumps({"pairs": {"gender": [["she", "he"], ["her", "his"]]}}))
    model_directory = fairbios.debias(
        get_model_source(base_model).name,
        method,
        tmp_path / "debiased",
        corpus=str(corpus_path),
        word_lists=str(word_lists_path),
    )
    model = replace_model_source(base_model, resolve_vectors_source(str(model_directory)))
    inputs = model.encoder.encode(DATA.inputs).vectors if model.encoder else DATA.inputs
    data, _ = split_training_data(inputs, DATA.labels, DATA.groups)

    spec = f"{method}+leace+equal-opportunity"
    with pytest.raises(FairbiosError, match="needs a debiased model"):
        fit_arm(spec, data, base_model)
    trained = fit_arm(spec, data, model)
    trained.save(tmp_path / "arm")
    actual = load_trained_arm(tmp_path / "arm", "cpu").predict(DATA.inputs).drop("prediction")
    np.testing.assert_allclose(actual, trained.predict_inputs(inputs).probabilities, atol=1e-5)
    shutil.rmtree(model_directory)
    with pytest.raises(FairbiosError, match="needs the debiased model in"):
        load_trained_arm(tmp_path / "arm")
