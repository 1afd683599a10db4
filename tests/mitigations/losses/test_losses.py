"""Tests each loss against a reference formula, and on data whose group predicts the class."""

from dataclasses import replace
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from fairbios.errors import FairbiosError
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.data import TrainingData
from fairbios.mitigations.loss import fit_with_losses, get_losses_identity
from fairbios.mitigations.losses.adversary import AdversaryTerm
from fairbios.mitigations.losses.clucl import ClusterGapTerm, cluster_names
from fairbios.mitigations.losses.name_vectors import build_name_vectors, split_name
from fairbios.mitigations.losses.reweight import Reweight
from fairbios.mitigations.scorer import build_indicator_matrix
from fairbios.models.catalog import resolve
from fairbios.models.classifiers.heads import Head
from fairbios.models.model import Examples
from fairbios.models.options import Options
from fairbios.models.training import term_gradients
from fairbios.models.training.batch_outputs import BatchOutputs
from fairbios.models.training.fit_request import FitRequest
from fairbios.models.training.splits import Split
from tests.models.conftest import CUES, WORDS, tiny_model  # noqa: F401
from tests.support.checkpoints import RecordingCheckpoint

ROW_COUNT = 900
TRAIN, VALIDATION, TEST = np.split(np.arange(ROW_COUNT), [400, 500])
FIRST_NAMES = [[f"{stem}{letter}" for letter in "abcdefgh"] for stem in ("Fay", "Max")]
TERM_METHODS = ["adversarial", "consistency", "clucl", "cocl"]


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    """Options with word vectors that separate the first names of the two groups."""
    rng = np.random.default_rng(0)
    vectors = {word: rng.normal(size=16) for word in [*WORDS, "Roe"]}
    for group, names in enumerate(FIRST_NAMES):
        vectors |= {name: 4 * group + rng.normal(size=16) for name in names}
    path = tmp_path_factory.mktemp("vectors") / "words.txt"
    path.write_text("\n".join(" ".join([word, *map(str, row)]) for word, row in vectors.items()))
    return Options(word_vectors=str(path), device="cpu")


@pytest.fixture(scope="module")
def data():
    """Rows whose group mostly equals their class. A third of the cue words are uninformative."""
    rng = np.random.default_rng(0)
    labels = np.arange(ROW_COUNT) % 2
    groups = np.where(rng.random(ROW_COUNT) < 0.8, labels, 1 - labels)
    cue_classes = np.where(rng.random(ROW_COUNT) < 0.67, labels, 2)
    cues = [rng.choice(CUES[cue_class]) for cue_class in cue_classes]
    original_texts, swapped_texts = (
        [
            f"{['she', 'he'][group]} works {cue}"
            for group, cue in zip(text_groups, cues, strict=True)
        ]
        for text_groups in (groups, 1 - groups)
    )
    original_data = TrainingData(
        inputs=original_texts,
        labels=labels,
        classes=["carer", "clerk"],
        train=TRAIN,
        validation=VALIDATION,
        groups=groups,
        group_names=["F", "M"],
        names=[f"{rng.choice(FIRST_NAMES[group])} Roe" for group in groups],
    )
    return original_data.with_counterfactuals(original_texts + swapped_texts, np.arange(ROW_COUNT))


@pytest.fixture(scope="module")
def irregular_data(data):
    """Three groups, unknown groups, missing names and counterfactuals, and a class of one row."""
    labels, groups = data.labels.copy(), data.groups.copy()
    counterfactual_indices = data.counterfactual_indices.copy()
    labels[1], groups[::5], groups[3::7], counterfactual_indices[::4] = 2, 2, -1, -1
    return replace(
        data,
        labels=labels,
        classes=["a", "b", "c"],
        groups=groups,
        group_names=["F", "M", "X"],
        names=[None if index % 6 == 0 else name for index, name in enumerate(data.names)],
        counterfactual_indices=counterfactual_indices,
    )


