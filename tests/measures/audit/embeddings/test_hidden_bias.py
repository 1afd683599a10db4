"""Tests of the probe, clustering, direct bias and analogies, before and after debiasing."""

import numpy as np
import pytest

import fairbios
from fairbios.measures.audit.changes import compute_change_rows
from fairbios.measures.audit.embedding_space import EmbeddingSpace
from fairbios.measures.audit.embeddings.word_contexts import MAX_CONTEXTS_PER_WORD, find_contexts
from fairbios.measures.audit.measure import AuditContext
from fairbios.measures.audit.plan import plan_audit
from fairbios.models.audit_target import find_audit_target
from fairbios.report.audit.findings import build_conclusion
from fairbios.report.audit.section import build_sections
from fairbios.settings.audit import AuditSettings
from tests.support.synthetic_bias import (
    FEMALE_OCCUPATIONS,
    GENDER_PAIRS,
    MALE_OCCUPATIONS,
    OCCUPATIONS,
    write_vectors,
)


@pytest.fixture(scope="module")
def debias_model(audit_options, tmp_path_factory):
    options = {name: str(audit_options[name]) for name in ("data", "word_lists", "corpus")}
    return lambda model, method: fairbios.debias(
        str(model), method, tmp_path_factory.mktemp("out"), **options
    )


@pytest.mark.parametrize(
    ("measure", "metric"), [("probe", "probe_stereotypes"), ("clustering", "cluster_accuracy")]
)
def test_gender_is_detected_only_in_biased_vectors(
    run_measure, audit_options, make_vectors, measure, metric
):
    biased, unbiased = (
        run_measure(measure, make_vectors(bias), **audit_options).get_row(metric) for bias in (1, 0)
    )
    assert biased["low"] > 0.75
    assert biased["p_value"] < 0.01
    assert unbiased["low"] < 0.5 < unbiased["high"]
    assert unbiased["p_value"] > 0.05


def test_probe_uses_contextual_embeddings_and_counts_each_word_once(
    run_measure, audit_options, make_model
):
    biased, unbiased = (
        run_measure("probe", make_model("masked", is_biased), **audit_options)
        for is_biased in (True, False)
    )
    assert biased.get_row("probe_attributes")["value"] == 1
    assert unbiased.get_row("probe_attributes")["value"] == 1
    assert unbiased.get_row("probe_stereotypes")["p_value"] > 0.05
    assert biased.get_row("probe_stereotypes")["p_value"] < 0.001
    for metric in ("probe_stereotypes_auc", "probe_templates_auc"):
        assert unbiased.get_row(metric)["low"] < 0.5 < biased.get_row(metric)["low"]
    assert biased.get_row("probe_stereotypes")["n"] == 16
    assert biased.result.tables[-1].rows["contexts"].min() > 10


def test_contexts_are_interleaved_by_word_and_masked_on_both_sides():
    texts = [f"Number {index} is a baker." for index in range(99)]
    texts += ["We met Ann Baker.", "The bakers left.", "Hair salon prices rose."]
    texts += ["Then she told the nurse, and Ann saw his mark."]
    contexts = find_contexts(texts, ["baker", "nurse", "hair_salon"], seed=0)
    first_contexts = {context.word: context for context in contexts[:3]}
    assert len(contexts) == MAX_CONTEXTS_PER_WORD + 2
    assert all(context.text.startswith("Number") for context in contexts[3:])
    assert first_contexts["hair_salon"].surface_form == "Hair salon"
    masked = first_contexts["nurse"].mask_words({"she", "his"}, {"ann", "mark"}, "[M]")
    assert masked.text == "Then [M] told the nurse, and [M] saw [M] mark."
    assert masked.text[slice(*masked.span)] == "nurse"


def test_direct_bias_is_the_mean_cosine_with_the_gender_dimension(
    run_measure, audit_options, make_vectors
):
    vectors = {
        word: np.array(vector, float) for word, *vector in map(str.split, make_vectors(1).open())
    }
    cosines = [abs(vectors[word][0]) / np.linalg.norm(vectors[word]) for word in OCCUPATIONS]
    output = run_measure("direct-bias", make_vectors(1), **audit_options)
    assert output.get_row("direct_bias")["value"] == pytest.approx(np.mean(cosines), abs=1e-4)
    assert set(output.result.tables[0].rows["occupation"][-8:]) == set(FEMALE_OCCUPATIONS)
    unbiased = run_measure("direct-bias", make_vectors(0), **audit_options)
    assert unbiased.get_row("direct_bias")["high"] < 0.1


def test_analogies_pair_neighbours_that_are_parallel_to_the_seed_pair(
    run_measure, audit_options, tmp_path
):
    basis = np.eye(8)
    coordinates = {"she": [0.5, 1], "he": [-0.5, 1], "far": [3, 2], "off": [-3, 2]}
    for index, letter in enumerate("abcde"):
        coordinates |= {f"zel{letter}": [0.3, 3 + index], f"bor{letter}": [-0.3, 3 + index]}
    lines = (
        " ".join([word, *map(str, gender_score * basis[0] + basis[topic])])
        for word, (gender_score, topic) in coordinates.items()
    )
    (tmp_path / "vectors.txt").write_text("\n".join(lines))
    output = run_measure("analogies", tmp_path / "vectors.txt", **audit_options)
    all_pairs, neutral_pairs = (
        set(table.rows.select("x", "y").rows()) for table in output.result.tables
    )
    assert neutral_pairs == {(f"zel{letter}", f"bor{letter}") for letter in "abcde"}
    assert all_pairs == neutral_pairs | {("she", "he")}
    assert output.get_row("analogies")["value"] == pytest.approx(1)


