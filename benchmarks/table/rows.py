"""Times each cell in a new process on a separate copy of the input, and prints Markdown rows."""

import os
import shutil
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from benchmarks import programs
from benchmarks.harness import (
    FAIRBIOS_EXECUTABLE,
    WEFE_PYTHON,
    ResourceUsage,
    run_command,
    run_function,
)
from benchmarks.table.checks import STDOUT_FILE
from benchmarks.table.features import FEATURES, Feature

TABLE_HEADER = """\
| Feature | Input | Command line | Python | Flow | Peer | The peer takes | Check |
|---|--:|--:|--:|--:|---|--:|---|"""
# Each interpreter imports these once before any timing, to warm the page cache.
WARMUP_IMPORTS = {
    sys.executable: "datatrove.executor, fairbios.flows.pipeline, fairlearn.metrics, "
    "prefect.server.api.server, sentence_transformers, spacy",
    WEFE_PYTHON: "wefe.metrics",
}


def print_table(feature_names: Iterable[str]) -> int:
    """Print the features' rows, and return how many raised an error or failed their check."""
    for python, modules in WARMUP_IMPORTS.items():
        if Path(python).exists():
            run_command([python, "-c", f"import {modules}"])
    print(TABLE_HEADER, flush=True)
    failure_count = 0
    with tempfile.TemporaryDirectory(prefix="fairbios-bench-") as root:
        for name in feature_names:
            for size in (feature := FEATURES[name]).sizes:
                try:
                    cells, has_failed = measure_row(feature, size, Path(root))
                except Exception:
                    traceback.print_exc()
                    cells, has_failed = [*[""] * 5, "FAILED"], True
                print(f"| `{name}` | {size:,} {feature.unit} | {' | '.join(cells)} |", flush=True)
                failure_count += has_failed
    return failure_count


def measure_row(feature: Feature, size: int, root: Path) -> tuple[list[str], bool]:
    """Run the peer and each interface under `root`. Return the cells and whether a check failed."""
    interfaces = {
        "command": feature.command and partial(_run_cli, feature.command),
        "python": feature.program and partial(run_function, feature.program),
        "flow": feature.flow and partial(_run_flow, feature.flow),
    }
    input_directory, peer, peer_usage = root / "input", feature.peer, None
    for name in ("input", "peer", *interfaces):
        shutil.rmtree(root / name, ignore_errors=True)
    input_directory.mkdir()
    feature.setup(input_directory, size)
    if peer:
        run_peer = partial(run_function, peer.program, python=peer.python)
        peer_usage = _measure_cell(run_peer, input_directory, root / "peer")
    usages = {
        name: _measure_cell(run, input_directory, root / name)
        for name, run in interfaces.items()
        if run
    }
    checks = [feature.check(root / name, root / "peer") for name in usages]
    check = next((check for check in checks if check.misses_target), checks[0])
    cells = [_format_usage(usages.get(name), peer_usage) for name in interfaces]
    status = ": MISSED" if check.misses_target else ""
    check_cell = f"{check.name} {check.value:.3g}{check.unit}{status}"
    cells += [peer.name if peer else "", _format_usage(peer_usage), check_cell]
    return cells, check.misses_target


def _measure_cell(
    run: Callable[..., ResourceUsage], input_directory: Path, directory: Path
) -> ResourceUsage:
    shutil.copytree(input_directory, directory)
    os.sync()  # Keeps the copy's disk writes out of the timing.
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "FAIRBIOS_CACHE": str(directory / "cache")}
    # Flows must use the embedded server, even if the user has configured another.
    environment.pop("PREFECT_API_URL", None)
    stderr_path = directory / "stderr"
    with (directory / STDOUT_FILE).open("w") as stdout, stderr_path.open("w") as stderr:
        try:
            return run(directory, env=environment, stdout=stdout, stderr=stderr)
        except subprocess.CalledProcessError as error:
            error.add_note(stderr_path.read_text()[-2000:])
            raise


def _run_cli(command: str, directory: Path, **popen_options: object) -> ResourceUsage:
    return run_command([FAIRBIOS_EXECUTABLE, *command.split()], cwd=directory, **popen_options)


def _run_flow(flow_name: str, directory: Path, **popen_options: object) -> ResourceUsage:
    (directory / "flow").write_text(flow_name)
    return run_function(programs.run_flow, directory, **popen_options)


def _format_usage(usage: ResourceUsage | None, peer_usage: ResourceUsage | None = None) -> str:
    if usage is None:
        return ""
    speedup = f" (**{peer_usage.seconds / usage.seconds:.2f}×**)" if peer_usage else ""
    return f"{usage.seconds:.1f} s, {usage.total_mb:,.0f} MB{speedup}"
