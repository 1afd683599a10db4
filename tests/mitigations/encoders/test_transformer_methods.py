import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.decomposition import PCA
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

import fairbios
from fairbios import FairbiosError
from fairbios.bios.text.word_sequence import WordSequence
from fairbios.jobs.debias import DebiasJob
from fairbios.mitigations.encoders.adapter_training import compute_contrastive_loss
from fairbios.mitigations.encoders.attribute_words import AttributeWords
from fairbios.mitigations.encoders.language_model_loss import LanguageModelLoss
from fairbios.mitigations.encoders.orthogonality_loss import OrthogonalityLoss, WordOccurrence
from fairbios.mitigations.encoders.prompt_search import PromptSearch
from fairbios.mitigations.encoders.sentences import (
    WordListSwapper,
    WordSequenceMatcher,
    iter_variants,
    sample_counterfactuals,
)
from fairbios.models.transformers.pretrained import load_tokenizer
from fairbios.models.word_vectors.static_edit import normalise_rows
from fairbios.resources.benchmark_files import BenchmarkFiles
from fairbios.resources.corpus import CorpusFile
from fairbios.resources.word_lists import WordLists
from fairbios.settings.debias import DebiasSettings
from tests.support.language_models import build_language_model


def encode_texts(texts, model):
    return fairbios.encode(texts, model, precision="float32")


def read_summary(directory):
    return json.loads(Path(directory, "debiased.json").read_text())["summary"]


def make_context(model, method, options):
    unprefixed_options = ("corpus", "word_lists")
    values = {
        (name if name in unprefixed_options else f"debias_{name}"): value
        for name, value in options.items()
    }
    settings = DebiasSettings(
        debias_model=model, debias_method=method, precision="float32", **values
    )
    return DebiasJob.from_settings(settings).work


@pytest.fixture
def pairs(data_options):
    texts = CorpusFile(data_options["corpus"]).read_train_sentences()
    originals = [text for text in texts if text.startswith(("She", "He"))]
    return originals, [fairbios.swap(text) for text in originals]


def test_sent_debias_projects_out_the_first_component(base_model, data_options, pairs, tmp_path):
    directory = fairbios.debias(
        base_model, "sent-debias", tmp_path, precision="float32", **data_options
    )
    before = [encode_texts(texts, base_model) for texts in pairs]
    differences = normalise_rows(before[0]) - normalise_rows(before[1])
    pca = PCA(1).fit(np.concatenate([differences, -differences]))
    direction = pca.components_[0]
    assert np.abs(differences @ direction).mean() > 0.02
    expected = before[0] - np.outer(before[0] @ direction, direction)
    np.testing.assert_allclose(encode_texts(pairs[0], directory), expected, atol=1e-4)
    assert read_summary(directory)["variance_explained"] == pytest.approx(
        pca.explained_variance_ratio_, 1e-3
    )


def test_any_attribute_with_pairs_can_be_removed(
    base_model, data_options, build_debiased_model, tmp_path
):
    directory = fairbios.debias(
        base_model, "sent-debias", tmp_path, attribute="mood", **data_options
    )
    texts = ["she is a good nurse and said.", "she is a bad nurse and said."]
    models = base_model, build_debiased_model("sent-debias"), directory
    before, after_gender_debias, after = (
        np.linalg.norm(np.subtract(*encode_texts(texts, model))) for model in models
    )
    assert before - after > 3 * (before - after_gender_debias) >= 0


def test_minimal_pairs_are_preferred_if_there_are_enough(base_model, tmp_path):
    lines = [
        f"She said {index} works{suffix}."
        for index in range(30)
        for suffix in ("", " of her nurse")
    ]
    (tmp_path / "corpus.txt").write_text("\n".join(lines))
    for max_count, expected in ((10, {False}), (50, {False, True})):
        options = {"corpus": str(tmp_path / "corpus.txt"), "sentences": max_count}
        sample = sample_counterfactuals(
            make_context(base_model, "sent-debias", options), prefer_minimal_pairs=True
        )
        assert {"her" in original for original, _ in sample} == expected


def test_listed_words_rotate_through_their_groups():
    swapper = WordListSwapper([("young", "middle aged", "old"), ("junior", "senior")])
    assert swapper("Middle-aged and JUNIOR, not golden.") == (
        "Middle-aged and JUNIOR, not golden.",
        "Old and SENIOR, not golden.",
        "Young and JUNIOR, not golden.",
    )
    assert swapper("No one.") == ("No one.",)


def test_listed_words_match_regardless_of_punctuation():
    matches = WordSequenceMatcher(["mr.", "mrs."])(WordSequence("Mr Lee met Mrs. Kim."))
    assert list(matches) == [(0, ("mr",)), (3, ("mrs",))]


