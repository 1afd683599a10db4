"""Training on the device. On a GPU, an operator without a deterministic kernel raises an error."""

import numpy as np
import pytest

from benchmarks.gpu.texts import build_lexicon, generate_biographies
from benchmarks.inputs import CLASS_COUNT, generate_vectors
from fairbios.mitigations.arm import MITIGATIONS
from fairbios.mitigations.data import TrainingData
from fairbios.mitigations.loss import fit_with_losses
from fairbios.mitigations.mitigation import Level
from fairbios.models.catalog import resolve
from fairbios.models.classifiers.heads import Head
from fairbios.models.model import Examples
from fairbios.models.options import Options

LOSS_NAMES = [name for name in MITIGATIONS.list_names() if MITIGATIONS[name].level == Level.LOSS]
MODEL_NAMES = ["word-vectors", "word-vectors:mlp", "gru", "bert:fine-tune"]
ROW_COUNT = 192
TRAIN, VALIDATION = np.split(np.arange(ROW_COUNT), [160])


@pytest.fixture(scope="module")
def fit_predict(workload):
    """A function that trains a model for an epoch, and returns its validation probabilities."""
    texts, labels, groups = generate_biographies(ROW_COUNT)
    texts += [text.replace("She ", "He ").replace(" her ", " his ") for text in texts]
    names = [" ".join(build_lexicon()[index : index + 2]) for index in range(ROW_COUNT)]

    def fit_predict(name, loss_name=None, **overrides):
        if name.endswith(":fine-tune"):
            name = workload.build_model(name.partition(":")[0]) + ":fine-tune"
        options = {"device": workload.device, "word_vectors": workload.word_vector_path}
        options |= {"epochs": 1, "batch_size": 32, "max_tokens": workload.select_value(None, 16)}
        # With the defaults the weights would stay near 0, where a loss term has no effect.
        options |= {"penalty": 0.1, "learning_rate": workload.select_value(1e-3, 1e-2)}
        model = resolve(name, Options(**options | overrides))
        inputs = model.encoder.encode(texts).vectors if model.encoder else texts
        data = TrainingData(
            inputs=inputs[:ROW_COUNT],
            labels=labels % 3,
            classes=["a", "b", "c"],
            train=TRAIN,
            validation=VALIDATION,
            groups=groups,
            group_names=["F", "M"],
            names=names,
        ).with_counterfactuals(inputs, np.arange(ROW_COUNT))
        losses = {loss_name: MITIGATIONS[loss_name]()} if loss_name else {}
        classifier = fit_with_losses(model, data, losses)
        assert classifier.network.device.type == workload.device
        return classifier.predict(inputs, VALIDATION)

    return fit_predict


def test_linear_head_matches_the_cpu(workload):
    # On a GPU, the training rows fill more than one block.
    vectors, labels = generate_vectors(row_count := workload.select_value(80_000, 1000))
    train, test = np.split(np.arange(row_count), [9 * row_count // 10])
    actual, expected = (
        Head("linear", Options(device=device, penalty=1))
        .fit(Examples(vectors, labels, train), classes=CLASS_COUNT)
        .predict(vectors, test)
        for device in (workload.device, "cpu")
    )
    assert np.abs(actual - expected).sum(1).mean() < 0.02
    assert np.mean(actual.argmax(1) == labels[test]) > np.bincount(labels).max() / row_count


@pytest.mark.parametrize("loss_name", LOSS_NAMES)
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_each_loss_has_an_effect_and_is_reproducible(fit_predict, name, loss_name):
    probabilities = fit_predict(name, loss_name)
    np.testing.assert_array_equal(fit_predict(name, loss_name), probabilities)
    assert np.abs(probabilities - fit_predict(name)).max() > 0


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bert", {"pooling": "cls"}),
        ("bert", {"pooling": "max"}),
        ("bert", {"precision": "float32"}),
        ("gpt2", {"pooling": "last"}),
    ],
    ids=str,
)
def test_fine_tuning_is_reproducible(fit_predict, name, options):
    probabilities = fit_predict(f"{name}:fine-tune", **options)
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    np.testing.assert_array_equal(fit_predict(f"{name}:fine-tune", **options), probabilities)
