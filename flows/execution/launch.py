"""Starts a flow for a command: in Prefect's engine, or by calling its function directly."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from prefect import Flow
from prefect.logging.handlers import APILogHandler
from prefect.settings import get_current_settings

from fairbios.flows.execution.context import CONFIRM_DOWNLOAD
from fairbios.flows.server import prefect_server
from fairbios.settings import Settings
from fairbios.store.manifest import Output


def launch_flow(
    flow: Flow[..., str],
    settings: Settings,
    *,
    use_engine: bool = False,
    confirm_download: Callable[[Sequence[Any]], None] | None = None,
) -> Output:
    """Run `flow`, and return its output.

    It runs in Prefect's engine if a Prefect API, a Dask scheduler or a GPU deployment is
    configured. Otherwise the same function is called directly, because an embedded server takes
    seconds to start and keeps no history.

    Args:
        flow: A flow of `fairbios.flows.pipeline`.
        settings: Its settings.
        use_engine: Use the engine in any case.
        confirm_download: Receives the pending scan jobs before they start, and may raise.
    """
    with CONFIRM_DOWNLOAD.set(confirm_download):
        is_remote = settings.dask_address or settings.gpu_deployment
        if not (use_engine or is_remote or get_current_settings().api.url):
            return Output.parse(flow.fn(settings))
        logger, api_handler = logging.getLogger("fairbios"), APILogHandler()
        with prefect_server():
            logger.addHandler(api_handler)
            try:
                return Output.parse(flow(settings))
            finally:
                logger.removeHandler(api_handler)