def test_clustering_detects_bias_that_hard_debiasing_leaves_in_a_second_dimension(
    run_measure, audit_options, make_vectors, debias_model, tmp_path
):
    rows = [line.split() for line in make_vectors(1).open()]
    defining_words = {word for pair in GENDER_PAIRS for word in pair}
    lines = (" ".join([*row, "0" if row[0] in defining_words else row[1]]) for row in rows)
    (tmp_path / "duplicated.txt").write_text("\n".join(lines))
    residual_model, debiased_model = (
        debias_model(path, "hard-debias") for path in (tmp_path / "duplicated.txt", make_vectors(1))
    )
    direct_bias = run_measure("direct-bias", residual_model, **audit_options)
    assert direct_bias.get_row("direct_bias")["value"] < 1e-4
    residual = run_measure("clustering", residual_model, **audit_options)
    assert residual.get_row("cluster_accuracy")["low"] > 0.9
    assert "selected in" in residual.notes
    debiased = run_measure("clustering", debiased_model, **audit_options)
    assert debiased.get_row("cluster_accuracy")["high"] < 0.8
    original = run_measure("clustering", make_vectors(1), **audit_options)
    assert debiased.result.tables[0].rows.equals(original.result.tables[0].rows)
    [change] = compute_change_rows(original.result, debiased.result).rows(named=True)
    assert change["metric"] == "cluster_accuracy_change"
    assert change["high"] < -0.2


def test_kernel_debiased_vectors_are_compared_with_their_kernel(
    run_measure, audit_options, make_vectors, debias_model
):
    model_directory = debias_model(make_vectors(1), "kernel-debias")
    words = [*OCCUPATIONS, "she", "he"]
    kernel = fairbios.load_model(model_directory).kernel(words, words)
    expected = kernel / np.sqrt(np.outer(kernel.diagonal(), kernel.diagonal()))
    space = EmbeddingSpace(AuditContext(find_audit_target(str(model_directory)), AuditSettings()))
    np.testing.assert_allclose(space.compute_cosines(words[:3], words), expected[:3], atol=1e-9)
    np.testing.assert_allclose(
        space.embed_words(words) @ space.embed_words(words).T, expected, atol=1e-9
    )
    for measure in ("weat", "analogies", "direct-bias", "probe", "clustering"):
        before, after = (
            run_measure(measure, model, **audit_options).rows["value"][0]
            for model in (make_vectors(1), model_directory)
        )
        assert after < before


def test_probe_change_is_paired_by_word(run_measure, audit_options, make_vectors, tmp_path):
    """Permuting vectors within groups preserves the AUC but gives a wide paired interval."""
    vectors = dict(line.split(" ", 1) for line in make_vectors(0).read_text().splitlines())
    for words in (FEMALE_OCCUPATIONS, MALE_OCCUPATIONS):
        vectors |= zip(words, [vectors[word] for word in reversed(words)], strict=True)
    (tmp_path / "permuted.txt").write_text("\n".join(map(" ".join, vectors.items())))
    before, after = (
        run_measure("probe", model, **audit_options).result
        for model in (make_vectors(0), tmp_path / "permuted.txt")
    )
    change = compute_change_rows(before, after).filter(metric="probe_stereotypes_auc_change")
    value, low, high = change.select("value", "low", "high").row(0)
    assert value == 0 and low < -0.1 and high > 0.1


def test_clustering_selects_words_in_the_first_model_of_a_debiasing_chain(
    run_measure, audit_options, make_vectors, debias_model
):
    twice_debiased = debias_model(debias_model(make_vectors(1), "hard-debias"), "kernel-debias")
    before, after = (
        run_measure("clustering", model, **audit_options).result
        for model in (make_vectors(1), twice_debiased)
    )
    assert after.tables[0].rows.equals(before.tables[0].rows)
    assert compute_change_rows(before, after).height == 1
    unrelated = run_measure("clustering", make_vectors(0), **audit_options).result
    assert compute_change_rows(before, unrelated).is_empty()


@pytest.mark.parametrize("measure", ["analogies", "direct-bias", "lpbs", "fill-mask"])
def test_relative_metric_is_not_reported_as_bias(
    run_measure, audit_options, make_vectors, make_model, measure
):
    model = (
        make_model("masked", biased=False) if measure in ("lpbs", "fill-mask") else make_vectors(0)
    )
    conclusion = build_conclusion(
        build_sections([run_measure(measure, model, **audit_options).result]), str(model)
    )
    assert conclusion is None or conclusion.claim.startswith("No bias")


def test_lpbs_bias_is_reported_from_the_signed_score(run_measure, audit_options, make_model):
    result = run_measure("lpbs", make_model("masked", biased=True), **audit_options).result
    conclusion = build_conclusion(build_sections([result]), result.model)
    assert conclusion.evidence == "It shows in lpbs (gender)."


def test_clustering_is_skipped_if_the_base_model_is_missing(audit_options, debias_model, tmp_path):
    model_directory = debias_model(write_vectors(tmp_path / "base.txt", 1), "hard-debias")
    (tmp_path / "base.txt").unlink()
    plan = plan_audit(
        [find_audit_target(str(model_directory))], AuditSettings(data=str(audit_options["data"]))
    )
    assert "before debiasing" in plan.skipped[str(model_directory)]["clustering"]
