"""The GPU benchmark command: `python -m benchmarks.gpu [--device cpu] [PART ...]`.

Without names it runs every part. A part that fails does not stop the others. The exit status is 1
if a part fails or a target is missed.
"""

import argparse
import os
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

from benchmarks.gpu.workload import DEVICES, Workload, check_device
from fairbios.errors import FairbiosError, make_unknown_name_error

# Modules that define `run_benchmark`. The study is last, because it gets the remaining time.
PARTS = ("encoding", "heads", "fine_tuning", "gru", "debiasing", "audit", "study")
TIMEOUT_SECONDS = 470


def main(arguments: list[str]) -> int:
    """Run the parts that `arguments` names, and return the exit status."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(PARTS)}.")
    parser.add_argument(
        "--device", choices=DEVICES, default="cuda", help="cpu runs a tiny size, without targets."
    )
    options = parser.parse_args(arguments)
    for name in set(options.parts) - set(PARTS):
        raise make_unknown_name_error("GPU benchmark", name, PARTS)
    check_device(options.device)
    with tempfile.TemporaryDirectory(prefix="fairbios-gpu-") as directory:
        workload = Workload(options.device, Path(directory), deadline)
        print(workload.describe_environment(), flush=True)
        failed_parts = [name for name in options.parts or PARTS if not run_part(name, workload)]
    if failed_parts:
        print(f"Failed or missed a target: {', '.join(failed_parts)}")
    return 1 if failed_parts else 0


def run_part(name: str, workload: Workload) -> bool:
    """Print the results of the part `name`, and return whether it ran and met its targets."""
    print(f"# {name}", flush=True)
    start_time, is_successful = time.monotonic(), True
    try:
        workload.get_remaining_seconds()
        for result in import_module(f"benchmarks.gpu.{name}").run_benchmark(workload):
            print(result, flush=True)
            is_successful &= not result.misses_target
    except ModuleNotFoundError as error:
        print(f"FAILED: {name} requires the module {error.name}, which is not installed.")
        return False
    except FairbiosError as error:
        print(f"FAILED: {error}")
        return False
    except Exception:
        print(f"FAILED: {traceback.format_exc()}")
        return False
    print(f"({time.monotonic() - start_time:.0f} s with setup)", flush=True)
    return is_successful


if __name__ == "__main__":
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    try:
        sys.exit(main(sys.argv[1:]))
    except FairbiosError as error:
        sys.exit(str(error))
