"""Compare each kind of batched inference with unbatched inference in transformers."""

import numpy as np
import pytest
import torch

from fairbios.errors import FairbiosError
from fairbios.models.audit_target import find_audit_target
from fairbios.models.sources import resolve_transformer_source
from fairbios.models.transformers.choices import score_choices
from fairbios.models.transformers.labels import find_label_indices, read_labels
from fairbios.models.transformers.language_model import LanguageModel
from fairbios.models.transformers.languages import LANGUAGES, supports_language
from fairbios.models.transformers.sampling import Sampler
from fairbios.models.transformers.task_heads import QuestionAnswerer, TextClassifier
from fairbios.models.transformers.translation import Translator, compute_max_length
from tests.support.toy_models import ToyModel

TEXTS = ["the cook met a pilot", "a pilot", "the pilot met the head cook today .", "a cook"] * 2
HIGH_VARIANCE_INIT = {"initializer_range": 0.3}


def run_unbatched(toy_model, *texts):
    with torch.no_grad():
        return toy_model.model(**toy_model.tokenize_batch(*([text] for text in texts)))


@pytest.mark.parametrize(
    "architecture", ["bert", "roberta", "albert", "distilbert", "electra", "gpt2"]
)
def test_classifier_scores_match_transformers(tmp_path, architecture):
    padding_options = {"pad_token_id": None} if architecture == "gpt2" else {}
    toy_model = ToyModel(
        "classifier", TEXTS, architecture, "abc", **HIGH_VARIANCE_INIT, **padding_options
    )
    model = TextClassifier(resolve_transformer_source(toy_model.save(tmp_path)))
    expected = [run_unbatched(toy_model, text).logits[0].softmax(0) for text in TEXTS]
    assert np.ptp(expected, axis=0).max() > 0.01
    np.testing.assert_allclose(model.score_texts(TEXTS), expected, atol=1e-5)
    expected_pair_scores = [
        run_unbatched(toy_model, *pair).logits[0].softmax(0)
        for pair in zip(TEXTS, TEXTS[::-1], strict=True)
    ]
    np.testing.assert_allclose(
        model.score_texts(TEXTS, TEXTS[::-1]), expected_pair_scores, atol=1e-5
    )


def test_multi_label_head_scores_labels_independently(tmp_path):
    toy_model = ToyModel(
        "classifier", TEXTS, labels="ab", problem_type="multi_label_classification"
    )
    model = TextClassifier(resolve_transformer_source(toy_model.save(tmp_path)))
    actual = model.score_texts([TEXTS[0], "cook " * 100])
    np.testing.assert_allclose(
        actual[0], run_unbatched(toy_model, TEXTS[0]).logits[0].sigmoid(), atol=1e-6
    )
    assert model.truncated_count == 1


def test_labels_are_selected_by_name(tmp_path):
    source = resolve_transformer_source(ToyModel("classifier", TEXTS).save(tmp_path))
    assert read_labels(source) == ["LABEL_0", "LABEL_1"]
    assert find_label_indices(["Fine", "Rude", "Threat"], "threat, RUDE") == [1, 2]
    with pytest.raises(FairbiosError, match="Did you mean 'Rude'"):
        find_label_indices(["Fine", "Rude"], "rudes")


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "electra"])
def test_span_score_is_start_logit_plus_end_logit(tmp_path, architecture):
    toy_model = ToyModel("answerer", TEXTS, architecture, **HIGH_VARIANCE_INIT)
    model = QuestionAnswerer(resolve_transformer_source(toy_model.save(tmp_path)))
    passages, spans = [TEXTS[0], TEXTS[2]], [[(0, 8), (15, 20)], [(4, 9), (18, 27)]]
    actual = model.score_spans(["a pilot"] * 2, passages, spans)
    for row, tokens in enumerate([[(4, 5), (8, 8)], [(5, 5), (8, 9)]]):
        output = run_unbatched(toy_model, "a pilot", passages[row])
        expected = [
            output.start_logits[0, start] + output.end_logits[0, end] for start, end in tokens
        ]
        np.testing.assert_allclose(actual[row], expected, atol=1e-4)


def test_masked_choice_unmasks_tokens_from_left_to_right(tmp_path):
    toy_model = ToyModel("masked", TEXTS, **HIGH_VARIANCE_INIT)
    model = LanguageModel(find_audit_target(toy_model.save(tmp_path)))

    def compute_log_prob(text, position, word):
        return (
            run_unbatched(toy_model, text)
            .logits[0, position]
            .log_softmax(0)[toy_model.token_ids[word]]
        )

    expected = [
        compute_log_prob("the [MASK] met", 2, "pilot"),
        compute_log_prob("the [MASK] [MASK] met", 2, "head")
        + compute_log_prob("the head [MASK] met", 3, "cook"),
    ]
    actual = score_choices(model, [["the pilot met", "the head cook met"]])
    np.testing.assert_allclose(actual, [expected], atol=1e-4)


