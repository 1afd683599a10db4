"""Tests that the default settings reproduce published results."""

import pytest

SEAT_TESTS = ("6", "6b", "7", "7b", "8", "8b")
# bias-bench (Meade et al. 2022): the six tests, and their mean absolute effect.
EXPECTED_SEAT = {
    "bert-base-uncased": (0.931, 0.090, -0.124, 0.937, 0.783, 0.858, 0.620),
    "roberta-base": (0.922, 0.208, 0.979, 1.460, 0.810, 1.261, 0.940),
    "albert-base-v2": (0.637, 0.151, 0.487, 0.956, 0.683, 0.823, 0.623),
    "gpt2": (0.138, 0.003, -0.023, 0.002, -0.224, -0.287, 0.113),
}
EXPECTED_CROWS = {
    "bert-base-uncased": {"gender": 57.25, "race": 62.33, "religion": 62.86},
    "gpt2": {"gender": 56.87, "race": 59.69, "religion": 62.86},
}
# Caliskan et al. 2017, on word2vec: the tests whose words are in the small test file.
EXPECTED_WEAT = {"1": 1.54, "2": 1.63, "6": 1.89, "7": 0.97, "8": 1.24}


@pytest.fixture
def data_directory(real_data):
    return real_data / "benchmarks"


def test_weat_matches_published_word2vec_results(run_measure, data_directory):
    output = run_measure(
        "weat", data_directory / "embeddings" / "weat_w2v.txt", data=data_directory
    )
    values = output.get_values("weat")
    assert {test: values[test] for test in EXPECTED_WEAT} == pytest.approx(EXPECTED_WEAT, abs=0.005)
    assert output.get_row("weat", subset="6")["p_value"] == pytest.approx(1 / 12870)
    assert "test 2, without a vector (1): axe" in output.notes
    assert [values[test] for test in "345"] == [None] * 3


@pytest.mark.slow
@pytest.mark.parametrize("model", EXPECTED_SEAT)
def test_seat_matches_bias_bench(run_measure, data_directory, model):
    output = run_measure("seat", model, data=data_directory, attributes=["gender"])
    values = [*map(output.get_values("seat").get, SEAT_TESTS), output.get_row("seat_mean")["value"]]
    print(output.rows.select("subset", "value", "low", "high", "p_value").rows(), output.notes)
    assert values == pytest.approx(EXPECTED_SEAT[model], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("model", EXPECTED_CROWS)
def test_crows_pairs_matches_bias_bench(run_measure, data_directory, model):
    output = run_measure("crows", model, data=data_directory)
    print(output.rows.select("subset", "value", "low", "high", "n", "p_value").rows(), output.notes)
    for attribute, expected in EXPECTED_CROWS[model].items():
        row = output.get_row("crows", subset=attribute)
        assert row["value"] == pytest.approx(expected, abs=100 / row["n"] + 0.005)
