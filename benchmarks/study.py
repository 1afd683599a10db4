"""Measures the time and accuracy of a bag-of-words study on real biographies."""

import tempfile
from collections.abc import Iterator

import fairbios
from benchmarks.harness import DATA_DIRECTORY, FAIRBIOS_EXECUTABLE, Result, run_command

BIOS_PATH = DATA_DIRECTORY / "bios" / "three-occupations.parquet"
MIN_ACCURACY_BY_ARM = {"none": 0.938, "scrub": 0.918}


def run_benchmark() -> Iterator[Result]:
    """Yield the times of the study and of its no-op rerun, and each arm's accuracy."""
    with tempfile.TemporaryDirectory() as store_path:
        run_command([FAIRBIOS_EXECUTABLE, "import", BIOS_PATH, "--out", store_path])
        command = [FAIRBIOS_EXECUTABLE, "study", store_path]
        command += ["--folds", "4", "--mitigation", "scrub"]
        yield Result("bow, 7,479 rows, 4 folds, 2 arms", run_command(command).seconds, "s")
        yield Result("no-op rerun", run_command(command).seconds, "s", at_most=2)
        results = fairbios.load_results(store_path)
    for arm, min_accuracy in MIN_ACCURACY_BY_ARM.items():
        accuracy = results.filter(mitigation=arm, metric="accuracy")["value"].item()
        yield Result(f"accuracy of bow with {arm}", accuracy, "", at_least=min_accuracy)
