"""Runs a local Prefect server, a worker and the schedule for one store."""

import errno
import fcntl
import os
import secrets
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from prefect.client.orchestration import SyncPrefectClient
from prefect.states import Cancelled, Crashed

from fairbios.crawl.sources import find_files
from fairbios.errors import FairbiosError
from fairbios.flows.deployment.deploy import Deployments, WorkPoolSpec, list_runs_in_states
from fairbios.flows.deployment.process_group import start_supervised_process
from fairbios.flows.execution.context import logger
from fairbios.flows.execution.work_pools import JOB_ENVIRONMENT, list_local_inputs
from fairbios.flows.server import HOST, add_to_no_proxy
from fairbios.jobs.extract import check_dataset_settings
from fairbios.jobs.study.plan import check_study_settings
from fairbios.settings import Settings
from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.store import Store

POOL = "fairbios-local"
PASSWORD_VARIABLE = "PREFECT_SERVER_API_AUTH_STRING"
RUN_MODULE_COMMAND = (sys.executable, "-P", "-m")
# Other Prefect variables could point to another server or database, so they are not inherited.
INHERITED_PREFIXES = ("PREFECT_LOGGING_", "PREFECT_WORKER_", "PREFECT_SERVER_SERVICES_")


def serve(
    settings: Settings,
    cron: str | None,
    port: int,
    home: Path | None,
    run_now: bool,
    notification_block: str | None,
) -> None:
    """Run the server and the worker until interrupted.

    Args:
        settings: The settings of every run.
        cron: The schedule in UTC, or None for no schedule.
        port: The server's port on loopback. 0 selects a free port.
        home: The directory for the database and password. Defaults to one per store.
        run_now: Whether to start a run immediately.
        notification_block: The `TYPE/NAME` of a block to notify of failed runs.

    Raises:
        FairbiosError: An argument is invalid, or the server or the worker exits.
    """
    _check_settings(settings)
    # With an explicit command, a flow run stays in the worker's process group.
    variables = {
        "command": shlex.join([*RUN_MODULE_COMMAND, "prefect.engine"]),
        "working_dir": str(Path.cwd()),
    }
    deployments = Deployments(
        settings,
        "local",
        cron,
        WorkPoolSpec(POOL, "process", variables),
        notification_block=notification_block,
    )
    home = _create_home_directory(Store(settings.out), home)
    with ExitStack() as stack:
        lock_fd = stack.enter_context(_lock_directory(home))
        password, password_source = _get_or_create_password(home)
        # The server prints a long traceback whenever a background job has to be retried.
        log_path = home / "server.log"
        with _open_listener(port) as listener, log_path.open("w") as output:
            port, listener_fd = listener.getsockname()[1], listener.fileno()
            url = f"http://{HOST}:{port}"
            environment = _build_environment(home, url, password)
            server_variables = _build_server_variables(home, port, password)
            command = [*RUN_MODULE_COMMAND, "fairbios.flows.deployment.ui_server", str(listener_fd)]
            server = stack.enter_context(
                start_supervised_process(
                    command, environment | server_variables, home, [lock_fd, listener_fd], output
                )
            )
        logger.info("Starting Prefect. Its run history is stored in %s.", home)
        _wait_until_healthy(server, port, log_path)

        # Requests contain the password, so they must bypass any `http_proxy`.
        httpx_settings = {"trust_env": False}
        with SyncPrefectClient(
            f"{url}/api", auth_string=password, httpx_settings=httpx_settings
        ) as client:
            _close_interrupted_runs(client)
            refresh_id = deployments.register(client)
            if run_now:
                client.create_flow_run_from_deployment(refresh_id)
        command = [*RUN_MODULE_COMMAND, "prefect", "worker", "start"]
        command += ["--pool", POOL, "--name", POOL]
        worker = stack.enter_context(
            start_supervised_process(command, environment, home, [lock_fd])
        )
        logger.info("The UI is at %s. Log in with the contents of %s.", url, password_source)
        logger.info("Ctrl-C stops all processes. The next scheduled run resumes interrupted work.")
        while server.poll() is None and worker.poll() is None:
            time.sleep(0.5)
        cause = "worker exited" if server.poll() is None else f"server exited (see {log_path})"
        raise FairbiosError(f"The Prefect {cause}, so all processes were stopped.")


