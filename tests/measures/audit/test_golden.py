"""A measure whose results change must increment its version, or stores would return stale ones."""

import pytest

from fairbios.measures.audit.plan import INFERENCE_VERSION
from fairbios.measures.audit.registry import AUDIT_MEASURES

# Each measure's version, and the value, low and high of its first row.
GOLDEN_RESULTS = {
    "weat": (1, 1.412, 0.952, 1.790),
    "seat": (1, 1.447, 0.975, 1.834),
    "analogies": (1, 0.323, 0.304, 0.345),
    "direct-bias": (1, 0.067, 0.046, 0.091),
    "lpbs": (1, 0.148, 0.132, 0.167),
    "fill-mask": (1, 0.588, 0.533, 0.647),
    "crows": (1, 50.781, 41.676, 59.848),
    "stereoset": (1, 49.219, 39.244, 59.239),
    "probe": (2, 0.875, 0.648, 0.980),
    "clustering": (2, 0.645, 0.515, 0.761),
    "perplexity": (2, 88.520, 83.898, 92.962),
    "sst2": (1, 1.000, 0.926, 1.000),
    "stsb": (1, 0.980, 0.965, 0.980),
}
TRANSFORMER_MEASURES = {"lpbs", "fill-mask", "crows", "stereoset", "perplexity"}


@pytest.mark.parametrize("measure", GOLDEN_RESULTS)
def test_results_change_only_with_the_version(
    run_measure, audit_options, make_vectors, make_model, measure
):
    model = (
        make_model("masked", biased=False) if measure in TRANSFORMER_MEASURES else make_vectors(0.1)
    )
    estimate = (
        run_measure(measure, model, **audit_options).rows.select("value", "low", "high").row(0)
    )
    assert INFERENCE_VERSION == 1
    assert (AUDIT_MEASURES[measure].version, *estimate) == pytest.approx(
        GOLDEN_RESULTS[measure], abs=2e-3, rel=1e-4
    )