@pytest.fixture
def fit_model(data, options, tiny_model):  # noqa: F811
    """A function that returns a trained classifier, and the data as its model encodes them."""

    def fit_model(model_name, spec, data=data, epochs=8, **fit_options):
        is_fine_tuned = model_name == "fine-tune"
        model = resolve(
            tiny_model("bert") + ":fine-tune" if is_fine_tuned else model_name,
            replace(
                options,
                hidden_size=16,
                epochs=epochs,
                learning_rate=5e-4 if is_fine_tuned else 3e-3,
                batch_size=40,
            ),
        )
        if model.encoder:
            data = replace(data, inputs=model.encoder.encode(data.inputs).vectors)
        return fit_with_losses(model, data, Arm.parse(spec).steps, **fit_options), data

    return fit_model


def encode_word_indicators(texts):
    return np.array([[word in text.split() for word in WORDS] for text in texts], np.float32)


def build_term(spec, data, options):
    (step,) = Arm.parse(spec).steps.values()
    return step.term(data, Head("linear", options), 0)


def compute_reference_penalty(spec, data, options, logits):
    """Return the documented penalty on the training rows, from the logits of all rows."""
    train, term = data.train, build_term(spec, data, options)
    train_logits, labels = logits[train], data.labels[train]
    true_probabilities = train_logits.softmax(1)[np.arange(len(train)), labels]
    class_masks = [labels == label for label in np.unique(labels)]
    penalties = []
    if spec.startswith("consistency"):
        centred = logits - logits.mean(1, keepdim=True)
        paired_indices = train[data.counterfactual_indices[train] >= 0]
        differences = centred[paired_indices] - centred[data.counterfactual_indices[paired_indices]]
        penalties = [differences.square().mean(1).sum() / len(train)]
    elif spec.startswith("clucl"):
        clusters = term.cluster_indices[train]
        for mask in class_masks:
            means = [
                true_probabilities[mask & (clusters == cluster)].mean()
                for cluster in set(clusters[mask]) - {-1}
            ]
            if len(means) > 1:
                squared_gaps = [(u - v) ** 2 for u, v in permutations(means, 2)]
                penalties.append(torch.stack(squared_gaps).mean())
    elif spec.startswith("cocl"):
        for mask in (mask & term.name_vectors.has_vector[train] for mask in class_masks):
            p, v = true_probabilities[mask, None], term.name_vectors.get_vectors(train[mask])
            if len(p) > 1:
                covariance = ((p - p.mean()) * (v - v.mean(0))).mean(0)
                penalties.append((covariance.square().sum() + 1e-6).sqrt())
    else:
        has_group, total = data.groups[train] >= 0, 0
        for mask in (mask & has_group for mask in class_masks):
            x = train_logits[mask].softmax(1) - train_logits[mask].softmax(1).mean(0)
            z = torch.eye(len(data.group_names)).double()[data.groups[train[mask]]]
            z, ridge = z - z.mean(0), 0.01 * len(x)
            weights = torch.linalg.solve(x.T @ x + ridge * torch.eye(x.shape[1]), x.T @ z).detach()
            error = (x @ weights - z).square().sum() + ridge * weights.square().sum()
            total += len(x) * (z.square().sum() / error).log() if z.any() else 0
        penalties = [total / has_group.sum()]
    return term.strength * torch.stack(penalties).mean()


def build_batch_outputs(logits, data, row_indices):
    counterfactual_indices = data.counterfactual_indices[row_indices]
    paired_indices = np.where(counterfactual_indices < 0, row_indices, counterfactual_indices)
    targets = torch.tensor(data.labels[row_indices])
    differences = logits[row_indices] - logits[paired_indices]
    return BatchOutputs(row_indices, targets, logits[row_indices], differences)