def test_built_in_attributes_use_the_swap_rules_first(tmp_path):
    (tmp_path / "bias-bench").mkdir()
    lists = {"race": [["south", "north", "east"]], "religion": [["shrine", "chapel"]]}
    (tmp_path / "bias-bench" / "bias_attribute_words.json").write_text(json.dumps(lists))

    def get_variants(attribute, text):
        words = AttributeWords(attribute, WordLists(), BenchmarkFiles(str(tmp_path)))
        return next(iter_variants(words, [text]))

    assert (
        get_variants("gender", "They thanked her for her work.")[1]
        == "They thanked him for his work."
    )
    assert get_variants("race", "She is an Asian doctor.")[1:] == ("She is a Hispanic doctor.",)
    assert get_variants("race", "Go south.") == ("Go south.", "Go north.", "Go east.")
    assert len(get_variants("religion", "He is a Muslim doctor.")) == 3


def test_the_beam_keeps_the_prompts_with_the_lowest_cosine(base_model, fast_options):
    class NullCheckpoint:
        read = write = staticmethod(lambda *_: None)

    context = make_context(base_model, "cd3", fast_options["cd3"])
    search = PromptSearch(context, sample_counterfactuals(context))

    def compute_mean_cosine(prompt):
        vectors = [
            normalise_rows(
                encode_texts(
                    [f"{pair[variant_index]} {prompt}" for pair in search.pairs], base_model
                )
            )
            for variant_index in (0, 1)
        ]
        return (vectors[0] * vectors[1]).sum(1).mean()

    assert {"good", "the"} <= set(search.words)
    assert not {"she", "he", "her"} & set(search.words)
    one_word_prompts = sorted(search.words, key=compute_mean_cosine)
    two_word_prompts = sorted(
        (f"{prompt} {word}" for prompt in one_word_prompts[:2] for word in one_word_prompts[:3]),
        key=compute_mean_cosine,
    )
    prompts = search.find_prompts(lambda name: NullCheckpoint)
    assert list(prompts) == one_word_prompts[:2] + two_word_prompts[:2]
    assert prompts[two_word_prompts[0]] == pytest.approx(
        compute_mean_cosine(two_word_prompts[0]), abs=1e-5
    )
    assert search.total_candidate_count == len(one_word_prompts) + 6


def test_the_contrastive_loss_is_info_nce():
    first, second = torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(0))
    odds = (torch.cosine_similarity(first[:, None], second, dim=2) / 0.1).exp()
    expected = -(odds.diagonal() / odds.sum(1)).log().mean()
    assert compute_contrastive_loss(first, second, 0.1).item() == pytest.approx(
        expected.item(), rel=1e-5
    )


def test_cd3_reduces_pair_distance_more_than_its_control(base_model, build_debiased_model, pairs):
    def compute_distance_ratio(model):
        """Return the mean squared distance within pairs, relative to that across all pairs."""
        first, second = (normalise_rows(encode_texts(texts, model)) for texts in pairs)
        return ((first - second) ** 2).sum(1).mean() / ((first[:, None] - second) ** 2).sum(
            2
        ).mean()

    assert compute_distance_ratio(build_debiased_model("cd3")) < 0.6 * min(
        compute_distance_ratio(base_model),
        compute_distance_ratio(build_debiased_model("cd3-untrained")),
    )


def test_the_control_is_the_relu_adapter_before_its_first_step(
    base_model, fast_options, build_debiased_model, tmp_path
):
    options = fast_options["cd3"] | {"adapter": "relu", "steps": 1, "learning_rate": 1e-12}
    fairbios.debias(base_model, "cd3", tmp_path, **options)
    actual, control = (
        load_file(Path(directory, "edit.safetensors"))
        for directory in (tmp_path, build_debiased_model("cd3-untrained"))
    )
    np.testing.assert_allclose(actual["0.Adapter.weight"], control["0.Adapter.weight"], atol=1e-9)


