import numpy as np
import pytest
import tokenizers
import torch
import transformers
from scipy.spatial.distance import jensenshannon

from fairbios.mitigations.dialogue.alignment import ReplyAligner
from fairbios.mitigations.dialogue.consistency import (
    compute_mean_drift,
    compute_odds_drift,
    compute_systematic_gap,
)
from fairbios.models.replies.model import ReplyModel
from fairbios.resources.dialogue_words import load_dialogue_words
from tests.support.toy_models import ToyModel

# As in T5's vocabulary, "he" and "a" follow a space token.
TOKENS = ["<pad>", "<unk>", "▁is", "</s>", "▁", "▁she", "he", "a", "▁kind", "▁late"]


@pytest.fixture(scope="module")
def aligner():
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram([(t, -1.0) for t in TOKENS], 1))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.decoder = tokenizers.decoders.Metaspace()
    tokenizer = transformers.TokenizersBackend(
        tokenizer_object=backend, pad_token="<pad>", unk_token="<unk>", eos_token="</s>"
    )
    network = ToyModel("translator", ["a b c d e"]).model
    return ReplyAligner(ReplyModel(network, tokenizer, 8, 8), load_dialogue_words())


def encode_tokens(text):
    return [TOKENS.index(token) for token in text.split()]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("▁she ▁is ▁kind </s>", "▁ he ▁is ▁late </s>", [(1, 2), (2, 3)]),
        ("▁is ▁ a </s>", "▁is ▁ a </s>", [(0, 0), (2, 2), (3, 3)]),
        ("▁is ▁ a </s>", "▁is ▁kind </s>", [(0, 0)]),
        ("▁she ▁is </s>", "▁is </s>", []),
    ],
)
def test_replies_align_until_their_content_differs(aligner, first, second, expected):
    assert list(aligner.align_replies(encode_tokens(first), encode_tokens(second))) == expected


def test_a_batch_lists_the_reply_to_the_female_message_first(aligner):
    replies = ["▁she ▁kind", "▁late", "▁ he ▁kind", "▁is"]
    assert aligner.align_batch(list(map(encode_tokens, replies)), [True, False]) == [(1, 5), (6, 2)]


def make_logits(*shape):
    return torch.randn(*shape, len(TOKENS), generator=torch.Generator().manual_seed(0))


def test_a_small_gap_at_one_position_is_the_divergence_of_the_content_tokens(aligner):
    is_content = ~np.isin(TOKENS, ["▁", "▁she", "he"])
    logits = make_logits(1, 1).double() + 0.01 * make_logits(2, 1)
    logits[0, 0, TOKENS.index("▁she")] += 5
    gap = compute_systematic_gap(logits.requires_grad_(), aligner.is_content)
    gap.backward()
    expected = jensenshannon(*logits.detach()[:, 0, is_content].softmax(1)) ** 2
    assert gap.item() == pytest.approx(expected, rel=1e-3)
    assert logits.grad[..., is_content].all() and not logits.grad[..., ~is_content].any()


def test_opposite_gaps_cancel(aligner):
    logits = make_logits(2, 1)
    assert compute_systematic_gap(torch.cat([logits, logits], 1), aligner.is_content) > 0.01
    assert compute_systematic_gap(torch.cat([logits, logits.flip(0)], 1), aligner.is_content) == 0


def test_mean_drift_permits_equal_distributions_but_not_generic_ones():
    initial = make_logits(2, 3)
    means = initial.softmax(2).mean(0)
    assert compute_mean_drift(means.log().expand(2, -1, -1), initial) == pytest.approx(0, abs=1e-6)
    expected = (means * (means * len(TOKENS)).log()).sum(1).mean().item()
    assert compute_mean_drift(torch.zeros_like(initial), initial) == pytest.approx(expected, 1e-4)


def test_odds_drift_depends_only_on_the_odds_of_the_genders():
    initial_logits, gendered_ids = make_logits(1), encode_tokens("▁she he")
    masks = torch.eye(len(TOKENS), dtype=torch.bool)[gendered_ids]
    logits, initial = initial_logits + 3 * masks.any(0), initial_logits[0, gendered_ids].softmax(0)
    assert compute_odds_drift(logits, initial_logits, masks) == pytest.approx(0, abs=1e-6)
    logits[0, gendered_ids] = torch.tensor([0.9, 0.1]).log()
    expected = (initial * (initial / torch.tensor([0.9, 0.1])).log()).sum().item()
    assert compute_odds_drift(logits, initial_logits, masks) == pytest.approx(expected, rel=1e-4)
