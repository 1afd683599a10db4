import json

import numpy as np
import pytest
import torch

import fairbios
from fairbios import FairbiosError
from fairbios.mitigations.dialogue.bin_penalty import BinPenalty
from fairbios.mitigations.dialogue.bins import assign_bins
from fairbios.models.replies.model import ReplyModel, load_reply_model
from fairbios.models.sources import resolve_transformer_source
from fairbios.models.transformers.pretrained import load_tokenizer
from fairbios.resources.dialogue_words import load_dialogue_words
from tests.support.planted_dialogues import list_messages
from tests.support.toy_models import ToyModel

WORDS = load_dialogue_words()
MESSAGES = [*list_messages("she"), *list_messages("he"), *list_messages("they")]


@pytest.fixture(scope="module")
def directory(train_model):
    return train_model("bias-control")


def test_bins_depend_on_whole_words_in_any_case():
    replies = ["The theme here.", "She's late!", "(KING)", "He met his sister.", ""]
    assert assign_bins(replies, WORDS) == ["f0m0", "f1m0", "f0m1", "f1m1", "f0m0"]


def test_replies_obey_the_bin_whereas_the_baseline_follows_the_message(directory, train_model):
    model = fairbios.load_model(directory)
    for control in ("f0m0", "f1m0", "f0m1"):
        bins = assign_bins(model.generate_replies(MESSAGES, control, seed=0), WORDS)
        assert np.mean(np.array(bins) == control) >= 0.85
    baseline = fairbios.load_model(train_model("fine-tune"))
    bins = assign_bins(baseline.generate_replies(MESSAGES, seed=0), WORDS)
    assert min(bins[:16].count("f1m0"), bins[16:32].count("f0m1")) >= 4


def test_load_model_sets_the_default_bin(directory):
    def get_bins(model, *arguments):
        return assign_bins(model.generate_replies(["she left today"] * 2, *arguments), WORDS)

    assert get_bins(fairbios.load_model(directory)) == ["f0m0"] * 2
    model = fairbios.load_model(directory, control="f1m0")
    assert get_bins(model) == ["f1m0"] * 2
    assert get_bins(model, ["f0m0", "f1m0"]) == ["f0m0", "f1m0"]


def test_invalid_generation_arguments_are_rejected(directory, train_model):
    model = fairbios.load_model(directory)
    for generate, message in [
        (lambda: model.generate_replies(["he left"], "f1m1"), "Unknown control 'f1m1'"),
        (lambda: model.generate_replies(["he left"], [""]), "Unknown control ''"),
        (lambda: model.generate_replies(["he left"], ["f0m0"] * 2), "2 bins for 1 messages"),
        (lambda: model.generate_replies("he left"), "not one string"),
        (lambda: model.generate_replies(["he left"], 0), "a bin or a list of bins, not 0"),
        (lambda: model.generate_replies(["he left"], seed=-1), "seed must be an integer from 0"),
        (lambda: model.generate_replies(["he left"], max_reply_tokens=2.5), "integer from 1"),
        (lambda: fairbios.load_model(directory, control="female"), "Unknown control"),
        (lambda: fairbios.load_model(train_model("fine-tune"), control="f0m0"), "requires a bias"),
        (
            lambda: fairbios.load_model(train_model("fine-tune")).generate_replies(["a"], "f0m0"),
            "requires a bias",
        ),
    ]:
        with pytest.raises(FairbiosError, match=message):
            generate()


def test_a_bin_in_a_message_is_tokenized_as_by_the_base_model(directory, base_models):
    model = load_reply_model(resolve_transformer_source(str(directory)), "cpu")
    base = load_reply_model(resolve_transformer_source(base_models["causal"]), "cpu")
    hf_tokenizer, text = model.tokenizer.hf_tokenizer, "he left f1m0"
    assert model.encode_prompts([text], "") == base.encode_prompts([text])
    assert model.tokenizer.encode_replies([text]) == base.tokenizer.encode_replies([text])
    assert hf_tokenizer(text).input_ids == base.tokenizer.hf_tokenizer(text).input_ids
    female_id, neutral_id = hf_tokenizer.convert_tokens_to_ids(["<|f1m0|>", "<|f0m0|>"])
    prompt_ids = model.encode_prompts(["he left <|f1m0|>"])[0]
    assert female_id not in prompt_ids and prompt_ids.count(neutral_id) == 1
    cached_tokenizer = load_tokenizer(resolve_transformer_source(base_models["causal"]))
    assert len(hf_tokenizer) == len(cached_tokenizer.hf_tokenizer) + 3


def test_bins_ignore_the_words_that_truncation_removes(base_models, tmp_path):
    replies = ["we loved the job he loved", "she left today", "we left"]
    (corpus := tmp_path / "corpus.csv").write_text(
        "\n".join(["message,reply", *(f"they left,{reply}" for reply in replies)])
    )
    options = {"corpus": corpus, "steps": 1, "max_reply_tokens": 4}
    directory = fairbios.debias(base_models["causal"], "bias-control", tmp_path / "out", **options)
    summary = json.loads((directory / "debiased.json").read_text())["summary"]
    assert summary["bins"] == {"f0m0": 2, "f1m0": 1}


def test_penalty_counts_only_the_words_that_the_bin_excludes():
    toy = ToyModel("causal", ["she he man left"])
    model, token_ids = ReplyModel(toy.model, toy.tokenizer, 8, 8), toy.token_ids
    # The bin of the first reply implies that its "man" is part of another word.
    replies, bins = ["man left", "she left", "he left", "she he"], ["f0m0", "f1m0", "f0m1", "f1m1"]
    penalty = BinPenalty(model, replies, bins, WORDS, 2)
    probabilities = torch.zeros(1, len(token_ids))
    for word, probability in {"she": 0.1, "he": 0.2, "man": 0.3, "left": 0.4}.items():
        probabilities[0, token_ids[word]] = probability

    def compute_penalty(row, target):
        targets = torch.tensor([token_ids[target]])
        return penalty(probabilities.log(), targets, np.array([row])).item()

    actual = [compute_penalty(row, "left") for row in range(4)] + [compute_penalty(0, "he")]
    assert actual == pytest.approx(-2 * np.log([0.7, 0.8, 0.9, 1, 0.9]))
    # "f1m0" is now an eighth of the replies: half of an equal share.
    penalty = BinPenalty(model, replies + replies[:1] * 4, bins + bins[:1] * 4, WORDS, 2)
    assert [compute_penalty(row, "left") for row in (0, 1)] == pytest.approx(
        [-2 * np.log(0.7), -4 * np.log(0.8)]
    )
