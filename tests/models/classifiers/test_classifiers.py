"""Contract tests that every kind of model must pass."""

import json
import shutil

import numpy as np
import pytest
import torch

from fairbios.errors import FairbiosError
from fairbios.models.catalog import resolve
from fairbios.models.classifier import load_classifier
from fairbios.models.model import Examples
from fairbios.models.options import Options
from fairbios.models.training.loss_terms import LossTerm
from fairbios.models.training.networks import MlpHead, PackedDropout
from tests.support.checkpoints import RecordingCheckpoint

TRAIN, VALIDATION, TEST = np.split(np.arange(240), [160, 200])
MINI_BATCH_MODELS = ["word-vectors:mlp", "gru", "bert:fine-tune"]
ALL_MODELS = ["bow", "word-vectors", *MINI_BATCH_MODELS]


@pytest.fixture
def fit_model(corpus, tiny_model, vector_file, device):
    """A function that returns a trained classifier and its inputs for the entire corpus."""

    def fit_model(
        name, train=TRAIN, validation=VALIDATION, labels=corpus.labels, options=None, **fit_kwargs
    ):
        if name.endswith(":fine-tune"):
            name = tiny_model(name.partition(":")[0]) + ":fine-tune"
        defaults = {"hidden_size": 32, "epochs": 5, "learning_rate": 0.01, "batch_size": 16}
        defaults |= {"word_vectors": vector_file, "device": device}
        model = resolve(name, Options(**defaults | (options or {})))
        inputs = model.encoder.encode(corpus.texts).vectors if model.encoder else corpus.texts
        validation_examples = None if validation is None else Examples(inputs, labels, validation)
        fit_kwargs = {"classes": 3} | fit_kwargs
        return model.fit(Examples(inputs, labels, train), validation_examples, **fit_kwargs), inputs

    return fit_model


def compute_accuracy(classifier, inputs, corpus):
    return np.mean(classifier.predict(inputs, TEST).argmax(1) == corpus.labels[TEST])


@pytest.mark.parametrize("name", ALL_MODELS)
def test_classifier_is_accurate_and_round_trips_through_save(
    fit_model, corpus, name, device, tmp_path
):
    classifier, inputs = fit_model(name)
    assert compute_accuracy(classifier, inputs, corpus) >= 0.85
    probabilities = classifier.predict(inputs)
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(classifier.predict(inputs, [7, 3]), probabilities[[7, 3]], atol=5e-3)
    assert classifier.predict(inputs, []).shape == (0, 3)
    classifier.save(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}
    np.testing.assert_array_equal(load_classifier(tmp_path, device).predict(inputs), probabilities)


@pytest.mark.slow
def test_every_architecture_fine_tunes(fit_model, corpus, architecture):
    classifier, texts = fit_model(
        f"{architecture}:fine-tune", options={"learning_rate": 0.004, "epochs": 8}
    )
    assert compute_accuracy(classifier, texts, corpus) >= 0.85
    assert np.isfinite(classifier.predict(["", "law " * 500])).all()


@pytest.mark.parametrize("name", ALL_MODELS)
@pytest.mark.parametrize("validation", [None, [], [200, 201, 202]])
def test_only_classes_without_training_rows_get_zero_probability(fit_model, name, validation):
    labels = np.zeros(240, int)
    labels[[0, 1, 2, 201]] = 4, 2, 2, 3
    classifier, inputs = fit_model(name, range(9), validation, labels, classes=5)
    probabilities = classifier.predict(inputs)
    assert (probabilities[:, [1, 3]] == 0).all()
    assert (probabilities[:, [0, 2, 4]] > 0).all()
    json.dumps(classifier.summary, allow_nan=False)


@pytest.mark.parametrize("name", ALL_MODELS)
def test_a_single_training_row_predicts_its_class(fit_model, name):
    classifier, inputs = fit_model(name, [1])
    assert classifier.predict(inputs, [0]).tolist() == [[0, 1, 0]]


@pytest.mark.parametrize("name", MINI_BATCH_MODELS)
def test_resuming_gives_the_same_result(fit_model, name):
    def fit_and_predict(checkpoint, **fit_kwargs):
        classifier, inputs = fit_model(
            name, TRAIN[:60], options={"epochs": 3}, checkpoint=checkpoint, **fit_kwargs
        )
        return classifier.predict(inputs, TEST)

    full_run, random_state = RecordingCheckpoint(), torch.get_rng_state()
    expected = fit_and_predict(full_run)
    np.testing.assert_array_equal(fit_and_predict(None), expected)
    for completed_steps in (1, 4, 6, 12):
        resumed_run = RecordingCheckpoint(full_run.states[completed_steps - 1])
        np.testing.assert_array_equal(fit_and_predict(resumed_run), expected)
        assert len(resumed_run.states) == 12 - completed_steps
    other_run = RecordingCheckpoint(full_run.states[5])
    assert not np.array_equal(fit_and_predict(other_run, seed=1), expected)
    assert len(other_run.states) == 12
    assert name.endswith("tune") or torch.equal(torch.get_rng_state(), random_state)


def test_mismatched_or_corrupt_checkpoint_is_ignored(fit_model):
    other_run, options = RecordingCheckpoint(), {"epochs": 1}
    fit_model("gru", TRAIN[3:33], options=options, checkpoint=other_run)
    expected_classifier, texts = fit_model("gru", TRAIN[:30], options=options)
    for state in (other_run.states[-1], other_run.states[-1][:-9]):
        classifier, _ = fit_model(
            "gru", TRAIN[:30], options=options, checkpoint=RecordingCheckpoint(state)
        )
        np.testing.assert_array_equal(classifier.predict(texts), expected_classifier.predict(texts))