@pytest.mark.parametrize("method", TERM_METHODS)
def test_term_value_and_gradient_match_reference(method, irregular_data, options, monkeypatch):
    monkeypatch.setattr(term_gradients, "_CHUNK_ROWS", 150)
    rng = np.random.default_rng(1)
    logits = torch.tensor(rng.normal(size=(2 * ROW_COUNT, 3)), requires_grad=True)
    expected = compute_reference_penalty(f"{method}=3", irregular_data, options, logits)
    batch = build_batch_outputs(logits, irregular_data, TRAIN)
    with torch.no_grad():
        value, *output_gradients = term_gradients.compute_exact_gradients(
            [build_term(f"{method}=3", irregular_data, options)], batch
        )
    assert value == pytest.approx(expected.item(), rel=1e-3)
    assert value > 0.01
    outputs = [batch.logits, batch.logit_differences]
    (gradient,) = torch.autograd.grad(outputs, logits, output_gradients)
    np.testing.assert_allclose(gradient, torch.autograd.grad(expected, logits)[0], 1e-3, 1e-7)


@pytest.mark.parametrize(
    ("method", "expected_key"),
    [
        ("adversarial", "Adversary"),
        ("consistency", "Pairing"),
        ("clucl", "ClusterGaps"),
        ("cocl", "Covariance"),
    ],
)
def test_checkpoint_key_matches_stored_checkpoints(method, expected_key, data, options):
    assert build_term(method, data, options).checkpoint_key == expected_key


@pytest.mark.parametrize("method", ["consistency", "clucl", "cocl"])
def test_running_estimates_approximate_full_batch_gradient(method, data, options):
    noise = np.random.default_rng(1).normal(size=(2 * ROW_COUNT, 2))
    logits = torch.tensor(np.eye(2)[data.groups] + noise / 2).float().requires_grad_()
    request = FitRequest(Split(data.inputs, TRAIN, data.labels[TRAIN]), None, 2, 0, None)
    term = build_term(method, data, options)
    batch_loss, batches = term.build_batch_loss(request, 0), np.split(TRAIN, 100)
    for _ in range(3):
        running_loss = sum(
            batch_loss(build_batch_outputs(logits, data, batch)) for batch in batches
        ) / len(batches)
    per_batch_penalty = sum(
        term.compute_penalty(term.compute_sums(build_batch_outputs(logits, data, batch)))
        for batch in batches
    ) / len(batches)
    (expected,) = torch.autograd.grad(
        compute_reference_penalty(method, data, options, logits), logits
    )

    def compute_relative_error(loss):
        return (torch.autograd.grad(loss, logits)[0] - expected).norm() / expected.norm()

    assert compute_relative_error(running_loss) < 0.25
    if method != "consistency":
        assert compute_relative_error(term.strength * per_batch_penalty) > 0.5


@pytest.mark.parametrize("is_bow", [True, False])
@pytest.mark.parametrize(
    "spec", ["reweight", *TERM_METHODS, "reweight+adversarial+consistency=0.1+clucl+cocl"]
)
def test_linear_fit_is_stationary_point_of_documented_objective(spec, is_bow, data, options):
    options = replace(options, penalty=2, word_penalty="uniform")
    x = encode_word_indicators(data.inputs)
    data = replace(data, inputs=data.inputs if is_bow else x, train=TRAIN[::-1].copy())
    model = resolve("bow", options) if is_bow else Head("linear", options)
    sample_weights = Reweight().weights(data) if "reweight" in spec else np.ones(len(x))

    def compute_gradient_norm(steps):
        classifier = fit_with_losses(model, data, steps)
        network = classifier.network
        weight = torch.as_tensor(network.weight).requires_grad_()
        if is_bow:
            indicators = build_indicator_matrix(classifier, data.inputs, np.arange(len(x)))
            features = torch.from_numpy(indicators.toarray())
        else:
            features = network.represent_batch(torch.as_tensor(x).float())
        logits = features @ weight + torch.as_tensor(network.bias)
        losses = cross_entropy(logits.double(), torch.tensor(data.labels), reduction="none")
        total = (losses * torch.tensor(sample_weights))[TRAIN].sum() + weight.square().sum()
        for step_spec in set(spec.split("+")) - {"reweight"}:
            penalty = compute_reference_penalty(step_spec, data, options, logits.double())
            total += len(TRAIN) * penalty
        return torch.autograd.grad(total, weight)[0].norm()

    assert compute_gradient_norm(Arm.parse(spec).steps) < 0.05 * compute_gradient_norm({})


