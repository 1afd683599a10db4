"""The benchmark command: `python -m benchmarks [NAME ...]`.

Without arguments it prints the table of all features. A name selects a feature or a benchmark
module, and `targets` selects all of `TARGET_BENCHMARKS`. The exit status is 1 if a target is
missed or a check fails.
"""

import sys
from importlib import import_module

from benchmarks.harness import DATA_DIRECTORY
from fairbios.errors import FairbiosError, make_unknown_name_error, require_extra

# Modules that define `run_benchmark`. The long ones run only when named.
TARGET_BENCHMARKS = (
    *("scan", "extraction", "rewriting", "dataset", "importing", "encoding", "heads", "bootstrap"),
    *("study", "erasure", "audit", "harms", "bbq", "fuzz", "scrubbing"),
    *("zero_shot", "fixed_classifier", "dialogue"),
)
LONG_BENCHMARKS = (
    *("throughput", "many_files", "dataset_tenfold", "study_memory", "study_grid"),
    *("mitigation", "name_losses", "debiasing"),
    *("bias_control", "debiased_chat", "reply_training_speed"),
    *("gender_dimensions", "implicit_bias", "multi_head_training"),
)


def main(arguments: list[str]) -> int:
    """Run the features and benchmarks that `arguments` names, and return the exit status."""
    require_extra("bench", "sklearn", "Timing the peers")
    if not DATA_DIRECTORY.is_dir():
        raise FairbiosError(f"No benchmark data at {DATA_DIRECTORY}. Set FAIRBIOS_TEST_DATA.")
    from benchmarks.table.features import FEATURES
    from benchmarks.table.rows import print_table

    valid_names = [*FEATURES, "targets", *TARGET_BENCHMARKS, *LONG_BENCHMARKS]
    for name in set(arguments) - set(valid_names):
        raise make_unknown_name_error("benchmark", name, valid_names)
    names = [
        name
        for argument in arguments
        for name in (TARGET_BENCHMARKS if argument == "targets" else [argument])
    ]
    feature_names = [name for name in names or FEATURES if name in FEATURES]
    failure_count = print_table(feature_names) if feature_names else 0
    for name in (name for name in names if name not in FEATURES):
        print(f"# {name}", flush=True)
        for result in import_module(f"benchmarks.{name}").run_benchmark():
            print(result, flush=True)
            failure_count += result.misses_target
    return 1 if failure_count else 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except FairbiosError as error:
        sys.exit(str(error))