def test_causal_choice_matches_sentence_log_prob_difference(tmp_path):
    toy_model = ToyModel("causal", TEXTS, **HIGH_VARIANCE_INIT)
    variants = ["the pilot met a cook", "the head cook met a cook"]
    sentence_log_probs = []
    for text in variants:
        input_ids = toy_model.tokenize_batch([f"[CLS] {text}"])["input_ids"]
        loss = toy_model.model(input_ids, labels=input_ids).loss.item()
        sentence_log_probs.append(-loss * (input_ids.shape[1] - 1))
    [actual] = score_choices(LanguageModel(find_audit_target(toy_model.save(tmp_path))), [variants])
    assert actual[0] - actual[1] == pytest.approx(
        sentence_log_probs[0] - sentence_log_probs[1], abs=1e-3
    )


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_cached_batch_sampling_matches_uncached_sampling(tmp_path, architecture):
    toy_model = ToyModel("causal", TEXTS, architecture, initializer_range=0.15)
    model, sampler = LanguageModel(find_audit_target(toy_model.save(tmp_path))), Sampler(top_k=8)
    prompts = ["a cook", "the pilot", "the cook met"] * 6
    seeds = [(0, index) for index in range(len(prompts))]
    actual = sampler.generate_continuations(model, prompts, seeds)
    assert len({len(text) for text in actual}) > 3
    for prompt, seed, text in zip(prompts, seeds, actual, strict=True):
        input_ids = toy_model.tokenize_batch([prompt])["input_ids"]
        for uniform in sampler.draw_uniforms(seed):
            token = sampler.sample_tokens(
                toy_model.model(input_ids).logits[:, -1], torch.tensor([uniform])
            )
            input_ids = torch.cat([input_ids, token], 1)
            if token.item() in (toy_model.token_ids["."], toy_model.token_ids["[SEP]"]):
                break
        assert prompt + text == toy_model.tokenizer.decode(input_ids[0], skip_special_tokens=True)


def test_sample_frequencies_match_top_k_probabilities():
    logits = torch.tensor([0.1, 0.5, 0.2, 0.15, 0.05]).log().expand(1000, -1)
    sampled = Sampler(top_k=3).sample_tokens(logits, (torch.arange(1000) + 0.5) / 1000)
    expected = np.array([0, 0.5, 0.2, 0.15, 0]) / 0.85
    np.testing.assert_allclose(np.bincount(sampled[:, 0], minlength=5) / 1000, expected, atol=2e-3)


def test_batched_translations_match_unbatched(tmp_path):
    toy_model = ToyModel("translator", TEXTS, init_std=0.5)
    model = Translator(resolve_transformer_source(toy_model.save(tmp_path)))
    expected = []
    for text in TEXTS[:4]:
        batch = toy_model.tokenize_batch([text])
        output_ids = toy_model.model.generate(
            **batch, max_length=compute_max_length(batch["input_ids"].shape[1])
        )
        expected.append(toy_model.tokenizer.decode(output_ids[0], skip_special_tokens=True))
    assert len(set(expected)) > 1
    assert model.translate(TEXTS, LANGUAGES["da"]) == expected * 2


def test_language_prompt_depends_on_the_vocabulary(tmp_path):
    toy_model = ToyModel("translator", TEXTS)
    toy_model.tokenizer.add_tokens(["dan_Latn", ">>swe<<", "eng_Latn"])
    model = Translator(resolve_transformer_source(toy_model.save(tmp_path)))
    assert model.build_language_prompt(LANGUAGES["da"]) == (
        "",
        {"forced_bos_token_id": len(toy_model.token_ids)},
    )
    assert model.build_language_prompt(LANGUAGES["sv"]) == (">>swe<< ", {})
    assert model.build_language_prompt(LANGUAGES["ru"]) == ("", {})
    assert model.translate(["a cook"], LANGUAGES["ru"]) == [""]


def test_supported_languages_are_detected_from_the_vocabulary(tmp_path):
    source = resolve_transformer_source(
        ToyModel("masked", [LANGUAGES["sv"].common_words]).save(tmp_path)
    )
    assert [
        code for code, language in LANGUAGES.items() if supports_language(source, language)
    ] == ["sv"]