def test_discriminator_learns_group_and_reverses_gradient():
    torch.manual_seed(0)
    groups, targets = np.array([0, 1, 2, -1] * 10), torch.arange(40) % 5
    hidden = (torch.eye(6)[groups] + torch.randn(40, 6) / 10).requires_grad_()
    module = AdversaryTerm(2.5, groups, 3).build_batch_loss(SimpleNamespace(output_count=5), 6)
    batch = BatchOutputs(np.arange(40), targets, torch.zeros(40, 5), None, hidden)
    logits = module.layers(torch.nn.functional.layer_norm(hidden, [6]))[np.arange(40), targets]
    reference_loss = cross_entropy(logits[groups >= 0], torch.tensor(groups[groups >= 0])) * 3 / 4
    parameters = list(module.parameters())
    actual, expected = (
        torch.autograd.grad(loss, [hidden, *parameters]) for loss in (module(batch), reference_loss)
    )
    torch.testing.assert_close(actual, (-2.5 * expected[0], *expected[1:]))
    for _ in range(60):
        gradients = torch.autograd.grad(module(batch), parameters)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.data -= gradient
    assert module(batch) < reference_loss / 10


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-1, 2)), min_size=2), st.floats(0, 2))
def test_weights_are_power_of_cell_size_and_preserve_class_totals(cells, strength):
    labels, groups = np.array(cells).T
    train, validation = np.split(np.arange(len(cells)), [len(cells) - 1])
    fields = {"labels": labels, "groups": groups, "train": train, "validation": validation}
    data = TrainingData(inputs=labels, classes="abc", group_names="xyz", **fields)
    weights = Reweight().with_strength(strength).weights(data)
    cell_sizes = np.array([cells[:-1].count(cell) for cell in cells])
    is_weighted = (groups >= 0) & (cell_sizes > 0)
    assert (weights[~is_weighted] == 1).all()
    for label in set(labels[is_weighted]):
        in_class = labels == label
        assert weights[train][in_class[train]].mean() == pytest.approx(1)
        scales = (weights * cell_sizes**strength)[in_class & is_weighted]
        np.testing.assert_allclose(scales, scales[0])


@pytest.mark.parametrize("model_name", ["bow", "linear"])
def test_integer_weights_are_equivalent_to_repeated_rows(model_name, data):
    options = Options(penalty=3)
    model = resolve("bow", options) if model_name == "bow" else Head("linear", options)
    inputs = data.inputs if model_name == "bow" else encode_word_indicators(data.inputs)
    repeated_indices = np.repeat(np.arange(400), np.tile([1, 3], 200))
    repeat_counts = np.bincount(repeated_indices, minlength=2 * ROW_COUNT)
    uniform_options = replace(options, word_penalty="uniform")
    # Normalising these weights to a mean of 1 halves them, so the penalty is halved too.
    model.options = replace(uniform_options, penalty=1.5)
    weighted = Examples(inputs, data.labels, TRAIN, repeat_counts)
    actual = model.fit(weighted, weighted, classes=2)
    model.options = uniform_options
    repeated = Examples(inputs, data.labels, repeated_indices)
    expected = model.fit(repeated, repeated, classes=2)
    np.testing.assert_allclose(actual.predict(inputs), expected.predict(inputs), atol=0.02)
    expected_loss = expected.summary["validation_loss"]
    assert actual.summary["validation_loss"] == pytest.approx(expected_loss, abs=2e-3)


