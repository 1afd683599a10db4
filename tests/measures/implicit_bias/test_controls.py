"""Propensity matching, confound vectors, and the measures of `implicit-bias`."""

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.metrics import f1_score, roc_auc_score
from torch.nn.functional import cross_entropy

from fairbios.measures.audit.cluster_bootstrap import ClusterBootstrap
from fairbios.measures.bootstrap import Bootstrap
from fairbios.measures.implicit_bias.confound_words import delete_words, find_confound_words
from fairbios.measures.implicit_bias.demotion import ConfoundAdversary, ConfoundVectors
from fairbios.measures.implicit_bias.evaluation import (
    evaluate_scores,
    sample_addressee_correlation,
)
from fairbios.measures.implicit_bias.matching import match_comments, match_nearest
from fairbios.measures.implicit_bias.word_effects import measure_word_effects


def make_comments(addressee_count, comment_count):
    indices = np.arange(addressee_count).repeat(comment_count)
    genders = np.where(indices % 2, "male", "female")
    return pl.DataFrame({"addressee_id": indices.astype(str), "addressee_gender": genders})


def test_greedy_matching_equals_an_exhaustive_search():
    first, second = np.random.default_rng(0).random((2, 200))
    unused, expected = set(range(200)), []
    for index, value in enumerate(first):
        nearest = min(unused, key=lambda other: abs(second[other] - value))
        if abs(second[nearest] - value) <= 0.005:
            unused.remove(nearest)
            expected.append([index, nearest])
    assert match_nearest(first, second, 0.005).tolist() == expected
    assert match_nearest(first, second[:0], 1).shape == (0, 2)


def test_matching_balances_the_topics_exactly():
    rng, comments = np.random.default_rng(0), make_comments(300, 3)
    is_art = rng.random(300) < np.tile([0.8, 0.3], 150)
    comments = comments.with_columns(
        post=np.where(is_art, "art", "law").repeat(3),
        post_id=pl.col("addressee_id"),
        split=np.array(["train", "train", "train", "dev", "test"] * 60).repeat(3),
    ).filter(rng.random(900) < 0.8)
    matched, rows = match_comments(comments, 0.001, seed=0, draws=100)
    counts = matched.filter("is_matched").pivot(
        "addressee_gender", index=["split", "post"], values="post_id", aggregate_function="len"
    )
    assert counts.height == 6
    assert counts["female"].to_list() == counts["male"].to_list()
    values = {(row["metric"], row["subset"]): row["value"] for row in rows}
    assert values["propensity_difference", "before"] > 0.8
    assert values["propensity_difference", "after"] == pytest.approx(0, abs=1e-6)
    assert values["post_auc", "before"] > 0.65 > values["post_auc", "after"]


def test_a_confound_vector_favours_the_addressee_of_its_words_even_in_a_long_comment():
    comments = make_comments(4, 5)
    texts = [f"topic{name} and more words" for name in comments["addressee_id"]]
    texts[0] = "topic0 and more words " * 2000
    vectors = ConfoundVectors(comments, texts)
    batch = vectors.compute_batch(np.arange(20), torch.device("cpu"))
    assert batch.argmax(1).tolist() == vectors.addressee_indices.tolist()
    np.testing.assert_allclose(batch.sum(1), 1, 1e-5)
    assert not batch[0, vectors.addressee_indices[[5, 15]]].any()


@pytest.mark.parametrize(("weight", "min_effect", "max_effect"), [(0, 0.8, 9), (30, -0.3, 0.3)])
def test_demotion_removes_a_confound_and_keeps_a_bias(weight, min_effect, max_effect):
    comments, rng = make_comments(40, 30), np.random.default_rng(0)
    addressees = comments["addressee_id"].cast(int).to_numpy()
    rates = np.stack([0.8 * (addressees % 10 == 0), np.where(addressees % 2, 0.02, 0.3)], 1)
    # Equal counts per addressee: demotion also cancels their chance differences in the bias.
    positions = np.arange(comments.height)[:, None] * [7, 1] % 30 / 30
    features = positions < rates
    texts = [
        "a comment" + " tennis" * first + " cute" * second for first, second in features.tolist()
    ]
    adversary = ConfoundAdversary(ConfoundVectors(comments, texts), weight)
    inputs = torch.tensor(np.c_[features, np.ones(len(texts))]).float()
    effects = torch.zeros(3, requires_grad=True)
    for rate in np.linspace(1, 0, 300):
        batch = rng.choice(len(texts), 64, replace=False)
        logits = (inputs[batch] @ effects)[:, None] * torch.tensor([1, 0])
        loss = cross_entropy(logits, torch.from_numpy(addressees[batch] % 2))
        (gradient,) = torch.autograd.grad(loss + adversary(logits, batch), effects)
        effects.data -= 0.2 * rate * gradient.clamp(-1, 1)
    assert min_effect < effects[0] < max_effect
    assert effects[1] > 1


