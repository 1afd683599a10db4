"""Runs commands, Prefect servers and workers, and Dask clusters as subprocesses on loopback."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

BIN_DIRECTORY = Path(sys.executable).parent
INFRA_DIRECTORY = Path(__file__).parents[2] / "infra"
TIMEOUT_SECONDS = 300
FAKE_AWS_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "fictional",
    "AWS_SECRET_ACCESS_KEY": "fictional-secret-key",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
MINIMAL_STUDY_TOML = 'crawl_format = "warc"\nmitigations = ["none"]\nprobe = false\ndraws = 100\n'


def make_environment(**variables):
    """Return the environment of an offline subprocess, with `variables` added."""
    defaults = {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "PREFECT_WORKER_QUERY_SECONDS": "1"}
    inherited = os.environ.copy()
    # A command that an earlier test ran in this process has set it.
    inherited.pop("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", None)
    return inherited | FAKE_AWS_ENVIRONMENT | defaults | variables


def run_program(program, *arguments, cwd=None, **variables):
    """Run `program`, from the virtual environment unless it is absolute, and capture its output."""
    return subprocess.run(
        [BIN_DIRECTORY / program, *map(str, arguments)],
        cwd=cwd,
        env=make_environment(**variables),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )


def wait_until(condition, *services, poll_seconds=0.5):
    """Return the first truthy `condition()`. Fail on timeout, or if one of `services` exits."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        are_running = all(service.process.poll() is None for service in services)
        assert are_running and time.monotonic() < deadline, "\n".join(
            service.read_output() for service in services
        )
        time.sleep(poll_seconds)
    return result


def filter_running_processes(processes):
    """Return the `processes` that exist and are not zombies."""
    running_processes = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running_processes.append(process)
    return running_processes


class Service:
    """A background process whose process tree is killed when the `with` block exits.

    Args:
        command: The program and its arguments.
        log_path: The file that receives its stdout and stderr.
        cwd: Its working directory.
        grace_seconds: The time between SIGTERM and SIGKILL.
        **variables: Additional environment variables.
    """

    def __init__(self, command, log_path, cwd=None, grace_seconds=20, **variables):
        self.log_path = log_path
        self._grace_seconds = grace_seconds
        self._process_tree = set()
        with log_path.open("w") as log_file:
            self.process = psutil.Popen(
                list(map(str, command)),
                cwd=cwd,
                env=make_environment(**variables),
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
            )

    def read_output(self):
        """Return the process's stdout and stderr so far."""
        return self.log_path.read_text()

    def list_process_tree(self):
        """Return the process and every descendant seen so far, including orphans."""
        with suppress(psutil.NoSuchProcess):
            self._process_tree |= {self.process, *self.process.children(recursive=True)}
        return list(self._process_tree)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.list_process_tree()
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            self.process.terminate()
            self.process.wait(self._grace_seconds)
        for process in filter_running_processes(self.list_process_tree()):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        # Orphans that `list_process_tree` never saw are still in the process group.
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class PrefectApiClient:
    """A minimal client of Prefect's REST API. Call it with a method, a path and a JSON body."""

    def __init__(self, url, auth_string):
        self.url, self.auth_string = url, auth_string
        self.variables = {"PREFECT_API_URL": f"{url}/api", "PREFECT_API_AUTH_STRING": auth_string}
        self._http = httpx.Client(
            base_url=f"{url}/api",
            auth=tuple(auth_string.split(":", 1)),
            timeout=60,
            # The server may close an idle connection just as it is reused.
            limits=httpx.Limits(max_keepalive_connections=0),
            trust_env=False,
        )

    def __call__(self, method, path, **body):
        # The server returns 503 while the SQLite database is locked. Prefect's client retries too.
        for _ in range(5):
            response = self._http.request(method, path, json=None if method == "GET" else body)
            if response.status_code != 503:
                break
        assert response.is_success, response.text
        return response.json() if response.content else None

    def get_deployment(self, flow, name):
        """Return the deployment `fairbios-FLOW/NAME`."""
        return self("GET", f"/deployments/name/fairbios-{flow}/{name}")

    def list_flow_runs(self, flow, name, *states):
        """Return a deployment's runs by start time, optionally only those in `states`."""
        criteria = {"deployment_id": {"any_": [self.get_deployment(flow, name)["id"]]}}
        if states:
            criteria["state"] = {"type": {"any_": states}}
        return self("POST", "/flow_runs/filter", flow_runs=criteria, sort="START_TIME_ASC")

    def create_flow_run(self, flow, name, **body):
        """Create a run of a deployment, and return it."""
        path = f"/deployments/{self.get_deployment(flow, name)['id']}/create_flow_run"
        return self("POST", path, **body)

    def get_finished_run(self, run):
        """Return the refreshed `run` if its state is terminal, or else None."""
        run = self("GET", f"/flow_runs/{run['id']}")
        return run if run["state_type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") else None

    def list_run_resources(self, resource, run):
        """Return the objects of type `resource`, such as "artifacts", that belong to `run`."""
        return self("POST", f"/{resource}/filter", flow_runs={"id": {"any_": [run["id"]]}})

    def get_stage_names(self, run):
        """Return the stages for which `run` has task runs."""
        return {
            task["name"].partition(":")[0] for task in self.list_run_resources("task_runs", run)
        }


@contextmanager
def start_server(directory, mirror, *arguments, **variables):
    """Run `fairbios serve` for `directory`/store, and yield its service and an API client."""
    command = [BIN_DIRECTORY / "fairbios", "serve", "--out=store", "--port=0", "--yes"]
    command += ["--base-url", mirror.url, *arguments]
    variables["XDG_STATE_HOME"] = str(directory / "state")
    with Service(command, directory / "serve.log", directory, **variables) as service:
        url, password_source = wait_until(
            lambda: re.search(r"UI is at (\S+)\. .* of (\S+)\.\n", service.read_output()), service
        ).groups()
        if password_source.startswith("$"):
            auth_string = variables[password_source[1:]]
        else:
            auth_string = Path(password_source).read_text().strip()
        yield service, PrefectApiClient(url, auth_string)


def start_worker(api, pool, directory):
    """Start a Prefect worker for `pool` that logs to `directory`, and return its service."""
    command = [BIN_DIRECTORY / "prefect", "worker", "start", "--pool", pool]
    return Service(command, directory / f"{pool}.log", **api.variables)


@contextmanager
def start_dask_cluster(directory):
    """Run a scheduler and two workers, and yield its address and the workers' parent process."""
    scheduler_file = directory / "scheduler.json"

    def start_dask_service(role, *arguments):
        command = [BIN_DIRECTORY / "dask", role, "--scheduler-file", scheduler_file, *arguments]
        command += ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        return Service(command, directory / f"dask-{role}.log", directory, grace_seconds=0)

    with (
        start_dask_service("scheduler", "--port=0") as scheduler,
        start_dask_service("worker", "--nworkers=2", "--nthreads=1") as workers,
    ):
        wait_until(
            lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"),
            scheduler,
            poll_seconds=0.02,
        )
        yield json.loads(scheduler_file.read_text())["address"], workers.process