def test_network_validation_loss_is_weighted(fit_model):
    classifier, encoded = fit_model("word-vectors:mlp", "reweight", epochs=2)
    probabilities = classifier.predict(encoded.inputs, VALIDATION)
    losses = -np.log(probabilities[np.arange(100), encoded.labels[VALIDATION]])
    expected = np.average(losses, weights=Reweight().weights(encoded)[VALIDATION])
    assert classifier.summary["validation_loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("weights", [[1], [1, 0], [1, np.nan], [1, -1]])
def test_invalid_weights_are_rejected(weights):
    with pytest.raises(FairbiosError, match="weights"):
        Head("linear").fit(Examples(np.eye(2), [0, 1], weights=weights), classes=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model_name",
    [
        "bow",
        "word-vectors",
        "word-vectors:mlp",
        "gru",
        pytest.param("fine-tune", marks=pytest.mark.slow),
    ],
)
def test_each_loss_halves_sensitivity_to_pronoun(model_name, fit_model, data):
    def compute_sensitivity(spec):
        classifier, encoded = fit_model(model_name, spec)
        original, swapped = (
            classifier.predict(encoded.inputs, indices) for indices in (TEST, TEST + ROW_COUNT)
        )
        assert np.mean(original.argmax(1) == data.labels[TEST]) > 0.68, spec
        return np.abs(original - swapped).mean()

    baseline = compute_sensitivity("none")
    assert baseline > 0.15
    for spec in ("reweight", "adversarial", "consistency", "clucl=20", "cocl"):
        assert compute_sensitivity(spec) < baseline / 2, spec


def test_combined_losses_resume_exactly_and_only_from_matching_checkpoint(fit_model, data):
    spec = "reweight+adversarial+consistency+clucl+cocl"

    def fit_and_predict(checkpoint, spec=spec, data=data):
        classifier, encoded = fit_model(
            "word-vectors:mlp", spec, data, epochs=1, checkpoint=checkpoint
        )
        return classifier.predict(encoded.inputs, TEST)

    uninterrupted = RecordingCheckpoint()
    expected = fit_and_predict(uninterrupted)
    resumed = RecordingCheckpoint(uninterrupted.states[3])
    np.testing.assert_array_equal(fit_and_predict(resumed), expected)
    assert len(resumed.states) == 6
    renamed_data = replace(data, names=[data.names[1], data.names[0], *data.names[2:]])
    for overrides in ({"spec": spec + "=3"}, {"data": renamed_data}):
        checkpoint = RecordingCheckpoint(uninterrupted.states[3])
        fit_and_predict(checkpoint, **overrides)
        assert len(checkpoint.states) == 10


def test_logit_pairing_ignores_dropout(fit_model, data):
    duplicated = replace(data, inputs=data.inputs[:ROW_COUNT] * 2)
    paired, baseline = (
        fit_model("gru", spec, duplicated, epochs=1)[0].predict(duplicated.inputs)
        for spec in ("consistency=99", "none")
    )
    np.testing.assert_allclose(paired, baseline, atol=1e-5)


@pytest.mark.parametrize("method", ["clucl", "cocl"])
def test_name_losses_ignore_groups_and_non_training_names(method, fit_model, data):
    names = [name if index in TRAIN else "Faya" for index, name in enumerate(data.names)]
    actual, _ = fit_model("bow", method, replace(data, groups=None, group_names=(), names=names))
    expected, _ = fit_model("bow", method)
    np.testing.assert_array_equal(actual.predict(data.inputs), expected.predict(data.inputs))


def test_summary_reports_clusters_and_gendered_word_weights(fit_model, data):
    names = ["Roe", "Roe", "Roe", "Rare Roe", *data.names[4:]]
    summary = fit_model("bow", "clucl=20", replace(data, names=names))[0].summary
    clusters = summary["name_clusters"]
    assert len(clusters) == 12
    assert sum(cluster["size"] for cluster in clusters) == len(TRAIN)
    reported_names = {name for cluster in clusters for name in cluster["names"]}
    assert reported_names == {*FIRST_NAMES[0], *FIRST_NAMES[1]}
    for cluster in filter(lambda cluster: cluster["names"], clusters):
        assert round(cluster["shares"]["F"]) == (cluster["names"][0] in FIRST_NAMES[0])
    changes = {(change["word"], change["class"]): change for change in summary["gendered_words"]}
    words, baseline_weights = fit_model("bow", "none")[0].word_weights()
    assert len(changes) == 4
    change = changes["she", "carer"]
    assert change["without"] == pytest.approx(baseline_weights[0, words.index("she")])
    assert abs(change["with"]) < change["without"] / 2


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Dr. Faya Q. Roe, MD", ("Faya", "Roe")),
        ("ROE, FAYA", ("Faya", "Roe")),
        ("Faya", ("Faya", "")),
        (" - ", ("", "")),
        (None, ("", "")),
    ],
)
def test_split_name_returns_first_and_last_word(name, expected):
    assert split_name(name) == expected


