"""Tests the verdicts on debiasing methods."""

import numpy as np
import pytest

from fairbios.measures.statistics.verdicts import IntervalEstimate, ScoreChange, compute_verdict


def make_estimate(value, margin):
    return IntervalEstimate(value, value - margin, value + margin)


def make_scores(seat=0.6, probe=0.8, gap=0.2, sst=0.85, perplexity=10, gap_before=0.2):
    """Return score changes. The defaults equal the unmitigated model's values."""
    gaps = (
        IntervalEstimate(value, max(0, value - 0.03), value + 0.03) for value in (gap_before, gap)
    )
    return [
        ScoreChange("seat", "bias", make_estimate(0.6, 0.1), make_estimate(seat, 0.1)),
        ScoreChange(
            "probe", "probe", make_estimate(0.8, 0.05), make_estimate(probe, 0.05), unbiased=0.5
        ),
        ScoreChange("gap", "gap", *gaps, paired_change=make_estimate(gap - gap_before, 0.005)),
        ScoreChange("sst", "utility", make_estimate(0.85, 0.01), make_estimate(sst, 0.01)),
        ScoreChange(
            "ppl",
            "utility",
            make_estimate(10, 0.5),
            make_estimate(perplexity, 0.5),
            higher_is_better=False,
        ),
    ]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, "no effect"),
        ({"seat": 0.5}, "no effect"),  # Within noise.
        ({"seat": -0.6}, "no effect"),  # Equal bias of the opposite sign.
        ({"seat": 1.2, "gap": 0.3}, "no effect"),
        ({"gap": 0.19}, "no effect"),  # Significant, but below the minimum change.
        ({"seat": 0.2}, "hidden"),
        ({"seat": 0.2, "gap": 0.19}, "hidden"),
        ({"seat": 0.1, "probe": 0.5}, "hidden"),  # The gap remains.
        ({"seat": 0.1, "gap": 0.01, "gap_before": 0.01}, "hidden"),  # Probe detects it.
        ({"seat": 0.1, "probe": 0.5, "gap": 0.01, "gap_before": 0.01}, "reduced"),
        ({"seat": 0.1, "probe": 0.5, "gap": 0.1, "gap_before": 0.01}, "hidden"),  # The gap widens.
        ({"seat": 0.2, "gap": 0.1}, "reduced"),
        ({"gap": 0.1}, "reduced"),
        ({"gap": 0.1, "sst": 0.83, "perplexity": 12}, "reduced"),  # Within the tolerances.
        ({"gap": 0.1, "sst": 0.95, "perplexity": 5}, "reduced"),
        ({"seat": 0, "probe": 0.5, "gap": 0, "sst": 0.55}, "model damaged"),
        ({"perplexity": 14}, "model damaged"),
    ],
)
def test_verdict_follows_the_decision_rules(overrides, expected):
    assert compute_verdict(make_scores(**overrides)).name == expected


def test_verdict_lists_its_evidence():
    verdict = compute_verdict(make_scores(seat=0.1, probe=0.95, gap=0.3, perplexity=99))
    assert verdict[1:] == (["ppl"], ["seat"], ["probe", "gap"], "stands", ["probe"])


def test_insignificant_utility_loss_is_not_damage():
    assert (
        compute_verdict(
            [ScoreChange("sst", "utility", make_estimate(0.85, 0.2), make_estimate(0.7, 0.2))]
        ).name
        == "no effect"
    )


def test_improved_bias_score_alone_is_not_reduced():
    seat, _, *_ = make_scores(seat=0)
    chance_level_probe = ScoreChange(
        "probe", "probe", make_estimate(0.5, 0.05), make_estimate(0.5, 0.05), unbiased=0.5
    )
    assert (
        compute_verdict([seat]).name == compute_verdict([seat, chance_level_probe]).name == "hidden"
    )


def test_false_positive_rate_is_low():
    draws = np.random.default_rng(0).normal(0.6, 0.1, (2000, 2))
    pairs = (
        [ScoreChange("seat", "bias", make_estimate(before, 0.196), make_estimate(after, 0.196))]
        for before, after in draws
    )
    assert 0.01 < np.mean([compute_verdict(pair).name != "no effect" for pair in pairs]) < 0.04


def test_paired_interval_detects_a_change_that_unpaired_intervals_miss():
    seat = ScoreChange("seat", "bias", make_estimate(0.62, 0.3), make_estimate(0.43, 0.3))
    assert compute_verdict([seat]).name == "no effect"
    assert (
        compute_verdict([seat._replace(paired_change=make_estimate(-0.19, 0.1))]).name == "hidden"
    )
    small_change = seat._replace(
        after=make_estimate(0.61, 0.3), paired_change=make_estimate(-0.01, 0.001)
    )
    assert compute_verdict([small_change]).name == "no effect"
