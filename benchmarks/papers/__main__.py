"""Reruns published experiments, and prints their results beside the papers' as Markdown.

All outputs remain in the stores under --out, so a repeated command runs only the missing jobs.
"""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import fairbios
from benchmarks.harness import DATA_DIRECTORY
from benchmarks.papers import de_arteaga, frozen_encoder, tokpo
from benchmarks.papers.experiment import run_experiment
from fairbios.errors import FairbiosError, make_unknown_name_error

_MODULES = (de_arteaga, frozen_encoder, tokpo)
EXPERIMENTS_BY_SIZE = {
    "full": dict(item for module in _MODULES for item in module.FULL_EXPERIMENTS.items()),
    "small": dict(item for module in _MODULES for item in module.SMALL_EXPERIMENTS.items()),
}
LOCAL_BIOS_PATH = DATA_DIRECTORY / "bios" / "28-occupations.parquet"
LOCAL_BENCHMARK_DIRECTORY = DATA_DIRECTORY / "benchmarks"
PUBLISHED_BIOS_URL = "hf://datasets/LabHC/bias_in_bios"


def main(arguments: list[str]) -> None:
    """Run the experiments that `arguments` names, and print the tables of each as it finishes."""
    options = _parse_arguments(arguments)
    experiments = EXPERIMENTS_BY_SIZE[options.size]
    for name in set(options.names) - experiments.keys():
        raise make_unknown_name_error("experiment", name, experiments)
    settings = dict(options.settings)
    if LOCAL_BENCHMARK_DIRECTORY.is_dir():
        settings.setdefault("data_directory", str(LOCAL_BENCHMARK_DIRECTORY))
    bios = fairbios.build(options.bios, out=options.out / "all")
    for name in options.names or experiments:
        experiment = experiments[name]
        experiment = replace(
            experiment,
            model=options.model or experiment.model,
            row_count=options.rows or experiment.row_count,
            test_row_count=options.test_rows or experiment.test_row_count,
            settings={**experiment.settings, **settings},
        )
        print(run_experiment(experiment, bios, options.out), end="\n\n", flush=True)


def _parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__)
    names = ", ".join(EXPERIMENTS_BY_SIZE["full"])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Any of {names}. Default: all.")
    parser.add_argument(
        "--size",
        choices=EXPERIMENTS_BY_SIZE,
        default="full",
        help="full (the default) has the papers' transformers and sample sizes, and needs a GPU. "
        "small has the settings of docs/reproduction.md.",
    )
    parser.add_argument(
        "--rows",
        type=_parse_row_count,
        help="The number of training rows to sample, or of all rows if the experiment has folds.",
    )
    parser.add_argument(
        "--test-rows", type=_parse_row_count, help="The number of test rows to sample."
    )
    parser.add_argument("--model", help="A model to use instead of the experiment's.")
    parser.add_argument(
        "--set",
        dest="settings",
        metavar="SETTING=VALUE",
        type=_parse_setting,
        action="append",
        default=[],
        help="Override a setting of the studies, as in word_vectors=crawl-300d-2M.vec. Repeatable.",
    )
    parser.add_argument(
        "--bios",
        default=str(LOCAL_BIOS_PATH) if LOCAL_BIOS_PATH.exists() else PUBLISHED_BIOS_URL,
        help="The table to import. Default: %(default)s",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("out/papers"),
        help="The directory of the stores. Default: %(default)s",
    )
    return parser.parse_args(arguments)


def _parse_row_count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"expected a positive integer, not {text!r}")
    return int(text)


def _parse_setting(text: str) -> tuple[str, Any]:
    """Return the name and value of `SETTING=VALUE`. A value that is not JSON is a string."""
    name, separator, value = text.partition("=")
    if not (name and separator):
        raise argparse.ArgumentTypeError(f"expected SETTING=VALUE, not {text!r}")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except FairbiosError as error:
        sys.exit(str(error))