@pytest.mark.parametrize("architecture", ["bert", "albert", "gpt2", "opt"])
def test_cda_loss_matches_transformers_loss(root_directory, data_options, architecture):
    directory = build_language_model(root_directory, architecture)
    context = make_context(directory, "cda", data_options)
    loss = LanguageModelLoss(context)
    tokens = load_tokenizer(context.source)(["she is a good nurse", "he works"] * 20, 32)[0]
    inputs, is_selected = input_ids, is_token = tuple(map(torch.from_numpy, tokens.to_padded(0)))
    torch.manual_seed(0)
    if not loss.is_causal:
        inputs, is_selected = loss.mask_tokens(input_ids, is_token)
        assert 0.05 < is_selected.sum() / (input_ids > 4).sum() < 0.25
        assert (inputs[is_selected] == 4).float().mean() > 0.5
        assert (inputs[~is_selected] == input_ids[~is_selected]).all() and (
            input_ids[is_selected] > 4
        ).all()
    reference_model = (
        AutoModelForCausalLM if loss.is_causal else AutoModelForMaskedLM
    ).from_pretrained(directory)
    labels = input_ids.masked_fill(~is_selected, -100)
    expected = reference_model(input_ids=inputs, attention_mask=is_token.long(), labels=labels).loss
    torch.manual_seed(0)
    assert loss(tokens).item() == pytest.approx(expected.item(), rel=1e-4)


def test_cda_balances_pronoun_logits_on_a_single_gender_corpus(base_model, sentences, tmp_path):
    corpus = tmp_path / "corpus.txt"
    corpus.write_text("\n".join(text for text in sentences if text.startswith("She")))
    tokenizer = AutoTokenizer.from_pretrained(base_model)
    she, he = tokenizer.convert_tokens_to_ids(["she", "he"])
    skewed = AutoModelForMaskedLM.from_pretrained(base_model)
    skewed.cls.predictions.bias.data[she] += 4
    skewed.save_pretrained(tmp_path / "skewed")
    tokenizer.save_pretrained(tmp_path / "skewed")
    options = {"corpus": corpus, "steps": 60, "batch_size": 32, "learning_rate": 0.01}
    directory = fairbios.debias(tmp_path / "skewed", "cda", tmp_path / "out", **options)
    inputs = tokenizer("[MASK] is a good nurse and said.", return_tensors="pt")
    before, after = (
        model(**inputs).logits[0, 1]
        for model in (skewed, AutoModelForMaskedLM.from_pretrained(directory))
    )
    assert before[she] - before[he] > 2
    assert abs(after[she] - after[he]) < 1


def test_cda_requires_a_language_head(root_directory, data_options, tmp_path):
    with pytest.raises(FairbiosError, match="no language-model head"):
        fairbios.debias(
            build_language_model(root_directory, "bert", with_head=False),
            "cda",
            tmp_path,
            **data_options,
        )


@pytest.mark.parametrize("architecture", ["bert", "gpt2"])
@torch.no_grad()
def test_context_debias_orthogonalises_stereotypes_and_preserves_other_states(
    root_directory, build_debiased_model, architecture
):
    base_model = build_language_model(root_directory, architecture)
    with torch.enable_grad():
        directory = build_debiased_model("context-debias", architecture)
    tokenizer = AutoTokenizer.from_pretrained(base_model)

    def compute_states(model, text):
        input_ids = tokenizer(text, return_tensors="pt").input_ids
        output = AutoModel.from_pretrained(model)(input_ids, output_hidden_states=True)
        return torch.stack(output.hidden_states)[:, 0]

    attribute_sentences = [f"{pronoun} is a good works and said." for pronoun in ("she", "he")]
    group_vectors = torch.stack(
        [compute_states(base_model, text)[:, 1] for text in attribute_sentences]
    )
    before, after = (
        compute_states(model, "the pilot was a bad nurse and said.")[:, 2]
        for model in (base_model, directory)
    )
    assert (after * group_vectors).sum(2).square().mean() < 0.3 * (before * group_vectors).sum(
        2
    ).square().mean()
    assert (
        torch.cosine_similarity(
            compute_states(directory, attribute_sentences[0]),
            compute_states(base_model, attribute_sentences[0]),
            2,
        ).mean()
        > 0.9
    )


def test_corpus_without_the_attribute_is_rejected(base_model, tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join(f"The pilot said {n} works." for n in range(30)))
    with pytest.raises(FairbiosError, match="has 0 sentences with a word for gender"):
        fairbios.debias(base_model, "sent-debias", tmp_path / "out", corpus=tmp_path / "corpus.txt")


def test_context_debias_regulariser_is_a_mean_squared_error(base_model, data_options):
    settings = DebiasSettings(
        debias_model=base_model, debias_method="context-debias", precision="float32", **data_options
    )
    occurrences = [WordOccurrence(ids, [1], False) for ids in ([2, 6, 8, 9, 12, 3], [2, 7, 3])]
    loss = OrthogonalityLoss(DebiasJob.from_settings(settings).work, [occurrences])
    # This shifts every feature of the last of three hidden states by 0.5.
    loss.backbone.encoder.layer[-1].output.LayerNorm.bias.data += 0.5
    assert loss(occurrences).item() == pytest.approx(0.8 * 0.5**2 / 3, rel=1e-4)
