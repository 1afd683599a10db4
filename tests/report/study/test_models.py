"""Tests for the description of each model, and the chart across models."""

import pytest

from fairbios.models.catalog import resolve
from fairbios.models.options import Options
from fairbios.report.components.drawing import draw_figure
from fairbios.report.study.model_comparison import build_trade_off_chart
from fairbios.report.study.model_description import describe_model
from tests.support.simulated_results import ArmParameters, simulate_study
from tests.support.studies import write_one_hot_vectors

HUB_SOURCE = {"hub": "owner/{name}", "revision": "0123456789"}


def describe_identity(identity):
    arms = {"none": ArmParameters(record_overrides={"identity": identity})}
    return describe_model(simulate_study(arms | {"x": ArmParameters()}, class_sizes=(9, 9)).arms[0])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("bow", "A bag of words"),
        ("gru", "frozen word vectors of a local file."),
        ("word-vectors:mlp", "An MLP head, trained by this study on the mean of the word vectors"),
    ],
)
def test_built_in_model_is_described(name, expected, tmp_path):
    write_one_hot_vectors(path := tmp_path / "vectors.txt")
    assert expected in describe_identity(resolve(name, Options(word_vectors=str(path))).identity)


@pytest.mark.parametrize(
    ("identity", "expected"),
    [
        (
            {"model": "linear", "encoder": {"encoder": "transformer", **HUB_SOURCE}},
            "frozen vectors of the Hugging Face model owner/{name} (revision 0123456).",
        ),
        ({"model": "fine-tune", "folder": "f"}, "fine-tuned by this study from a local model"),
        ({"model": "system", "system": "classifier", **HUB_SOURCE}, "its own classification head"),
        ({"model": "linear", "encoder": "hashed"}, "the vectors of a model from a plugin."),
        ({"model": ["custom"]}, "A model from a plugin."),
        ("custom", "A model from a plugin."),
    ],
)
def test_identity_is_described(identity, expected):
    assert expected in describe_identity(identity)


def test_chart_shows_the_baseline_and_recommended_arm_of_each_model():
    arms = {"x": ArmParameters(0), "y": ArmParameters(0.5)}
    study = simulate_study(arms, class_sizes=(200, 200), models=["bow", "gru"])
    [axes] = draw_figure(build_trade_off_chart(study).plot).axes
    actual = [coordinate for line in axes.lines for coordinate in line.get_xydata().flat]
    charted_arms = [arm for arm in study.arms if arm.mitigation != "y"]
    expected = [value for arm in charted_arms for value in (arm.gap.value, arm.accuracy.value)]
    assert actual == pytest.approx(expected)
    assert [text.get_text() for text in axes.texts] == ["bow", "x", "gru", "x"]


def test_chart_needs_two_models_with_a_gap():
    assert build_trade_off_chart(simulate_study({}, class_sizes=(50, 50))) is None
    study = simulate_study({}, class_sizes=(1, 1), models=["bow", "gru"])
    assert build_trade_off_chart(study) is None
