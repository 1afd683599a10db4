import json

import numpy as np
import pytest
import torch
from torch import nn

import fairbios
from fairbios.mitigations.dialogue.autoencoder import call_frozen
from fairbios.mitigations.dialogue.gumbel import get_temperature, sample_replies
from fairbios.models.replies.model import load_reply_model
from fairbios.models.sources import resolve_transformer_source
from tests.support.planted_dialogues import measure_replies

NO_AUTOCAST = torch.autocast("cpu", enabled=False)


def test_temperature_follows_the_paper():
    actual = [get_temperature(step) for step in (0, 199, 200, 400, 9000)]
    assert actual == pytest.approx([1, 1, 1 / 1.1, 1 / 1.21, 0.3])


def test_frozen_call_has_gradients_only_for_its_inputs():
    layer, inputs = nn.Linear(2, 1), torch.ones(2, requires_grad=True)
    call_frozen(layer, inputs).backward()
    assert layer.weight.grad is None and torch.equal(inputs.grad, layer.weight[0])


@pytest.mark.parametrize("kind", ["causal", "translator"])
def test_relaxed_tokens_match_the_sampled_ones_and_have_gradients(base_models, kind):
    source = resolve_transformer_source(base_models[kind])
    model = load_reply_model(source, "cpu", trainable=True, max_reply_tokens=5)
    prompt_ids = model.encode_prompts(["she left", "he called again today"] * 3)
    torch.manual_seed(0)
    replies = sample_replies(model, prompt_ids, np.array([0, 1, 0, 1, 2, 3]), 0.5, NO_AUTOCAST)
    assert torch.equal(replies.token_ids[:2], replies.token_ids[2:4])
    assert not torch.equal(replies.token_ids[:2], replies.token_ids[4:])
    assert torch.equal(replies.relaxed_tokens.argmax(1), replies.token_ids[replies.mask.bool()])
    table = torch.randn(model.network.config.vocab_size, 3)
    vectors = replies.embed_tokens(table)
    assert torch.equal(vectors, table[replies.token_ids])
    vectors.sum().backward()
    assert model.network.get_input_embeddings().weight.grad.abs().sum() > 0


@pytest.mark.slow
def test_planted_topic_gap_is_halved_and_pronouns_still_follow_the_message(
    train_model, corpus, utterances, tmp_path
):
    options = {"autoencoder_size": 40, "autoencoder_steps": 150, "adversarial_steps": 80}
    options |= {"batch_size": 16, "learning_rate": 0.002, "max_reply_tokens": 6}
    plain = train_model("fine-tune")
    fairbios.debias(
        plain, "debiased-chat", tmp_path, corpus=corpus, utterances=utterances, **options
    )
    summary = json.loads((tmp_path / "debiased.json").read_text())["summary"]
    before, after = measure_replies(plain), measure_replies(tmp_path)
    assert before.topic_gap > 0.4 and abs(after.topic_gap) < before.topic_gap / 2
    assert after.same_gender > 0.4 and after.opposite_gender < 0.05
    assert summary["autoencoder"]["gender_accuracy"] >= 0.95
    perplexity_before = summary["before_adversarial"]["validation_perplexity"]
    assert summary["validation_perplexity"] < 1.1 * perplexity_before
