"""Runs a flow in the caller's process, and leaves its logging configuration as it was."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from fairbios.settings import Settings
from fairbios.store.manifest import Output

logger = logging.getLogger("fairbios")


def run_flow(name: str, settings: Settings, **options: Any) -> Output:
    """Run the flow in `fairbios.flows.NAME`, with the keyword `options` of `launch_flow`."""
    root_logger = logging.getLogger()
    handlers, level = root_logger.handlers.copy(), root_logger.level
    # Prefect's first import installs a root handler, which would disable `logging.basicConfig`.
    flow = getattr(import_module(f"fairbios.flows.{name}"), name)
    from fairbios.flows.execution.launch import launch_flow

    root_logger.handlers[:] = handlers
    root_logger.setLevel(level)
    for handler in handlers:
        if isinstance(handler, logging.FileHandler):
            # The import also closes every handler, and one in mode "w" would never reopen.
            handler.mode = "a"
    return launch_flow(flow, settings, **options)


@contextmanager
def show_log_messages() -> Iterator[None]:
    """Print the messages of the logger `fairbios`, unless the caller has configured a handler."""
    handler = logging.NullHandler() if logger.hasHandlers() else logging.StreamHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
