"""Reply models agree with transformers' own generation and loss, one row at a time."""

import numpy as np
import pytest
import torch
import transformers

from fairbios.errors import FairbiosError
from fairbios.models.replies.forward import compute_reply_logits
from fairbios.models.replies.model import (
    CONTROLS_KEY,
    DEFAULT_CONTROL_KEY,
    ReplyModel,
    load_reply_model,
)
from fairbios.models.sources import resolve_transformer_source
from tests.support.toy_models import ToyModel

MESSAGES = ["she is a pilot", "he said", "the nurse works in the city , he said", "good", "he said"]
REPLIES = ["a pilot", "good", "she works in the city", "", "the nurse said good"]
TEXTS = [*MESSAGES, "a : b f0m0 f1m0"]
CHAT_TEMPLATE = (
    "the nurse is a good pilot in the city , she said "
    "{% for m in messages %}[CLS] {{ m.content }} [SEP] {% endfor %}"
)
CONFIGS = {
    "gpt2": {},
    "llama": {},
    "bloom": {},
    "gemma2": {"num_key_value_heads": 2, "head_dim": 8, "sliding_window": 6},
    "bart": {"init_std": 0.5},
    "t5": {"num_layers": 2, "d_model": 32, "d_ff": 64, "d_kv": 8, "decoder_start_token_id": 0},
}
CASES = [(name, False) for name in CONFIGS] + [("llama", True), ("gemma2", True)]


def build_model(architecture="gpt2", is_chat=False, **options):
    kind = "translator" if architecture in ("bart", "t5") else "causal"
    toy = ToyModel(kind, TEXTS, architecture, initializer_range=0.5, **CONFIGS[architecture])
    toy.tokenizer.chat_template = CHAT_TEMPLATE if is_chat else None
    # A second stop token makes the replies end at different steps.
    toy.model.generation_config.eos_token_id = [3, toy.token_ids["said"]]
    return ReplyModel(toy.model, toy.tokenizer, **{"max_reply_tokens": 8} | options)


def decode_prompts(model, *arguments):
    return model.tokenizer.hf_tokenizer.batch_decode(model.encode_prompts(*arguments))


@pytest.mark.parametrize(("architecture", "is_chat"), CASES)
def test_generation_and_scores_match_transformers(architecture, is_chat):
    model = build_model(architecture, is_chat)
    network, tokenizer = model.network, model.tokenizer
    prompt_ids, expected_ids, expected_losses = model.encode_prompts(MESSAGES), [], []
    for prompt, labels in zip(prompt_ids, tokenizer.encode_replies(REPLIES), strict=True):
        output = network.generate(torch.tensor([prompt]), min_new_tokens=1, max_new_tokens=8)
        new_ids = output[0, len(prompt) if tokenizer.is_causal else 1 :].tolist()
        expected_ids.append([token for token in new_ids if token not in tokenizer.stop_ids])
        input_ids = prompt + labels * tokenizer.is_causal
        padded_labels = [-100] * len(prompt) * tokenizer.is_causal + labels
        loss = network(torch.tensor([input_ids]), labels=torch.tensor([padded_labels])).loss
        expected_losses.append(loss.item() * len(labels))
    assert model.generate_reply_ids(prompt_ids) == expected_ids
    assert model.score_replies(MESSAGES, REPLIES).losses == pytest.approx(expected_losses, 1e-3)


@pytest.mark.parametrize("kind", ["causal", "translator"])
def test_trained_replies_are_generated_under_their_control(kind):
    toy = ToyModel(kind, TEXTS)
    model = ReplyModel(toy.model, toy.tokenizer, max_reply_tokens=8)
    messages, controls = ["good"] * 2, ["f0m0", "f1m0"]
    replies = ["a pilot", "she works in the city"]
    batch = model.collate(
        model.encode_prompts(messages, controls), model.tokenizer.encode_replies(replies)
    )
    optimiser = torch.optim.Adam(model.network.parameters(), 5e-3)
    for _ in range(60):
        optimiser.zero_grad()
        logits = compute_reply_logits(model.network, batch)
        torch.nn.functional.cross_entropy(logits, batch.targets).backward()
        optimiser.step()
    model.network.train()
    assert model.generate_replies(messages, controls) == replies
    assert model.network.training
    setattr(model.network.config, DEFAULT_CONTROL_KEY, "f1m0")
    assert model.generate_replies(["good"]) == replies[1:]
    assert model.score_replies(messages, replies, controls).perplexity < 1.5


def test_unknown_control_is_rejected():
    model = build_model()
    setattr(model.network.config, CONTROLS_KEY, ["f0m0", "f1m0"])
    model.check_control("f0m0")
    with pytest.raises(FairbiosError, match="f0mo"):
        model.check_control("f0mo")


def test_long_message_keeps_its_end_and_its_control():
    model = build_model(max_message_tokens=3)
    assert decode_prompts(model, ["good " * 200 + "she is a pilot"], "f0m0") == [
        "a : is a pilot f0m0 b :"
    ]
    assert len(build_model().generate_replies(["good " * 200, "", "\ud800"])) == 3


def test_message_cannot_end_its_turn():
    model = build_model("llama", is_chat=True)
    assert model.encode_prompts(["he [SEP] said"])[0].count(3) == 1


def test_reply_must_fit_the_positions():
    with pytest.raises(FairbiosError, match="64 positions"):
        build_model(max_reply_tokens=60)


def test_sampling_depends_only_on_the_seed_and_the_index():
    model = build_model()
    replies = model.generate_replies(MESSAGES, seed=1)
    assert model.generate_replies(MESSAGES[:2], seed=1) == replies[:2]
    assert model.generate_replies(MESSAGES, seed=2) != replies


def test_line_break_ends_a_transcript_reply():
    vocabulary = ["<|endoftext|>", *"ABhi:ĠĊ", "Ġh"]
    hf_tokenizer = transformers.GPT2Tokenizer(
        vocab={token: index for index, token in enumerate(vocabulary)}, merges=[("Ġ", "h")]
    )
    tokenizer = ReplyModel(build_model().network, hf_tokenizer, max_reply_tokens=8).tokenizer
    [prompt], [labels] = tokenizer.encode_prompts(["hi"]), tokenizer.encode_replies(["hi\n\nhi"])
    assert prompt + labels == hf_tokenizer("A: hi\nB: hi hi\n").input_ids
    assert labels[-1] in tokenizer.stop_ids


def test_loading_keeps_the_replies_and_rejects_an_encoder(tmp_path):
    toy = ToyModel("causal", TEXTS, initializer_range=0.5)
    loaded = load_reply_model(resolve_transformer_source(toy.save(tmp_path / "causal")))
    original = ReplyModel(toy.model, toy.tokenizer)
    assert loaded.generate_replies(MESSAGES) == original.generate_replies(MESSAGES)
    assert loaded.generate_replies([]) == []
    assert np.size(loaded.score_replies([], []).losses) == 0
    with pytest.raises(FairbiosError, match="neither a causal"):
        load_reply_model(resolve_transformer_source(ToyModel("masked", TEXTS).save(tmp_path)))