def _check_settings(settings: Settings) -> None:
    if settings.gpu_deployment:
        raise FairbiosError(
            "`fairbios serve` trains on local GPUs and does not support gpu_deployment. Unset it, "
            "or use `fairbios deploy` for a GPU work pool."
        )
    check_dataset_settings(settings)
    check_study_settings(settings)
    find_files(set(settings.sources) & set(list_local_inputs(settings)), settings)


def _create_home_directory(store: Store, requested_home: Path | None) -> Path:
    state_directory = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    default_home = state_directory / "fairbios" / compute_fingerprint(store.url)[:12]
    home = (requested_home or default_home).expanduser().resolve()
    if store.is_local and home.is_relative_to(Path(store.root).resolve()):
        raise FairbiosError(
            f"{home} is inside the store, where the password would be shared with the data. "
            "Pass a different directory as --home."
        )
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return home


@contextmanager
def _lock_directory(home: Path) -> Iterator[int]:
    """Yield a locked file descriptor. The lock lasts until every process that inherits it exits."""
    with (home / "lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FairbiosError(f"Another `fairbios serve` is using {home}.") from None
        yield file.fileno()


def _get_or_create_password(home: Path) -> tuple[str, str]:
    """Return the password, and the environment variable or file that contains it."""
    if password := os.environ.get(PASSWORD_VARIABLE):
        return password, f"${PASSWORD_VARIABLE}"
    file = home / "password"
    file.touch(mode=0o600)
    file.chmod(0o600)
    if not file.read_text().strip():
        file.write_text(f"fairbios:{secrets.token_urlsafe()}\n")
    return file.read_text().strip(), str(file)


def _open_listener(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = (
            "is already in use"
            if error.errno == errno.EADDRINUSE
            else f"cannot be opened ({error})"
        )
        raise FairbiosError(f"Port {port} {cause}. Pass a different --port.") from None


def _build_environment(home: Path, url: str, password: str) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PREFECT_") or name.startswith(INHERITED_PREFIXES)
    }
    overrides = {
        "PREFECT_HOME": str(home),
        "PREFECT_API_URL": f"{url}/api",
        "PREFECT_API_AUTH_STRING": password,
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "no_proxy": add_to_no_proxy(HOST),
    }
    return inherited | JOB_ENVIRONMENT | overrides


def _build_server_variables(home: Path, port: int, password: str) -> dict[str, str]:
    return {
        PASSWORD_VARIABLE: password,
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://{HOST}:{port},http://localhost:{port}",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }


def _wait_until_healthy(server: subprocess.Popen[bytes], port: int, log_path: Path) -> None:
    while server.poll() is None:
        with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=2)) as connection:
            connection.request("GET", "/api/health")
            if connection.getresponse().status == 200:
                return
        time.sleep(0.2)
    raise FairbiosError(f"The Prefect server failed to start. See {log_path}.")


def _close_interrupted_runs(client: SyncPrefectClient) -> None:
    """End the runs that died with the previous server, to release their concurrency slots."""
    deployment_ids = {
        deployment.id
        for deployment in client.read_deployments()
        if deployment.work_pool_name == POOL
    }
    for run in list_runs_in_states(client, ["PENDING", "RUNNING", "PAUSED", "CANCELLING"]):
        if run.deployment_id in deployment_ids:
            make_state = Cancelled if run.state_name == "Cancelling" else Crashed
            client.set_flow_run_state(run.id, make_state(message="`fairbios serve` was stopped."))
