"""Runs a flow for a command. Prefect is imported lazily, so that `--help` is fast."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairbios.settings import Settings
    from fairbios.store.manifest import Output


def run_flow(name: str, settings: Settings, **options: Any) -> Output:
    """Run the flow in `fairbios.flows.NAME`, with the keyword `options` of `launch_flow`."""
    # Prefect reads this on import. A failure is then reported once, without task tracebacks.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from fairbios.flows.execution.launch import launch_flow

    atexit.register(_skip_final_collection)

    return launch_flow(getattr(import_module(f"fairbios.flows.{name}"), name), settings, **options)


def _skip_final_collection() -> None:
    """Skip the garbage collection at exit, which takes up to a second for Prefect's objects."""
    # Triton, which torch imports, would report its uncollected objects as leaks.
    if "torch" not in sys.modules:
        gc.freeze()