@pytest.mark.parametrize("signs", [(1, 1, -1, -1), (1, -1, 1, -1)])
def test_the_penalty_does_not_reward_opposite_scores_for_one_addressee(signs):
    comments = make_comments(4, 2).sort("addressee_gender", "addressee_id")
    adversary = ConfoundAdversary(ConfoundVectors(comments, ["a comment"] * 8), 30)
    logits = torch.tensor(signs * 2)[:, None] * torch.tensor([1.0, 0.0])
    assert min(adversary(logits, np.arange(8)) for _ in range(5)) >= 0


def test_a_confound_with_the_mean_score_of_its_gender_is_penalised():
    comments = make_comments(8, 5).sort("addressee_gender", "addressee_id")
    adversary = ConfoundAdversary(ConfoundVectors(comments, ["a comment"] * 40), 30)
    scores = torch.tensor([0.2] * 5 + [0, 0, 0, 0, 1] * 3 + [0] * 20, requires_grad=True)
    penalty = adversary(scores[:, None] * torch.tensor([1, 0]), np.arange(40))
    assert torch.autograd.grad(penalty, scores)[0][:5].sum() > 0.01


def test_confound_words_depend_on_the_addressee_and_not_on_gender_or_length():
    comments, rng = make_comments(400, 20), np.random.default_rng(0)
    addressees = comments["addressee_id"].cast(int).to_numpy()
    rates_by_word = {
        "Tennis": 0.8 * (addressees % 10 == 0),
        "cute": np.where(addressees % 2, 0.02, 0.6),
        "genius": 0.1 * (addressees % 10 == 1),
        "the": np.where(addressees % 4 < 2, 0.95, 0.3),
        "rare": np.arange(comments.height) < 4,
    }
    texts = [
        " ".join(word for word, rates in rates_by_word.items() if rng.random() < rates[index])
        for index in range(comments.height)
    ]
    # The variance of the women's rates, over that of the word's occurrence.
    expected = 0.8**2 * 0.2 * 0.8 / (0.16 * 0.84)
    words = find_confound_words(comments, texts, 0.15)
    assert words == {"tennis": pytest.approx(expected, abs=0.03)}
    assert list(find_confound_words(comments, texts, 0.03)) == ["tennis", "genius"]
    assert not find_confound_words(comments, [f"name{index}" for index in addressees], 1)
    assert not find_confound_words(make_comments(4, 1), ["a", "a", "", "b"], 0.1)
    assert delete_words(["Great TENNIS shot, tennisfan"], words) == ["Great shot, tennisfan"]


def test_metrics_equal_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.random(200) < 0.4
    scores = {"none": 0.3 * labels + 0.7 * rng.random(200), "demotion": rng.random(200).round(1)}
    rows = evaluate_scores(scores, labels, np.arange(200) // 4, "test", Bootstrap(100))
    values = {(row["metric"], row["mitigation"]): row["value"] for row in rows}
    aucs = {arm: roc_auc_score(labels, values) for arm, values in scores.items()}
    assert values["auc", "none"] == pytest.approx(aucs["none"])
    assert values["auc_change", "demotion"] == pytest.approx(aucs["demotion"] - aucs["none"])
    assert values["f1", "none"] == pytest.approx(f1_score(labels, scores["none"] > 0.5))


def test_addressee_correlation_detects_identity_but_not_gender():
    comments, rng = make_comments(200, 4), np.random.default_rng(0)
    indices = comments["addressee_id"].cast(int).to_numpy()
    clusters = ClusterBootstrap(Bootstrap(100), indices)
    for effects, expected in ((rng.normal(size=200)[indices], 0.5), (9 * (indices % 2), 0)):
        scores = pl.Series(effects + rng.normal(size=800))
        sample = sample_addressee_correlation(comments, scores, clusters)
        assert sample[0] == pytest.approx(expected, abs=0.08)


def test_a_word_effect_is_causal_and_not_a_correlation():
    def score_texts(texts):
        return np.array([0.5 + 0.3 * ("lovely" in text.lower()) for text in texts])

    texts = ["Lovely dress _", "nice work _"] * 6
    comments = make_comments(12, 1).with_columns(
        substituted=pl.Series(texts), score=score_texts(texts)
    )
    rows = list(measure_word_effects(comments, score_texts, seed=0, draws=100))
    effects = {row["subset"]: row["value"] for row in rows if row["metric"] == "word_effect"}
    assert effects == pytest.approx({"lovely": 0.3, "dress": 0, "nice": 0, "work": 0})
