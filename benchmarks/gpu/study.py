"""Times `fairbios study` of frozen BERT-base with the default grid, and its GPU utilisation."""

import subprocess
import sys
import threading
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import polars as pl
import torch

import fairbios
from benchmarks.gpu.texts import generate_biographies
from benchmarks.gpu.workload import Workload
from benchmarks.harness import REPOSITORY_ROOT, Result
from fairbios.errors import FairbiosError

ROW_COUNT = 206_207
MAX_SECONDS = 300
SAMPLE_INTERVAL_SECONDS = 0.5
# Unlike the `fairbios` executable, this also runs from a checkout that is not installed.
_COMMAND = (sys.executable, "-c", "from fairbios.cli.main import main; main(prog_name='fairbios')")
_MAX_COMMAND_SECONDS = 3600


class GpuSample(NamedTuple):
    """One reading of nvidia-smi."""

    utilisation_percent: float
    memory_mib: float


def run_benchmark(workload: Workload) -> Iterator[Result]:
    """Yield the GPU's utilisation, also after a timeout, then the study's time and accuracy."""
    store_path = import_biographies(workload, row_count := workload.select_value(ROW_COUNT, 600))
    model = workload.build_model("bert")
    samples: list[GpuSample] = []
    start_time = time.perf_counter()
    try:
        with _sample_gpu(workload, samples):
            run_command(
                workload, "study", store_path, "--model", model, "--device", workload.device
            )
        seconds = time.perf_counter() - start_time
    finally:
        if samples:
            utilisations, memory_sizes = zip(*samples, strict=True)
            note = f"(above 0 in {fmean(map(bool, utilisations)):.0%} of {len(samples)} samples)"
            yield Result("study, mean GPU utilisation", fmean(utilisations), "%", note=note)
            yield Result("study, peak GPU memory", max(memory_sizes) / 1024, "GiB")
    accuracies = fairbios.load_results(store_path).filter(metric="accuracy")
    note = f"({row_count:,} rows, {accuracies['mitigation'].n_unique()} arms)"
    yield Result("study", seconds, "s", workload.select_value(MAX_SECONDS, None), note=note)
    yield Result("study, accuracy of none", accuracies.filter(mitigation="none")["value"][0], "")


def import_biographies(workload: Workload, row_count: int) -> Path:
    """Import generated biographies into a new store, and return its path."""
    import_module("prefect")  # The command's own error would be a traceback.
    occupations_path = REPOSITORY_ROOT / "fairbios" / "bios" / "data" / "occupations.toml"
    occupations = pl.Series(list(tomllib.loads(occupations_path.read_text("utf-8"))))
    texts, labels, groups = generate_biographies(row_count)
    genders = pl.Series(["F", "M"])[groups]
    table = pl.DataFrame({"text": texts, "occupation": occupations[labels], "gender": genders})
    table.write_parquet(table_path := workload.directory / "biographies.parquet")
    run_command(workload, "import", table_path, "--out", store_path := workload.directory / "store")
    return store_path


def run_command(workload: Workload, name: str, *arguments: str | Path) -> None:
    """Run the command `fairbios NAME`.

    Raises:
        FairbiosError: If it fails, or does not finish before `workload.deadline`.
    """
    timeout = min(workload.get_remaining_seconds(), _MAX_COMMAND_SECONDS)
    try:
        subprocess.run(
            [*_COMMAND, name, *arguments],
            cwd=REPOSITORY_ROOT,
            stdout=subprocess.DEVNULL,
            timeout=timeout,
            check=True,
        )
    except subprocess.TimeoutExpired as error:
        raise FairbiosError(
            f"fairbios {name} timed out after the run's remaining {timeout:.0f} s."
        ) from error
    except subprocess.CalledProcessError as error:
        raise FairbiosError(f"fairbios {name} exited with status {error.returncode}.") from error


@contextmanager
def _sample_gpu(workload: Workload, samples: list[GpuSample]) -> Iterator[None]:
    """Append to `samples` while the block runs, unless the device is the CPU."""
    if not workload.is_gpu:
        yield
        return
    torch.cuda.empty_cache()
    # An index would be ambiguous: nvidia-smi ignores CUDA_VISIBLE_DEVICES.
    command = ["nvidia-smi", f"--id=GPU-{torch.cuda.get_device_properties(0).uuid}"]
    command += ["--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits"]
    is_finished = threading.Event()

    def append_samples() -> None:
        while not is_finished.wait(SAMPLE_INTERVAL_SECONDS):
            values = subprocess.check_output(command, text=True).split(",")
            samples.append(GpuSample(*map(float, values)))

    (thread := threading.Thread(target=append_samples, daemon=True)).start()
    try:
        yield
    finally:
        is_finished.set()
        thread.join()