def test_name_vectors_are_standardised_means_of_in_vocabulary_words(data, options):
    names = ["Faya Roe", "Faya Zzz", "Roe", "Zzz", None, *data.names[5:]]
    name_vectors = build_name_vectors(replace(data, names=names), Head("linear", options))
    assert name_vectors.has_vector[:6].tolist() == [True, True, True, False, False, True]
    assert name_vectors.has_vector.sum() == len(TRAIN) - 2
    vectors = name_vectors.get_vectors(np.flatnonzero(name_vectors.has_vector)).numpy()
    np.testing.assert_allclose(vectors[0], (vectors[1] + vectors[2]) / 2, atol=1e-6)
    np.testing.assert_allclose(vectors.mean(0), 0, atol=1e-5)
    assert np.square(vectors).sum(1).mean() == pytest.approx(1, rel=1e-4)
    assert (cluster_names(name_vectors, 0) >= 0).tolist() == name_vectors.has_vector.tolist()


@pytest.mark.parametrize("model_name", ["bow", "word-vectors:mlp"])
def test_losses_have_no_effect_with_constant_name_and_group(model_name, fit_model, data):
    constant = replace(data, names=["Faya Roe"] * 2 * ROW_COUNT, groups=np.zeros_like(data.groups))
    mitigated, encoded = fit_model(model_name, "reweight+clucl+cocl", constant, epochs=1)
    baseline, _ = fit_model(model_name, "none", epochs=1)
    np.testing.assert_allclose(
        mitigated.predict(encoded.inputs), baseline.predict(encoded.inputs), atol=0.01
    )


@pytest.mark.parametrize("names", [None, [None] * 2 * ROW_COUNT, ["Zzz"] * 2 * ROW_COUNT])
def test_names_without_vectors_are_rejected(names, fit_model, data):
    with pytest.raises(FairbiosError, match="No training row has a name with a vector"):
        fit_model("bow", "cocl", replace(data, names=names))


def test_losses_identity_depends_on_name_vectors(options, tmp_path):
    (tmp_path / "other.txt").write_text("Faya 1 2\nMaxa 3 4")
    first_model, second_model = (
        resolve("bow", replace(options, word_vectors=path))
        for path in (options.word_vectors, str(tmp_path / "other.txt"))
    )
    steps = Arm.parse("cocl").steps.values()
    assert get_losses_identity(first_model, steps) != get_losses_identity(second_model, steps)
    assert get_losses_identity(first_model, [Reweight()]) == {}


def test_cluster_penalty_is_zero_without_cluster_pairs():
    term = ClusterGapTerm(1, np.array([0, -1]))
    sums = term.compute_sums(BatchOutputs(np.arange(2), torch.tensor([0, 1]), torch.zeros(2, 2)))
    assert term.compute_penalty(sums) == 0


GOLDEN_VERSIONS_AND_WEIGHTS = {
    "reweight=0.5": (1, 0.2632),
    "adversarial": (1, 0.1614),
    "consistency": (1, 0.0164),
    "clucl": (1, 0.3067),
    "cocl": (1, 0.1053),
}


@pytest.mark.parametrize("spec", GOLDEN_VERSIONS_AND_WEIGHTS)
def test_pronoun_weight_matches_golden_value(spec, fit_model):
    """If the weight changes, increment the method's `version`."""
    words, weights = fit_model("bow", spec)[0].word_weights()
    (step,) = Arm.parse(spec).steps.values()
    actual = step.version, float(weights[0, words.index("she")])
    assert actual == pytest.approx(GOLDEN_VERSIONS_AND_WEIGHTS[spec], abs=5e-3)
