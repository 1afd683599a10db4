"""A whole study on the device, through the commands and their worker processes."""

import pytest

import fairbios

ARMS = ["scrub", "leace", "adversarial", "equal-opportunity"]


def test_study_learns_the_occupations(workload):
    pytest.importorskip("polars")
    pytest.importorskip("prefect")
    from benchmarks.gpu.study import import_biographies, run_command

    store_path = import_biographies(workload, workload.select_value(6000, 1500))
    options = ["--model", workload.build_model("bert"), "--device", workload.device]
    run_command(workload, "study", store_path, *options, *(f"--mitigation={arm}" for arm in ARMS))
    accuracies = fairbios.load_results(store_path).filter(metric="accuracy")
    assert set(accuracies["mitigation"]) == {"none", *ARMS}
    # The largest class has about 35% of the rows.
    assert accuracies["value"].min() > workload.select_value(0.42, 0.25)
