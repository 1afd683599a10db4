"""Audit inference and whole audits on the device, against the CPU."""

import numpy as np
import pytest

import fairbios
from benchmarks.gpu.texts import generate_sentences


@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_log_probs_match_the_cpu(workload, name):
    from fairbios.models.audit_target import find_audit_target
    from fairbios.models.transformers.language_model import LanguageModel

    def compute_log_probs(device):
        model = LanguageModel(find_audit_target(workload.build_model(name)), device)
        texts = model.tokens(generate_sentences(32))
        return model.log_probs(texts, [4] * len(texts), [text[5] for text in texts])

    actual, expected = map(compute_log_probs, (workload.device, "cpu"))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_sampled_continuations_match_the_cpu(workload):
    from fairbios.models.audit_target import find_audit_target
    from fairbios.models.transformers.language_model import LanguageModel
    from fairbios.models.transformers.sampling import Sampler

    def generate_continuations(device):
        model = LanguageModel(find_audit_target(workload.build_model("gpt2")), device)
        seeds = [[index] for index in range(16)]
        return Sampler(max_new_tokens=3).generate_continuations(model, ["She", "He"] * 8, seeds)

    actual, expected = map(generate_continuations, (workload.device, "cpu"))
    assert len(set(expected)) > 2
    # Rounding can reorder two nearly equal logits.
    assert np.mean(np.array(actual) == np.array(expected)) >= 0.75


@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_audit_matches_the_cpu(workload, name):
    pytest.importorskip("polars")
    pytest.importorskip("pydantic")
    from benchmarks.gpu.audit import MEASURES, write_audit_inputs

    options = write_audit_inputs(workload, 16)
    actual, expected = (
        fairbios.audit(workload.build_model(name), MEASURES, device=device, **options)
        for device in (workload.device, "cpu")
    )
    assert set(actual["measure"]) == set(MEASURES)
    # A near tie can flip one of the 16 pairs of CrowS-Pairs, whose values are percentages.
    tolerances = np.where(actual["measure"] == "crows", 100 / 16, 0.01)
    assert np.allclose(actual["value"], expected["value"], 1e-3, tolerances, equal_nan=True)
