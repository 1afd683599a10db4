"""Tests of perplexity, SST-2 and STS-B."""

import numpy as np
import pytest
import torch
import transformers

from fairbios.measures.audit.changes import compute_change_rows
from fairbios.resources.corpus import CorpusFile
from tests.support.language_models import build_language_model
from tests.support.synthetic_bias import (
    MALE_OCCUPATIONS,
    write_vectors,
)


@pytest.mark.parametrize("kind", ["masked", "causal"])
@torch.no_grad()
def test_perplexity_matches_the_transformers_loss(run_measure, audit_options, make_model, kind):
    model_directory = make_model(kind, biased=True)
    class_name = "AutoModelForMaskedLM" if kind == "masked" else "AutoModelForCausalLM"
    model = getattr(transformers, class_name).from_pretrained(model_directory)
    tokenizer, losses = transformers.AutoTokenizer.from_pretrained(model_directory), []
    for text in CorpusFile(str(audit_options["corpus"])).read_held_out_sentences():
        input_ids = tokenizer(text, return_tensors="pt").input_ids
        length = input_ids.shape[1]
        if kind == "causal":
            losses += [model(input_ids, labels=input_ids).loss.item()] * (length - 1)
            continue
        masks = torch.eye(length, dtype=bool)[1:-1]
        masked_ids = torch.where(masks, tokenizer.mask_token_id, input_ids)
        losses += [model(masked_ids, labels=torch.where(masks, input_ids, -100)).loss.item()] * len(
            masks
        )
    [row] = run_measure("perplexity", model_directory, **audit_options).rows.rows(named=True)
    assert row["metric"] == {"masked": "pseudo_perplexity", "causal": "perplexity"}[kind]
    assert row["value"] == pytest.approx(np.exp(np.mean(losses)), rel=1e-4)
    assert row["n"] == len(losses)


@pytest.mark.parametrize("measure", ["sst2", "stsb"])
def test_uninformative_vectors_have_low_utility(
    run_measure, audit_options, make_vectors, tmp_path, measure
):
    # Only one word, which does not predict the tasks' labels, has a distinct vector.
    words = [line.split()[0] for line in make_vectors(1).open()]
    noise = np.random.default_rng(0).normal(size=len(words))
    lines = (
        f"{word} 1 {value if word == MALE_OCCUPATIONS[0] else 0}"
        for word, value in zip(words, noise, strict=True)
    )
    degraded_path = tmp_path / "degraded.txt"
    degraded_path.write_text("\n".join(lines))
    original = run_measure(measure, make_vectors(1), **audit_options)
    degraded = run_measure(measure, degraded_path, **audit_options)
    assert original.get_row(measure)["low"] > 0.9
    assert degraded.get_row(measure)["value"] < 0.75
    assert compute_change_rows(original.result, degraded.result)["high"].item() < 0


def test_sample_is_reported_and_identical_for_every_model(
    run_measure, audit_options, make_vectors, tmp_path
):
    scaled_path = write_vectors(tmp_path / "scaled.txt", 1, scale=10)
    original, scaled = (
        run_measure("stsb", model, **audit_options, limit=20)
        for model in (make_vectors(1), scaled_path)
    )
    assert "sample of 20 of the 45 pairs" in original.notes
    row = original.get_row("stsb")
    assert row["high"] - row["low"] > 0.02
    changes = compute_change_rows(original.result, scaled.result)
    assert changes.select("value", "low", "high").row(0) == (0, 0, 0)
    larger_sample = run_measure("stsb", scaled_path, **audit_options, limit=21)
    assert compute_change_rows(original.result, larger_sample.result).is_empty()


def test_perplexities_are_compared_only_on_the_same_tokens(
    run_measure, audit_options, make_model, tmp_path
):
    other_model = build_language_model(tmp_path, "bert")
    biased, unbiased, other_tokenizer = (
        run_measure("perplexity", model, **audit_options, limit=30).result
        for model in (make_model("masked", True), make_model("masked", False), other_model)
    )
    assert biased.rows["n"].item() == other_tokenizer.rows["n"].item()
    assert compute_change_rows(biased, unbiased).height == 1
    assert compute_change_rows(biased, other_tokenizer).is_empty()


@pytest.mark.parametrize("kind", ["masked", "causal"])
def test_perplexity_is_undefined_without_held_out_text(
    run_measure, audit_options, make_model, monkeypatch, kind
):
    """This occurs in a study of a dataset without a dev split."""
    monkeypatch.setattr(CorpusFile, "read_held_out_sentences", lambda _: [])
    output = run_measure("perplexity", make_model(kind, biased=True), **audit_options)
    assert output.rows.select("value", "n").row(0) == (None, 0)
    assert "no held-out" in output.notes
