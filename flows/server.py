"""An embedded Prefect server that lasts for one run, used when no Prefect API is configured.

Prefect's own temporary server takes 9 to 15 s to start, accepts any local client, and outlives a
killed run. This one runs in a thread, with a random password and an empty database. It has no UI,
so logs, events and artifacts are not sent to it.
"""

import asyncio
import contextvars
import logging
import os
import secrets
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, cast

from prefect import get_client
from prefect.events.clients import NullEventsClient
from prefect.events.worker import EventsWorker
from prefect.settings import get_current_settings, temporary_settings

from fairbios.errors import FairbiosError
from fairbios.store.location import redact_url

HOST = "127.0.0.1"
IS_EMBEDDED_SERVER = contextvars.ContextVar("is_embedded_server", default=False)


def add_to_no_proxy(host: str) -> str:
    """Return the value of the `no_proxy` environment variable with `host` added."""
    hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or host
    return hosts if {"*", host} & set(hosts.split(",")) else f"{hosts},{host}"


@contextmanager
def prefect_server() -> Iterator[None]:
    """Provide a Prefect server to the flows that run in the block.

    This is the configured server if there is one, and otherwise an embedded server.

    Raises:
        FairbiosError: The configured server is unreachable, or the embedded one fails to start.
    """
    if url := get_current_settings().api.url:
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise FairbiosError(
                    f"Cannot reach the Prefect server {redact_url(url)} (PREFECT_API_URL): {error}"
                )
        yield
        return
    # Requests contain the password, so they must bypass any `http_proxy`.
    os.environ["no_proxy"] = add_to_no_proxy(HOST)
    password = f"fairbios:{secrets.token_hex()}"
    with (
        tempfile.TemporaryDirectory(prefix="fairbios-prefect-") as directory,
        socket.create_server((HOST, 0)) as listener,
        temporary_settings(
            {
                "api.url": f"http://{HOST}:{listener.getsockname()[1]}/api",
                "api.auth_string": password,
                "server.api.auth_string": password,
                "server.database.connection_url": f"sqlite+aiosqlite:///{directory}/prefect.db",
                "server.analytics_enabled": False,
                "logging.to_api.enabled": False,
                "client.server_version_check_enabled": False,
                "client.csrf_support_enabled": False,
            }
        ),
        ExitStack() as stack,
    ):
        stack.enter_context(_run_server_thread(listener))
        stack.callback(IS_EMBEDDED_SERVER.reset, IS_EMBEDDED_SERVER.set(True))
        EventsWorker.set_client_override(NullEventsClient)
        stack.callback(EventsWorker.set_client_override, None)
        yield


@contextmanager
def _run_server_thread(listener: socket.socket) -> Iterator[None]:
    import uvicorn
    from prefect.server.api import admin
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface
    from sqlalchemy.schema import CreateIndex, CreateTable

    app = create_app(ephemeral=True, webserver_only=True, ignore_cache=True)
    # FastAPI builds routes lazily while matching, and every flow requests an admin route, which
    # would otherwise be among the last.
    routes = cast(Any, app).api_app.router.routes
    routes.sort(key=lambda route: getattr(route, "original_router", None) is not admin.router)
    # The app's lifespan would migrate the database, and start services for schedules and the UI.
    config = uvicorn.Config(app, lifespan="off", log_level=logging.CRITICAL, log_config=None)
    server = uvicorn.Server(config)

    async def run_server() -> None:
        database = provide_database_interface()
        engine = await database.engine()
        # Create the current schema directly, because replaying the migrations takes seconds.
        async with engine.begin() as connection:
            for table in database.Base.metadata.tables.values():
                await connection.execute(CreateTable(table))
                for index in table.indexes:
                    await connection.execute(CreateIndex(index, if_not_exists=True))
        await server.serve([listener])
        await engine.dispose()

    run_in_context = contextvars.copy_context().run
    thread = threading.Thread(target=run_in_context, args=(asyncio.run, run_server()), daemon=True)
    thread.start()
    while not server.started:
        if not thread.is_alive():
            raise FairbiosError("The embedded Prefect server failed to start.")
        time.sleep(0.01)
    try:
        yield
    finally:
        EventsWorker.drain_all()
        server.should_exit = True
        thread.join(timeout=10)