class SquaredLogits(LossTerm):
    def compute_sums(self, batch):
        return batch.one_hot_targets.T @ batch.logits.square()

    def compute_penalty(self, sums):
        return sums.mean()


class DerivedTerm(SquaredLogits):
    pass


class RenamedTerm(SquaredLogits):
    checkpoint_key = "SquaredLogits"


@pytest.mark.parametrize(("term_class", "remaining_steps"), [(RenamedTerm, 1), (DerivedTerm, 2)])
def test_checkpoint_resumes_only_with_the_same_checkpoint_key(
    fit_model, term_class, remaining_steps
):
    def record_states(term, initial_state=None):
        checkpoint = RecordingCheckpoint(initial_state)
        options = {"epochs": 1}
        fit_model(
            "word-vectors:mlp", TRAIN[:32], options=options, checkpoint=checkpoint, terms=[term]
        )
        return checkpoint.states

    first_state, _ = record_states(SquaredLogits(0.01))
    assert len(record_states(term_class(0.01), first_state)) == remaining_steps


def test_early_stopping_restores_the_best_epoch(fit_model, corpus):
    random_labels = np.random.default_rng(0).integers(3, size=240)
    classifier, inputs = fit_model(
        "word-vectors:mlp", labels=random_labels, options={"epochs": 100}
    )
    assert classifier.summary["epochs"] == classifier.summary["best_epoch"] + 3 < 100
    probabilities = classifier.predict(inputs, VALIDATION)
    loss = -np.log(probabilities[np.arange(40), random_labels[VALIDATION]]).mean()
    assert loss == pytest.approx(classifier.summary["validation_loss"], rel=1e-5)


def test_micro_batches_give_the_same_gradient_as_the_full_batch(fit_model, device, monkeypatch):
    monkeypatch.setattr(PackedDropout, "forward", lambda _, values: values)
    unsplit_classifier, inputs = fit_model("word-vectors:mlp")
    represent_batch = MlpHead.represent_batch

    def exhaust_memory_above_five_rows(self, vectors):
        torch.empty(1 << 50 if len(vectors) > 5 else 0, device=device)
        return represent_batch(self, vectors)

    monkeypatch.setattr(MlpHead, "represent_batch", exhaust_memory_above_five_rows)
    split_classifier, _ = fit_model("word-vectors:mlp")
    np.testing.assert_allclose(
        split_classifier.predict(inputs), unsplit_classifier.predict(inputs), atol=1e-4
    )


def test_attention_is_highest_on_cue_words(fit_model, corpus):
    classifier, texts = fit_model("gru", options={"epochs": 8})
    cues = {cue for group in corpus.cues for cue in group}
    attention = classifier.attention([*(texts[row] for row in TEST), "", "The Unheard-of LAW"])
    assert np.mean([words[weights.argmax()] in cues for words, weights in attention[:-2]]) > 0.7
    assert [float(weights.sum()) for _, weights in attention] == pytest.approx([1] * 40 + [0, 1])
    assert attention[-1][0] == ["the", "unheard", "of", "law"]
    assert classifier.word_weights() is None


def test_word_weights_are_highest_on_cue_words(fit_model, corpus):
    classifier, texts = fit_model("bow")
    words, weights = classifier.word_weights()
    for cues, class_weights in zip(corpus.cues, weights, strict=True):
        assert {words[index] for index in class_weights.argsort()[-4:]} == set(cues)
    assert classifier.attention(texts) is None


def test_load_classifier_rejects_changed_word_vectors_and_missing_files(
    fit_model, vector_file, tmp_path
):
    vectors_path = shutil.copy(vector_file, tmp_path / "words.txt")
    fit_model("word-vectors", options={"word_vectors": str(vectors_path)})[0].save(tmp_path)
    vectors_path.write_text(vectors_path.read_text().replace("1", "2"))
    with pytest.raises(FairbiosError, match="has changed since"):
        load_classifier(tmp_path)
    with pytest.raises(FairbiosError, match="no readable classifier"):
        load_classifier(tmp_path / "absent")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("bow", {"train": []}, "no training rows"),
        ("bow", {"classes": 2}, "from 0 to 1"),
        ("bow", {"labels": [0, 1]}, "240 inputs but 2 labels"),
        ("bow", {"options": {"min_count": 999}}, "vocabulary of bow is empty.*min_count=999"),
        ("word-vectors:mlp", {"options": {"learning_rate": 1e30}}, "diverged"),
    ],
)
def test_invalid_fits_raise_specific_errors(fit_model, name, arguments, message):
    with pytest.raises(FairbiosError, match=message):
        fit_model(name, **arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "all-MiniLM-L6-v2",
        "bert-base-uncased",
        "roberta-base",
        "albert-base-v2",
        "distilbert-base-uncased",
        "gpt2",
    ],
)
def test_hub_models_fine_tune(name, corpus):
    texts, labels = [" ".join(cues) for cues in corpus.cues] * 2, [0, 1, 2] * 2
    model = resolve(f"{name}:fine-tune", Options(epochs=8, learning_rate=2e-4))
    classifier = model.fit(Examples(texts, labels), classes=3)
    assert classifier.predict(texts).argmax(1).tolist() == labels
